"""A plain folder: a table of edges, usually a table of nodes, and optionally a file of features."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.graph.options import ReadOptions
from lightning_fastload.graph.readers.columns import FEATURE_NAMES
from lightning_fastload.graph.readers.formats.feature_files import load_array, read_feature_lists
from lightning_fastload.graph.readers.formats.id_spaces import ask_about_id_spaces
from lightning_fastload.graph.readers.formats.objects import numbered_or_named
from lightning_fastload.graph.readers.frames import TableColumns, end_rows, has_text_ids, id_cells, refuse_totals
from lightning_fastload.graph.readers.ids import index_of
from lightning_fastload.graph.readers.labels import LABEL_NAMES
from lightning_fastload.graph.readers.raw import Columns, RawEdges, RawGraph, RawNodes
from lightning_fastload.graph.structure.content import EDGES, FEATURES, LABELS, NODES
from lightning_fastload.sources.table_file import read_table
from lightning_fastload.tables.parse import from_frame
from lightning_fastload.tables.table import Table
from lightning_fastload.tables.text import table_suffix

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".pq")
EDGE_FILES = ("edges", "edge", "edgelist", "edge_list", "links")
_NODE_FILES = ("nodes", "node", "vertices", "target", "labels")
_SOURCES = ("src", "source", "src_id", "source_id", "from", "id_1", "node_1", "node1", "FromNodeId", "u", "head")
_TARGETS = ("dst", "target", "dst_id", "target_id", "to", "id_2", "node_2", "node2", "ToNodeId", "v", "tail")
_IDS = ("id", "node_id", "node", "nid")


def find_file(folder: Path, stems: tuple[str, ...], suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> Path | None:
    """The file that goes by the first of `stems` that any does, in any letter case, gzipped or not."""
    files = sorted(folder.iterdir())
    for stem in stems:
        names = {stem + suffix for suffix in suffixes}
        found = [file for file in files if file.name.lower().removesuffix(".gz") in names and file.is_file()]
        if len(found) > 1:
            raise DataError(f"{folder} has both {found[0].name} and {found[1].name}. Remove or rename one of them.")
        if found:
            return found[0]
    return None


def node_files(folder: Path) -> tuple[Path | None, Path | None, Path | None]:
    """The table of nodes, the features and the labels."""
    features = find_file(folder, ("features", "feat"), (".npy",)) or find_file(folder, ("features",), (".json",))
    return find_file(folder, _NODE_FILES), features, find_file(folder, ("labels", "label"), (".npy",))


def read_folder(folder: Path | None, edge_file: Path | pd.DataFrame, read_options: ReadOptions) -> RawGraph:
    """Without a `folder`, the graph consists of its edges alone."""
    node_file, feature_file, label_file = node_files(folder) if folder else (None, None, None)
    lists = feature_file if feature_file and table_suffix(feature_file.name) == ".json" else None
    files = {FEATURES: None if lists else feature_file, LABELS: label_file}
    beside: dict[str, Any] = {name: load_array(file) for name, file in files.items() if file}

    nodes, hint = None, ""
    if node_file:
        nodes = nodes_of(read_node_table(node_file, read_options), beside, read_options)
        hint = f" (the nodes are those of {node_file.name})"
    elif sized := files[FEATURES] or label_file:
        columns = Columns(beside, from_file=True)
        nodes = RawNodes(len(columns.values(columns.names()[0])), columns)
        hint = f" (without a nodes.csv, ids are rows of {sized.name})"

    table, ends = read_edges(edge_file, read_options, nodes is None or has_text_ids(nodes), read_options.node_types)
    if nodes is None:
        src, dst = (id_cells(table[end]) for end in ends)
        if not read_options.node_types:
            ask_about_id_spaces(table.path, ends, src, dst, read_options.task)
        ids, count = numbered_or_named(src, dst)
        nodes = RawNodes(count, Columns(beside, from_file=True), None if ids is None else index_of(ids, str))
    if lists:
        beside[FEATURES] = partial(read_feature_lists, lists, nodes)
    src, dst = (end_rows(table[end], nodes, hint) for end in ends)
    edges = RawEdges(src, dst, TableColumns(table.without(*ends), {}))
    followed = ("src_column", "dst_column", "node_types", *(["id_column"] if node_file else []))
    only_edges = not (node_file or feature_file or label_file)
    return RawGraph({NODES: nodes}, {EDGES: edges}, column_options=followed, ids_from_edges=only_edges)


def read_edges(
    source: Path | pd.DataFrame,
    read_options: ReadOptions,
    text: bool,
    node_types: tuple[str, ...] = (),
    named_may_lack: bool = False,
) -> tuple[Table, list[str]]:
    """A table of edges, and its two columns that hold their ends."""
    named = {"src_column": read_options.src_column, "dst_column": read_options.dst_column}
    own = [id_names(kind) for kind in node_types] if len(set(node_types)) == 2 else [(), ()]
    usual = [
        (*filter(None, [name]), *of_type, *common)
        for name, of_type, common in zip(named.values(), own, (_SOURCES, _TARGETS), strict=True)
    ]
    data = [name for name in read_options.column_names if name not in (FEATURES, LABELS)]
    if isinstance(source, pd.DataFrame):
        table = from_frame(source, "The DataFrame")
    else:
        table = read_table(
            source, expected=[*usual[0], *usual[1], *read_options.time_attr, *read_options.link_labels], text=text
        )
    ends = [
        table.require(name, option) if name and not named_may_lack else table.find(*names)
        for (option, name), names in zip(named.items(), usual, strict=True)
    ]
    taken = [*ends, *(table.find(name) for name in ("weight", *data))]
    others = [name for name in table.names if name not in taken and not name.startswith("Unnamed: ")]
    if len(others) == ends.count(None) or (len(others) > 2 and not table.has_header):
        ends = [end or others.pop(0) for end in ends]
    if None in ends or ends[0] == ends[1]:
        raise DataError(
            f"{table.path} has the columns {', '.join(table.names[:20])}, and it is not clear which two hold the "
            "ends of the edges. Name them with src_column= and dst_column=."
        )
    if not len(table):
        raise DataError(f"{table.path} lists no edges.")
    return table, [end for end in ends if end]


def id_names(node_type: str) -> tuple[str, ...]:
    """What a column of one type's ids may be called."""
    return tuple(
        stem + end for stem in dict.fromkeys([node_type, node_type.removesuffix("s")]) for end in ("_id", "id", "")
    )


def _node_columns(read_options: ReadOptions, node_type: str | None) -> tuple[list[str], list[str]]:
    """What the column of ids may be called, and those that have another role."""
    ids = [*filter(None, [read_options.id_column]), *_IDS, *(id_names(node_type) if node_type else ())]
    return ids, [*read_options.column_names, *FEATURE_NAMES, *LABEL_NAMES, "split"]


def read_node_table(path: Path, read_options: ReadOptions, node_type: str | None = None) -> Table:
    ids, roles = _node_columns(read_options, node_type)
    table = read_table(path, expected=[*ids, *roles])
    if not table.has_header:
        raise DataError(f"{path} has no header. Add a first line that names its columns, such as: id,label,split")
    return table


def nodes_of(table: Table, beside: dict[str, Any], read_options: ReadOptions, node_type: str | None = None) -> RawNodes:
    path, (ids, roles) = Path(table.path), _node_columns(read_options, node_type)
    if read_options.id_column and not node_type:
        column: str | None = table.require(read_options.id_column, "id_column")
    else:
        column, first = table.find(*ids), table.names[0]
        if column is None and first not in [table.find(role) for role in roles] and _are_ids(table[first].cells):
            column = first
    refuse_totals(table[column or table.names[0]])
    index = None if column is None else index_of(id_cells(table[column]), table[column].where)
    for name, array in beside.items():
        if array.shape[:1] != (len(table),):
            raise DataError(
                f"{array.filename} has the shape {array.shape}, but {path.name} lists {len(table):,} nodes."
            )
        if index is not None and index.dtype.kind == "i" and (index.min(), index.max()) == (0, len(index) - 1):
            warnings.warn(
                f"{path} lists the ids 0 to {len(index) - 1} out of order. The rows of {Path(array.filename).name} "
                f"are taken to follow that table's rows. If row i holds the {name} of node i, sort the table by id.",
                FastloadWarning,
                stacklevel=2,
            )
    return RawNodes(len(table), TableColumns(table if column is None else table.without(column), beside), index)


def _are_ids(cells: pd.Series) -> bool:
    text = cells.astype(str)
    return bool(text.is_unique and not text.str.fullmatch(r"-?[0-9]*[.,][0-9]*[1-9][0-9]*").any())
