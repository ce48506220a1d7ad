"""One split as its files describe it, before all splits agree on their classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.dense.annotations.base import Annotations, Faults
from lightning_fastload.dense.annotations.mask_files import Stored
from lightning_fastload.dense.annotations.objects import Objects
from lightning_fastload.dense.sources.finder import Finder
from lightning_fastload.dense.sources.pairing import Pair
from lightning_fastload.sources.files import Files
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.tables.labels import Labels


@dataclass(frozen=True)
class Legend:
    """What a dataset says of its masks' values."""

    names: list[str]
    classes: dict[Stored, int | None] | None = None
    """None where each value is its class. A class of None is ignored."""


@dataclass(eq=False)
class Found:
    part: Part
    annotations: Annotations
    """With the source's own numbers as labels, if they are `Objects`."""
    faults: Faults = field(default_factory=dict)
    categories: dict[int, tuple[int | None, str]] | None = None
    """For each of those numbers, the source's id and name. None where it has only numbers."""
    masks: Files | None = None
    legend: Legend | None = None

    @classmethod
    def of(cls, files: Files, names: StringTable) -> "Found":
        return cls(Part(files, names.hashes(), Labels.none(len(files))), Annotations(np.arange(len(files))))

    @classmethod
    def of_pairs(cls, finder: Finder, pairs: Sequence[Pair]) -> "Found":
        """An annotation without an image is a sample too, so that it is reported or skipped like any bad one."""
        some = next((pair.image for pair in pairs if pair.image), pairs[0].annotation)
        found = cls.of(*finder.files([pair.image or some for pair in pairs]))
        for row, pair in enumerate(pairs):
            if not pair.image:
                found.blame(row, pair.annotation, "there is no image for it")
        return found

    @property
    def objects(self) -> Objects | None:
        return self.annotations if isinstance(self.annotations, Objects) else None

    def blame(self, row: int, where: str, reason: str) -> None:
        self.faults.setdefault(row, []).append(BadFileError(where, reason))
