"""Between DGL's graphs and plain tensors, without copies. Whatever touches DGL's internals is here."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.graph.batching.packed import Frame, PackedGraph, Relation
from lightning_fastload.graph.dgl_import import import_dgl
from lightning_fastload.graph.structure.adjacency import Adjacency
from lightning_fastload.graph.structure.content import ID, EdgeType
from lightning_fastload.graph.tensors import as_tensor


def whole_graph(counts: Mapping[str, int], adjacencies: Mapping[EdgeType, Adjacency]) -> Any:
    """A DGLGraph over the adjacencies' own memory. Its edge ids are their positions."""
    no_numbers = np.empty(0, np.int64)
    relations = [
        Relation(kind, csc=[as_tensor(array) for array in (each.starts, each.sources, no_numbers)])
        for kind, each in sorted(adjacencies.items())
    ]
    return _graph(dict(sorted(counts.items())), None, relations)


def unpack(packed: PackedGraph) -> Any:
    """A DGLBlock or DGLGraph, on the device of the tensors. It waits for no kernel."""
    sides = [packed.src] if packed.dst is None else [packed.src, packed.dst]
    src, *dst = ({kind: len(frame[ID]) for kind, frame in side.items()} for side in sides)
    graph = _graph(src, dst[0] if dst else None, list(map(_for_kernels, packed.relations)))
    frames = [frame for side in sides for frame in side.values()] + [relation.data for relation in packed.relations]
    for theirs, ours in zip([*graph._node_frames, *graph._edge_frames], frames, strict=True):
        theirs.update(ours)
    return graph


def pack(graph: Any, parent: Any) -> PackedGraph:
    """A sampler's result, with the columns that the sampler made and without those that it would slice lazily."""
    dgl = import_dgl()

    def frame(theirs: Any, inherited: Any) -> Frame:
        if ID not in theirs:
            raise ConfigError("dgl_sampler returned a graph without dgl.NID or dgl.EID, so its data cannot be found.")
        made = (name for name, column in theirs._columns.items() if not isinstance(column, dgl.LazyFeature))
        return {name: owned_by_torch(theirs[name]) for name in made if name == ID or name not in inherited}

    def side(kinds: list[str], number_of: Any) -> dict[str, Frame]:
        return {kind: frame(graph._node_frames[number_of(kind)], parent.nodes[kind].data.keys()) for kind in kinds}

    relations = []
    for kind, edges in zip(graph.canonical_etypes, graph._edge_frames, strict=True):
        relation = Relation(kind, data=frame(edges, parent.edges[kind].data.keys()))
        if graph.formats()["created"] == ["csc"]:
            relation.csc = list(graph.adj_tensors("csc", etype=kind))
        else:
            relation.coo = torch.stack(graph.edges(etype=kind))
        relations.append(relation)
    if not graph.is_block:
        return PackedGraph(side(graph.ntypes, graph.get_ntype_id), None, relations)
    src, dst = side(graph.srctypes, graph.get_ntype_id_from_src), side(graph.dsttypes, graph.get_ntype_id_from_dst)
    return PackedGraph(src, dst, relations)


def owned_by_torch(tensor: Tensor) -> Tensor:
    """`Tensor.record_stream` passes over GPU memory that DGL allocated, which could then be reused too early."""
    return tensor if tensor.is_cpu else tensor.clone()


def lazy_column(table: Tensor, rows: Tensor, dtype: torch.dtype | None) -> Any:
    """DGL's own deferred column: `table[rows]` is sliced, copied to the device of `rows` and cast at its first use."""
    column = import_dgl().frame.Column(table).subcolumn(rows).to(rows.device)
    return column if dtype is None else column.astype(dtype)


def _for_kernels(relation: Relation) -> Relation:
    if relation.csc is not None and not len(relation.csc[2]):
        # Without explicit edge numbers, DGL's message passing fails wherever it reads data of edges, as GAT does.
        starts, sources, _ = relation.csc
        # torch would wake its threads for this, and they would then spin on the cores that sample.
        count, device = len(sources), sources.device
        numbers = as_tensor(np.arange(count, dtype=np.int64)) if sources.is_cpu else torch.arange(count, device=device)
        return replace(relation, csc=[starts, sources, numbers])
    return relation


def _graph(src: Mapping[str, int], dst: Mapping[str, int] | None, relations: list[Relation]) -> Any:
    # `dgl.create_block` would look for the largest id in every array, which on a GPU also waits for its copy.
    dgl = import_dgl()
    index, formats = dgl.heterograph_index, ["coo", "csr", "csc"]
    counts = [*src.values(), *(dst or {}).values()]
    targets = {kind: number for number, kind in enumerate(src if dst is None else dst, 0 if dst is None else len(src))}
    ends = tuple((list(src).index(each.kind[0]), targets[each.kind[2]]) for each in relations)
    units = []
    for (source, target), each in zip(ends, relations, strict=True):
        shape = (1 if source == target else 2, counts[source], counts[target])
        if each.csc is not None:
            units.append(index.create_unitgraph_from_csr(*shape, *each.csc, formats, transpose=True))
        else:
            # `DGLGraph.record_stream` finds GPU memory by its first address, so the targets cannot be a second row.
            sources, row_of_targets = each.ends()
            units.append(index.create_unitgraph_from_coo(*shape, sources, owned_by_torch(row_of_targets), formats))
    sizes = dgl.utils.toindex(counts, "int64")
    structure = index.create_heterograph_from_relations(_metagraph(len(counts), ends), units, sizes)
    names = [each.kind[1] for each in relations]
    if dst is None:
        return dgl.DGLGraph(structure, list(src), names)
    return dgl.convert.DGLBlock(structure, (list(src), list(dst)), names)


@cache
def _metagraph(node_types: int, ends: tuple[tuple[int, int], ...]) -> Any:
    sources, targets = map(list, zip(*ends, strict=True))
    return import_dgl().graph_index.from_coo(node_types, sources, targets, True)
