"""From a reader's graph to checked content. Every id that a kernel will follow is known to be in range after this."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.graph.options import ReadOptions
from lightning_fastload.graph.readers import columns as tables
from lightning_fastload.graph.readers.ids import check_range
from lightning_fastload.graph.readers.labels import number_classes, read_labels
from lightning_fastload.graph.readers.raw import RawEdges, RawGraph, RawNodes
from lightning_fastload.graph.readers.times import Times, read_times
from lightning_fastload.graph.splits.given import Members, is_dealt
from lightning_fastload.graph.splits.holdout import remaining_edges
from lightning_fastload.graph.splits.links import LinkSplit
from lightning_fastload.graph.splits.nodes import split_nodes
from lightning_fastload.graph.splits.weights import seed_weights
from lightning_fastload.graph.structure.content import FEATURES, ID, LABELS, Content, Details, Edges, Nodes, Seeds
from lightning_fastload.sources.strings import StringTable

MOST_NODES = 2**31 - 1

_EDGE_ATTR = "edge_attr"
_TIME_NAMES = ("time", "timestamp", "date", "datetime", "edge_time", "node_time", "created_at")
_LINK_LABEL_NAMES = ("rating", "edge_label", "label", "sign")


def prepare(raw: RawGraph, read_options: ReadOptions) -> Content:
    _check_structure(raw, read_options)
    times = read_times(raw, read_options.time_attr)
    nodes = {kind: _nodes(each, kind, times, read_options) for kind, each in raw.nodes.items()}
    edges = {kind: _edges(each, kind, times, read_options) for kind, each in raw.edges.items()}
    if read_options.features not in ((), (FEATURES,)):
        _require(FEATURES, f"features={_shown(read_options.features)}", nodes, raw.nodes, "node")
    for kind, names in read_options.features_by_type:
        if names:
            shown = f"the features {_shown(names)} of {kind!r}"
            _require(FEATURES, shown, {kind: nodes[kind]}, {kind: raw.nodes[kind]}, "node")
    if read_options.labels not in ((), (LABELS,)):
        _require(LABELS, f"labels={_shown(read_options.labels)}", nodes, raw.nodes, "node")
    for name in read_options.node_data:
        _require(name, repr(name), nodes, raw.nodes, "node")
    for name in {*read_options.edge_data, *filter(None, [read_options.edge_weights])} - {ID}:
        _require(name, repr(name), edges, raw.edges, "edge")
    content = Content(nodes, edges, {}, None, raw.undirected, dated=times.dated)
    content = (_with_nodes if read_options.task == "node" else _with_links)(content, raw, times, read_options)
    _mention_unused(raw, content, read_options)
    return content


def _check_structure(raw: RawGraph, read_options: ReadOptions) -> None:
    for option, table in (("src_column", "edges.csv"), ("dst_column", "edges.csv"), ("id_column", "nodes.csv")):
        if getattr(read_options, option) and option not in raw.column_options:
            raise ConfigError(f"{option} names a column of a plain folder's {table}, and this source has none.")
    if read_options.node_types and "node_types" not in raw.column_options:
        raise ConfigError("node_types names the two ends in one table of edges, and this source is no such table.")
    if not 0 < (total := sum(raw.counts.values())) <= MOST_NODES:
        raise DataError(f"The graph has {total:,} nodes. It must have between 1 and {MOST_NODES:,}.")
    if not raw.edges:
        raise DataError("The graph has no edge types.")
    for name, _ in read_options.features_by_type:
        if name not in raw.nodes:
            raise ConfigError(f"features names the node type {name!r}, which is not one of {list(raw.nodes)}.")
    for kind, each in raw.edges.items():
        if not {kind[0], kind[2]} <= raw.nodes.keys():
            raise DataError(f"The edge type {kind} joins a node type that is not among {list(raw.nodes)}.")
        label = f" of type {kind}" if len(raw.edges) > 1 or len(raw.nodes) > 1 else ""
        for ends, end_type, name in ((each.src, kind[0], "source"), (each.dst, kind[2], "target")):
            what = f"{end_type!r} node" if len(raw.nodes) > 1 else "node"
            check_range(ends, raw.nodes[end_type].count, partial(_end_of_edge, name, label + each.hint), what)


def _with_nodes(content: Content, raw: RawGraph, times: Times, read_options: ReadOptions) -> Content:
    labelled = [each.data for each in content.nodes.values() if LABELS in each.data]
    class_names = number_classes(labelled, read_options.class_names)
    members, details = split_nodes(raw, content.nodes, times, read_options)
    _mention_idle_seed(read_options, is_ours=is_dealt(read_options.split))

    def table_of(kind: str, read: Callable[..., Any]) -> np.ndarray | None:
        table = read(raw.nodes[kind].columns, raw.nodes[kind].count)
        return None if table is None else table[members["train"][kind].seeds]

    if read_options.sample_weights is not None and "train" in members:
        labels = [
            table_of(kind, lambda *_, kind=kind: content.nodes[kind].data.get(LABELS)) for kind in members["train"]
        ]
        _add_weights(details, seed_weights(read_options.sample_weights, members["train"], labels, table_of))
    return replace(content, seeds=_seeds(members), class_names=class_names, details=details)


def _with_links(content: Content, raw: RawGraph, times: Times, read_options: ReadOptions) -> Content:
    links = LinkSplit(raw, times, read_options)
    members, details = links.members, links.details()
    _mention_idle_seed(read_options, is_ours=not links.is_listed)
    class_names = _number_link_classes(details, read_options.class_names)

    def table_of(kind: Any, read: Callable[..., Any]) -> np.ndarray | None:
        of_edges = read(raw.edges[kind].columns, len(raw.edges[kind].src))
        return links.table_of(members["train"][kind], kind, "train", read, of_edges, "weight")

    if read_options.sample_weights is not None and "train" in members:
        labels = [each.labels for each in details["train"].values()]
        _add_weights(details, seed_weights(read_options.sample_weights, members["train"], labels, table_of))
    if all(value is None for typed in details.values() for each in typed.values() for value in vars(each).values()):
        details = {}
    content = replace(
        content, seeds=_seeds(members), class_names=class_names, details=details, shares_nodes=links.lie_beside
    )
    # A graph that serves one split alone stays whole: each batch still leaves out its own links.
    if links.is_listed or not read_options.whole_split:
        may_repeat = any(each.may_repeat for typed in members.values() for each in typed.values())
        for kind, mask in remaining_edges(content, links.is_listed, may_repeat).items():
            edges = content.edges[kind]
            content.edges[kind] = replace(edges, kept=mask if edges.kept is None else mask & edges.kept)
    if "test" in members and "predict" not in members:
        content.seeds["predict"] = content.seeds["test"]
        details |= {"predict": details["test"]} if details else {}
    return content


def _number_link_classes(details: dict[str, dict[Any, Details]], known: tuple[str, ...]) -> list[str] | None:
    places = [(typed, kind) for typed in details.values() for kind, each in typed.items() if each.labels is not None]
    labelled: list[dict[str, Any]] = [{LABELS: typed[kind].labels} for typed, kind in places]
    if any(each[LABELS].ndim > 1 for each in labelled):  # One split's ratings may happen to be whole.
        for each in labelled:
            if each[LABELS].dtype == np.int64:
                each[LABELS] = np.where(each[LABELS] < 0, np.nan, each[LABELS]).astype(np.float32)[:, None]
    class_names = number_classes(labelled, known)
    for (typed, kind), each in zip(places, labelled, strict=True):
        typed[kind] = replace(typed[kind], labels=each[LABELS])
    return class_names


def _seeds(members: Mapping[str, Mapping[Any, Members]]) -> dict[str, Seeds]:
    return {split: {kind: each.seeds for kind, each in typed.items()} for split, typed in members.items()}


def _add_weights(details: dict[str, dict[Any, Details]], weights: Mapping[Any, np.ndarray]) -> None:
    known = details.get("train", {})
    details["train"] = {kind: replace(known.get(kind) or Details(), weights=each) for kind, each in weights.items()}


def _end_of_edge(end: str, more: str, edge: int) -> str:
    return f"The {end} of edge {edge}{more}"


def _nodes(raw: RawNodes, kind: str, times: Times, read_options: ReadOptions) -> Nodes:
    names = [name for name in read_options.node_data if name != times.names.get(kind)]
    data = {name: tables.read_table_named(raw.columns, name, raw.count, "node") for name in names}
    data[FEATURES] = tables.read_features(raw.columns, read_options.features_of(kind), raw.count)
    if read_options.task == "node":
        data[LABELS] = read_labels(raw.columns, read_options.labels, raw.count, read_options.class_names)
    ids: Any = raw.ids
    if ids is not None:
        ids = ids.to_numpy() if ids.dtype.kind in "iu" else StringTable.of(ids)
    return Nodes(raw.count, ids, _with_times(data, kind, times), times.tables.get(kind))


def _edges(raw: RawEdges, kind: Any, times: Times, read_options: ReadOptions) -> Edges:
    count, kept = len(raw.src), None
    names = [name for name in read_options.edge_data if name not in (ID, times.names.get(kind))]
    if read_options.with_edge_attr and getattr(raw.attributes.get(_EDGE_ATTR), "shape", ())[:1] == (count,):
        names.append(_EDGE_ATTR)
    data = {name: tables.read_table_named(raw.columns, name, count, "edge") for name in names}
    if read_options.edge_weights:
        weights = data[read_options.edge_weights] = tables.read_weights(raw.columns, read_options.edge_weights, count)
        kept = None if weights is None or weights.all() else weights > 0
    return Edges(raw.src, raw.dst, _with_times(data, kind, times), kept, times.tables.get(kind))


def _with_times(data: Mapping[str, np.ndarray | None], kind: Any, times: Times) -> dict[str, np.ndarray]:
    """The tables that there are. Batches also carry the times."""
    timed = {times.names[kind]: times.tables[kind]} if kind in times.tables else {}
    return timed | {name: table for name, table in data.items() if table is not None}


def _mention_idle_seed(read_options: ReadOptions, is_ours: bool) -> None:
    """`is_ours` says that we have dealt the split, and neither the user nor the source has."""
    if read_options.split_seed and (read_options.time_attr or not is_ours):
        reason = "goes by time" if is_ours else "is given. Fractions such as split=[0.8, 0.1, 0.1] make a random one"
        warnings.warn(f"split_seed has no effect, since the split {reason}.", FastloadWarning, stacklevel=2)


def _mention_unused(raw: RawGraph, content: Content, read_options: ReadOptions) -> None:
    def unused(parts: Mapping[Any, Any], names: tuple[str, ...]) -> str | None:
        asked = [name for name in read_options.column_names if name != LABELS or name in read_options.edge_data]
        for columns in (part.columns for part in parts.values()):
            found = [each for each in columns.names() if each.lower() in names and each not in map(columns.find, asked)]
            if found:
                return found[0]
        return None

    notes = []
    for option, parts in (("edge_data", raw.edges), ("node_data", raw.nodes)):
        if not read_options.time_attr and (name := unused(parts, _TIME_NAMES)):
            notes.append(
                f"The graph's {name!r} is not used, so neighbours may come from a seed's future. Pass "
                f"time_attr={name!r} to sample and split by time, or name it in {option}= to only carry it."
            )
    ignores_labels = read_options.task == "link" and not (content.labels or content.shares_nodes)
    name = unused(raw.edges, _LINK_LABEL_NAMES) if ignores_labels else None
    if name and not any(f"{name}_index" in edges.attributes for edges in raw.edges.values()):
        notes.append(
            f"The edges' {name!r} is not used, so only whether a link exists is predicted. Pass "
            f"link_labels={name!r} to predict it, or name it in edge_data= to only carry it."
        )
    for note in notes:
        warnings.warn(note, FastloadWarning, stacklevel=2)


def _require(name: str, shown: str, parts: Mapping[Any, Any], raw: Mapping[Any, Any], what: str) -> None:
    if not any(name in part.data for part in parts.values()):
        found = ", ".join(dict.fromkeys(name for part in raw.values() for name in part.columns.names())) or "none"
        raise DataError(f"The graph has no {what} data for {shown}. It has: {found:.400}.")


def _shown(names: tuple[str, ...]) -> str:
    return repr(names[0] if len(names) == 1 else list(names))
