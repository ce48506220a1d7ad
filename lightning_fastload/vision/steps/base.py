"""What a step is, and a recipe as a list of them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import Keys, derive_key, uniforms
from lightning_fastload.vision.geometry import Flip, Geometry, Move, Pairs, Size, fold

Colour = tuple[int, ...]
Shape = tuple[int, int]
"""Height and width."""


class Step:
    """One thing that happens to every sample. Subclasses are frozen dataclasses of its options."""

    def draw(self, keys: Keys, batch_key: int, shape: Shape) -> Any:
        """All that is random about this step for one batch, as a named tuple that its kernels take."""
        return None


class GeometricStep(Step, ABC):
    """Moves pixels. Its draws depend on each image's size, so they are made once the headers are read."""

    @property
    def padding(self) -> Colour | None:
        """The colour of what it adds around an image. None if it never does."""
        return None

    @abstractmethod
    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]: ...


@dataclass(frozen=True)
class Steps:
    """All that happens to a split's samples, in order, starting with the geometric steps.

    A backend does as many as it can, and the finisher does the rest.
    """

    steps: tuple[Step, ...]
    shape: Shape
    """Of a sample after the geometric steps."""
    channels_last: bool = False
    """How the finished batch lies in memory, which kernels that make a new one anticipate."""

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def geometric(self) -> list[GeometricStep]:
        return list(takewhile(lambda step: isinstance(step, GeometricStep), self.steps))  # type: ignore[arg-type]

    @cached_property
    def padding(self) -> Colour | None:
        return next((step.padding for step in self.geometric if step.padding is not None), None)

    def run_from(self, start: int, types: Collection[type[Step]]) -> range:
        """The positions from `start` on, for as long as their steps are of the given types."""
        return range(start, start + len(list(takewhile(lambda step: type(step) in types, self.steps[start:]))))

    def draw(self, keys: Keys, batch_key: int) -> list[Any]:
        """Each step's draws for a batch."""
        pairs = zip(self.steps, self._salts, strict=True)
        return [step.draw(keys ^ np.uint64(salt), batch_key ^ salt, self.shape) for step, salt in pairs]

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        """What the geometric steps do to upright images of the given sizes."""
        moves = []
        for step, salt in zip(self.geometric, self._salts, strict=False):
            for move in step.moves(keys ^ np.uint64(salt), sizes):
                sizes = sizes if isinstance(move, Flip) else move.size
                moves.append(move)
        return moves

    def geometries(self, keys: Keys, sizes: Sequence[Size]) -> list[Geometry]:
        pairs = np.array(sizes, np.int64).reshape(-1, 2)
        return fold(pairs, self.moves(keys, pairs))

    @cached_property
    def _salts(self) -> list[int]:
        """Draws are told apart by their names, so a second step of the same type needs keys of its own."""
        types = [type(step) for step in self.steps]
        return [derive_key("step", index) if each in types[:index] else 0 for index, each in enumerate(types)]


def draw_bicubic(interpolation: str, keys: Keys, name: str, count: int) -> NDArray[np.bool_]:
    """`count` choices per key between "bilinear" and "bicubic", unless `interpolation` names one."""
    if interpolation == "random":
        return uniforms(keys, name, count) < 0.5
    return np.full((len(keys), count), interpolation == "bicubic")
