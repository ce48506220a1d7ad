"""An image file in memory: its size from the header, and its pixels by way of Pillow."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.image.decoding.jpeg.header import JpegHeader, Marks, exif_orientation, parse_jpeg_header
from lightning_fastload.image.decoding.tones import Tones

MOST_PIXELS = 500_000_000

# Not every format that Pillow knows: some start other programs, and some would take any bytes for an image.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "JPEG2000")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".jp2"}
    | {".ppm", ".pgm", ".pbm", ".pnm"}
)

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class EncodedImage(NamedTuple):
    path: str
    data: bytes
    stored_size: tuple[int, int]
    """Width and height, before the orientation is applied."""
    orientation: int
    jpeg: JpegHeader | None
    """Set if fast decoders can take the file."""
    marks: Marks | None = None
    """Set if a cache has turned `data` into a marked file."""
    pixels: np.ndarray | None = None
    """A cache's (H, W, 3) pixels, in place of `data`."""
    tones: Tones | None = None
    annotation: Any = None
    """Its masks or boxes, which have `boxes` in the pixels of this image."""

    @classmethod
    def inspect(cls, path: str, data: bytes, exif: bool = True, tones: Tones | None = None) -> "EncodedImage":
        """Read the header, whatever the file's suffix. Raises `BadFileError`."""
        if not data:
            raise BadFileError(path, "the file is empty")
        jpeg = parse_jpeg_header(data)
        if jpeg is None:
            with opened_image(path, data) as image:
                size, orientation = image.size, exif_orientation(image.info.get("exif") or b"")
        else:
            size, orientation = (jpeg.width, jpeg.height), jpeg.orientation
        if size[0] * size[1] > MOST_PIXELS:
            raise BadFileError(path, f"it has {size[0]:,} x {size[1]:,} pixels, and the limit is {MOST_PIXELS:,}")
        is_ordinary = tones is None or tones.value_range is None
        return cls(path, data, size, orientation if exif else 1, jpeg if is_ordinary else None, tones=tones)

    @property
    def size(self) -> tuple[int, int]:
        """The upright width and height."""
        return self.stored_size[::-1] if self.orientation >= 5 else self.stored_size

    def stored_pixels(self) -> Image.Image:
        """Decode to RGB. Raises `BadFileError`."""
        if self.pixels is not None:
            return Image.fromarray(self.pixels)
        data = self.data if self.marks is None else self.marks.unmark(self.data)
        with opened_image(self.path, data) as opened:
            image = (self.tones or Tones()).decode(self.path, opened, lambda: _open(data))
            if image.size != self.stored_size:
                raise ValueError(f"its header says {self.stored_size}, but it decodes to {image.size}")
            return image

    def with_tones_applied(self) -> "EncodedImage":
        """For a cache that keeps files: one that gives the same pixels without `tones`."""
        if self.tones is None or not self.tones.settings or self.jpeg is not None:
            return self
        exif, file = Image.Exif(), io.BytesIO()
        exif[ExifTags.Base.Orientation] = self.orientation
        Image.fromarray(self.stored_array()).save(file, "PNG", compress_level=1, exif=exif)
        return self._replace(data=file.getvalue(), tones=None)

    def stored_array(self) -> np.ndarray:
        return np.asarray(self.stored_pixels()) if self.pixels is None else self.pixels

    def upright_pixels(self) -> Image.Image:
        image = self.stored_pixels()
        image.info.pop("exif", None)  # A user's transform must not turn it a second time.
        return upright(image, self.orientation)


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image if orientation == 1 else image.transpose(_UPRIGHT[orientation])


@contextmanager
def our_pixel_limit() -> Iterator[None]:
    """Pillow's own limit is below what some cameras write."""
    theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MOST_PIXELS
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = theirs


@contextmanager
def opened_image(path: str, data: bytes) -> Iterator[Image.Image]:
    # Scripts often set this, but only the training process would then accept half a file.
    lenient, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    try:
        with our_pixel_limit(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They concern metadata that we do not use, and name no file.
            yield _open(data)
    except UnidentifiedImageError as error:
        raise BadFileError(path, "it is not an image, or of a kind that Pillow cannot read") from error
    except Image.DecompressionBombError as error:
        raise BadFileError(path, f"it has more than the limit of {MOST_PIXELS:,} pixels") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plugins raise nearly every built-in type for damaged input.
        raise BadFileError(path, str(error) or type(error).__name__) from error
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = lenient


def _open(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=_available_formats())


@cache
def _available_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]
