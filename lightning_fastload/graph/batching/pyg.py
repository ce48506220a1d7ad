"""A packed subgraph under PyG's names."""

from typing import Any

import torch
from torch import Tensor

from lightning_fastload.graph.batch import PygBatch
from lightning_fastload.graph.batching.packed import PackedBatch
from lightning_fastload.graph.structure.content import FEATURES, ID, LABELS, SUBGRAPH, UNNAMED_TYPES, EdgeType
from lightning_fastload.graph.task import GraphTask
from lightning_fastload.graph.typed_batch import HeteroPygBatch

Tables = dict[str, Any]


def pyg_batch(packed: PackedBatch, task: GraphTask) -> PygBatch | HeteroPygBatch:
    (graph,) = packed.graphs
    nodes = {kind: _renamed(frame, {FEATURES: "x", LABELS: "y", ID: "n_id"}) for kind, frame in graph.src.items()}
    edges: dict[EdgeType, Tables] = {}
    for relation in graph.relations:
        index = torch.stack(relation.ends()) if relation.coo is None else relation.coo
        edges[relation.kind] = _renamed(relation.data, {ID: "e_id"}) | {"edge_index": index}
    for kind, sizes in (packed.hop_sizes or {}).items():
        if isinstance(kind, str):
            nodes[kind]["num_sampled_nodes"] = sizes
        else:
            edges[kind]["num_sampled_edges"] = sizes
    samples: dict[Any, int] = {kind: len(each) for kind, each in packed.seeds.items()}
    if packed.positive is not None:
        samples = {kind: each.shape[1] for kind, each in packed.positive.items()}
        for kind in packed.positive:
            edges[kind] |= _scored_links(packed, kind, nodes[kind[0]])
    batch = _typed(packed, nodes, edges, samples) if task.store.content.heterogeneous else _plain(packed, nodes, edges)
    batch.has_link_labels = packed.link_labels is not None
    return batch


def _renamed(frame: Tables, names: dict[str, str]) -> Tables:
    return {name: table for name, table in frame.items() if name not in names} | {
        new: frame[name] for name, new in names.items() if name in frame
    }


def _scored_links(packed: PackedBatch, kind: EdgeType, sources: Tables) -> dict[str, Tensor]:
    assert packed.positive is not None
    assert packed.negative is not None
    index = torch.cat([packed.positive[kind], packed.negative[kind]], dim=1)
    if packed.link_labels is None or kind not in packed.link_labels:
        labels = (torch.arange(index.shape[1], device=index.device) < packed.positive[kind].shape[1]).float()
    else:
        labels = packed.link_labels[kind]
        labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    timed = {} if packed.times is None else {"edge_label_time": packed.times[sources[SUBGRAPH][index[0]]]}
    return {"edge_label_index": index, "edge_label": labels} | timed


def _typed(
    packed: PackedBatch, nodes: dict[str, Tables], edges: dict[EdgeType, Tables], samples: dict[Any, int]
) -> HeteroPygBatch:
    first = 0
    for kind, count in samples.items():
        tables = nodes[kind] if isinstance(kind, str) else edges[kind]
        tables |= {"batch_size": count, "input_id": packed.ids[first : first + count]}
        tables |= {} if packed.times is None else {"seed_time": packed.times[first : first + count]}
        first += count
    return HeteroPygBatch(nodes, edges, packed.ids, packed.times)


def _plain(packed: PackedBatch, by_node_type: dict[str, Tables], by_edge_type: dict[EdgeType, Tables]) -> PygBatch:
    (nodes,), ((kind, edges),) = by_node_type.values(), by_edge_type.items()
    of_edges = ("e_id", "edge_attr", "edge_label_index", "edge_label", "edge_label_time")
    batch = PygBatch(
        x=nodes.pop("x", None),
        edge_index=edges.pop("edge_index"),
        y=nodes.pop("y", None),
        n_id=nodes.pop("n_id"),
        batch_size=len(packed.ids),
        ids=packed.ids,
        batch=nodes.pop(SUBGRAPH, None),
        seed_time=packed.times,
        **{name: edges.pop(name, None) for name in of_edges},
    )
    batch.num_sampled_nodes = nodes.pop("num_sampled_nodes", None)
    batch.num_sampled_edges = edges.pop("num_sampled_edges", None)
    batch.named_type = None if kind[0] in UNNAMED_TYPES else kind
    # Nodes and edges may both have a time of one name.
    edges = {f"edge_{name}" if name in nodes else name: table for name, table in edges.items()}
    batch.edge_tables = tuple(edges)
    batch.extra = {name: table for name, table in (edges | nodes).items() if name not in vars(batch)}
    return batch
