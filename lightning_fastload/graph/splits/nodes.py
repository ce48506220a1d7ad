"""The nodes of each split."""

import warnings
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.core.keys import derive_key, keys_at
from lightning_fastload.core.splits import by_split
from lightning_fastload.graph.options import ReadOptions
from lightning_fastload.graph.readers.ids import as_ids, rows_of
from lightning_fastload.graph.readers.labels import are_labelled
from lightning_fastload.graph.readers.raw import RawGraph
from lightning_fastload.graph.readers.times import Times
from lightning_fastload.graph.splits import given
from lightning_fastload.graph.splits.given import Members
from lightning_fastload.graph.structure.content import LABELS, Details, Nodes, Seeds


def split_nodes(
    raw: RawGraph, nodes: dict[str, Nodes], times: Times, read_options: ReadOptions
) -> tuple[dict[str, dict[str, Members]], dict[str, dict[str, Details]]]:
    kinds = [kind for kind, each in nodes.items() if LABELS in each.data] or list(nodes)
    labelled = {kind: _labelled(nodes[kind]) for kind in kinds}
    seed_times = _seed_times(raw, times, read_options)

    def time_of(kind: str, rows: np.ndarray, split: str = "") -> np.ndarray:
        if kind in seed_times:
            return seed_times[kind][rows]
        if split == "predict":
            return times.after_all(len(rows))
        raise DataError(
            f"The seed nodes{f' of type {kind!r}' * (len(nodes) > 1)} have no time, so nothing tells which neighbours "
            "lie in their past. Name their time with input_time=, or list it in time_attr=."
        )

    if not given.is_dealt(read_options.split):
        members = _listed(raw, kinds, read_options)
    elif read_options.time_attr:
        of_seeds = {kind: time_of(kind, rows) for kind, rows in labelled.items()}
        members = _as_members(given.deal_by_time(labelled, of_seeds, read_options.split, times.dated))
    else:
        draws = {
            kind: keys_at(derive_key(read_options.split_seed, "split", kind), rows) for kind, rows in labelled.items()
        }
        members = _as_members(given.deal(labelled, draws, given.fractions_in(read_options.split) or {}))
    seeds = {split: {kind: each.seeds for kind, each in typed.items()} for split, typed in members.items()}
    for (first, second), count in overlaps(seeds).items():
        # A graph that serves one split is not used for the others.
        if count and read_options.whole_split is None:
            message = f"{count:,} nodes are in both the {first} and the {second} split, which inflates the scores."
            warnings.warn(message, FastloadWarning, stacklevel=2)
    defaults = {"predict": {kind: np.arange(nodes[kind].count) for kind in kinds}}
    if read_options.whole_split not in (None, "predict"):
        defaults = {str(read_options.whole_split): labelled} | defaults
    members |= {split: typed for split, typed in _as_members(defaults).items() if split not in members}
    details = {
        split: {kind: Details(time_of(kind, each.seeds, split)) for kind, each in typed.items()}
        for split, typed in (members.items() if read_options.time_attr else ())
    }
    return members, details


def overlaps(seeds: Mapping[str, Seeds]) -> dict[tuple[str, str], int]:
    """How many nodes each two splits share, of those that should share none."""
    return {
        (first, second): sum(
            int(np.isin(rows, seeds[second][kind]).sum())
            for kind, rows in seeds[first].items()
            if kind in seeds[second]
        )
        for first, second in combinations(seeds, 2)
        if given.are_kept_apart(first, second)
    }


def _seed_times(raw: RawGraph, times: Times, read_options: ReadOptions) -> dict[Any, np.ndarray]:
    if read_options.input_time is None:
        return times.tables
    read = {
        kind: times.read(each.columns, [read_options.input_time], each.count, "node")
        for kind, each in raw.nodes.items()
    }
    if all(table is None for table in read.values()):
        raise DataError(f"The graph has no node data for input_time={read_options.input_time!r}.")
    return {kind: table for kind, table in read.items() if table is not None}


def _listed(raw: RawGraph, kinds: list[str], read_options: ReadOptions) -> dict[str, dict[str, Members]]:
    option, columns = read_options.split, {kind: each.columns for kind, each in raw.nodes.items()}
    wants_own = option is None or (isinstance(option, str) and option == raw.node_split_name)
    listed = by_split(raw.node_split) if raw.node_split and wants_own else given.given_splits(option, columns)
    return {
        split: {
            kind: _members(members, raw, kind, split)
            for kind, members in given.by_type(value, kinds, list(raw.nodes), split).items()
        }
        for split, value in listed.items()
    }


def _members(members: Any, raw: RawGraph, kind: str, split: str) -> Members:
    nodes = raw.nodes[kind]
    if (mask := given.as_mask(members, nodes.count, split, "node")) is not None:
        return Members(rows := np.flatnonzero(mask), rows)
    ids, of_type = as_ids(members, f"The {split} split"), f" of type {kind!r}" * (len(raw.nodes) > 1)
    rows = rows_of(ids, nodes.count, nodes.ids, lambda at: f"The {split} split{of_type}, entry {at}")
    given.require_distinct(rows, ids, split, "node")
    order = rows.argsort()
    return Members(rows := np.asarray(rows[order], np.int64), rows, order)


def _as_members(seeds: Mapping[str, Seeds]) -> dict[str, dict[str, Members]]:
    return {split: {kind: Members(rows, rows) for kind, rows in typed.items()} for split, typed in seeds.items()}


def _labelled(nodes: Nodes) -> np.ndarray:
    labels = nodes.data.get(LABELS)
    return np.arange(nodes.count) if labels is None else np.flatnonzero(are_labelled(labels))
