"""timm's RandAugment: its configuration strings, and which op it draws at which strength."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.keys import Keys, normals, uniforms
from lightning_fastload.vision.steps.ops import Op

_FIELDS = {"m": "magnitude", "n": "layers", "p": "probability", "mstd": "spread", "mmax": "most", "inc": "increasing"}
_CHOICES = 15
_MOST_LAYERS = 32
_UNIFORM_FROM_SPREAD = 100


@dataclass(frozen=True)
class RandAugment:
    magnitude: float = 10
    layers: float = 2
    probability: float = 0.5
    spread: float = 0
    most: float = 10
    increasing: float = 0
    """Whether a higher magnitude means a stronger change for every op."""

    @classmethod
    def parse(cls, text: Any) -> "RandAugment":
        name, *sections = str(text).split("-")
        if name != "rand":
            raise ConfigError(
                f"auto_augment={text!r} is not a RandAugment string such as 'rand-m9-mstd0.5'. For other policies, "
                "pass timm's transform as transform=."
            )
        options: dict[str, float] = {}
        for section in sections:
            match = re.fullmatch(r"(m|n|mmax|inc)(\d+)|(p|mstd)(\d+\.?\d*|\.\d+)", section)
            if match is None:
                raise ConfigError(
                    f"auto_augment={text!r}: cannot read {section!r}. Each part is m, n, mmax or inc with a whole "
                    "number, or p or mstd with any number."
                )
            key, value = (group for group in match.groups() if group is not None)
            if _FIELDS[key] in options:
                raise ConfigError(f"auto_augment={text!r} gives {key} twice.")
            options[_FIELDS[key]] = float(value)
        parsed = cls(**options)
        if parsed.probability > 1 or parsed.layers > _MOST_LAYERS:
            raise ConfigError(f"auto_augment={text!r}: p may be at most 1, and n at most {_MOST_LAYERS}.")
        return parsed

    def draw(self, keys: Keys) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Op codes and their amounts, per sample and layer."""
        layers = int(self.layers)
        choice, chance, side, share = (
            uniforms(keys, "randaugment", 4 * layers).reshape(len(keys), 4, layers).swapaxes(0, 1)
        )
        if self.spread > _UNIFORM_FROM_SPREAD:
            magnitudes = self.magnitude * share
        else:
            magnitudes = self.magnitude + self.spread * normals(keys, "magnitude", layers)
        codes = np.where(chance < self.probability, 1 + (choice * _CHOICES).astype(np.int64), Op.NONE)
        return codes, self.amounts(codes, magnitudes.clip(0, self.most or 10), np.where(side < 0.5, -1.0, 1.0))

    def amounts(self, codes: NDArray[np.int64], magnitudes: NDArray[Any], signs: NDArray[Any]) -> NDArray[np.float64]:
        level = magnitudes / 10
        bits, threshold = np.floor(level * 4), np.minimum(256, np.floor(level * 256))
        factor = np.maximum(0.1, 1 + signs * level * 0.9) if self.increasing else level * 1.8 + 0.1
        by_op = {
            Op.ROTATE: signs * level * 30,
            Op.POSTERIZE: 4 - bits if self.increasing else bits,
            Op.SOLARIZE: 256 - threshold if self.increasing else threshold,
            Op.SOLARIZE_ADD: np.minimum(128, np.floor(level * 110)),
            **dict.fromkeys((Op.SATURATION, Op.CONTRAST, Op.BRIGHTNESS, Op.SHARPNESS), factor),
            **dict.fromkeys((Op.SHEAR_X, Op.SHEAR_Y), signs * level * 0.3),
            **dict.fromkeys((Op.TRANSLATE_X, Op.TRANSLATE_Y), signs * level * 0.45),
        }
        return np.select([codes == op for op in by_op], list(by_op.values()))
