"""Graphs that are already in memory. DGL's and PyG's are recognised without importing either."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_fastload.core.checks import check_int
from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.core.splits import SPLITS
from lightning_fastload.graph.arrays import Graph
from lightning_fastload.graph.readers.ids import as_ids, ids_in, index_of, rows_of
from lightning_fastload.graph.readers.raw import Columns, RawEdges, RawGraph, RawNodes
from lightning_fastload.graph.structure.content import EDGES, FEATURES, LABELS, NODES, EdgeType
from lightning_fastload.graph.tensors import as_array


def read_object(source: Any) -> RawGraph:
    if isinstance(source, Graph):
        return _read_arrays(source)
    if is_from(source, "dgl") and hasattr(source, "canonical_etypes"):
        return read_dgl(source)
    if is_from(source, "torch_geometric") and hasattr(source, "edge_stores"):
        return _read_pyg(source)
    if hasattr(source, "__getitem__") and hasattr(source, "__len__") and _is_dataset(source):
        return _read_dataset(source)
    raise ConfigError(
        f"A graph cannot be read from {type(source).__name__}. Pass a path, a DGLGraph, a PyG Data, a DGL, PyG or OGB "
        "dataset, a DataFrame of edges, or Graph(src, dst, ...)."
    )


def is_from(value: Any, package: str) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)


def read_dgl(graph: Any, labels: Mapping[str, Any] | None = None) -> RawGraph:
    """`labels` are node labels by node type that are kept beside the graph, as OGB does."""
    if graph.is_block:
        raise DataError("The source is a sampled block. Pass the graph that it was sampled from.")
    nodes = {}
    for kind in graph.ntypes:
        beside = {LABELS: labels[kind]} if labels and kind in labels else {}
        nodes[kind] = RawNodes(graph.num_nodes(kind), Columns(beside | dict(graph.nodes[kind].data)))
    edges = {
        kind: RawEdges(*_dgl_edges(graph, kind), Columns(dict(graph.edges[kind].data)))
        for kind in graph.canonical_etypes
    }
    return RawGraph(nodes, edges)


def _dgl_edges(graph: Any, kind: EdgeType) -> tuple[np.ndarray, np.ndarray]:
    """Read from a format that the graph has already, since asking for another would add it to the user's graph."""
    layout = graph.formats()["created"][0]
    arrays = [as_array(tensor) for tensor in graph.adj_tensors(layout, etype=kind)]
    if layout == "coo":
        return arrays[0], arrays[1]
    starts, others, ids = arrays
    owners = np.repeat(np.arange(len(starts) - 1, dtype=starts.dtype), np.diff(starts))
    ends = np.stack([owners, others] if layout == "csr" else [others, owners])
    if len(ids):
        ends[:, ids] = ends.copy()
    return ends[0], ends[1]


def _read_pyg(data: Any) -> RawGraph:
    typed = hasattr(data, "metadata") and callable(data.metadata)
    if not typed and "edge_index_dict" in data:  # OGB's typed data sets are older than HeteroData.
        return _read_ogb_graph(data.to_dict(), None)
    nodes, edges = {}, {}
    for kind, store in data.node_items() if typed else [(NODES, data)]:
        if store.num_nodes is None:
            raise DataError("The PyG data does not tell its number of nodes. Set its num_nodes.")
        nodes[kind] = RawNodes(store.num_nodes, Columns(_pyg_tables(store, typed, store.num_nodes, ("x", "y"))))
    for kind, store in data.edge_items() if typed else [(EDGES, data)]:
        if "edge_index" not in store:
            raise DataError("The PyG data has no edge_index. Leave out ToSparseTensor, which replaces it by adj_t.")
        index = as_array(store["edge_index"])
        if index.ndim != 2 or len(index) != 2:
            raise DataError(f"edge_index must have the shape (2, edges), not {index.shape}.")
        tables = _pyg_tables(store, typed, index.shape[1], ("edge_attr", "edge_weight"))
        src, dst = as_ids(index[0], "edge_index[0]"), as_ids(index[1], "edge_index[1]")
        edges[kind] = RawEdges(src, dst, Columns(tables), attributes=store.to_dict())
    guessed = not typed and "num_nodes" not in data and not nodes[NODES].columns.names()
    return RawGraph(nodes, edges, ids_from_edges=guessed)


def _read_ogb_graph(graph: Mapping[str, Any], labels: Any) -> RawGraph:
    """OGB's form for users of neither library. With types, each table is a dictionary by type."""
    if "edge_index_dict" not in graph:
        graph = {name: {EDGES if name.startswith("edge_") else NODES: table} for name, table in graph.items()}
        labels = None if labels is None else {NODES: labels}
    renamed = {"node_feat": FEATURES, "x": FEATURES, "y": LABELS, "edge_feat": "edge_attr"}
    tables = {renamed.get(stem := name.removesuffix("_dict"), stem): table for name, table in graph.items()}
    tables = {
        name: table
        for name, table in (tables | ({LABELS: labels} if labels else {})).items()
        if isinstance(table, Mapping)
    }
    counts, indices = tables.pop("num_nodes"), tables.pop("edge_index")

    def columns(kind: Any) -> Columns:
        return Columns({name: table[kind] for name, table in tables.items() if table.get(kind) is not None})

    nodes = {kind: RawNodes(int(count), columns(kind)) for kind, count in counts.items()}
    edges = {
        kind: RawEdges(as_ids(src, "edge_index[0]"), as_ids(dst, "edge_index[1]"), columns(kind))
        for kind, (src, dst) in indices.items()
    }
    return RawGraph(nodes, edges)


def _pyg_tables(store: Any, typed: bool, rows: int, usual: tuple[str, ...]) -> dict[str, Any]:
    """A `Data` keeps node and edge tables together, and only their lengths tell them apart."""
    return {
        name: value
        for name, value in store.to_dict().items()
        if name != "edge_index" and (typed or name in usual or tuple(getattr(value, "shape", ()))[:1] == (rows,))
    }


def _is_dataset(source: Any) -> bool:
    has_split = hasattr(source, "get_idx_split") or hasattr(source, "get_edge_split")
    return has_split or any(is_from(source, package) for package in ("dgl", "torch_geometric"))


def _read_dataset(dataset: Any) -> RawGraph:
    if len(dataset) != 1:
        raise DataError(
            f"The dataset holds {len(dataset)} graphs, and neighbours are sampled from one. Pass one of them, or join "
            "them with dgl.batch or Batch.from_data_list."
        )
    graph, labels = item if isinstance(item := dataset[0], tuple) else (item, None)
    if isinstance(graph, Mapping) and ("edge_index" in graph or "edge_index_dict" in graph):
        raw = _read_ogb_graph(graph, labels)
    elif labels is not None and is_from(graph, "dgl"):
        raw = read_dgl(graph, labels if isinstance(labels, Mapping) else {graph.ntypes[0]: labels})
    else:
        raw = read_object(graph)
    if hasattr(dataset, "get_idx_split"):
        raw.node_split = dataset.get_idx_split()
    raw.link_split = getattr(dataset, "get_edge_split", None)
    return raw


def _read_arrays(graph: Graph) -> RawGraph:
    src, dst = as_ids(graph.src, "src"), as_ids(graph.dst, "dst")
    if len(src) != len(dst):
        raise DataError(f"src has {len(src):,} entries and dst has {len(dst):,}. Each edge needs one of both.")
    named = {FEATURES: graph.features, LABELS: graph.labels}
    columns = Columns({**graph.node_data} | {name: table for name, table in named.items() if table is not None})
    ids = None if graph.node_ids is None else as_ids(graph.node_ids, "node_ids")
    if ids is None and object in (src.dtype, dst.dtype):
        if columns.names():
            raise DataError("The edges name nodes by text. Pass node_ids= to say which row belongs to which node.")
        ids = ids_in(src, dst)
    hint, guessed = "", False
    if ids is not None:
        count = len(ids)
        if graph.num_nodes not in (None, count):
            raise DataError(f"num_nodes is {graph.num_nodes}, but there are {count:,} node ids.")
    elif graph.num_nodes is not None:
        count = check_int("num_nodes", graph.num_nodes, 1)
    elif name := columns.find(FEATURES, LABELS, *columns.names()):
        count = (getattr(columns.tables[name], "shape", None) or columns.values(name).shape)[0]
        hint = f" (the table {name!r} has {count:,} rows, one per node; pass node_ids= if ids are not row numbers)"
    else:
        (ids, count), guessed = numbered_or_named(src, dst), True
    index = None if ids is None else index_of(ids, lambda at: f"node_ids[{at}]")
    if index is not None or object in (src.dtype, dst.dtype):
        src = rows_of(src, count, index, lambda at: f"src[{at}]")
        dst = rows_of(dst, count, index, lambda at: f"dst[{at}]")
    split = {name: getattr(graph, name) for name in SPLITS if getattr(graph, name) is not None}
    edges = RawEdges(src, dst, Columns(graph.edge_data), hint)
    return RawGraph({NODES: RawNodes(count, columns, index)}, {EDGES: edges}, split, ids_from_edges=guessed)


def numbered_or_named(src: np.ndarray, dst: np.ndarray) -> tuple[np.ndarray | None, int]:
    """The ids and the number of nodes where only edges tell them. Small integers are row numbers; others are names."""
    if object not in (src.dtype, dst.dtype):
        lowest, highest = min(src.min(initial=0), dst.min(initial=0)), max(src.max(initial=0), dst.max(initial=0))
        if lowest >= 0 and highest < max(1024, 2 * len(src)):
            return None, int(highest) + 1
    ids = ids_in(src, dst)
    return ids, len(ids)
