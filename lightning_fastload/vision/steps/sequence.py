"""One view of a recipe, as a list of steps."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.keys import Keys, derive_key, keys_at, uniforms
from lightning_fastload.vision.geometry import Geometry, Pairs, Size
from lightning_fastload.vision.steps.base import Shape, Step
from lightning_fastload.vision.steps.conversions import Foreign
from lightning_fastload.vision.steps.framing import Boxes, Extend, Framing, GeometricStep, Reframe
from lightning_fastload.vision.steps.legs import followed, legs_of
from lightning_fastload.vision.steps.ops import PixelOps, PixelStep

LARGEST_SIDE = 16384
_TRIALS = 2048


class Cue(NamedTuple):
    """A sample's place in the draws of the head's steps."""

    draws: list[Any]
    row: int

    @classmethod
    def whole(cls, size: Size) -> "Cue":
        """For an image that has had the head's steps already."""
        sizes = np.array([size])
        return cls([Framing(sizes, sizes, [], {})], 0)

    @property
    def geometry(self) -> Geometry:
        """What to decode."""
        return self.draws[0].geometries[self.row]

    def alone(self) -> list[Any]:
        """The draws for a batch of only this sample."""
        return [each.of_row(self.row) if isinstance(each, Framing) else each[[self.row]] for each in self.draws]


@dataclass(frozen=True)
class Steps:
    """All that happens to one view of a split's samples, in order, starting with a `Reframe`.

    The *head* is the steps until all samples have one size, and is drawn once their headers are read. A backend does
    the head and as many more steps as it can, and the finisher does the rest.
    """

    steps: tuple[Step, ...] = ()
    head: int = 0
    head_size: Size | None = None
    shape: Shape | None = None
    """Of a finished sample. None if it depends on the image, or on a foreign step."""
    channels_last: bool = False
    """How the finished batch lies in memory, which kernels that make a new one anticipate."""
    salt: int = 0
    """What the keys of this view differ by from the sample's."""
    ragged: bool = False
    """Whether each sample keeps a size of its own. A batch is then a list of batches of one."""

    @classmethod
    def of(cls, parts: Iterable[Step], channels_last: bool = False) -> "Steps":
        return cls(_grouped(_salted(parts)), channels_last=channels_last).measured()

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def parts(self) -> list[Step]:
        return [part for step in self.steps for part in step.parts]

    @property
    def first(self) -> Reframe:
        assert isinstance(self.steps[0], Reframe)
        return self.steps[0]

    @property
    def foreign(self) -> Foreign | None:
        """It directly follows the head."""
        return next((step for step in self.steps if isinstance(step, Foreign)), None)

    @property
    def sizing_step(self) -> str:
        """The name of the last step that has a say in the size."""
        sizing = [part for part in self.parts if isinstance(part, GeometricStep) and part.resizes]
        return sizing[-1].name if sizing else "a recipe without a crop or a resize"

    def measured(self, sizes: tuple[Size, ...] = ()) -> "Steps":
        """With the head and the shape that result for images of any size, or of the given ones."""
        if self.foreign is not None:
            return replace(self, head=self.steps.index(self.foreign))
        places = [at for at, step in enumerate(self.steps) if isinstance(step, Reframe)]
        results = _sizes_after(tuple(self.steps[at] for at in places), sizes)
        settled = len(list(takewhile(bool, reversed(results))))
        if (size := results[-1]) is None:
            return replace(self, head=places[-1] + 1)
        if max(size) > LARGEST_SIDE:
            raise ConfigError(f"{self.sizing_step} gives a side of {max(size)} pixels. The limit is {LARGEST_SIDE}.")
        boxed = [number for number, at in enumerate(places) if self.steps[at].needs_boxes]
        last = max(len(places) - settled, *boxed, 0)
        return replace(self, head=places[last] + 1, head_size=results[last], shape=size[::-1])

    def ragged_if_needed(self) -> "Steps":
        """For kinds of data whose batches can be lists. The head then has every step that depends on the size."""
        if self.shape is not None:
            return self
        return replace(self, head=self.run_from(0, (Reframe, Extend, PixelOps)).stop, ragged=True)

    def run_from(self, start: int, types: Collection[type[Step]]) -> range:
        """The positions from `start` on, for as long as their steps are of the given types."""
        return range(start, start + len(list(takewhile(lambda step: type(step) in types, self.steps[start:]))))

    def cues(self, keys: Keys, sizes: Sequence[Size], boxes: Sequence[Boxes] | None = None) -> list[Cue | str]:
        """The head's draws for upright images. In place of one that it cannot take, the reason."""
        pairs = np.array(sizes, np.int64).reshape(-1, 2)
        draws, after = _draw(self.steps[: self.head], keys ^ np.uint64(self.salt), 0, pairs, boxes)
        misfits = {}
        if self.head_size is not None:
            for row in np.flatnonzero((after != self.head_size).any(axis=1)).tolist():
                misfits[row] = (
                    f"it has {after[row, 0]} x {after[row, 1]} pixels after {self.sizing_step}, and other samples "
                    f"have {self.head_size[0]} x {self.head_size[1]}. End the recipe's geometry with one size"
                )
        for drawn in reversed(draws):
            misfits |= drawn.misfits if isinstance(drawn, Framing) else {}
        return [misfits.get(row) or Cue(draws, row) for row in range(len(pairs))]

    def draw(self, keys: Keys, batch_key: int, size: Size | None = None) -> list[Any]:
        """Each step's draws for a batch, with None for the head's. After a foreign step they need its `size`."""
        if (size := size or self.head_size) is None:
            return [None] * len(self)
        sizes = np.full((len(keys), 2), size, np.int64)
        draws, after = _draw(self.steps[self.head :], keys ^ np.uint64(self.salt), batch_key ^ self.salt, sizes)
        for framing in (drawn for drawn in draws if isinstance(drawn, Framing)):
            if framing.misfits:
                raise _misfit(next(iter(framing.misfits.values())))
            if (framing.after != framing.after[0]).any() or (self.shape and (after != self.shape[::-1]).any()):
                raise ConfigError(f"Samples differ in size after {self.sizing_step}, so they cannot form a batch.")
        return [None] * self.head + draws


def _draw(
    steps: Sequence[Any], keys: Keys, batch_key: int, sizes: Pairs, boxes: Sequence[Boxes] | None = None
) -> tuple[list[Any], Pairs]:
    draws: list[Any] = []

    def boxes_after(framing: Framing, at_first: Pairs = sizes) -> list[Boxes]:
        legs = (legs_of(steps, [*draws, framing], row, tuple(size)) for row, size in enumerate(at_first.tolist()))
        return [followed(*each)[0] for each in zip(boxes or (), legs, strict=True)]

    for step in steps:
        further = [boxes_after] if boxes is not None and step.needs_boxes else []
        draws.append(drawn := step.draw(keys ^ np.uint64(step.salt), batch_key ^ step.salt, sizes, *further))
        sizes = drawn.after if isinstance(drawn, Framing) else sizes
    return draws, sizes


def _salted(parts: Iterable[Step]) -> Iterable[Step]:
    """Draws are told apart by their names, so a second step of the same type needs keys of its own."""
    seen: Counter[type] = Counter()
    for part in parts:
        earlier = seen[type(part)]
        yield replace(part, salt=derive_key(type(part).__name__, earlier) if earlier else 0)
        seen[type(part)] += 1


def _grouped(parts: Iterable[Step]) -> tuple[Step, ...]:
    steps: list[Step] = [Reframe()]
    for part in parts:
        last = steps[-1]
        if isinstance(part, GeometricStep):
            if isinstance(last, Reframe) and last.takes(part):
                steps[-1] = Reframe((*last.steps, part))
            else:
                steps.append((Extend if isinstance(part.padding, str) else Reframe)((part,)))
        elif isinstance(part, PixelStep):
            # A table of ops does not say which step drew which, and masks need to know their fill.
            if isinstance(last, PixelOps) and last.steps[0].mask_fill == part.mask_fill:
                steps[-1] = PixelOps((*last.steps, part))
            else:
                steps.append(PixelOps((part,)))
        else:
            steps.append(part)
    return tuple(steps)


@lru_cache(maxsize=64)
def _sizes_after(steps: tuple[Reframe, ...], sizes: tuple[Size, ...]) -> list[Size | None]:
    """The one size that each step leaves, if any, found by trying. A rarer size is caught when it is drawn."""
    keys = keys_at(0, np.arange(_TRIALS))
    large_enough_for_any_crop = (LARGEST_SIDE * (1 + 3 * uniforms(keys, "size", 2))).astype(int)
    tried = np.resize(sizes, (_TRIALS, 2)) if sizes else large_enough_for_any_crop
    results = []
    for framing in _draw(steps, keys, 0, tried)[0]:
        if len(framing.misfits) == _TRIALS:
            raise _misfit(framing.misfits[0])
        results.append(tuple(framing.after[0].tolist()) if (framing.after == framing.after[0]).all() else None)
    return results


def _misfit(reason: str) -> ConfigError:
    return ConfigError(f"The recipe cannot take an image: {reason}. Resize it first, or let the step pad.")
