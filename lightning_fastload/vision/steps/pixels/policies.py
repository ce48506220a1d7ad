"""torchvision's AutoAugment, RandAugment and TrivialAugmentWide: all choose ops, and amounts from a list."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lightning_fastload.core.keys import Keys, uniforms
from lightning_fastload.vision.geometry import Pairs
from lightning_fastload.vision.steps.base import Colour, Filter
from lightning_fastload.vision.steps.ops import Op, Ops, PixelStep, make_ops


class Option(NamedTuple):
    op: Op
    amounts: tuple[float, ...] = (0.0,)
    """Equally likely."""
    probability: float = 1.0


@dataclass(frozen=True)
class Policy(PixelStep):
    """Picks one of `choices`, which are equally long, and runs its options in turn. That happens `rounds` times."""

    choices: tuple[tuple[Option, ...], ...] = field(repr=False)
    rounds: int
    interpolation: str
    fill: Colour

    def ops(self, keys: Keys, sizes: Pairs) -> Ops:
        options, width = [option for choice in self.choices for option in choice], len(self.choices[0])
        picked = pick(uniforms(keys, "policy", self.rounds), len(self.choices), width)
        chance, which = np.split(uniforms(keys, "policy's ops", 2 * picked.shape[1]), 2, axis=1)
        counts = np.array([len(option.amounts) for option in options])
        places = (counts.cumsum() - counts)[picked] + (which * counts[picked]).astype(np.int64)
        amounts = np.concatenate([option.amounts for option in options])[places]
        codes = np.array([option.op for option in options])[picked]
        codes[chance >= np.array([option.probability for option in options])[picked]] = Op.NONE
        # torchvision moves by whole pixels.
        for by_share, by_pixels, sides in zip((Op.TRANSLATE_X, Op.TRANSLATE_Y), _SHIFTS, sizes.T, strict=True):
            amounts = np.where(codes == by_share, amounts * sides[:, None], amounts)
            codes[codes == by_share] = by_pixels
        amounts = np.where(np.isin(codes, _SHIFTS), np.trunc(amounts), amounts)
        return make_ops(codes, amount=amounts, filter=Filter[self.interpolation.upper()], colour=self.fill)


_SHIFTS = (Op.SHIFT_X, Op.SHIFT_Y)


def pick(draws: np.ndarray, choices: int, width: int) -> np.ndarray:
    """For one draw per sample and round, the place of each layer's option among those of all choices."""
    firsts = (draws * choices).astype(np.int64) * width
    return (firsts[..., None] + np.arange(width)).reshape(len(draws), draws.shape[1] * width)
