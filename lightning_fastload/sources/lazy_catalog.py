"""A DataModule's catalog: opened on first use, and adapted to a checkpoint or to prediction."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any

from lightning_fastload.sources.catalog import Catalog
from lightning_fastload.sources.open import names_splits, open_catalog


@dataclass(eq=False)
class LazyCatalog:
    source: Any
    suffixes: Collection[str]
    classes: Sequence[str] | None
    val_split: float | None
    on_opened: Callable[[float], None]
    """Is told how many seconds indexing took."""

    @cached_property
    def catalog(self) -> Catalog:
        return self._open(self.source, self.classes, self.val_split)

    def adopt_classes(self, classes: list[str], target_kind: str, predicting: bool) -> bool:
        """Index the targets by a checkpoint's classes, unless that contradicts the user's `classes` or the data."""
        splits = self.catalog.splits
        if self.classes is not None and self.catalog.classes != classes:
            return False
        if predicting:
            # The other splits' targets would be wrong under the new classes.
            self.catalog = Catalog({"predict": splits["predict"]}, classes, target_kind)
        elif target_kind == self.catalog.target_kind:
            self.catalog = self._open(self.source, classes, self.val_split)
        return self.catalog.classes == classes and self.catalog.target_kind == target_kind

    def predict_on_everything(self) -> bool:
        """Make all of a source that has no splits of its own the predict split."""
        derived = {"train", "val"} if self.val_split else {"train"}
        if names_splits(self.source) or self.catalog.splits.keys() not in ({"train"}, derived):
            return False
        everything = self._open({"predict": self.source}, None, None)
        self.catalog = replace(self.catalog, splits=self.catalog.splits | everything.splits)
        return True

    def _open(self, source: Any, classes: Sequence[str] | None, val_split: float | None) -> Catalog:
        started = perf_counter()
        catalog = open_catalog(source, suffixes=self.suffixes, classes=classes, val_split=val_split)
        self.on_opened(perf_counter() - started)
        return catalog
