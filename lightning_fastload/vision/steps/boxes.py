"""The steps that look at a sample's boxes."""

from dataclasses import dataclass

import numpy as np

from lightning_fastload.core.keys import Keys, uniforms
from lightning_fastload.vision.geometry import Cut, Move, Pairs
from lightning_fastload.vision.steps.base import Mask, Range
from lightning_fastload.vision.steps.framing import Boxes, GeometricStep

# torchvision goes on for ever where no crop fits and no option is to leave the image as it is.
_MOST_ROUNDS = 64


@dataclass(frozen=True)
class IoUCrop(GeometricStep):
    """SSD's: a crop that holds a box's centre, and overlaps one such box by at least one of `overlaps`."""

    needs_boxes = True

    scale: Range
    ratio: Range
    overlaps: tuple[float, ...]
    """From 1 on, the image stays whole."""
    trials: int

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        """Only for finding out which sizes can result."""
        return [Cut(*self._trials(keys, sizes, 0)[:, :, 0])]

    def moves_around(self, keys: Keys, sizes: Pairs, boxes: list[Boxes]) -> list[Move]:
        cut, pending = Cut(np.zeros_like(sizes), sizes.copy()), np.flatnonzero(list(map(len, boxes)))
        for attempt in range(_MOST_ROUNDS):
            chosen = uniforms(keys[pending], f"overlap {attempt}", 1)[:, 0] * len(self.overlaps)
            least = np.array(self.overlaps)[chosen.astype(np.int64)]
            if not len(pending := pending[least < 1]):
                break
            corners, extents = self._trials(keys[pending], sizes[pending], attempt)
            failed = []
            for row, overlap, corner, extent in zip(pending, least[least < 1], corners, extents, strict=True):
                if len(fitting := np.flatnonzero(self._fit(corner, extent, boxes[row], overlap))):
                    cut.corner[row], cut.size[row] = corner[fitting[0]], extent[fitting[0]]
                else:
                    failed.append(row)
            pending = np.array(failed, np.int64)
        return [cut]

    def keeps(self, boxes: Boxes, size: tuple[int, int]) -> Mask:
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        return np.all((centres > 0) & (centres < size), axis=1)

    def _trials(self, keys: Keys, sizes: Pairs, attempt: int) -> np.ndarray:
        """The corners and the extents, by sample and trial."""
        draws = uniforms(keys, f"overlap's crops {attempt}", 4 * self.trials).reshape(len(keys), -1, 4)
        shares = self.scale[0] + (self.scale[1] - self.scale[0]) * draws[..., :2]
        extents = np.maximum(1, (sizes[:, None] * shares).astype(np.int64))
        return np.stack([((sizes[:, None] - extents) * draws[..., 2:]).astype(np.int64), extents])

    def _fit(self, corners: Pairs, extents: Pairs, boxes: Boxes, least: float) -> Mask:
        low, high, centres = corners[:, None], (corners + extents)[:, None], (boxes[:, :2] + boxes[:, 2:]) / 2
        holds = ((low < centres) & (centres < high)).all(axis=2)
        shared = (np.minimum(high, boxes[:, 2:]) - np.maximum(low, boxes[:, :2])).prod(axis=2)
        joined = extents.prod(axis=1, keepdims=True) + (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) - shared
        ratios = extents[:, 0] / extents[:, 1]
        return (self.ratio[0] <= ratios) & (ratios <= self.ratio[1]) & (holds & (shared >= least * joined)).any(axis=1)


@dataclass(frozen=True)
class SiftBoxes(GeometricStep):
    """Drops the small ones."""

    is_random = False
    resizes = False

    least_side: float = 0.0
    least_area: float = 0.0

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        return []

    def keeps(self, boxes: Boxes, size: tuple[int, int]) -> Mask:
        sides = boxes[:, 2:] - boxes[:, :2]
        return (sides.min(axis=1) >= self.least_side) & (sides.prod(axis=1) >= self.least_area)
