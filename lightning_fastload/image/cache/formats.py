"""What each cache format stores for an image. Changing any of it needs a new `FORMAT_VERSION`."""

import struct
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import simplejpeg

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.image.cache.options import ImageCache
from lightning_fastload.image.decoding.crop import Pixels, decode_windows
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.decoding.jpeg.header import JpegHeader, Marks
from lightning_fastload.image.decoding.jpeg.region import mark
from lightning_fastload.vision.geometry import Geometry
from lightning_fastload.vision.kernels.numba.steps import edited, framed, head_edits
from lightning_fastload.vision.recipes.image_recipe import ImageRecipe
from lightning_fastload.vision.steps.base import Colour
from lightning_fastload.vision.steps.sequence import Steps
from lightning_fastload.vision.task import VisionTask

_PAIR = struct.Struct("<2I")
_FIELDS = struct.Struct("<10I")
_LONGEST_JPEG_SIDE = 65500


class Format(Protocol):
    @property
    def settings(self) -> str:
        """Everything besides the source file that decides a payload."""

    def encode(self, image: EncodedImage) -> bytes:
        """Raises `BadFileError`."""

    def decode(self, path: str, payload: bytes | memoryview) -> EncodedImage: ...


def format_for(cache: ImageCache, task: VisionTask) -> Format:
    if not task.training:
        return Crops(task.recipe, task.views[0], task.exif)
    if cache.format == "tiled":
        return Tiled(task.exif)
    return (Raw if cache.format == "raw" else Jpeg)(cache, task.exif)


@dataclass(frozen=True)
class Tiled:
    """The fields of a JPEG's header and of its `Marks`, and the marked file; or zeros, and any file as it is."""

    exif: bool

    @property
    def settings(self) -> str:
        return "tiled"

    def encode(self, image: EncodedImage) -> bytes:
        header = image.jpeg
        if header is None or (marked := mark(image.data, header)) is None:
            return bytes(_FIELDS.size) + image.data
        data, marks = marked
        known = header.width, header.height, header.orientation, header.height_offset, *header.mcu_size
        return _FIELDS.pack(*known, *marks) + data

    def decode(self, path: str, payload: bytes | memoryview) -> EncodedImage:
        width, height, orientation, height_offset, mcu_width, mcu_height, *marks = _FIELDS.unpack_from(payload)
        data: Any = memoryview(payload)[_FIELDS.size :]
        if width == 0:
            return EncodedImage.inspect(path, bytes(data), self.exif)
        header = JpegHeader(width, height, orientation, False, height_offset, (mcu_width, mcu_height))
        return EncodedImage(path, data, (width, height), orientation if self.exif else 1, header, Marks(*marks))


@dataclass(frozen=True)
class Raw:
    """Width, height, and upright RGB pixels."""

    cache: ImageCache
    exif: bool

    @property
    def settings(self) -> str:
        return f"{self.cache.pixel_settings}, exif {self.exif}"

    def encode(self, image: EncodedImage) -> bytes:
        return _pack(self._capped(image))

    def decode(self, path: str, payload: bytes | memoryview) -> EncodedImage:
        return _unpack(path, payload)

    def _capped(self, image: EncodedImage) -> Pixels:
        size = self.cache.capped(image.size)
        return _framed(image, Geometry.whole(image.size)._replace(size=size, canvas=size, bicubic=True))


class Jpeg(Raw):
    """An image file: the original if that is within the cap, which spares it a second loss."""

    def encode(self, image: EncodedImage) -> bytes:
        if min(image.size) <= self.cache.short_side:
            return image.data
        pixels = self._capped(image)
        if max(pixels.shape) > _LONGEST_JPEG_SIDE:
            return image.data
        return simplejpeg.encode_jpeg(pixels, self.cache.quality, colorsubsampling="444")

    def decode(self, path: str, payload: bytes | memoryview) -> EncodedImage:
        return EncodedImage.inspect(path, bytes(payload), self.exif)


@dataclass(frozen=True)
class Crops:
    """Evaluation's uint8 pixels after the head's steps, stored like `Raw`."""

    recipe: ImageRecipe | None
    steps: Steps
    exif: bool

    @property
    def settings(self) -> str:
        if (recipe := self.recipe) is None:
            head = [
                (part, getattr(part, "dialect", None))
                for step in self.steps.steps[: self.steps.head]
                for part in step.parts
            ]
            return f"crops {head} of {self.steps.head_size}, exif {self.exif}"
        deciding = (recipe.shape, recipe.interpolation, recipe.crop_pct, recipe.crop_mode, recipe.padding_colour)
        return f"crops {deciding}, exif {self.exif}"

    def encode(self, image: EncodedImage) -> bytes:
        (cue,) = self.steps.cues(np.zeros(1, np.uint64), [image.size])  # These steps draw nothing.
        if isinstance(cue, str):
            raise BadFileError(image.path, cue)
        return _pack(edited(_framed(image, cue.geometry, self.steps.first.padding), head_edits(self.steps, cue)))

    def decode(self, path: str, payload: bytes | memoryview) -> EncodedImage:
        return _unpack(path, payload)


def _framed(image: EncodedImage, upright: Geometry, padding: Colour | None = None) -> Pixels:
    stored = upright.as_stored(image.orientation, image.stored_size)
    return framed(*decode_windows(image, [stored])[0], stored, padding)


def _pack(pixels: Pixels) -> bytes:
    return _PAIR.pack(pixels.shape[1], pixels.shape[0]) + pixels.tobytes()


def _unpack(path: str, payload: bytes | memoryview) -> EncodedImage:
    width, height = _PAIR.unpack_from(payload)
    pixels = np.ndarray((height, width, 3), np.uint8, payload, _PAIR.size)
    return EncodedImage(path, b"", (width, height), 1, None, pixels=pixels)
