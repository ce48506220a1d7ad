"""The DataModule that all kinds of data share."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Sized
from contextlib import ExitStack
from functools import partial
from time import perf_counter
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, Trainer

from lightning_fastload.core import registry
from lightning_fastload.core.checks import check_flag, check_int, check_number
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.log import log
from lightning_fastload.core.plan import Plan
from lightning_fastload.runtime import limits, placement
from lightning_fastload.runtime.feed import Feed
from lightning_fastload.runtime.loader import Loader, Passes
from lightning_fastload.runtime.resume import Cursor
from lightning_fastload.runtime.settings import WORKER_TIMEOUT_S, Settings
from lightning_fastload.runtime.skips import SkipLedger
from lightning_fastload.runtime.state import STATE_VERSION, check_state_version, class_mismatch, differences
from lightning_fastload.runtime.weighting import exact_logging

_SPLIT_OF_STAGE = {"fit": "train", "validate": "val", "test": "test", "predict": "predict"}


class BaseDataModule(LightningDataModule, ABC):
    """Plans the batches of each split and has a backend execute them.

    Args:
        backend: What makes the batches. It changes speed, not the experiment.
        batch_size: Samples per step on each rank.
        eval_batch_size: The same for validation, test and prediction. By default `batch_size`.
        num_workers: Workers per rank. "auto" takes this rank's share of the usable cores; 0 loads in this process.
        seed: Decides order and augmentation. By default Lightning's global seed, else 0.
        shuffle: Whether training visits the samples in a new order each epoch.
        drop_last: Whether training leaves out the samples that do not fill a last global batch.
        device: Where batches arrive. By default the Trainer's device; without a Trainer the CPU, or the current GPU
            for a GPU backend.
        prefetch_batches: How many batches are prepared ahead. By default two per worker, as far as memory allows.
        pin_memory: Whether batches for a CUDA device are copied from page-locked memory.
        side_stream: Whether copies and loading kernels run on a CUDA stream of their own, beside the step.
        pin_workers: Whether each worker stays on one CPU: physical cores first, near this rank's GPU, and not the
            trainer's core while there are others. Linux only.
        worker_timeout: Seconds that a worker may spend on one sample before the run stops. None waits forever.
    """

    kind: ClassVar[str]
    """The section of the backend registry that this DataModule chooses from."""
    sample_column = "id"
    """What `sample_names` gives, as the heading of a table's column."""

    def __init__(
        self,
        *,
        backend: str = "auto",
        batch_size: int = 32,
        eval_batch_size: int | None = None,
        num_workers: int | Literal["auto"] = "auto",
        seed: int | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        device: str | torch.device | None = None,
        prefetch_batches: int | None = None,
        pin_memory: bool = True,
        side_stream: bool = True,
        pin_workers: bool = False,
        worker_timeout: float | None = WORKER_TIMEOUT_S,
    ) -> None:
        super().__init__()
        registry.check_backend_name(self.kind, backend)
        self.backend = backend
        self.batch_size = check_int("batch_size", batch_size, 1)
        self.eval_batch_size = None if eval_batch_size is None else check_int("eval_batch_size", eval_batch_size, 1)
        self.num_workers = None if num_workers == "auto" else check_int('num_workers, unless "auto",', num_workers, 0)
        self.seed = None if seed is None else check_int("seed", seed, 0)
        self.shuffle = check_flag("shuffle", shuffle)
        self.drop_last = check_flag("drop_last", drop_last)
        self.device = None if device is None else placement.parse_device(device)
        self.prefetch_batches = None if prefetch_batches is None else check_int("prefetch_batches", prefetch_batches, 1)
        self.pin_memory = check_flag("pin_memory", pin_memory)
        self.side_stream = check_flag("side_stream", side_stream)
        self.pin_workers = check_flag("pin_workers", pin_workers)
        if worker_timeout is not None:
            check_number("worker_timeout", worker_timeout, 0, exclusive=True)
        self.worker_timeout = worker_timeout
        self.resolved_backend: str | None = None
        """The backend in use, once the DataModule is set up."""
        self._settings: Settings | None = None
        self._feeds: dict[str, Feed] = {}
        self._variants: dict[str, object] = {}
        self._cursor = Cursor()
        self._passes: dict[str, Passes] = {}
        self._undo = ExitStack()  # Of what `setup` changed on the Trainer.
        self._unreported_setup_s = 0.0

    # What each kind of data provides.

    @property
    def classes(self) -> list[str]:
        """The name of each class index, or of each target column. Empty if the data does not name them."""
        return []

    @property
    def target_kind(self) -> str:
        """One of "class", "multilabel" and "regression"."""
        return "class"

    def sample_names(self, split: str, ids: np.ndarray) -> list[str]:
        """What users know the samples with these ids by."""
        return [str(index) for index in ids]

    @abstractmethod
    def _splits(self) -> Collection[str]:
        """The splits that the source has."""

    @abstractmethod
    def _task(self, split: str) -> Sized:
        """What a backend needs to load a split. Its length is the number of samples. Called often: keep it cheap."""

    @abstractmethod
    def _fingerprint(self, split: str) -> str:
        """A short text that changes when the split's samples or targets do, but not when they move elsewhere."""

    @abstractmethod
    def _choose_backend(self, device: torch.device) -> tuple[str, str]:
        """What "auto" stands for, and why."""

    def _sampling(self) -> dict[str, Any]:
        """Further `Plan` fields for training."""
        return {}

    def _experiment(self) -> dict[str, Any]:
        """Further options that decide what training sees, as plain values. Ranks and resumed runs compare them."""
        return {}

    def _makes_own_batches(self) -> bool:
        """False if the user's code decides what a batch holds."""
        return False

    def _variant(self) -> object:
        """The options that a user may change between loaders, as progressive resizing does."""
        return None

    def _add_split(self, split: str) -> bool:
        """Make a split that the source does not name, if there is an obvious one."""
        return False

    def _adopt_classes(self, classes: list[str], target_kind: str) -> bool:
        """Take a checkpoint's class map for evaluation, if this kind of data can."""
        return False

    def _skip_ledger(self, split: str) -> SkipLedger:
        return SkipLedger(split)

    def _missing_split_hint(self, split: str) -> str:
        return f'Pass a mapping with a "{split}" entry as the source.'

    # Lightning's hooks.

    def setup(self, stage: str) -> None:
        """Index the data and start the backend for a stage: "fit", "validate", "test" or "predict"."""
        if stage not in _SPLIT_OF_STAGE:
            raise ConfigError(f"Unknown stage {stage!r}. Valid stages: {', '.join(_SPLIT_OF_STAGE)}.")
        trainer = self._running_trainer()
        if trainer is not None:
            self.teardown(stage)  # An earlier setup() by hand did not know this Trainer's device and ranks.
            self._undo.enter_context(exact_logging(trainer))
        together = trainer is not None and placement.is_distributed()
        try:
            splits = [_SPLIT_OF_STAGE[stage]]
            self._feed(splits[0])
            if stage == "fit" and "val" in self._splits():
                splits.append("val")
                self._feed("val")
            elif stage == "fit" and trainer is not None and type(self).val_dataloader is BaseDataModule.val_dataloader:
                log.info("%s: the source has no val split, so this run does not validate", type(self).__name__)
                self._undo.callback(setattr, trainer, "limit_val_batches", trainer.limit_val_batches)
                trainer.limit_val_batches = 0
            description = self._describe(splits) if together else {}
        except Exception as error:
            self.teardown(stage)
            if together:
                placement.tell_ranks_of(error)
            raise
        if together:
            placement.check_ranks_agree(description)

    def teardown(self, stage: str | None = None) -> None:
        """Stop all workers and free all buffers that no kept batch refers to."""
        settings, self._settings = self._settings, None
        try:
            self._close_feeds()
        finally:
            if settings is not None:
                settings.close()
            self._undo.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown()

    def train_dataloader(self) -> Loader:
        return self._loader("train")

    def val_dataloader(self) -> Loader:
        return self._loader("val")

    def test_dataloader(self) -> Loader:
        return self._loader("test")

    def predict_dataloader(self) -> Loader:
        return self._loader("predict")

    def state_dict(self) -> dict[str, Any]:
        position = self._cursor.save(self.trainer)
        return {
            "version": STATE_VERSION,
            "classes": [str(name) for name in self.classes],
            "target_kind": self.target_kind,
            "position": position,
            "experiment": None if position is None else self._describe(["train"]),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_state_version(state_dict)
        trainer = self._running_trainer()
        resuming = trainer is not None and trainer.state.fn == "fit"
        saved = state_dict["classes"], state_dict["target_kind"]
        if saved[0] and saved != ([str(name) for name in self.classes], self.target_kind):
            if resuming or not self._adopt_classes(*saved):
                raise DataError(class_mismatch(self.classes, self.target_kind, *saved))
            self._close_feeds()
        if trainer is None or not resuming:
            return
        self._cursor.restore(trainer, state_dict["position"])
        if state_dict["position"] and (changed := differences(self._describe(["train"]), state_dict["experiment"])):
            warnings.warn(
                f"This run does not continue the checkpoint's exactly. Changed since: {'; '.join(changed)}. The rest "
                "of an unfinished epoch may repeat or miss samples.",
                FastloadWarning,
                stacklevel=2,
            )

    def __str__(self) -> str:
        # Lightning's own version would start every loader, and LightningCLI calls this for its debug log.
        return f"{type(self).__name__}(backend={self.backend!r}, batch_size={self.batch_size})"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_settings": None, "_feeds": {}, "_undo": ExitStack()}

    # The machinery behind them.

    def _running_trainer(self) -> Trainer | None:
        return self.trainer if self.trainer is not None and self.trainer.state.status == "running" else None

    def _count_as_setup(self, seconds: float) -> None:
        self._unreported_setup_s += seconds

    def _resolved_seed(self) -> int:
        return int(os.environ.get("PL_GLOBAL_SEED", 0)) if self.seed is None else self.seed

    def _plan(self, split: str) -> Plan:
        trainer = self._running_trainer()
        ranks = placement.find_ranks(trainer)
        shared: dict[str, Any] = {"seed": self._resolved_seed(), "rank": ranks.rank, "world_size": ranks.world_size}
        size = len(self._task(split))
        if split != "train":
            return Plan(size, self.eval_batch_size or self.batch_size, **shared)
        frozen = getattr(trainer, "overfit_batches", 0) > 0
        shared |= {"shuffle": self.shuffle, "drop_last": self.drop_last, "frozen": frozen} | self._sampling()
        plan = Plan(size, self.batch_size, training=True, **shared)
        if plan.repeats > 1 and not plan.shuffle and plan.weights is None:
            raise ConfigError(f"repeats={plan.repeats} with shuffle=False would never get past the first samples.")
        return plan

    def _describe(self, splits: list[str]) -> dict[str, Any]:
        description: dict[str, Any] = {"seed": self._resolved_seed()}
        for split in splits:
            plan = self._plan(split)
            description[f"{split} dataset"] = f"{plan.size} samples with fingerprint {self._fingerprint(split)}"
            description[f"{split} global batch"] = plan.global_batch
        if "train" in splits:
            description |= {"shuffle": self.shuffle, "drop_last": self.drop_last} | self._experiment()
        return description

    def _loader(self, split: str) -> Loader:
        if split in self._feeds and self._variants[split] != self._variant():
            self._feeds.pop(split).close()
        self._feed(split)
        plan = self._plan(split)
        if len(plan) == 0:
            raise ConfigError(
                f"drop_last=True leaves no batch: the {split} split has {plan.size} samples, and batch_size="
                f"{plan.batch_size} on {plan.world_size} rank(s) needs {plan.global_batch}."
            )
        if plan.padding and not plan.training and plan.rank == 0:
            warnings.warn(
                f"The {plan.size} {split} samples cannot give each of {plan.world_size} ranks a batch at every step, "
                f"so {plan.padding} filler batch(es) repeat a sample. They have weight 0 in self.log, but "
                "torchmetrics counts them unless the step checks `batch.filler`.",
                FastloadWarning,
                stacklevel=3,
            )
        return Loader(
            self._task(split), plan, partial(self._feed, split), self._locate, self._passes.setdefault(split, Passes())
        )

    def _feed(self, split: str) -> Feed:
        if split in self._feeds:
            return self._feeds[split]
        started, earlier_s = perf_counter(), self._unreported_setup_s
        name, settings = self._resolve()
        if split not in self._splits() and not self._add_split(split):
            found = ", ".join(self._splits())
            raise DataError(f"The source has no {split} split (it has: {found}). {self._missing_split_hint(split)}")
        task = self._task(split)
        if len(task) == 0:
            raise DataError(f"The {split} split has no samples.")
        backend = registry.load_backend(self.kind, name)(task, settings)
        trainer = self._running_trainer()
        recurring = split in ("train", "val") and (trainer is None or trainer.state.fn == "fit")
        feed = Feed(name, backend, self._skip_ledger(split), recurring)
        try:
            feed.start()
        except BaseException:
            feed.close()
            raise
        feed.telemetry.setup_s = perf_counter() - started + earlier_s
        self._feeds[split], self._unreported_setup_s = feed, 0.0
        self._variants[split] = self._variant()
        return feed

    def _resolve(self) -> tuple[str, Settings]:
        if self._settings is None or self.resolved_backend is None:
            trainer = self._running_trainer()
            name = self.backend
            if name == "auto":
                name, reason = self._choose_backend(placement.find_device(self.device, trainer, None))
                log.info("%s: backend 'auto' picked %r: %s", type(self).__name__, name, reason)
            backend = registry.load_backend(self.kind, name)
            needs_gpu = backend.needs_gpu and not (backend.runs_on_any_device and self.device is not None)
            device = placement.find_device(self.device, trainer, name if needs_gpu else None)
            ranks = placement.find_ranks(trainer)
            workers = self.num_workers
            if workers is None:
                workers = limits.auto_workers(limits.usable_cores(ranks.local_ranks))
            self.resolved_backend = name
            self._settings = Settings(
                device=device,
                workers=workers,
                prefetch_batches=self.prefetch_batches or max(2, 2 * workers),
                buffer_bytes=limits.buffer_budget(ranks.local_ranks),
                pin_memory=self.pin_memory and device.type == "cuda",
                side_stream=self.side_stream,
                worker_timeout=self.worker_timeout,
                local_rank=ranks.local_rank,
                local_ranks=ranks.local_ranks,
                pins_in_place=self._makes_own_batches(),
                worker_cpus=placement.find_worker_cpus(workers, ranks, device, trainer) if self.pin_workers else [],
            )
        return self.resolved_backend, self._settings

    def _close_feeds(self) -> None:
        while self._feeds:
            self._feeds.popitem()[1].close()

    def _locate(self, loader: Loader) -> tuple[int, int, int] | None:
        trainer = self._running_trainer()
        if trainer is None and placement.is_distributed() and loader.plan.world_size == 1:
            raise ConfigError(
                "This loader was made before the process group, so every rank would see all samples. Pass the "
                "DataModule itself as Trainer.fit(model, datamodule=...), or make the loader after the group."
            )
        return None if trainer is None else self._cursor.locate(trainer, loader)
