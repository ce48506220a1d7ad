"""What each kind of data tells the base DataModule."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sized
from typing import Any, ClassVar

import numpy as np
import torch

from lightning_fastload.core.splits import in_order
from lightning_fastload.runtime.skips import SkipLedger


class DataKind(ABC):
    kind: ClassVar[str]
    """The section of the backend registry that this DataModule chooses from."""
    sample_column = "id"
    """What `sample_names` gives, as the heading of a table's column."""
    advice: ClassVar[Mapping[str, str]] = {}
    """What the monitor tells users of this kind of data, by the cause of a wait."""

    @property
    def splits(self) -> list[str]:
        """The source's splits. Those for validation, and those for testing, are in the order of their loaders."""
        return in_order(self.find_splits())

    @property
    def classes(self) -> list[str]:
        """The name of each class index, or of each target column. Empty if the data does not name them."""
        return []

    @property
    def target_kind(self) -> str:
        """One of "class", "multilabel" and "regression"."""
        return "class"

    @property
    def views_per_sample(self) -> int:
        """How many rows of evaluation share one id. Their scores are averaged."""
        return 1

    def sample_names(self, split: str, ids: np.ndarray) -> list[str]:
        """What users know the samples with these ids by."""
        return [str(index) for index in ids]

    @abstractmethod
    def find_splits(self) -> Collection[str]:
        """The splits that the source has."""

    @abstractmethod
    def make_task(self, split: str) -> Sized:
        """What a backend needs to load a split. Its length is the number of samples. Called often: keep it cheap."""

    @abstractmethod
    def fingerprint_of(self, split: str) -> str:
        """A short text that changes when the split's samples or targets do, but not when they move elsewhere."""

    @abstractmethod
    def auto_backend(self, device: torch.device) -> tuple[str, str]:
        """What "auto" stands for, and why."""

    def time_steps(self, split: str = "train", samples: int = 32) -> dict[str, float]:
        """The CPU seconds per sample of each step that backend "cpu" takes. Empty if this kind has no steps."""
        return {}

    def describe_experiment(self) -> dict[str, Any]:
        """Further options that decide what training sees, as plain values. Ranks and resumed runs compare them."""
        return {}

    def count_samples(self, split: str) -> int:
        """How many ids a split has. A task may differ, where it has a row for each view or leaves out bad files."""
        return len(self.make_task(split))

    def dataset_of(self, split: str) -> Sized:
        """What a loader shows as its `dataset`."""
        return self.make_task(split)

    def makes_own_batches(self) -> bool:
        """False if the user's code decides what a batch holds."""
        return False

    def changeable_options(self) -> object:
        """The options that a user may change between loaders, as progressive resizing does."""
        return None

    def stamp_of(self, split: str) -> object:
        """For data that users can change during a run, a value that changes with it. Read before each pass."""
        return None

    def add_split(self, split: str) -> bool:
        """Make a split that the source does not name, if there is an obvious one."""
        return False

    def adopt_classes(self, classes: list[str], target_kind: str) -> bool:
        """Take a checkpoint's class map for evaluation, if this kind of data can."""
        return False

    def skip_ledger(self, split: str) -> SkipLedger:
        return SkipLedger(split)

    def missing_split_hint(self, split: str) -> str:
        return f'Pass a mapping with a "{split}" entry as the source.'
