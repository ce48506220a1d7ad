"""One graph with its sampling format, shared by all splits and, when it is large, by all ranks of a machine."""

import os
import warnings
import weakref
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.core.planning.orders import Weighted
from lightning_fastload.graph.options import ReadOptions, Structure
from lightning_fastload.graph.readers.formats.objects import read_object
from lightning_fastload.graph.readers.paths import lists_only_edges, read_table_of_edges, recognise
from lightning_fastload.graph.sampling.negatives import Negatives
from lightning_fastload.graph.sampling.neighbourhood import Topology
from lightning_fastload.graph.splits.given import is_held_out
from lightning_fastload.graph.storage import entries as cache
from lightning_fastload.graph.storage.building import Builder, sampled_types
from lightning_fastload.graph.storage.mapped_files import MappedFiles
from lightning_fastload.graph.storage.prepare import prepare
from lightning_fastload.graph.structure.adjacency import Adjacency
from lightning_fastload.graph.structure.content import ID, LABELS, Content, EdgeType
from lightning_fastload.runtime.host import limits

T = TypeVar("T")

# Anything smaller is read and sorted in about a second, and its copies do not matter.
LARGE_FILES_BYTES = 32 << 20
LARGE_EDGES = 2_000_000


class GraphStore:
    def __init__(self, source: Any, read_options: ReadOptions, structure: Structure) -> None:
        self.read_options = read_options
        self._structure = structure
        self._entry: tuple[str, str] | None = None
        self._adjacencies: dict[bool, dict[EdgeType, Adjacency]] = {}
        self.negatives: dict[str, Negatives] = {}
        """By split. The DataModule keeps them here, where they go with the graph."""
        self._fingerprints: dict[str, str] = {}
        self._in_use: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
        self.from_files = isinstance(source, str | os.PathLike)
        if isinstance(source, str) and "://" in source:
            raise ConfigError("A graph is read from a local path and not from a URL. Download it first.")
        if self.from_files:
            path = Path(os.path.abspath(os.path.expanduser(source)))
            self.content, self.ids_from_edges = self._read(path), lists_only_edges(path, read_options)
        else:
            is_table = isinstance(source, pd.DataFrame)
            raw = read_table_of_edges(None, source, read_options) if is_table else read_object(source)
            self.content, self.ids_from_edges = prepare(raw, read_options), raw.ids_from_edges
        if structure.self_loops != "keep" and all(kind[0] != kind[2] for kind in self.content.edges):
            message = "self_loops has no effect, since every edge of the graph joins two different types of node."
            warnings.warn(message, FastloadWarning, stacklevel=2)
        nodes, edges = self.content.nodes.values(), self.content.edges.values()
        of_edges = (array for each in edges for array in (each.src, each.dst, *each.data.values()))
        self.files = MappedFiles([*of_edges, *(table for each in nodes for table in each.data.values())])

    @cached_property
    def edge_types(self) -> dict[EdgeType, EdgeType]:
        """Each that is sampled, and the source's type whose edges it has."""
        return sampled_types(self.content, self._structure)

    @cached_property
    def held_out(self) -> set[str]:
        """The splits whose links are not in the graph. An edge that still joins their ends is an earlier meeting."""
        seeds = self.content.seeds
        splits = set() if self.read_options.whole_split else set(filter(is_held_out, seeds))
        predicts_test = "test" in splits and cache.digest(seeds["test"]) == cache.digest(seeds.get("predict"))
        return splits | {"predict"} if predicts_test else splits

    @cached_property
    def weighted_order(self) -> Weighted:
        tables = [each.weights for each in self.content.details["train"].values() if each.weights is not None]
        return Weighted(np.concatenate(tables))

    def topology(self, adjacencies: dict[EdgeType, Adjacency]) -> Topology:
        return Topology(self.content.counts, adjacencies, self.read_options.edge_weights)

    def adjacencies(self, *, for_dgl: bool = False, local_ranks: int = 1) -> dict[EdgeType, Adjacency]:
        """The sampling format, built on first use. DGL needs int64 sources, and always has edge ids."""
        if for_dgl not in self._adjacencies:
            build = partial(self._build, for_dgl, limits.usable_cores())
            edges, form = self.content.edges, (self._structure, for_dgl)
            if self._entry is not None:
                name, stamp = self._entry
                self._adjacencies[for_dgl] = cache.shared(cache.digest(name, form), stamp, build)
            elif local_ranks > 1 and sum(len(each.src) for each in edges.values()) >= LARGE_EDGES:
                times = [{kind: each.times for kind, each in self.content.nodes.items()}] * bool(self.content.times)
                read = self.read_options.edge_data, self.content.undirected
                with self.files.unchanged():
                    name = cache.digest(edges, self.content.counts, *read, form, *times)
                self._adjacencies[for_dgl] = cache.shared(name, "", build)
            else:
                self._adjacencies[for_dgl] = build()
        return self._adjacencies[for_dgl]

    def any_adjacencies(self) -> dict[EdgeType, Adjacency]:
        """Whichever form has been built already."""
        return self.adjacencies(for_dgl=next(iter(self._adjacencies), False))

    def shared_while_used(self, key: Hashable, make: Callable[[], T]) -> T:
        """One object for the backends of all splits, such as a copy on the device. It goes with the last of them."""
        if (found := self._in_use.get(key)) is None:
            found = self._in_use[key] = make()
        return found

    def fingerprint(self, split: str) -> str:
        """Worked out once, since every checkpoint asks for it."""
        if split not in self._fingerprints:
            with self.files.unchanged():
                self._fingerprints[split] = self._fingerprint(split)
        return self._fingerprints[split]

    def _fingerprint(self, split: str) -> str:
        content = self.content
        seeds = {kind: each.astype(np.int64) for kind, each in content.seeds[split].items()}
        labelled = {kind: nodes.data[LABELS] for kind, nodes in content.nodes.items() if LABELS in nodes.data}
        labels = [labelled[kind][rows] for kind, rows in seeds.items() if kind in labelled]
        details = content.details.get(split, {}).values()
        labels += [table for each in details for table in (each.labels, each.times) if table is not None]
        ends = [array for edges in content.edges.values() for array in (edges.src, edges.dst)]
        # A spread of edges tells graphs apart without reading all of a large one.
        spread = [(len(array), array[:: len(array) // 4096 + 1].astype(np.int64)) for array in ends]
        return cache.digest(list(seeds.values()), labels, spread, [each.count for each in content.nodes.values()])[:12]

    def _read(self, path: Path) -> Content:
        read, files = recognise(path, self.read_options)
        stats = {str(file): file.stat() for file in files if file.is_file()}
        if sum(stat.st_size for stat in stats.values()) < LARGE_FILES_BYTES:
            return prepare(read(), self.read_options)
        stamp = cache.digest({name: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()})
        self._entry = cache.digest(str(path), self.read_options), stamp
        return cache.shared(*self._entry, lambda: prepare(read(), self.read_options))

    def _build(self, for_dgl: bool, threads: int) -> dict[EdgeType, Adjacency]:
        keeps_ids = for_dgl or ID in self.read_options.edge_data
        builder = Builder(self.content, self._structure, np.int64 if for_dgl else np.int32, keeps_ids, threads)
        with self.files.unchanged():
            return builder.adjacencies()
