"""One graph with its sampling format, shared by all splits and, when it is large, by all ranks of a machine."""

import os
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.graph.options import ReadOptions, Structure
from lightning_fastload.graph.readers.objects import read_object
from lightning_fastload.graph.readers.paths import recognise
from lightning_fastload.graph.sampling.gather import gather_rows
from lightning_fastload.graph.storage import entries as cache
from lightning_fastload.graph.storage.adjacency import Adjacency, EdgeRun, sort_edges
from lightning_fastload.graph.storage.content import ID, LABELS, Content, Edges, EdgeType
from lightning_fastload.graph.storage.prepare import prepare
from lightning_fastload.graph.tensors import BFLOAT16
from lightning_fastload.runtime.host import limits

T = TypeVar("T")

# Anything smaller is read and sorted in about a second, and its copies do not matter.
LARGE_FILES_BYTES = 32 << 20
LARGE_EDGES = 2_000_000

_BFLOAT16_ONE = 0x3F80


class GraphStore:
    def __init__(self, source: Any, read_options: ReadOptions, structure: Structure) -> None:
        self.read_options = read_options
        self._structure = structure
        self._entry: tuple[str, str] | None = None
        self._adjacencies: dict[bool, dict[EdgeType, Adjacency]] = {}
        self._in_use: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
        self.from_files = isinstance(source, str | os.PathLike)
        if isinstance(source, str) and "://" in source:
            raise ConfigError("A graph is read from a local path and not from a URL. Download it first.")
        if self.from_files:
            self.content = self._read(Path(os.path.abspath(os.path.expanduser(source))))
        else:
            self.content = prepare(read_object(source), read_options)

    def adjacencies(self, *, for_dgl: bool = False, local_ranks: int = 1) -> dict[EdgeType, Adjacency]:
        """The sampling format, built on first use. DGL needs int64 sources, and always has edge ids."""
        if for_dgl not in self._adjacencies:
            build = partial(self._build, for_dgl, limits.usable_cores())
            edges, form = self.content.edges, (self._structure, for_dgl)
            if self._entry is not None:
                name, stamp = self._entry
                self._adjacencies[for_dgl] = cache.shared(cache.digest(name, form), stamp, build)
            elif local_ranks > 1 and sum(len(each.src) for each in edges.values()) >= LARGE_EDGES:
                counts = {kind: nodes.count for kind, nodes in self.content.nodes.items()}
                name = cache.digest(edges, counts, self.read_options.edge_data, self.content.undirected, form)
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
        content = self.content
        seeds = {kind: each.astype(np.int64) for kind, each in content.seeds[split].items()}
        labelled = {kind: nodes.data[LABELS] for kind, nodes in content.nodes.items() if LABELS in nodes.data}
        labels = [labelled[kind][rows] for kind, rows in seeds.items() if kind in labelled]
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
        content, loops = self.content, self._structure.self_loops
        reverse = content.undirected if self._structure.reverse_edges is None else self._structure.reverse_edges
        keep_ids = for_dgl or ID in self.read_options.edge_data

        def sort(kind: EdgeType, edges: Edges, given: EdgeRun, added: list[EdgeRun]) -> Adjacency:
            starts, sources, ids = sort_edges(
                given,
                added,
                content.nodes[kind[0]].count,
                content.nodes[kind[2]].count,
                source_type=np.int64 if for_dgl else np.int32,
                with_ids=keep_ids or bool(edges.data),
                threads=threads,
            )
            data = {name: _in_order(table, ids) for name, table in edges.data.items()}
            return Adjacency(starts, sources, data | ({ID: ids} if keep_ids else {}))

        built = {}
        for kind, edges in content.edges.items():
            kept, within_type = edges.kept, kind[0] == kind[2]
            if within_type and loops == "remove":
                kept = edges.src != edges.dst if kept is None else kept & (edges.src != edges.dst)
            backwards = EdgeRun(edges.dst, edges.src, kept)
            added = [backwards] if within_type and reverse else []
            if within_type and loops == "add":
                nodes = np.arange(content.nodes[kind[0]].count, dtype=edges.src.dtype)
                added.append(EdgeRun(nodes, nodes, first_id=None))
            built[kind] = sort(kind, edges, EdgeRun(edges.src, edges.dst, kept), added)
            if reverse and not within_type:
                mirrored = (kind[2], f"rev_{kind[1]}", kind[0])
                if mirrored in content.edges:
                    raise ConfigError(f"reverse_edges=True would add the edge type {mirrored}, which the graph has.")
                built[mirrored] = sort(mirrored, edges, backwards, [])
        return built


def _in_order(table: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The rows of the edges `ids`. Added self-loops get ones, as in DGL."""
    loops = ids < 0
    rows = gather_rows(table, np.maximum(ids, 0)) if len(table) else np.empty((len(ids), *table.shape[1:]), table.dtype)
    rows[loops] = _BFLOAT16_ONE if rows.dtype == BFLOAT16 else 1
    return rows
