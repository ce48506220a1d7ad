"""From the values that a file stores, at any depth and with any transparency, to 8-bit RGB."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
from PIL import Image

from lightning_fastload.core.errors import ConfigError

_FLAT_LEVELS = 8
_FOURTEEN_BITS = 1 << 14
_OTHER_BYTE = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B" if np.little_endian else ";16L"}


@dataclass(eq=False)
class Tones:
    """What the user has said about the values. It also notes the first image that seems to need more said."""

    value_range: tuple[float, float] | None = None
    background: tuple[int, int, int] | None = None
    doubt: str | None = field(default=None, init=False, repr=False)

    @classmethod
    def checked(cls, value_range: Any, background: Any) -> "Tones":
        if value_range is not None:
            if not _are(value_range, 2, Real) or not math.isfinite(span := value_range[1] - value_range[0]) or not span:
                raise ConfigError(f"value_range must be two different numbers, such as (0, 4095), not {value_range!r}.")
            value_range = float(value_range[0]), float(value_range[1])
        if background is not None:
            if not _are(background, 3, Integral) or not all(0 <= level <= 255 for level in background):
                raise ConfigError(f"background must be three integers from 0 to 255, not {background!r}.")
            background = tuple(map(int, background))
        return cls(value_range, background)

    @property
    def settings(self) -> dict[str, str]:
        """The options that are set."""
        options = {"value_range": self.value_range, "background": self.background}
        return {name: str(value) for name, value in options.items() if value is not None}

    def decode(self, path: str, image: Any, reopen: Callable[[], Image.Image]) -> Image.Image:
        """`image` has not been loaded yet."""
        is_deep_colour = image.mode in ("RGB", "RGBA") and any(
            _raw_mode(tile)[-4:] in _OTHER_BYTE for tile in image.tile
        )
        image.load()
        alpha = _alpha(image)
        if self.value_range is None:
            rgb = self._by_depth(path, image, is_deep_colour)
        else:
            rgb = self._stretched(_stored_values(image, reopen() if is_deep_colour else None), *self.value_range)
            rgb.info = image.info
        if alpha is not None and self.background is not None:
            return Image.composite(rgb, Image.new("RGB", rgb.size, self.background), alpha)
        if alpha is not None and self.doubt is None and not _is_flat(alpha) and all(map(_is_flat, rgb.split())):
            self.doubt = (
                f"A picture lies only in its alpha channel, which is dropped: {path} comes out as one colour. Pass "
                "background=(255, 255, 255), or another colour for what is transparent."
            )
        return rgb

    def _by_depth(self, path: str, image: Image.Image, is_deep_colour: bool) -> Image.Image:
        if image.mode.startswith("I"):
            # Pillow's own conversion would clip 16-bit values at 255.
            values = np.asarray(image)
            low, high = values.min(), values.max()
            are_bytes = (image.format, image.mode) == ("TIFF", "I") and high <= 255
            if low < 0 or high > 65535 or are_bytes or 0 < high < _FOURTEEN_BITS:
                self._doubt_range(path, low, high, 255 if are_bytes else 65535)
            image = Image.fromarray((values.clip(0, 65535) >> (0 if are_bytes else 8)).astype(np.uint8))
        elif image.mode == "F":
            values = np.nan_to_num(np.asarray(image))
            low, high = values.min(), values.max()
            if low < 0 or high > 1:
                self._doubt_range(path, low, high, 1 if high <= 1 else 255)
            image = Image.fromarray((values * (255 if high <= 1 else 1)).round().clip(0, 255).astype(np.uint8))
        elif is_deep_colour and (high := 256 * int(np.asarray(image)[..., :3].max()) + 255) < _FOURTEEN_BITS:
            self._doubt_range(path, 0, high, 65535)
        return image if image.mode == "RGB" else image.convert("RGB")

    def _doubt_range(self, path: str, low: float, high: float, white: int) -> None:
        self.doubt = self.doubt or (
            f"The range of deep pixels is a guess: {path} has values from {low:g} to {high:g}, and 0 to {white} is "
            "taken for black to white. Pass value_range=(low, high) with the range of your data."
        )

    def _stretched(self, values: Any, low: float, high: float) -> Image.Image:
        exact = values.astype(np.float64 if values.itemsize > 2 else np.float32)
        levels = np.nan_to_num((exact - low) * (255 / (high - low)))
        return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8)).convert("RGB")


def _stored_values(image: Image.Image, again: Any) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colours. Told the wrong byte order, it gives the low one."""
    if again is None:
        return np.asarray(image if image.mode[0] in "IFL" and image.mode not in ("LA", "LAB") else image.convert("RGB"))
    for at, tile in enumerate(again.tile):
        raw = _raw_mode(tile)[:-4] + _OTHER_BYTE[_raw_mode(tile)[-4:]]
        again.tile[at] = tile._replace(args=raw if isinstance(tile.args, str) else (raw, *tile.args[1:]))
    return np.asarray(image)[..., :3].astype(np.uint16) << 8 | np.asarray(again)[..., :3]


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _alpha(image: Image.Image) -> Image.Image | None:
    if not image.has_transparency_data:
        return None
    if image.mode.startswith("I"):
        return Image.fromarray(np.asarray(image) != image.info["transparency"]).convert("L")
    return (image if image.mode in ("RGBA", "LA") else image.convert("RGBA")).getchannel("A")


def _is_flat(band: Image.Image) -> bool:
    low, high = np.array(band.getextrema())
    return bool(high - low <= _FLAT_LEVELS)


def _are(values: Any, count: int, kind: type) -> bool:
    is_row = isinstance(values, Sequence | np.ndarray) and len(values) == count
    return is_row and all(isinstance(value, kind) and not isinstance(value, bool) for value in values)
