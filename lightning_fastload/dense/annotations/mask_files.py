"""Masks that are image files, and the classes that their values stand for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.core.jit import kernel
from lightning_fastload.dense.annotations.base import Annotation, Annotations
from lightning_fastload.dense.annotations.png import PlainPng
from lightning_fastload.image.decoding.encoded import EncodedImage, opened_image, upright
from lightning_fastload.sources.files import Files
from lightning_fastload.vision.geometry import Size

Stored = int | tuple[int, int, int]
"""What a mask holds for a pixel: a number or a colour."""

_UNKNOWN = -(1 << 31)
_OPAQUE, _GREYS = 0xFF000000, 0x010101
_MOST_BLURRED_SHARE = 0.05


class Mask(NamedTuple):
    """A file whose header has been read."""

    path: str
    data: bytes
    size: Size
    orientation: int = 1
    png: PlainPng | None = None

    @classmethod
    def opened(cls, path: str, data: bytes, exif: bool = False) -> "Mask":
        if (png := PlainPng.of(data)) is not None:
            return cls(path, data, png.size, png=png)
        image = EncodedImage.inspect(path, data, exif)
        return cls(path, data, image.size, image.orientation)


@dataclass(frozen=True, eq=False)
class LabelMap:
    keys: NDArray[np.int64]
    """Sorted. A colour is its four bytes as one number, and so above any other."""
    classes: NDArray[np.int32]
    others: int
    has_colours: bool
    remedy: str

    @classmethod
    def of(cls, classes: Mapping[Stored, int], others: int | None = None, remedy: str = "") -> "LabelMap":
        numbers = {key: each for key, each in classes.items() if isinstance(key, int)}
        table = numbers | {_OPAQUE + key * _GREYS: each for key, each in numbers.items() if 0 <= key < 256}
        for key, each in classes.items():
            if isinstance(key, tuple):
                table[int.from_bytes(bytes([*key, 255]), "little")] = each
                if len(set(key)) == 1 and not numbers:  # A grey file holds this colour as one number.
                    table[key[0]] = each
        keys, values = np.array(sorted(table.items()), np.int64).reshape(-1, 2).T
        return cls(
            keys.copy(),
            values.astype(np.int32),
            _UNKNOWN if others is None else others,
            len(numbers) < len(classes),
            remedy,
        )

    @cached_property
    def _unchanged(self) -> tuple[int, int]:
        """The bytes that are their own classes: how many from 0 on, and one more, or 0 again."""
        same = {key for key in self.keys[self.keys == self.classes].tolist() if 0 <= key < 256}
        return next(count for count in range(256) if count not in same or count == 255), max(same, default=0)

    def applied(self, mask: Mask) -> np.ndarray:
        values = stored_values(mask, self.has_colours)
        count, further = map(np.uint8, self._unchanged)
        if count and values.dtype == np.uint8 and not _has_others(values.reshape(-1), count, further):
            return values
        classes = np.empty(values.shape, np.int32)
        if (at := _relabel(values.reshape(-1), self.keys, self.classes, self.others, classes.reshape(-1))) >= 0:
            (y, x), value = divmod(at, values.shape[1]), as_stored(int(values.flat[at]))
            what = "colour" if isinstance(value, tuple) else "value"
            raise BadFileError(mask.path, f"the {what} {value} at x={x}, y={y} stands for no class. {self.remedy}")
        return classes


def as_stored(key: int) -> Stored:
    """Grey is a number."""
    if key < _OPAQUE:
        return key
    red, green, blue, _ = key.to_bytes(4, "little")
    return red if red == green == blue else (red, green, blue)


def stored_values(mask: Mask, palette_as_colours: bool = False) -> np.ndarray:
    """(H, W) read-only keys of a `LabelMap`. Raises `BadFileError`."""
    is_plain = mask.png is not None and not (mask.png.has_palette and palette_as_colours)
    values = mask.png.values() if mask.png and is_plain else None
    values = _by_pillow(mask, palette_as_colours) if values is None else values
    values.flags.writeable = False  # One type of array, so one compiled version.
    return values


def _by_pillow(mask: Mask, palette_as_colours: bool) -> np.ndarray:
    with opened_image(mask.path, mask.data) as opened:
        image = upright(opened, mask.orientation)
        has_indices = image.mode in ("P", "PA") and not (palette_as_colours or _is_grey_gif(opened))
        if opened.format == "JPEG":
            values = _black_and_white(image)
        elif image.mode in ("RGB", "RGBA", "CMYK", "P", "PA") and not has_indices:
            image.info.pop("transparency", None)
            values = np.asarray(image.convert("RGB").convert("RGBA")).view("<u4")[..., 0]
        else:
            values = np.asarray(image.getchannel(0) if image.mode in ("LA", "PA") else image)
    if values.dtype.kind in "bf" or not values.dtype.isnative:
        if not np.array_equal(whole := np.nan_to_num(values).astype(np.int32), values):
            raise BadFileError(mask.path, "it holds fractions, which are no classes")
        return whole
    return values


def _is_grey_gif(image: Image.Image) -> bool:
    """Saving a grey picture as a GIF numbers its levels anew, so the palette has the values."""
    if image.format != "GIF":
        return False
    palette = image.getpalette() or []
    return palette[::3] == palette[1::3] == palette[2::3]


def _black_and_white(image: Image.Image) -> NDArray[np.uint8]:
    levels = np.asarray(image.convert("L"))
    if 0 < levels.max() < 128 or np.mean((levels > 32) & (levels < 224)) > _MOST_BLURRED_SHARE:
        raise ValueError("it is a JPEG, which keeps only a black and white mask. Save the masks as PNGs")
    return (levels >= 128) * np.uint8(255)


@kernel
def _has_others(values: NDArray[np.uint8], count: np.uint8, further: np.uint8) -> bool:
    found = False
    for at in range(len(values)):
        found |= (values[at] >= count) & (values[at] != further)
    return found


@kernel
def _relabel(values: np.ndarray, keys: np.ndarray, classes: np.ndarray, others: int, target: np.ndarray) -> int:
    """Returns the place of the first unknown value, or -1."""
    last, label = values[0], 0
    for at in range(len(values)):
        if values[at] != last or at == 0:
            last = values[at]
            place = np.searchsorted(keys, np.int64(last))
            label = classes[place] if place < len(keys) and keys[place] == last else others
            if label == _UNKNOWN:
                return at
        target[at] = label
    return -1


@dataclass(frozen=True, eq=False)
class MaskFiles(Annotations):
    files: Files
    label_map: LabelMap
    exif: bool

    def freeze(self, at: float | None) -> None:
        self.files.freeze(at)

    def read_many(self, rows: Sequence[int]) -> Iterator[bytes | BadFileError]:
        return self.files.read_many(rows)

    def declared_size(self, row: int) -> Size | None:
        with suppress(BadFileError):  # It is reported when the mask is read.
            return self.annotation(row, self.files.read(row), (0, 0)).size
        return None

    def annotation(self, row: int, data: bytes, size: Size) -> Annotation:
        mask = Mask.opened(self.files.path(row), data, self.exif)
        return _OfFile(mask.path, mask.size, int(self.image_ids[row]), mask=mask, label_map=self.label_map)


@dataclass(eq=False, kw_only=True)
class _OfFile(Annotation):
    mask: Mask
    label_map: LabelMap

    def class_mask(self, ignore_index: int) -> np.ndarray:
        return self.label_map.applied(self.mask)
