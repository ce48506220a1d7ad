"""The links of each split, with their times and labels."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.core.keys import derive_key, keys_at
from lightning_fastload.core.log import log
from lightning_fastload.core.splits import by_split
from lightning_fastload.graph.options import ReadOptions
from lightning_fastload.graph.readers.labels import are_labelled, read_link_labels
from lightning_fastload.graph.readers.raw import Columns, RawGraph
from lightning_fastload.graph.readers.times import Times
from lightning_fastload.graph.splits import brought, given
from lightning_fastload.graph.splits.given import Members
from lightning_fastload.graph.splits.holdout import pair_keys
from lightning_fastload.graph.structure.content import Details, EdgeType, edge_type_named

LINK_FRACTIONS = {"train": 0.85, "val": 0.05, "test": 0.1}

Read = Callable[[Columns, int], np.ndarray | None]
"""Finds a table among columns with so many rows."""


class LinkSplit:
    """Chooses the links when it is made.

    Attributes:
        members: By split and edge type.
        is_listed: Whether the links were chosen by the user or the source, and not by us.
        lie_beside: Whether they are PyG's `edge_label_index`.
    """

    def __init__(self, raw: RawGraph, times: Times, read_options: ReadOptions) -> None:
        if read_options.whole_split and read_options.split is None and not read_options.link_labels:
            labelled = brought.has_pyg_labels(raw)
            read_options = replace(read_options, link_labels=(brought.PYG_LABELS,)) if labelled else read_options
        self._raw, self._times, self._options = raw, times, read_options
        self._labels: dict[EdgeType, np.ndarray | None] = {}
        self.lie_beside = False
        self.members = {} if given.is_dealt(read_options.split) else self._listed()
        self.is_listed = bool(self.members)
        self.members = self.members or self._dealt()

    def details(self) -> dict[str, dict[EdgeType, Details]]:
        return {
            split: {
                kind: Details(
                    self._times_of(each, kind, split) if self._options.time_attr else None,
                    self._labels_of(each, kind, split) if self._options.link_labels else None,
                    negatives=each.negatives,
                    negatives_per_link=each.negatives_per_link,
                )
                for kind, each in typed.items()
            }
            for split, typed in self.members.items()
        }

    def table_of(self, members: Members, kind: EdgeType, split: str, read: Read, of_edges: Any, what: str) -> Any:
        """The links' own table if they have one, else their edges' rows of `of_edges`; None if there is neither."""
        if members.columns is not None and (own := read(members.columns, len(members.seeds))) is not None:
            return own
        if of_edges is None or (members.rows is None and split == "predict"):
            return None
        if members.rows is None:
            members.rows = self._edges_of(members.seeds, kind, split, what)
        return of_edges[members.rows]

    def _scored(self) -> list[EdgeType]:
        kinds, options = list(self._raw.edges), self._options
        if options.edge_types:
            named = [edge_type_named(name, kinds, "edge_types") for name in options.edge_types]
            return [kind for kind in kinds if kind in named]
        if options.link_labels:
            # PyG's ToUndirected copies the labels to the reverse type.
            labelled = [kind for kind in kinds if self._raw.edges[kind].columns.find(options.link_labels[0])]
            return [kind for kind in labelled if not kind[1].startswith("rev_")] or labelled or kinds
        return kinds

    def _listed(self) -> dict[str, dict[EdgeType, Members]]:
        raw, options, scored = self._raw, self._options, self._scored()
        if options.split is None and raw.link_split is not None:
            listed = by_split(raw.link_split())
        elif options.split is None and options.whole_split and (beside := brought.pyg_links(raw, options)):
            self.lie_beside = True
            return {
                options.whole_split: {k: each for k, each in beside.items() if k in scored or not options.edge_types}
            }
        else:
            listed = given.given_splits(options.split, {kind: raw.edges[kind].columns for kind in scored})
        return {split: brought.listed_links(value, raw, scored, split) for split, value in listed.items()}

    def _dealt(self) -> dict[str, dict[EdgeType, Members]]:
        raw, options, split = self._raw, self._options, self._options.split
        if any(name.endswith("label_index") for edges in raw.edges.values() for name in edges.attributes):
            warnings.warn(
                "The graph's edge_label_index is not used, and its edges are split anew. To score those links, pass "
                'the graphs of RandomLinkSplit as {"train": train, "val": val, "test": test}, without split=.',
                FastloadWarning,
                stacklevel=2,
            )
        if split is None:
            split = {options.whole_split: 1.0} if options.whole_split else LINK_FRACTIONS
            manner = "by time" if options.time_attr else "at random"
            log.info("The source has no split of its edges, so they are split %s: %s.", manner, split)
        rows, draws = {}, {}
        for kind in self._scored():
            edges = raw.edges[kind]
            chosen = edges.src != edges.dst if kind[0] == kind[2] else np.ones(len(edges.src), bool)
            if options.link_labels and (labels := self._edge_labels(kind)) is not None:
                chosen &= are_labelled(labels)
            if not options.time_attr:
                # An edge draws what its reverse draws, so that the two never end up in different splits.
                keys = pair_keys(raw.counts, kind, edges.src, edges.dst)[chosen]
                rows[kind], draws[kind] = np.flatnonzero(chosen), keys_at(derive_key(options.split_seed, "split"), keys)
            elif (times := self._times_of_edges(kind)) is not None:
                rows[kind], draws[kind] = np.flatnonzero(chosen), times[chosen]
            elif options.edge_types:
                raise self._timeless(kind)
        if not rows:
            raise self._timeless(self._scored()[0])
        if options.time_attr:
            dealt = given.deal_by_time(rows, draws, split, self._times.dated)
        else:
            dealt = given.deal(rows, draws, given.fractions_in(split) or {})
        return {
            name: {kind: brought.edges_as_links(raw, kind, each) for kind, each in typed.items()}
            for name, typed in dealt.items()
        }

    def _read_labels(self, columns: Columns, count: int) -> np.ndarray | None:
        return read_link_labels(columns, self._options.link_labels, count, self._options.class_names)

    def _edge_labels(self, kind: EdgeType) -> np.ndarray | None:
        if kind not in self._labels:
            self._labels[kind] = self._read_labels(self._raw.edges[kind].columns, len(self._raw.edges[kind].src))
        return self._labels[kind]

    def _labels_of(self, members: Members, kind: EdgeType, split: str) -> np.ndarray | None:
        has_own = members.columns is not None and members.columns.find(self._options.link_labels[0])
        of_edges = None if has_own else self._edge_labels(kind)
        labels = self.table_of(members, kind, split, self._read_labels, of_edges, "label")
        if labels is None and split != "predict":
            found = ", ".join(self._raw.edges[kind].columns.names()) or "none"
            names = ", ".join(map(repr, self._options.link_labels))
            raise DataError(f"The {self._shown(kind)} have no data for link_labels={names}. They have: {found:.400}.")
        return labels

    def _read_times(self, columns: Columns, count: int) -> np.ndarray | None:
        return self._times.read(columns, self._options.time_attr, count, "edge")

    def _times_of_edges(self, kind: EdgeType) -> np.ndarray | None:
        edges = self._raw.edges[kind]
        return self._times.tables[kind] if kind in self._times.tables else self._of_ends(kind, edges.src, edges.dst)

    def _of_ends(self, kind: EdgeType, *ends: np.ndarray) -> np.ndarray | None:
        """A link without a time of its own is there once both of its ends are."""
        tables = self._times.tables
        known = [
            tables[node_type][rows] for node_type, rows in zip(kind[::2], ends, strict=True) if node_type in tables
        ]
        return np.maximum(known[0], known[-1]) if known else None

    def _times_of(self, members: Members, kind: EdgeType, split: str) -> np.ndarray:
        times = self.table_of(members, kind, split, self._read_times, self._times.tables.get(kind), "time")
        if times is None and kind not in self._times.tables:
            times = self._of_ends(kind, *members.seeds.T)
        if times is None and split != "predict":
            raise self._timeless(kind)
        return self._times.after_all(len(members.seeds)) if times is None else times

    def _timeless(self, kind: EdgeType) -> DataError:
        return DataError(f"The {self._shown(kind)} have no time, nor have their ends, so their past is unknown.")

    def _shown(self, kind: EdgeType) -> str:
        return f"links of type {kind}" if len(self._raw.edges) > 1 else "links"

    def _edges_of(self, links: np.ndarray, kind: EdgeType, split: str, what: str) -> np.ndarray:
        edges, count = self._raw.edges[kind], self._raw.nodes[kind[2]].count
        codes = pd.Index(edges.src.astype(np.int64) * count + edges.dst)
        single = np.flatnonzero(~codes.duplicated(keep=False))
        found = codes[single].get_indexer(links[:, 0].astype(np.int64) * count + links[:, 1])
        if (found < 0).any():
            raise DataError(
                f"The {split} link {found.argmin()} is not exactly one edge of the graph, so it has no {what}. Give "
                f'the split as edge numbers, or as a mapping with the pairs as "edge" and each {what} under its name.'
            )
        return single[found]
