"""Walks the headers of a tar file, without reading what its members hold."""

import tarfile
from collections.abc import Iterator
from typing import Any

from lightning_fastload.core.errors import DataError, FastloadError
from lightning_fastload.sources.containers.members import TAR_BLOCK
from lightning_fastload.sources.storage.seekable import Seekable

LARGEST_LABEL_BYTES = 1 << 20
"""Also the limit for a long name or an extended header."""

_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")


class Window(Seekable):
    """A file for `tarfile`, which no damaged header can make read much."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= LARGEST_LABEL_BYTES:
            raise tarfile.ReadError(f"a header or label of {size:,} bytes; the limit is {LARGEST_LABEL_BYTES:,}")
        return super().read(size)


def headers(window: Window) -> Iterator[tarfile.TarInfo]:
    if window.read_at(0, 8).startswith(_COMPRESSED) and window.read_at(257, 5) != b"ustar":
        raise DataError(f"{window.path} is compressed, so it cannot be read in place. Decompress it to a plain .tar.")
    position = 0
    try:
        # Archives that were joined end to end go on after the zeros that end the first.
        while position < window.size or not position:
            window.seek(position)
            file: Any = window
            archive = tarfile.TarFile(fileobj=file, encoding="utf-8")
            while (info := archive.next()) is not None:
                if info.size < 0 or not position < archive.offset <= window.size:
                    raise tarfile.ReadError(f"{info.name} reaches past the end of the file")
                position = archive.offset
                archive.members.clear()  # type: ignore[attr-defined]
                yield info
                window.seek(position)
            # `tarfile` takes a damaged header for the end of the archive, and would drop the rest without a word.
            if window.read_at(position, TAR_BLOCK) != bytes(TAR_BLOCK):
                raise tarfile.ReadError("neither a valid header nor the end of the archive")
            while position < window.size and not window.read_at(position, TAR_BLOCK).strip(b"\0"):
                position += TAR_BLOCK
    except FastloadError:
        raise
    except (tarfile.TarError, OSError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise DataError(
            f"The shard {window.path} is truncated, damaged or no tar file: at byte {position:,}: {error}."
        ) from error
