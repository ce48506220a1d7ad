"""What the user says about the cache."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path

from lightning_fastload.cache.rules import IMAGES
from lightning_fastload.core.checks import check_choice, check_int, check_number
from lightning_fastload.core.errors import ConfigError, FastloadWarning

FORMATS = ("tiled", "raw", "jpeg")


@dataclass(frozen=True)
class ImageCache:
    """Keeps images on a local disk in a form that loads faster. It fills during the first epoch.

    Evaluation crops are kept exactly, whatever the format.

    Args:
        format: "tiled" keeps each JPEG with an index into it, and changes no pixel. "raw" and "jpeg" keep training
            images with their short side capped, which changes training pixels, in the first epoch as in later ones.
        dir: The folder, which datasets, ranks and jobs can share. By default one in the user's cache folder.
        short_side: The cap for "raw" and "jpeg".
        quality: The quality, from 1 to 100, at which "jpeg" stores an image that it has shrunk.
        max_gb: The most that the folder may hold. What does not fit is read from the source. By default half of the
            room that the disk has for it.

    Raises:
        FastloadError: If an option is malformed. The message names it.
    """

    format: str
    dir: str | os.PathLike | None = None
    short_side: int = 256
    quality: int = 90
    max_gb: float | None = None

    def __post_init__(self) -> None:
        check_choice("The cache's format", self.format, FORMATS)
        if self.dir is not None and (not isinstance(self.dir, str | os.PathLike) or "://" in os.fspath(self.dir)):
            raise ConfigError(f"The cache's dir must be a local folder, not {self.dir!r}.")
        check_int("short_side", self.short_side, 1)
        check_number("quality", check_int("quality", self.quality, 1), 1, 100)
        if self.max_gb is not None:
            check_number("max_gb", self.max_gb, 0, exclusive=True)
        for name, formats in (("short_side", ("raw", "jpeg")), ("quality", ("jpeg",))):
            if self.format not in formats and getattr(self, name) != getattr(ImageCache, name):
                warnings.warn(f"{name} has no effect on a {self.format!r} cache.", FastloadWarning, stacklevel=3)

    @property
    def folder(self) -> Path:
        return IMAGES.location() if self.dir is None else Path(os.path.abspath(os.path.expanduser(self.dir)))

    def capped(self, size: tuple[int, int]) -> tuple[int, int]:
        """The width and height at which it keeps a training image."""
        shrink = 1 if self.format == "tiled" else max(1, min(size) / self.short_side)
        return round(size[0] / shrink), round(size[1] / shrink)

    @property
    def pixel_settings(self) -> str:
        """Everything that decides a training image's pixels; "none" if the cache leaves them as they are."""
        capped = f"{self.format} at {self.short_side}"
        return {"tiled": "none", "raw": capped, "jpeg": f"{capped}, quality {self.quality}"}[self.format]
