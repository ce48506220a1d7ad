"""timm's RandAugment and AutoAugment: which op they draw at which strength."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lightning_fastload.core.keys import Keys, normals, uniforms
from lightning_fastload.vision.geometry import Pairs
from lightning_fastload.vision.steps.base import Colour, draw_filters
from lightning_fastload.vision.steps.ops import Op, Ops, PixelStep, make_ops
from lightning_fastload.vision.steps.pixels.policies import pick


class Strength(NamedTuple):
    level: np.ndarray
    """The magnitude over 10."""
    sign: np.ndarray
    share: np.ndarray
    """A further draw from 0 to 1."""


_ENHANCED = {"Color": Op.SATURATION, "Contrast": Op.CONTRAST, "Brightness": Op.BRIGHTNESS, "Sharpness": Op.SHARPNESS}

OPS: dict[str, tuple[Op, Callable[[Strength], np.ndarray | float]]] = {
    "AutoContrast": (Op.AUTOCONTRAST, lambda _: 0),
    "Equalize": (Op.EQUALIZE, lambda _: 0),
    "Invert": (Op.INVERT, lambda _: 0),
    "Rotate": (Op.ROTATE, lambda s: s.sign * s.level * 30),
    "Posterize": (Op.POSTERIZE, lambda s: np.floor(s.level * 4)),
    "PosterizeIncreasing": (Op.POSTERIZE, lambda s: 4 - np.floor(s.level * 4)),
    "PosterizeOriginal": (Op.POSTERIZE, lambda s: 4 + np.floor(s.level * 4)),
    "Solarize": (Op.SOLARIZE, lambda s: np.minimum(256, np.floor(s.level * 256))),
    "SolarizeIncreasing": (Op.SOLARIZE, lambda s: 256 - np.minimum(256, np.floor(s.level * 256))),
    "SolarizeAdd": (Op.SOLARIZE_ADD, lambda s: np.minimum(128, np.floor(s.level * 110))),
    **{name: (op, lambda s: s.level * 1.8 + 0.1) for name, op in _ENHANCED.items()},
    **{
        f"{name}Increasing": (op, lambda s: np.maximum(0.1, 1 + s.sign * s.level * 0.9))
        for name, op in _ENHANCED.items()
    },
    "ShearX": (Op.SHEAR_X, lambda s: s.sign * s.level * 0.3),
    "ShearY": (Op.SHEAR_Y, lambda s: s.sign * s.level * 0.3),
    "TranslateXRel": (Op.TRANSLATE_X, lambda s: s.sign * s.level * 0.45),
    "TranslateYRel": (Op.TRANSLATE_Y, lambda s: s.sign * s.level * 0.45),
    "Desaturate": (Op.SATURATION, lambda s: 0.5 - 0.5 * np.minimum(1, s.level)),
    "GaussianBlur": (Op.BOX_BLUR, lambda s: 0.1 + 1.9 * np.minimum(1, s.level)),
    "GaussianBlurRand": (Op.BOX_BLUR, lambda s: 0.1 + (2 * np.minimum(1, s.level) - 0.1) * s.share),
}
"""By timm's name, the op and its amount."""


class TimmOption(NamedTuple):
    name: str
    probability: float
    magnitude: float


@dataclass(frozen=True)
class TimmPolicy(PixelStep):
    """Picks one of `choices`, which are equally long, and runs its options in turn. That happens `rounds` times."""

    choices: tuple[tuple[TimmOption, ...], ...] = field(repr=False)
    rounds: int
    spread: float
    """The standard deviation of a magnitude. If it is infinite, any up to the given one is equally likely."""
    most: float
    interpolation: str
    fill: Colour

    def ops(self, keys: Keys, sizes: Pairs) -> Ops:
        options, width = [option for choice in self.choices for option in choice], len(self.choices[0])
        layers = self.rounds * width
        choice, chance, side, share = np.split(uniforms(keys, "randaugment", 4 * layers), 4, axis=1)
        picked = pick(choice[:, ::width], len(self.choices), width)
        names, probabilities, magnitudes = (np.array(column)[picked] for column in zip(*options, strict=True))
        if np.isinf(self.spread):
            magnitudes = magnitudes * share
        else:
            magnitudes = magnitudes + self.spread * normals(keys, "magnitude", layers)
        strength = Strength(magnitudes.clip(0, self.most) / 10, np.where(side < 0.5, -1.0, 1.0), side)
        filters = draw_filters(self.interpolation, keys, "warp filter", layers)
        ops = make_ops(np.full_like(picked, Op.NONE), filter=filters, colour=self.fill)
        for name in {option.name for option in options}:
            (op, amount), chosen = OPS[name], (names == name) & (chance < probabilities)
            ops["code"][chosen] = op
            np.copyto(ops["amount"], amount(strength), where=chosen)
        return ops
