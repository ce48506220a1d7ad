"""What a step is."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import Keys, uniforms
from lightning_fastload.vision.geometry import Pairs

Colour = tuple[int, ...]
Range = tuple[float, float]
Shape = tuple[int, int]
"""Height and width."""
Mask = NDArray[np.bool_]

BLACK = (0, 0, 0)


class Filter(IntEnum):
    NEAREST = 0
    BILINEAR = 1
    BICUBIC = 2


class Gate(NamedTuple):
    """Lets the samples pass whose draw lies from `low` to `high`. Gates with one `salt` share that draw."""

    salt: int
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Step:
    """One thing that happens to samples. Subclasses are frozen dataclasses of its options."""

    is_random: ClassVar[bool] = True
    needs_boxes: ClassVar[bool] = False
    """Whether its draws depend on the samples' boxes."""

    label: str = field(default="", compare=False, repr=False)
    """What the user wrote for it."""
    when: tuple[Gate, ...] = field(default=(), repr=False)
    salt: int = field(default=0, repr=False)
    """What its keys differ by from the sample's."""
    mask_fill: int | None = field(default=None, repr=False)
    """What a mask gets where this step pads or uncovers it, if the user has said so."""

    @property
    def name(self) -> str:
        return self.label or repr(self)

    @property
    def parts(self) -> tuple["Step", ...]:
        """The steps of the recipe that it stands for."""
        return (self,)

    @property
    def always_applies(self) -> bool:
        """Also with a probability of 1, which is how torchvision says "always"."""
        return all(gate.low <= 0 and gate.high >= 1 for gate in self.when)

    @property
    def varies(self) -> bool:
        return self.is_random or not self.always_applies

    def draw(self, keys: Keys, batch_key: int, sizes: Pairs) -> Any:
        """All that is random about this step for samples of the given sizes, in the form that its kernels take."""
        return None

    def applies(self, keys: Keys) -> Mask:
        passed = np.ones(len(keys), bool)
        for salt, low, high in self.when:
            drawn = uniforms(keys ^ np.uint64(self.salt ^ salt), "gate", 1)[:, 0]
            passed &= (low <= drawn) & (drawn < high)
        return passed

    def without_chance(self) -> list["Step"]:
        """What takes its place in evaluation, if it applies to every sample."""
        return [] if self.is_random else [self]


def draw_between(keys: Keys, name: str, bounds: Range) -> NDArray[np.float64]:
    return bounds[0] + (bounds[1] - bounds[0]) * uniforms(keys, name, 1)[:, 0]


def draw_filters(interpolation: str, keys: Keys, name: str, count: int) -> NDArray[np.int64]:
    """`count` choices per key between bilinear and bicubic, unless `interpolation` names a `Filter`."""
    if interpolation == "random":
        return np.where(uniforms(keys, name, count) < 0.5, Filter.BICUBIC, Filter.BILINEAR)
    return np.full((len(keys), count), Filter[interpolation.upper()])
