"""Looking for images and annotations in one storage."""

import os
import posixpath
from collections.abc import Iterable, Sequence

import numpy as np
from xxhash import xxh3_64

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.image.decoding.encoded import SUFFIXES
from lightning_fastload.sources.files import Files
from lightning_fastload.sources.listing import list_files
from lightning_fastload.sources.storage import Storage, shared_folder
from lightning_fastload.sources.storage.paths import join
from lightning_fastload.sources.storage.remote_files import RemoteFiles
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.tables.text import as_utf8

IMAGES = tuple(sorted(SUFFIXES))
LARGEST_TEXT_BYTES = 16 << 20
"""Of any annotation file but COCO's."""

_LISTED = (*IMAGES, ".json", ".json.gz", ".xml", ".txt", ".yaml", ".yml", ".names", ".csv")


class Finder:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._names: dict[str, list[str]] = {}
        self._versions: dict[str, list[int]] = {}

    def below(self, folder: str, suffixes: tuple[str, ...]) -> list[str]:
        """Paths from the folder."""
        if folder not in self._names:
            listing = list_files(self.storage, folder, _LISTED)
            self._names[folder] = names = list(listing.names)
            if listing.versions is not None:
                paths = (join(folder, name) for name in names)
                self._versions.update(zip(paths, listing.versions.tolist(), strict=True))
        return [name for name in self._names[folder] if name.lower().endswith(suffixes)]

    def files(self, paths: Sequence[str]) -> tuple[Files, StringTable]:
        """With their names in the folder that they share."""
        folder = shared_folder(paths)
        names = StringTable.of(path[len(folder) :] for path in paths)
        files = self.storage.files(folder.rstrip("/") or "/", names)
        if isinstance(files, RemoteFiles) and self._versions:
            files.versions = np.array([self._versions.get(path, (-1, -1)) for path in paths], np.int64)
        return files, names

    def is_folder(self, path: str) -> bool:
        return (status := self.storage.find(path)) is not None and status.is_folder

    def text(self, path: str) -> str:
        status = self.storage.stat(path)
        check_text_size(path, status.size)
        return as_utf8(self.storage.read_whole(path, status), path).decode()

    def located(self, written: str, bases: Sequence[str]) -> str | None:
        """A path that was written down on another machine, or from another folder, may have to lose its start."""
        names = written.strip().replace("\\", "/").split("/")
        ends = ["/".join(names[start:]) for start in range(len(names))]
        for path in (normalised(join(base, end)) for end in ends for base in bases):
            if path.startswith("/") != self.storage.is_remote and self.storage.find(path) is not None:
                return path
        return None


def normalised(path: str) -> str:
    protocol, separator, rest = path.rpartition("://")
    return protocol + separator + posixpath.normpath(rest)


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def check_text_size(path: str, size: int) -> None:
    if size > LARGEST_TEXT_BYTES:
        raise BadFileError(path, f"it has {size:,} bytes, and the limit for such a file is {LARGEST_TEXT_BYTES:,}")


def stamp_of_all(files: Files, rows: Iterable[int]) -> int:
    """It changes when any of them does."""
    digest = xxh3_64()
    for row in rows:
        try:
            digest.update(ascii((row, files.path(row), files.stamp(row))).encode())
        except BadFileError:
            continue
    return digest.intdigest() >> 1
