"""A DataModule's catalog: opened on first use, and adapted to a checkpoint or to prediction."""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import perf_counter, time
from typing import Any, Literal

from lightning_fastload.core.errors import FastloadWarning
from lightning_fastload.core.planning.shard_order import ShardOrder
from lightning_fastload.sources.catalog import Catalog, Split
from lightning_fastload.sources.containers.streaming import Spread, Stream
from lightning_fastload.sources.labelling.class_list import Classes
from lightning_fastload.sources.open import names_splits, open_catalog

Reading = Literal["random", "shards", "stream", "plain"]
"""Anywhere at any time; in a window of shards; or one file after another, with or without fetching ahead."""


@dataclass(eq=False)
class LazyCatalog:
    source: Any
    suffixes: Collection[str]
    classes: Classes | None
    val_split: float | None
    on_opened: Callable[[float], None]
    """Is told how many seconds indexing took."""
    val_groups: str | None = None
    fields: Sequence[str] = ()
    opener: Callable[..., Catalog] = open_catalog
    _frozen_at: float | None = None
    _readings: dict[tuple[Split, Reading], tuple[Split, ShardOrder | None]] = field(default_factory=dict)

    @cached_property
    def catalog(self) -> Catalog:
        return self._open(self.source, self.classes, self.val_split)

    def split(self, name: str, reading: Reading) -> Split:
        """For a run, which refuses any file that is written between the first call and `thaw`."""
        split = self.catalog.splits[name]
        self._frozen_at = self._frozen_at or time()
        split.freeze(self._frozen_at)
        return self._prepared(name, reading)[0]

    def shard_order(self, name: str) -> ShardOrder | None:
        """None if the samples are files of their own, for which a window gains nothing."""
        return self._prepared(name, "shards")[1]

    def thaw(self) -> None:
        self._frozen_at = None

    def adopt_classes(self, classes: list[str], target_kind: str, predicting: bool) -> bool:
        """Index the targets by a checkpoint's classes, unless that contradicts the user's `classes` or the data."""
        splits = self.catalog.splits
        if self.classes is not None and self.catalog.classes != classes:
            return False
        if predicting:
            # The other splits' targets would be wrong under the new classes.
            self.catalog = Catalog({"predict": splits["predict"]}, classes, target_kind)
        elif target_kind == self.catalog.target_kind:
            self.catalog = self._open(self.source, classes if self.classes is None else self.classes, self.val_split)
        return self.catalog.classes == classes and self.catalog.target_kind == target_kind

    def predict_on_everything(self) -> bool:
        """Make all of a source that has no splits of its own the predict split."""
        derived = {"train", "val"} if self.val_split else {"train"}
        if names_splits(self.source) or self.catalog.splits.keys() not in ({"train"}, derived):
            return False
        everything = self._open({"predict": self.source}, None, None)
        self.catalog = replace(self.catalog, splits=self.catalog.splits | everything.splits)
        return True

    def _prepared(self, name: str, reading: Reading) -> tuple[Split, ShardOrder | None]:
        """Kept, so that each warning comes once and plans compare equal."""
        split = self.catalog.splits[name]
        if (key := (split, reading)) not in self._readings:
            spread, order = Spread.of(split.files), None
            if spread is None and reading == "shards":
                message = f'shuffle="shards" shuffles as usual, since {split.files.path(0)} lies in no shard.'
                warnings.warn(message, FastloadWarning, stacklevel=2)
            elif spread is not None and reading == "random":
                spread.check_random_order()
            elif spread is not None and reading != "plain":
                order = spread.order() if reading == "shards" else None
                split = replace(split, stream=Stream.of(spread, order))
            self._readings[key] = split, order
        return self._readings[key]

    def _open(self, source: Any, classes: Classes | None, val_split: float | None) -> Catalog:
        started = perf_counter()
        catalog = self.opener(
            source,
            suffixes=self.suffixes,
            classes=classes,
            val_split=val_split,
            val_groups=self.val_groups if val_split else None,
            fields=self.fields,
        )
        self.on_opened(perf_counter() - started)
        return catalog
