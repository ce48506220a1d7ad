"""Indexes Parquet files that hold their samples, without decoding those."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from lightning_fastload.cache.indexes import Entry
from lightning_fastload.core.errors import DataError, FastloadError
from lightning_fastload.sources.containers.members import PLACE
from lightning_fastload.sources.containers.parquet import VERBATIM, ParquetMembers, too_large
from lightning_fastload.sources.formats.base import Source
from lightning_fastload.sources.formats.containers import index_each, joined_names, joined_places
from lightning_fastload.sources.formats.hugging_face.columns import Columns, features_of, file_column, sample_names
from lightning_fastload.sources.formats.hugging_face.pages import verbatim_places
from lightning_fastload.sources.formats.hugging_face.splits import by_split_names, check_one_division
from lightning_fastload.sources.formats.manifests.names import PATH_NAMES
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage import Stat, Storage
from lightning_fastload.sources.storage.base import LARGEST_FILE_BYTES
from lightning_fastload.sources.storage.seekable import Seekable
from lightning_fastload.tables.layout import folded
from lightning_fastload.tables.text import check_table_size


@contextmanager
def _opened(storage: Storage, path: str, status: Stat) -> Iterator[Any]:
    try:
        yield pyarrow.parquet.ParquetFile(Seekable(storage, path, status), pre_buffer=False, buffer_size=1 << 20)
    except FastloadError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{path} is truncated, or not a readable Parquet file: {error}") from error


def lists_files(source: Source, status: Stat) -> bool:
    """Whether a single file is a manifest, which names its samples instead of holding them."""
    with _opened(source.storage, source.path, status) as file:
        schema, options = file.schema_arrow, source.options
        if (column := file_column(schema, features_of(schema), source, source.path)) is not None:
            chunks = _chunks(file, _leaf(schema, column))
            return bool(chunks) and all(map(_is_all_null, chunks))
        if options.path_column or options.path_template:
            return True
        if any(folded(name) in PATH_NAMES for name in schema.names):
            return True
        top = next(file.iter_batches(20), None)
        cells = [] if top is None else [cell for column in top.columns for cell in column.to_pylist()]
        return any(str(cell).strip().lower().rstrip("'}").endswith(source.suffixes) for cell in cells)


def open_parquet(source: Source, storage: Storage, paths: list[str]) -> dict[str, Part]:
    groups, parts = by_split_names(paths, source.split), {}
    check_one_division(source.options, groups)
    for split, group in groups.items():
        if (status := storage.find(group[0])) is None:
            raise DataError(f"The file {group[0]} does not exist.")
        with _opened(storage, group[0], status) as file:
            columns = Columns.choose(file.schema_arrow, features_of(file.schema_arrow), source, group[0])
            leaf = _leaf(file.schema_arrow, columns.file)
        where = group[0] + (" and the files after it" if len(group) > 1 else "")
        files, hashes, table = _read(storage, group, columns, leaf)
        parts[split] = columns.part(files, hashes, table, where)
        if len(groups) == 1:
            return columns.divided(parts[split], table, where) or parts
    return parts


def _read(storage: Storage, paths: list[str], columns: Columns, leaf: str) -> tuple[ParquetMembers, Any, pa.Table]:
    def index(path: str, status: Stat) -> Entry:
        return _index(storage, path, status, columns, leaf)

    containers, entries = index_each(storage, paths, "file", ("parquet", leaf, columns.others), index)
    for path, entry in zip(paths, entries, strict=True):
        if entry.notes["labels"] != entries[0].notes["labels"]:
            raise DataError(f"{path} states other classes than {paths[0]}, so their labels cannot be mixed.")
    names, places = joined_names(entries), joined_places(entries)
    files = ParquetMembers(containers, names, places, leaf=leaf, file_sizes=[entry.notes["size"] for entry in entries])
    tables = [pa.ipc.open_stream(pa.py_buffer(entry.arrays["table"])).read_all() for entry in entries]
    try:
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"{paths[0]} and the files after it differ in their columns' types: {error}") from error
    return files, np.concatenate([entry.arrays["hashes"] for entry in entries]), table


def _index(storage: Storage, path: str, status: Stat, columns: Columns, leaf: str) -> Entry:
    with _opened(storage, path, status) as file:
        schema, leaves = file.schema_arrow, [column.path for column in file.schema]
        if missing := [name for name in (columns.file, *columns.others) if name not in schema.names]:
            raise DataError(f"{path} has no column {missing[0]!r}, unlike the files before it.")
        chunks, count = _chunks(file, leaf), file.metadata.num_rows
        if chunks and all(map(_is_all_null, chunks)) and count:
            raise DataError(f"{path} only lists its files. Pass that one file, which is then read as a manifest.")
        check_table_size(path, count * PLACE.itemsize + sum(_stored_bytes(file, name) for name in columns.others))
        has_levels = bool(chunks) and file.schema.column(leaves.index(leaf)).max_definition_level > 0
        walker, places, first = Seekable(storage, path, status, reads_ahead=True), [np.empty((0, 3), np.int64)], 0
        for group, chunk in enumerate(chunks):
            places.append(_places(walker, chunk, has_levels, group, first))
            first += len(places[-1])
        if first != count:
            raise DataError(f"{path} is damaged: it states {count:,} rows, and its row groups {first:,}.")
        name_leaf = f"{columns.file}.path"
        own_names = file.read([name_leaf], use_threads=False).column(0) if name_leaf in leaves else None
        names = sample_names(None if own_names is None else pc.struct_field(own_names, "path"), count)
        table = file.read(columns.others, use_threads=False).replace_schema_metadata()
        table.validate(full=True)
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    arrays: dict[str, np.ndarray] = {
        "names": names.data,
        "offsets": names.offsets,
        "hashes": names.hashes(salt=posixpath.basename(path)),
        "places": np.concatenate(places),
        "table": np.frombuffer(sink.getvalue(), np.uint8),
    }
    features = features_of(schema)
    stated = {name: each.get("names") for name in columns.others if isinstance(each := features.get(name), dict)}
    return Entry({"size": status.size, "labels": {name: each for name, each in stated.items() if each}}, arrays)


def _places(file: Seekable, chunk: Any, has_levels: bool, group: int, first_row: int) -> np.ndarray:
    places = np.empty((chunk.num_values, 3), np.int64)
    if (verbatim := verbatim_places(file, chunk, has_levels)) is not None:
        places[:, 0], places[:, 1:] = VERBATIM, np.array(verbatim, np.int64).reshape(-1, 2)
    elif max(chunk.total_uncompressed_size, chunk.total_compressed_size) > LARGEST_FILE_BYTES:
        raise too_large(file.path, group)
    else:
        places[:, 0], places[:, 1] = group + 1, first_row + np.arange(len(places))
        places[:, 2] = chunk.total_uncompressed_size // max(1, len(places)) + 1
    return places


def _leaf(schema: pa.Schema, column: str) -> str:
    return f"{column}.bytes" if pa.types.is_struct(schema.field(column).type) else column


def _chunks(file: Any, leaf: str) -> list[Any]:
    """The column's part of each row group."""
    at = [column.path for column in file.schema].index(leaf)
    return [file.metadata.row_group(group).column(at) for group in range(file.num_row_groups)]


def _is_all_null(chunk: Any) -> bool:
    if chunk.physical_type != "BYTE_ARRAY":
        return True
    return chunk.statistics is not None and chunk.statistics.null_count == chunk.num_values


def _stored_bytes(file: Any, name: str) -> int:
    leaves = [column.path for column in file.schema if column.path.partition(".")[0] == name]
    return sum(chunk.total_uncompressed_size for leaf in leaves for chunk in _chunks(file, leaf))
