"""Finds the bytes of a `datasets.Dataset`: in the Arrow files that it maps, in memory, or in files of their own."""

import os
import re
import warnings
from bisect import bisect_right
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.sources.containers.members import PLACE, Containers, Members
from lightning_fastload.sources.containers.zip_index import resolve_within
from lightning_fastload.sources.files import Files, HeldFiles, Joined, Selection
from lightning_fastload.sources.formats.base import Source
from lightning_fastload.sources.formats.hugging_face.columns import Columns, sample_names
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage import LOCAL, shared_folder
from lightning_fastload.sources.strings import StringTable


class _Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    path: str


def read_dataset(source: Source, dataset: Any, split: str, may_divide: bool) -> dict[str, Part]:
    where, table = f"The {split} Dataset", dataset.data.table
    if dataset.format["type"] == "custom":
        message = f"{where} has a transform, which is not used. Pass it as recipe= or transform=."
        warnings.warn(message, FastloadWarning, stacklevel=2)
    columns = Columns.choose(table.schema, dataset.features.to_dict(), source, where)
    files, hashes = _files(table[columns.file], where)
    others = table.select(columns.others)
    # What `shuffle`, `select` and `filter` leave behind. The public way to apply it would copy every image.
    if dataset._indices is not None:
        rows = dataset._indices.column(0).to_numpy().astype(np.int64)
        files, hashes, others = Selection(files, rows), hashes[rows], others.take(rows) if columns.others else others
    part = columns.part(files, hashes, others, where)
    return (may_divide and columns.divided(part, others, where)) or {split: part}


def _files(column: pa.ChunkedArray, where: str) -> tuple[Files, np.ndarray]:
    """With the hashes of their names."""
    is_struct = pa.types.is_struct(column.type)
    contents = [chunk.field("bytes") if is_struct else chunk for chunk in column.chunks if len(chunk)]
    contents = [chunk if pa.types.is_binary(chunk.type) else chunk.cast(pa.large_binary()) for chunk in contents]
    paths = pc.struct_field(column, "path") if is_struct else None
    is_named = np.concatenate([np.zeros(0, bool), *(chunk.is_null().to_numpy(False) for chunk in contents)])
    is_named &= False if paths is None else paths.is_valid().to_numpy()
    pieces: list[tuple[Files, np.ndarray]] = []
    if paths is not None and is_named.any():
        named, own_names = _named_files(paths.filter(is_named).to_pylist())
        if is_named.all():
            return named, own_names.hashes()
        pieces.append((named, np.flatnonzero(is_named)))
    names, mappings, first = sample_names(paths, len(column)), _mappings(), 0
    mapped: dict[str, int] = {}
    places = np.zeros((len(column), 1), PLACE)
    is_mapped = np.zeros(len(column), bool)
    for chunk in contents:
        rows, (_, bounds, data) = slice(first, first := first + len(chunk)), chunk.buffers()
        ends = np.frombuffer(bounds, np.int32 if pa.types.is_binary(chunk.type) else np.int64)[chunk.offset :]
        ends = ends[: len(chunk) + 1].astype(np.int64)
        if data is not None and (found := _file_of(data, mappings)) is not None:
            is_mapped[rows], places["container"][rows] = True, mapped.setdefault(found[0], len(mapped))
            places["offset"][rows, 0], places["size"][rows, 0] = found[1] + ends[:-1], np.diff(ends)
    if mapped:
        containers = Containers.of(LOCAL, list(mapped), [LOCAL.stat(path) for path in mapped])
        rows_mapped = np.flatnonzero(is_mapped & ~is_named)
        pieces.append((Selection(Members(containers, names, places), rows_mapped), rows_mapped))
    if len(rest := np.flatnonzero(~is_mapped & ~is_named)):
        held = pa.chunked_array(contents).cast(pa.large_binary())
        held = held if len(rest) == len(held) else held.take(rest)
        pieces.append((HeldFiles(where, names, rest, StringTable.from_arrow(held.fill_null(b""))), rest))
    return pieces[0][0] if len(pieces) == 1 else Joined.of(pieces, len(column)), names.hashes()


def _named_files(paths: list[str]) -> tuple[Files, StringTable]:
    # `datasets` names a member of an archive as zip://member::archive.
    paths = [re.sub(r"^zip://(.*?)::(.*)", r"\2/\1", path) for path in paths]
    paths = [path if "://" in path else os.path.abspath(path) for path in paths]
    if not (shared := shared_folder(paths)) or "::" in paths[0]:
        raise DataError(f"The files of the Dataset, such as {paths[0]}, must lie on one kind of storage.")
    storage, root = resolve_within(shared)
    names = StringTable.of(path[len(shared) :] for path in paths)
    return storage.files(root, names), names


def _mappings() -> list[_Mapping]:
    """The files that this process has mapped, which is the only record of where an Arrow buffer came from."""
    maps = Path("/proc/self/maps")
    found: list[_Mapping] = []
    for line in os.fsdecode(maps.read_bytes()).splitlines() if maps.exists() else ():
        addresses, permissions, offset, _, _, *path = line.split(maxsplit=5)
        if path and "w" not in permissions and os.path.isfile(path[0]):
            start, end = (int(address, 16) for address in addresses.split("-"))
            # Advice about a part of a file splits its mapping.
            if found and found[-1][1:] == (start, int(offset, 16) - (start - found[-1].start), path[0]):
                found[-1] = found[-1]._replace(end=end)
            else:
                found.append(_Mapping(start, end, int(offset, 16), path[0]))
    return found


def _file_of(buffer: pa.Buffer, mappings: list[_Mapping]) -> tuple[str, int] | None:
    """The path and the offset."""
    at = bisect_right(mappings, buffer.address, key=lambda mapping: mapping.start) - 1
    if at < 0 or not buffer.size or buffer.address + buffer.size > mappings[at].end:
        return None
    return mappings[at].path, mappings[at].offset + buffer.address - mappings[at].start
