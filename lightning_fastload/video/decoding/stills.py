"""A video that is a folder of numbered pictures."""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.sources.files import Files, LocalFiles
from lightning_fastload.sources.storage import LOCAL, Storage, stamp_of
from lightning_fastload.sources.storage.local import as_stored
from lightning_fastload.sources.storage.paths import is_hidden
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.sources.videos import FRAME_SUFFIXES, VIDEO_SUFFIXES, innermost
from lightning_fastload.video.decoding.timeline import FOLDER, TRAITS_BYTES, Traits

_NUMBERED = re.compile(r"(.*?)([0-9]+)([^0-9]*\.\w+)", re.DOTALL)
# TSN's tools store optical flow beside the frames.
_FLOW = re.compile(r"(?i)flow|^[xy]_")


class Stills:
    """Some frames of a folder, read and not yet decoded.

    Args:
        record: What `probe_folder` gave.
        probed_at: A frame that was written later stops the run.
    """

    def __init__(
        self, files: Files, video: int, record: bytes, frames: Sequence[int], probed_at: float, exif: bool
    ) -> None:
        names, storage = os.fsdecode(zlib.decompress(record[TRAITS_BYTES:])).split("/"), storage_of(files, video)
        assert storage is not None
        pictures = storage.files(files.path(video), StringTable.of(names[frame] for frame in frames))
        pictures.freeze(probed_at)
        self.images = dict(zip(frames, _inspected(pictures, exif), strict=True))
        first, *others = self.images.values()
        for other in others:
            if (other.stored_size, other.orientation) != (first.stored_size, first.orientation):
                sizes = "{} x {} pixels, unlike {} with {} x {}".format(*other.size, first.path, *first.size)
                raise BadFileError(other.path, f"the frames differ in size or orientation: it has {sizes}")
        # Not the probe's: frames may have been overwritten since, which leaves no trace on their folder.
        self.traits = _traits(first, len(names))


def storage_of(files: Files, video: int) -> Storage | None:
    """None for members of a shard, which are never folders."""
    files, _ = innermost(files, video)
    return LOCAL if isinstance(files, LocalFiles) else getattr(files, "storage", None)


def is_folder(files: Files, video: int) -> bool:
    storage, path = storage_of(files, video), files.path(video)
    if storage is None or (storage is not LOCAL and path.lower().endswith(VIDEO_SUFFIXES)):
        return False
    inner: Any
    inner, index = innermost(files, video)
    return (inner.stat(index) if hasattr(inner, "stat") else storage.stat(path)).is_folder


def listing_stamp(files: Files, video: int) -> int | None:
    """For a folder in an archive or in object storage, which has no stamp of its own."""
    if storage_of(files, video) is LOCAL or not is_folder(files, video):
        return None
    return stamp_of(*sorted(_names_in(files, video)))


def probe_folder(files: Files, video: int) -> bytes:
    """Its packed traits, and then the frames' names."""
    names, storage = _frames_among(_names_in(files, video), files.path(video)), storage_of(files, video)
    assert storage is not None
    (first,) = _inspected(storage.files(files.path(video), StringTable.of(names[:1])), exif=True)
    return _traits(first, len(names)).pack() + zlib.compress(os.fsencode("/".join(names)))


def as_fault_of(path: str, error: BadFileError) -> BadFileError:
    """A bad frame counts against its folder. The result lacks the traceback, which would hold the file's bytes."""
    return BadFileError(path, error.reason if error.path == path else f"{error.path}: {error.reason}")


def _names_in(files: Files, video: int) -> Iterable[str]:
    storage: Any = storage_of(files, video)
    if storage is not LOCAL:
        return [name for name in storage.descendants(files.path(video)) if "/" not in name]
    try:
        return os.listdir(as_stored(files.path(video)))
    except OSError as error:
        raise BadFileError(files.path(video), error.strerror or str(error)) from error


def _frames_among(names: Iterable[str], path: str) -> list[str]:
    """Those that differ only in their last number, in the order of that."""
    pictures = [name for name in names if name.lower().endswith(FRAME_SUFFIXES) and not is_hidden(name)]
    pictures = [name for name in pictures if not _FLOW.search(name)] or pictures
    series = defaultdict[tuple[str, str], list[tuple[int, str]]](list)
    for match in filter(None, map(_NUMBERED.fullmatch, pictures)):
        series[match[1], match[3].lower()].append((int(match[2]), match[0]))
    if not series:
        raise BadFileError(path, f"the folder holds no frames, which are numbered files in {', '.join(FRAME_SUFFIXES)}")
    longest, *others = sorted(map(sorted, series.values()), key=lambda frames: (-len(frames), frames))
    if others and (len(others[0]) > 1 or len(others) >= len(longest)):
        examples = f"{longest[0][1]} and {others[0][0][1]}"
        raise BadFileError(path, f"the folder holds several series of pictures, such as {examples}")
    return [name for _, name in longest]


def _inspected(pictures: Files, exif: bool) -> Iterator[EncodedImage]:
    for index, data in enumerate(pictures.read_many(range(len(pictures)))):
        if isinstance(data, BadFileError):
            raise data
        yield EncodedImage.inspect(pictures.path(index), data, exif)


def _traits(first: EncodedImage, frames: int) -> Traits:
    return Traits(FOLDER, "pictures", "rgb24", frames, *first.stored_size, first.orientation, 0, False, False)
