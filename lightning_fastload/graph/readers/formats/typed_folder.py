"""Plain tables of a graph with types: one per edge type, and for any node type a table and a file of features."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.graph.options import ReadOptions
from lightning_fastload.graph.readers.formats.feature_files import load_array
from lightning_fastload.graph.readers.formats.folder import (
    TABLE_SUFFIXES,
    find_file,
    node_files,
    nodes_of,
    read_edges,
    read_node_table,
)
from lightning_fastload.graph.readers.frames import TableColumns, end_rows, has_text_ids, id_cells
from lightning_fastload.graph.readers.ids import ids_in, index_of
from lightning_fastload.graph.readers.raw import Columns, RawEdges, RawGraph, RawNodes
from lightning_fastload.graph.structure.content import FEATURES, EdgeType
from lightning_fastload.tables.text import table_suffix

SUBFOLDERS = ("nodes", "edges")
RELATION = "to"
"""Of the one edge type of a table with `node_types`."""

# PyG joins the parts of an edge type with two underscores, and OGB with three.
_EDGE_TYPE = re.compile(r"(.+?)_{2,3}(.+?)_{2,3}(.+)")


def files_in(folder: Path) -> list[Path]:
    files = (file for each in _folders(folder) for file in each.iterdir() if not file.name.startswith((".", "~$")))
    return sorted(file for file in files if table_suffix(file.name) in (*TABLE_SUFFIXES, ".npy") and file.is_file())


def edge_files(folder: Path) -> dict[EdgeType, Path]:
    found: dict[EdgeType, Path] = {}
    for file in files_in(folder):
        suffix = table_suffix(file.name)
        if suffix != ".npy" and (match := _EDGE_TYPE.fullmatch(file.name[: file.name.lower().rindex(suffix)])):
            kind = match[1], match[2], match[3]
            if found.setdefault(kind, file) != file:
                raise DataError(f"{folder} has both {found[kind].name} and {file.name}. Remove or rename one of them.")
    return found


def read_typed_folder(folder: Path, read_options: ReadOptions) -> RawGraph:
    graph = _read(folder, edge_files(folder), read_options, named_may_lack=True)
    graph.column_options = ("src_column", "dst_column", "id_column")
    return graph


def read_two_types(folder: Path | None, edges: Path | pd.DataFrame, read_options: ReadOptions) -> RawGraph:
    """One table of edges. They count both ways, since the first type would otherwise have no neighbours."""
    source, target = read_options.node_types
    if folder and (untyped := next(filter(None, node_files(folder)), None)):
        raise DataError(
            f"{untyped} does not say which of the node_types it is about. Keep each type in files of its name, such as "
            f"{source}.csv and {source}.npy."
        )
    graph = _read(folder, {(source, RELATION, target): edges}, read_options, named_may_lack=False)
    graph.undirected = True
    graph.column_options = ("src_column", "dst_column", "node_types", *(["id_column"] if folder else []))
    return graph


def _read(
    folder: Path | None,
    sources: Mapping[EdgeType, Path | pd.DataFrame],
    read_options: ReadOptions,
    named_may_lack: bool,
) -> RawGraph:
    listed: dict[str, RawNodes | None] = {}
    has_id_column = False
    hints, used = {}, [source for source in sources.values() if isinstance(source, Path)]
    for node_type in dict.fromkeys(end for kind in sources for end in kind[::2]):
        table_file, array_file = (_file_of(folder, node_type, suffixes) for suffixes in (TABLE_SUFFIXES, (".npy",)))
        beside = {FEATURES: load_array(array_file)} if array_file else {}
        listed[node_type], used = None, [*used, *filter(None, [table_file, array_file])]
        if table_file:
            table = read_node_table(table_file, read_options, node_type)
            has_id_column |= bool(read_options.id_column and table.find(read_options.id_column))
            listed[node_type] = nodes_of(table, beside, read_options, node_type)
            hints[node_type] = f" (the nodes of type {node_type!r} are those of {table_file.name})"
        elif array_file:
            columns = Columns(beside, from_file=True)
            listed[node_type] = RawNodes(len(columns.values(FEATURES)), columns)
            hints[node_type] = f" (without a {node_type}.csv, ids are rows of {array_file.name})"
    if folder and read_options.id_column and not has_id_column:
        raise DataError(f"id_column={read_options.id_column!r} names a column that no table of nodes in {folder} has.")
    if unused := [
        file.name for file in (files_in(folder) if folder else ()) if file not in used and not _is_note(file)
    ]:
        message = (
            f"{folder} has files that belong to none of the types {list(listed)}, and are left out: {unused!r:.300}."
        )
        warnings.warn(message, FastloadWarning, stacklevel=2)

    tables = {}
    for kind, source in sources.items():
        text = any(each is None or has_text_ids(each) for each in (listed[kind[0]], listed[kind[2]]))
        tables[kind] = read_edges(source, read_options, text, kind[::2], named_may_lack)
    for option, name in (("src_column", read_options.src_column), ("dst_column", read_options.dst_column)):
        if name and not any(table.find(name) for table, _ in tables.values()):
            raise DataError(f"{option}={name!r} names a column that no table of edges in {folder} has.")
    ends = {
        kind: list(zip(kind[::2], (table[name] for name in names), strict=True))
        for kind, (table, names) in tables.items()
    }
    nodes = {}
    for node_type, known in listed.items():
        if known is None:
            ids = ids_in(*(id_cells(column) for pair in ends.values() for end, column in pair if end == node_type))
            known = RawNodes(len(ids), Columns({}, from_file=True), index_of(ids, str))
        nodes[node_type] = known
    edges = {}
    for kind, (table, names) in tables.items():
        src, dst = (end_rows(column, nodes[end], hints.get(end, "")) for end, column in ends[kind])
        edges[kind] = RawEdges(src, dst, TableColumns(table.without(*names), {}))
    return RawGraph(nodes, edges)


def _folders(folder: Path) -> list[Path]:
    return [folder, *(folder / name for name in SUBFOLDERS if (folder / name).is_dir())]


def _file_of(folder: Path | None, node_type: str, suffixes: tuple[str, ...]) -> Path | None:
    stems = node_type.lower(), f"{node_type.lower()}s"
    return next(filter(None, (find_file(each, stems, suffixes) for each in (_folders(folder) if folder else ()))), None)


def _is_note(file: Path) -> bool:
    return file.name.lower().startswith(("readme", "licen"))
