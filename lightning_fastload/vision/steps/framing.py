"""How geometric steps run: neighbours as one geometry, and padding with an image's own pixels by itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import Keys
from lightning_fastload.vision.geometry import Cut, Flip, Geometry, Move, Pairs, fold
from lightning_fastload.vision.steps.base import Colour, Mask, Step

Padding = Colour | str | None
"""A colour, or one of "edge", "reflect" and "symmetric". None where a step never reaches beyond the image."""
Boxes = NDArray[np.float64]
"""Of one sample: left, top, right and bottom."""


class GeometricStep(Step, ABC):
    """Cuts, scales or flips."""

    scales: ClassVar[bool] = False
    resizes: ClassVar[bool] = True
    """Whether its result can have another size than its input."""

    @property
    def padding(self) -> Padding:
        return None

    @abstractmethod
    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]: ...

    def moves_around(self, keys: Keys, sizes: Pairs, boxes: list[Boxes]) -> list[Move]:
        """In place of `moves`, if it `needs_boxes`."""
        raise NotImplementedError

    def keeps(self, boxes: Boxes, size: tuple[int, int]) -> Mask | bool:
        """Which boxes stay, once they have been moved to a picture of `size` and before they are clipped to it."""
        return True

    def too_small(self, sizes: Pairs) -> Mask:
        """The images that it cannot take."""
        return np.zeros(len(sizes), bool)


@dataclass(eq=False)
class Framing:
    """What geometric steps have drawn."""

    before: Pairs
    after: Pairs
    moves: list[Move]
    misfits: dict[int, str]
    """Why a row's image cannot go through them."""
    trail: list[tuple[GeometricStep, Mask, list[Move]]] = field(default_factory=list)
    """Each step, the rows that it applies to, and its moves."""

    def of_row(self, row: int) -> "Framing":
        rows = slice(row, row + 1)
        moves = [move._replace(**{name: each[rows] for name, each in move._asdict().items()}) for move in self.moves]
        return Framing(self.before[rows], self.after[rows], moves, {})

    @cached_property
    def geometries(self) -> list[Geometry]:
        return fold(self.before, self.moves)


@dataclass(frozen=True)
class Reframe(Step):
    """Geometric steps that fold into one geometry."""

    steps: tuple[GeometricStep, ...] = ()

    @property
    def parts(self) -> tuple[GeometricStep, ...]:
        return self.steps

    @cached_property
    def padding(self) -> Colour | None:
        return next((step.padding for step in self.steps if isinstance(step.padding, tuple)), None)

    @property
    def scales(self) -> bool:
        return any(step.scales for step in self.steps)

    @property
    def needs_boxes(self) -> bool:  # type: ignore[override]
        return any(step.needs_boxes for step in self.steps)

    def takes(self, step: GeometricStep) -> bool:
        """A geometry resizes once, which is sharper than twice, and adds one colour afterwards."""
        if step.scales:
            return not self.scales and self.padding is None
        return step.padding is None or (isinstance(step.padding, tuple) and self.padding in (None, step.padding))

    def draw(
        self, keys: Keys, batch_key: int, sizes: Pairs, boxes_after: Callable[[Framing], list[Boxes]] | None = None
    ) -> Framing:
        framing = Framing(sizes, sizes, [], {})
        for step in self.steps:
            own, sizes = keys ^ np.uint64(step.salt), framing.after
            applies = step.applies(own)
            for row in np.flatnonzero(step.too_small(sizes) & applies).tolist():
                width, height = sizes[row]
                framing.misfits.setdefault(row, f"at {width} x {height} pixels it is too small for {step.name}")
            if step.needs_boxes and boxes_after is not None:
                moves = step.moves_around(own, sizes, boxes_after(framing))
            else:
                moves = step.moves(own, sizes)
            for move in moves:
                move = _only_where(applies[:, None], move, sizes) if step.when else move
                framing.after = framing.after if isinstance(move, Flip) else move.size
                framing.moves.append(move)
            framing.trail.append((step, applies, moves))
        return framing


@dataclass(frozen=True)
class Extend(Reframe):
    """One step whose cut goes on beyond the image with the image's own pixels."""

    def takes(self, step: GeometricStep) -> bool:
        return False

    def sources(self, framing: Framing, rows: slice) -> tuple[NDArray[np.int64], ...]:
        """For rows of one size, the column that each output column shows, and the same for y."""
        (cut,), mode = framing.moves, str(self.steps[0].padding)
        assert isinstance(cut, Cut)
        return tuple(
            within(cut.corner[rows, axis, None] + np.arange(count), framing.before[rows, axis, None], mode)
            for axis, count in enumerate(cut.size[rows][0])
        )


def within(places: NDArray[np.int64], extent: int | NDArray[np.int64], mode: str) -> NDArray[np.int64]:
    """The pixel that shows at each place of an axis that is padded in one of NumPy's modes."""
    if mode == "edge":
        return places.clip(0, extent - 1)
    repeats_edge = mode == "symmetric"
    period = np.maximum(1, 2 * (extent - 1 + repeats_edge))
    places = places % period
    return np.where(places < extent, places, period - places - repeats_edge)


def _only_where(applies: Mask, move: Move, sizes: Pairs) -> Move:
    if isinstance(move, Flip):
        return Flip(move.flipped & applies)
    move = move._replace(size=np.where(applies, move.size, sizes))
    return move._replace(corner=move.corner * applies) if isinstance(move, Cut) else move
