"""From a reader's graph to checked content. Every id that a kernel will follow is known to be in range after this."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.graph.options import ReadOptions
from lightning_fastload.graph.readers import columns as tables
from lightning_fastload.graph.readers.ids import check_range
from lightning_fastload.graph.readers.labels import number_classes, read_labels
from lightning_fastload.graph.readers.raw import RawEdges, RawGraph, RawNodes
from lightning_fastload.graph.storage.content import FEATURES, ID, LABELS, Content, Edges, Nodes
from lightning_fastload.graph.storage.seeds import link_seeds, node_seeds
from lightning_fastload.sources.strings import StringTable

MOST_NODES = 2**31 - 1


def prepare(raw: RawGraph, read_options: ReadOptions) -> Content:
    for option, table in (("src_column", "edges.csv"), ("dst_column", "edges.csv"), ("id_column", "nodes.csv")):
        if getattr(read_options, option) and option not in raw.column_options:
            raise ConfigError(f"{option} names a column of a plain folder's {table}, and this source has none.")
    if not 0 < (total := sum(nodes.count for nodes in raw.nodes.values())) <= MOST_NODES:
        raise DataError(f"The graph has {total:,} nodes. It must have between 1 and {MOST_NODES:,}.")
    if not raw.edges:
        raise DataError("The graph has no edge types.")
    for kind, each in raw.edges.items():
        if not {kind[0], kind[2]} <= raw.nodes.keys():
            raise DataError(f"The edge type {kind} joins a node type that is not among {list(raw.nodes)}.")
        label = f" of type {kind}" if len(raw.edges) > 1 else ""
        for ends, end_type, name in ((each.src, kind[0], "source"), (each.dst, kind[2], "target")):
            check_range(ends, raw.nodes[end_type].count, partial(_end_of_edge, name, label + each.hint))

    nodes = {kind: _nodes(each, read_options) for kind, each in raw.nodes.items()}
    edges = {kind: _edges(each, read_options) for kind, each in raw.edges.items()}
    if read_options.features not in ((), (FEATURES,)):
        _require(FEATURES, f"features={_shown(read_options.features)}", nodes, raw.nodes, "node")
    if read_options.labels not in ((), (LABELS,)):
        _require(LABELS, f"labels={_shown(read_options.labels)}", nodes, raw.nodes, "node")
    for name in read_options.node_data:
        _require(name, repr(name), nodes, raw.nodes, "node")
    for name in {*read_options.edge_data, *filter(None, [read_options.edge_weights])} - {ID}:
        _require(name, repr(name), edges, raw.edges, "edge")
    labelled = [each.data for each in nodes.values() if LABELS in each.data]
    class_names = number_classes(labelled, read_options.class_names)

    if read_options.task == "node":
        return Content(nodes, edges, node_seeds(raw, nodes, read_options), class_names, raw.undirected)
    seeds, remaining = link_seeds(raw, read_options)
    for kind, mask in remaining.items():
        kept = edges[kind].kept
        edges[kind] = replace(edges[kind], kept=mask if kept is None else mask & kept)
    return Content(nodes, edges, seeds, class_names, raw.undirected)


def _end_of_edge(end: str, more: str, edge: int) -> str:
    return f"The {end} of edge {edge}{more}"


def _nodes(raw: RawNodes, read_options: ReadOptions) -> Nodes:
    data = {name: tables.read_table_named(raw.columns, name, raw.count, "node") for name in read_options.node_data}
    data[FEATURES] = tables.read_features(raw.columns, read_options.features, raw.count)
    if read_options.task == "node":
        data[LABELS] = read_labels(raw.columns, read_options.labels, raw.count, read_options.class_names)
    ids: Any = raw.ids
    if ids is not None:
        ids = ids.to_numpy() if ids.dtype.kind in "iu" else StringTable.of(ids)
    return Nodes(raw.count, ids, {name: table for name, table in data.items() if table is not None})


def _edges(raw: RawEdges, read_options: ReadOptions) -> Edges:
    count, kept = len(raw.src), None
    data = {
        name: tables.read_table_named(raw.columns, name, count, "edge") for name in read_options.edge_data if name != ID
    }
    if read_options.edge_weights:
        weights = data[read_options.edge_weights] = tables.read_weights(raw.columns, read_options.edge_weights, count)
        kept = None if weights is None or weights.all() else weights > 0
    return Edges(raw.src, raw.dst, {name: table for name, table in data.items() if table is not None}, kept)


def _require(name: str, shown: str, parts: Mapping[Any, Any], raw: Mapping[Any, Any], what: str) -> None:
    if not any(name in part.data for part in parts.values()):
        found = ", ".join(dict.fromkeys(name for part in raw.values() for name in part.columns.names())) or "none"
        raise DataError(f"The graph has no {what} data for {shown}. It has: {found:.400}.")


def _shown(names: tuple[str, ...]) -> str:
    return repr(names[0] if len(names) == 1 else list(names))
