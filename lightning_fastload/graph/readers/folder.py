"""A plain folder: a table of edges, usually a table of nodes, and optionally a file of features."""

import json
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.graph.options import ReadOptions
from lightning_fastload.graph.readers.columns import FEATURE_NAMES
from lightning_fastload.graph.readers.frames import TableColumns, end_rows, has_text_ids, id_cells, refuse_totals
from lightning_fastload.graph.readers.ids import as_ids, index_of, rows_of
from lightning_fastload.graph.readers.labels import LABEL_NAMES
from lightning_fastload.graph.readers.objects import numbered_or_named
from lightning_fastload.graph.readers.raw import Columns, RawEdges, RawGraph, RawNodes
from lightning_fastload.graph.storage.content import EDGES, FEATURES, LABELS, NODES
from lightning_fastload.sources.table_file import read_table
from lightning_fastload.tables.table import Table

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".pq")
EDGE_FILES = ("edges", "edge", "edgelist", "edge_list", "links")
_NODE_FILES = ("nodes", "node", "vertices", "target", "labels")
_SOURCES = ("src", "source", "src_id", "source_id", "from", "id_1", "node_1", "node1", "FromNodeId", "u", "head")
_TARGETS = ("dst", "target", "dst_id", "target_id", "to", "id_2", "node_2", "node2", "ToNodeId", "v", "tail")
_IDS = ("id", "node_id", "node", "nid")
_LARGEST_MULTI_HOT_BYTES = 16 << 30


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


def load_array(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False).view()
    except (OSError, ValueError, EOFError, AttributeError) as error:
        raise DataError(
            f"{path} is not a complete NumPy array of numbers. Pickled data is never loaded, since it can run code."
        ) from error


def read_folder(folder: Path | None, edge_file: Path, read_options: ReadOptions) -> RawGraph:
    """Without a `folder`, the graph consists of its edges alone."""
    node_file = folder and find_file(folder, _NODE_FILES)
    feature_file = folder and find_file(folder, ("features", "feat"), (".npy",))
    label_file = folder and find_file(folder, ("labels", "label"), (".npy",))
    files = {FEATURES: feature_file, LABELS: label_file}
    beside: dict[str, Any] = {name: load_array(file) for name, file in files.items() if file}

    nodes, hint = None, ""
    if node_file:
        nodes, hint = _read_nodes(node_file, beside, read_options), f" (the nodes are those of {node_file.name})"
    elif sized := feature_file or label_file:
        columns = Columns(beside, from_file=True)
        nodes = RawNodes(len(columns.values(columns.names()[0])), columns)
        hint = f" (without a nodes.csv, ids are rows of {sized.name})"

    named = [name for name in (read_options.src_column, read_options.dst_column) if name]
    table = read_table(edge_file, expected=[*named, *_SOURCES, *_TARGETS], text=nodes is None or has_text_ids(nodes))
    ends = _end_columns(table, read_options)
    if not len(table):
        raise DataError(f"{edge_file} lists no edges.")
    if nodes is None:
        ids, count = numbered_or_named(*(id_cells(table[end]) for end in ends))
        nodes = RawNodes(count, Columns(beside, from_file=True), None if ids is None else index_of(ids, str))
    if folder and not feature_file and (lists := find_file(folder, ("features",), (".json",))):
        beside[FEATURES] = partial(_read_feature_lists, lists, nodes)
    src, dst = (end_rows(table[end], nodes, hint) for end in ends)
    edges = RawEdges(src, dst, TableColumns(table.without(*ends), {}))
    followed = ("src_column", "dst_column", *(["id_column"] if node_file else []))
    return RawGraph({NODES: nodes}, {EDGES: edges}, column_options=followed)


def _read_nodes(path: Path, beside: dict[str, Any], read_options: ReadOptions) -> RawNodes:
    roles = [
        *read_options.features,
        *read_options.labels,
        *read_options.node_data,
        *FEATURE_NAMES,
        *LABEL_NAMES,
        "split",
    ]
    table = read_table(path, expected=[*filter(None, [read_options.id_column]), *_IDS, *roles])
    if not table.has_header:
        raise DataError(f"{path} has no header. Add a first line that names its columns, such as: id,label,split")
    if read_options.id_column:
        column: str | None = table.require(read_options.id_column, "id_column")
    else:
        column, first = table.find(*_IDS), table.names[0]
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


def _end_columns(table: Table, read_options: ReadOptions) -> list[str]:
    ends = [
        table.require(name, option) if name else table.find(*usual)
        for name, option, usual in (
            (read_options.src_column, "src_column", _SOURCES),
            (read_options.dst_column, "dst_column", _TARGETS),
        )
    ]
    data = filter(None, ["weight", read_options.edge_weights, *read_options.edge_data])
    taken = [*ends, *(table.find(name) for name in data)]
    others = [name for name in table.names if name not in taken and not name.startswith("Unnamed: ")]
    if len(others) == ends.count(None) or (len(others) > 2 and not table.has_header):
        ends = [end or others.pop(0) for end in ends]
    if None in ends or ends[0] == ends[1]:
        raise DataError(
            f"{table.path} has the columns {', '.join(table.names[:20])}, and it is not clear which two hold the "
            "ends of the edges. Name them with src_column= and dst_column=."
        )
    return [end for end in ends if end]


def _read_feature_lists(path: Path, nodes: RawNodes) -> np.ndarray:
    """A JSON object with a list per node id: its features if all are equally long, else those that it has."""
    try:
        lists = json.loads(path.read_bytes())
        lengths = np.array([len(each) for each in lists.values()])
        values = np.array([value for each in lists.values() for value in each], np.float64)
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"{path} must be a JSON object with a list of numbers per node id: {error}") from error
    rows = rows_of(as_ids(list(lists), str(path)), nodes.count, nodes.ids, lambda _: str(path))
    if len(np.unique(rows)) != nodes.count:
        raise DataError(f"{path} has features for {len(np.unique(rows)):,} of the graph's {nodes.count:,} nodes.")
    if (lengths == lengths[0]).all():
        return values.reshape(len(rows), -1).astype(np.float32)[np.argsort(rows)]
    if ((values < 0) | (values % 1 != 0)).any() or nodes.count * values.max() > _LARGEST_MULTI_HOT_BYTES:
        raise DataError(
            f"The lists in {path} differ in length, so they must number the features that each node has, from 0 and "
            f"for a table of at most {_LARGEST_MULTI_HOT_BYTES >> 30} GiB. They hold {values.min()} to {values.max()}."
        )
    table = np.zeros((nodes.count, int(values.max()) + 1), np.uint8)
    table[np.repeat(rows, lengths), values.astype(np.int64)] = 1
    return table
