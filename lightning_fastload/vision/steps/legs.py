"""The way of one sample's pixels through a recipe, leg by leg, for its masks and boxes to follow."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.vision.geometry import Cut, Flip, Move, Scale, Size
from lightning_fastload.vision.steps.base import Step
from lightning_fastload.vision.steps.framing import Boxes, Framing, GeometricStep
from lightning_fastload.vision.steps.ops import WARPS, PixelOps

Matrix = NDArray[np.float64]
"""3 x 3, for points (x, y, 1)."""

_CORNERS = [0, 1, 2, 1, 2, 3, 0, 3]
_IDENTITY = np.eye(3)


class Leg(NamedTuple):
    kind: Literal["cut", "scale", "flip", "warp", "none"]
    matrix: Matrix
    """From where a point was to where it is."""
    size: Size
    """Of the picture afterwards."""
    step: Step

    @classmethod
    def scaling(cls, before: Size, after: Size, step: Step) -> "Leg":
        if before == after:
            return cls("none", _IDENTITY, after, step)
        return cls("scale", np.diag([after[0] / before[0], after[1] / before[1], 1]), after, step)


def legs_of(steps: Iterable[Step], draws: Iterable[Any], row: int, size: Size) -> Iterator[Leg]:
    """For a sample that has `size` at first, as far as `draws` go."""
    for step, drawn in zip(steps, draws, strict=False):
        if isinstance(drawn, Framing):
            for part, applies, moves in drawn.trail:
                for move in (moves or (None,)) if applies[row] else ():
                    yield (leg := _leg_of(move, row, size, part))
                    size = leg.size
        elif isinstance(step, PixelOps) and drawn is not None:
            for code, backwards in zip(drawn["code"][row].tolist(), drawn["matrix"][row], strict=True):
                if code in WARPS:
                    # Not `inv`, since a perspective's corners can fall on one line.
                    yield Leg("warp", np.linalg.pinv(np.append(backwards, 1).reshape(3, 3)), size, step.steps[0])


def _leg_of(move: Move | None, row: int, size: Size, step: Step) -> Leg:
    if move is None or (isinstance(move, Flip) and not move.flipped[row].any()):
        return Leg("none", _IDENTITY, size, step)
    if isinstance(move, Scale):
        return Leg.scaling(size, tuple(move.size[row].tolist()), step)
    if isinstance(move, Cut):
        left, top = move.corner[row].tolist()
        return Leg("cut", np.array([[1.0, 0, -left], [0, 1, -top], [0, 0, 1]]), tuple(move.size[row].tolist()), step)
    x, y = move.flipped[row].tolist()
    return Leg("flip", np.array([[1.0 - 2 * x, 0, x * size[0]], [0, 1 - 2 * y, y * size[1]], [0, 0, 1]]), size, step)


def bounds_after(matrix: Matrix, boxes: Boxes) -> Boxes:
    """The boxes around the corners of the given ones."""
    corners = boxes[:, _CORNERS].reshape(-1, 4, 2) @ matrix[:, :2].T + matrix[:, 2]
    corners = corners[..., :2] / corners[..., 2:]
    return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)


def have_area(boxes: np.ndarray) -> NDArray[np.bool_]:
    return np.all(boxes[:, 2:] > boxes[:, :2], axis=1)


def followed(boxes: Boxes, legs: Iterable[Leg]) -> tuple[Boxes, NDArray[np.int64]]:
    """The boxes that are left, clipped at each leg as torchvision does, and which ones they are."""
    kept = np.flatnonzero(have_area(boxes))
    boxes = boxes[kept]
    for leg in legs if len(kept) else ():
        boxes = boxes if leg.kind == "none" else bounds_after(leg.matrix, boxes)
        stays: Any = leg.step.keeps(boxes, leg.size) if isinstance(leg.step, GeometricStep) else True
        boxes = np.minimum(np.maximum(boxes, 0), leg.size * 2)
        stays = stays & have_area(boxes)
        boxes, kept = boxes[stays], kept[stays]
    return boxes, kept
