"""Finds the zip file in a path, and its members."""

import os
import posixpath
import re
import struct
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.core.errors import DataError, FastloadError
from lightning_fastload.sources.containers.members import PLACE, Containers
from lightning_fastload.sources.containers.zip import LOCAL_HEADER, STORED, ZipMembers, ZipStorage
from lightning_fastload.sources.storage import Stat, Storage, resolve
from lightning_fastload.sources.storage.paths import is_hidden
from lightning_fastload.sources.storage.seekable import Seekable
from lightning_fastload.sources.strings import StringTable

if TYPE_CHECKING:
    from zipfile import ZipInfo

_ENCRYPTED, _NAME_IS_UTF8 = 1, 1 << 11
_IMPOSSIBLE_BYTES = 1 << 62
_LONGEST_HEADER = LOCAL_HEADER.size + 2 * 0xFFFF


def resolve_within(location: str | os.PathLike[str], is_file: bool = False) -> tuple[Storage, str]:
    """As `resolve`, but a zip file on the way counts as a folder. With `is_file`, one at the very end does not."""
    storage, path = resolve(location)
    for match in re.finditer(r"(?i)\.zip(?=/)" if is_file else r"(?i)\.zip(?=/|$)", path):
        status = storage.find(archive := path[: match.end()])
        if status is not None and not status.is_folder:
            return _open(storage, archive, status), path
    return storage, path


def _open(storage: Storage, path: str, status: Stat) -> ZipStorage:
    entry = IndexCache("zip", path).get_stamped(status.stamp, lambda: _index(Seekable(storage, path, status)))
    arrays = entry.arrays
    places = np.zeros((len(arrays["places"]), 1), PLACE)
    places["check"][:, 0], places["offset"][:, 0], places["size"][:, 0] = arrays["places"].T
    names, containers = StringTable(arrays["names"], arrays["offsets"]), Containers.of(storage, [path], [status])
    return ZipStorage(ZipMembers(containers, names, places, lengths=arrays["lengths"]), arrays["by_name"])


def _index(file: Seekable) -> Entry:
    import zipfile

    try:
        archive = zipfile.ZipFile(file)
    except FastloadError:
        raise
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError, struct.error) as error:
        raise DataError(f"{file.path} is truncated, damaged, one part of several, or no zip file: {error}.") from error
    infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
    ends = [*(info.header_offset for info in infos[1:]), archive.start_dir]
    names: dict[str, None] = {}
    rows = []
    for info, end in zip(infos, ends, strict=False):
        name = _name(info)
        if info.filename.endswith(("/", "\\")) or not name or any(map(is_hidden, name.split("/"))):
            continue
        if info.flag_bits & _ENCRYPTED:
            raise DataError(f"{file.path} is encrypted ({name}). Unpack it, or pack it again without a password.")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            method = zipfile.compressor_names.get(info.compress_type, info.compress_type)  # type: ignore[attr-defined]
            raise DataError(f"{file.path}/{name} is packed with {method}. Only stored and deflated members are read.")
        last_start = end - info.compress_size - LOCAL_HEADER.size
        if not 0 <= info.header_offset <= last_start <= file.size or info.file_size >= _IMPOSSIBLE_BYTES:
            raise DataError(f"{file.path} is truncated or damaged: {name} overlaps another member, or the end.")
        if name in names:
            raise DataError(f"{file.path} holds {name} twice. Pack it again with one of them.")
        names[name] = None
        span = min(end - info.header_offset, _LONGEST_HEADER + info.compress_size)
        deflated = STORED if info.compress_type == zipfile.ZIP_STORED else info.compress_size
        rows.append((info.CRC, info.header_offset, span, info.file_size, deflated))
    table, numbers = StringTable.of(names), np.array(rows, np.int64).reshape(-1, 5)
    arrays: dict[str, np.ndarray] = {
        "names": table.data,
        "offsets": table.offsets,
        "by_name": np.array(sorted(range(len(table)), key=table.encoded), np.int64),
        "places": numbers[:, :3],
        "lengths": np.ascontiguousarray(numbers[:, 3:]),
    }
    return Entry({}, arrays)


def _name(info: "ZipInfo") -> str:
    name = info.filename
    if not info.flag_bits & _NAME_IS_UTF8:
        with suppress(UnicodeError):  # macOS and Info-ZIP write UTF-8 without saying so.
            name = name.encode("cp437").decode()
    # From the root, so that no name leads out of the archive.
    return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")
