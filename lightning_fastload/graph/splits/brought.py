"""Links as people bring them: edge numbers, masks, pairs, OGB's dictionaries and PyG's `edge_label_index`."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.graph.options import ReadOptions
from lightning_fastload.graph.readers.ids import as_ids, check_range, rows_of
from lightning_fastload.graph.readers.raw import Columns, RawGraph
from lightning_fastload.graph.splits import given
from lightning_fastload.graph.splits.given import Members
from lightning_fastload.graph.structure.content import EdgeType
from lightning_fastload.graph.tensors import as_array

PYG_LABELS = "edge_label"

_OGB_ENDS = (("source_node", "target_node"), ("head", "tail"))


def listed_links(value: Any, raw: RawGraph, likely: list[EdgeType], split: str) -> dict[EdgeType, Members]:
    """One split of the `split` option, or of OGB's `get_edge_split()`."""
    if _is_ogbs(value) and "head_type" in value:
        value = _by_relation(value, raw, split)
    elif _is_ogbs(value):
        value = dict.fromkeys(given.by_type(None, likely, list(raw.edges), split), value)
    typed = given.by_type(value, likely, list(raw.edges), split)
    return {kind: (_ogb_links if _is_ogbs(each) else _links)(each, raw, kind, split) for kind, each in typed.items()}


def edges_as_links(raw: RawGraph, kind: EdgeType, rows: np.ndarray, listed_at: np.ndarray | None = None) -> Members:
    edges = raw.edges[kind]
    return Members(np.stack([edges.src[rows], edges.dst[rows]], axis=1), rows, listed_at)


def pyg_links(raw: RawGraph, read_options: ReadOptions) -> dict[EdgeType, Members]:
    """The links to score that lie beside a PyG graph's edges, as `RandomLinkSplit` puts them there."""
    found, split = {}, read_options.whole_split or "given"
    for kind, edges in raw.edges.items():
        own = edges.attributes
        key = next((name for name in read_options.link_labels[:1] if _index_name(own, name)), PYG_LABELS)
        if not (name := _index_name(own, key)):
            continue
        pairs = _pairs(_columns_of(own[name], name), raw, kind, f"{name} of the {split} graph")
        tables: dict[str, Any] = {key: own.get(name.removesuffix("_index"))}
        tables |= dict.fromkeys(read_options.time_attr[:1], own.get(f"{key}_time"))
        if isinstance(read_options.sample_weights, str) and read_options.sample_weights.startswith(f"{key}_"):
            tables[read_options.sample_weights] = own.get(read_options.sample_weights)
        tables, negatives = {name: as_array(each) for name, each in tables.items() if each is not None}, None
        if wrong := [each for each, table in tables.items() if table.shape[:1] != (len(pairs),)]:
            raise DataError(
                f"{name} has {len(pairs):,} links, but {wrong[0]!r} has the shape {tables[wrong[0]].shape}."
            )
        if f"neg_{key}_index" in own:
            negatives = _pairs(_columns_of(own[f"neg_{key}_index"], f"neg_{key}_index"), raw, kind, f"neg_{key}_index")
        elif key in tables and key not in read_options.link_labels and not (real := tables[key].ravel() != 0).all():
            pairs, negatives = pairs[real], pairs[~real]
            tables = {name: table[real] for name, table in tables.items()}
            if f"{key}_time" in own and read_options.time_attr:
                message = f"The negatives' own {key}_time is not used: each takes the time of a positive link."
                warnings.warn(message, FastloadWarning, stacklevel=2)
        found[kind] = Members(pairs, columns=Columns(tables), negatives=negatives)
    return found


def has_pyg_labels(raw: RawGraph) -> bool:
    """Whether `edge_label` says more of the links to score than which are real."""
    stores = [each.attributes for each in raw.edges.values()]
    names = [_index_name(own, PYG_LABELS) for own in stores]
    labels = [own.get(name.removesuffix("_index")) for own, name in zip(stores, names, strict=True) if name]
    arrays = [as_array(each) for each in labels if each is not None]
    return any(array.size != len(array) or not np.isin(array, (0, 1)).all() for array in arrays)


def _index_name(attributes: Mapping[str, Any], key: str) -> str | None:
    return next((name for name in (f"{key}_index", f"pos_{key}_index") if name in attributes), None)


def _columns_of(index: Any, name: str) -> np.ndarray:
    if (array := as_array(index)).ndim != 2 or len(array) != 2:
        raise DataError(f"{name} must have the shape (2, links), not {array.shape}.")
    return array


def _is_ogbs(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    return "edge" in value or any(first in value and second in value for first, second in _OGB_ENDS)


def _ogb_links(value: Mapping[str, Any], raw: RawGraph, kind: EdgeType, split: str) -> Members:
    names = next((pair for pair in _OGB_ENDS if pair[0] in value), None)
    if names is None:
        members = _links(value["edge"], raw, kind, split)
    else:
        ends = [as_ids(value[name], f"{name} of the {split} split") for name in names]
        if len(ends[0]) != len(ends[1]):
            raise DataError(f"The {split} split has {len(ends[0]):,} of {names[0]} and {len(ends[1]):,} of {names[1]}.")
        members = Members(_pairs(ends, raw, kind, f"The {split} link"))
    members.columns, members.may_repeat = Columns(value) if members.rows is None else None, True
    if "edge_neg" in value:
        members.negatives = _links(value["edge_neg"], raw, kind, f"{split} negative").seeds
    # Each row of these holds the nodes that take the place of one end of one link.
    parts = []
    for end, name in enumerate(names or ()):
        if f"{name}_neg" in value:
            others, nodes = as_array(value[f"{name}_neg"]), raw.nodes[kind[2 * end]]
            if others.ndim not in (1, 2) or len(others) != len(members.seeds):
                raise DataError(
                    f"{name}_neg of the {split} split must have a row per link, not the shape {others.shape}."
                )
            rows = rows_of(
                as_ids(others.ravel(), f"{name}_neg"), nodes.count, nodes.ids, f"{name}_neg, entry {{}}".format
            )
            part = members.seeds[:, None].astype(np.int32).repeat(others.size // max(1, len(others)), axis=1)
            part[:, :, end] = rows.reshape(part.shape[:2])
            parts.append(part)
    if parts:
        negatives = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        members.negatives, members.negatives_per_link = negatives.reshape(-1, 2), negatives.shape[1]
    return members


def _by_relation(value: Mapping[str, Any], raw: RawGraph, split: str) -> dict[EdgeType, Any]:
    """OGB numbers the edge types of a knowledge graph, and each of their edges holds that number."""
    kinds = {
        int(edges.columns.numbers(name).flat[0]): kind
        for kind, edges in raw.edges.items()
        if (name := edges.columns.find("edge_reltype", "reltype")) and len(edges.src)
    }
    relations = as_ids(value["relation"], f"relation of the {split} split")
    if unknown := set(np.unique(relations).tolist()) - kinds.keys():
        raise DataError(f"The {split} split has the relation {min(unknown)}, which is no edge type's edge_reltype.")
    tables = {name: as_array(table) for name, table in value.items() if not name.endswith("_type")}
    chosen = {kind: relations == number for number, kind in kinds.items()}
    return {kind: {name: table[mask] for name, table in tables.items()} for kind, mask in chosen.items() if mask.any()}


def _pairs(ends: Any, raw: RawGraph, kind: EdgeType, subject: str) -> np.ndarray:
    of_type = f" of type {kind}" * (len(raw.edges) > 1)
    rows = [
        rows_of(as_ids(ids, subject), nodes.count, nodes.ids, lambda at: f"{subject} {at}{of_type}")
        for ids, nodes in zip(ends, (raw.nodes[kind[0]], raw.nodes[kind[2]]), strict=True)
    ]
    return np.stack(rows, axis=1)


def _links(members: Any, raw: RawGraph, kind: EdgeType, split: str) -> Members:
    count, array = len(raw.edges[kind].src), as_array(members)
    if array.ndim == 2 and 2 in array.shape and array.dtype != bool:
        return Members(_pairs(array.T if array.shape[1] == 2 else array, raw, kind, f"The {split} link"))
    if (mask := given.as_mask(array, count, split, "edge")) is not None:
        return edges_as_links(raw, kind, np.flatnonzero(mask))
    chosen = as_ids(array, f"The {split} split")
    if chosen.dtype == object:
        raise DataError(f"The {split} split of links must hold edge numbers, a mask, or pairs of node ids.")
    check_range(chosen, count, lambda at: f"The {split} split, entry {at}", "edge")
    given.require_distinct(chosen, chosen, split, "edge")
    order = chosen.argsort()
    return edges_as_links(raw, kind, chosen[order], order)
