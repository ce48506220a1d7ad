"""Building the user's batch from a packed one that has arrived on its device. All backends share this."""

from typing import Any

import torch
from torch import Tensor

from lightning_fastload.graph.batch import GraphBatch, LinkBatch
from lightning_fastload.graph.batching import dgl_graphs
from lightning_fastload.graph.batching.packed import Frame, PackedBatch, PackedGraph, Relation, Tables, node_sides
from lightning_fastload.graph.batching.pyg import pyg_batch
from lightning_fastload.graph.structure.content import FEATURES, ID, LABELS, EdgeType
from lightning_fastload.graph.task import GraphTask
from lightning_fastload.runtime.batch import Batch


def assemble(packed: PackedBatch, task: GraphTask, lazy: Tables | None = None) -> Batch:
    """`lazy` holds, as tensors, the features and labels that DGL is to slice at their first use."""
    for frames, unwanted in node_sides(packed):
        for kind, frame in frames.items():
            if lazy is not None:
                for name in {FEATURES, LABELS}.intersection(lazy.nodes[kind]).difference(unwanted):
                    table = lazy.nodes[kind][name]
                    dtype = feature_type(table, task) if name == FEATURES else None
                    frame[name] = dgl_graphs.lazy_column(table, frame[ID], dtype)
            elif FEATURES in frame:
                frame[FEATURES] = frame[FEATURES].to(feature_type(frame[FEATURES], task))
            _add_own_names(frame, kind, task)
    batch: Any = (pyg_batch if task.batching.batch_format == "pyg" else _dgl_batch)(packed, task)
    if task.negatives is not None:
        batch.negatives_per_link = task.negatives.per_link
    return batch


def feature_type(features: Tensor, task: GraphTask) -> torch.dtype:
    if task.batching.feature_dtype is not None:
        return task.batching.feature_dtype
    if features.dtype in (torch.int32, torch.int64) and not task.store.from_files:
        return features.dtype  # More likely codes for an embedding than measurements.
    is_half = features.dtype in (torch.float16, torch.bfloat16)
    return task.batching.trainer_dtype or (features.dtype if is_half else torch.float32)


def _add_own_names(frame: Frame, kind: str, task: GraphTask) -> None:
    """A step that was written for the user's graph looks for its tables under the names that they have there."""
    read_options = task.store.read_options
    for usual, names in ((FEATURES, read_options.features_of(kind)), (LABELS, read_options.labels)):
        if usual in frame and len(names) == 1:
            frame.setdefault(names[0], frame[usual])


def _dgl_batch(packed: PackedBatch, task: GraphTask) -> GraphBatch | LinkBatch:
    def by_type(nodes: dict[str, Tensor]) -> Any:
        return nodes if len(task.store.content.nodes) > 1 else next(iter(nodes.values()))

    graphs = [dgl_graphs.unpack(graph) for graph in packed.graphs]
    blocks = graphs if graphs[0].is_block else graphs[0]
    input_nodes = by_type({kind: frame[ID] for kind, frame in packed.graphs[0].src.items()})
    if packed.positive is None or packed.negative is None:
        return GraphBatch(input_nodes, by_type(packed.seeds), blocks, packed.ids, packed.times)
    positive = _link_graph(packed, packed.positive, packed.link_labels or {})
    negative = _link_graph(packed, packed.negative, {})
    return LinkBatch(input_nodes, positive, negative, blocks, packed.ids, packed.times)


def _link_graph(packed: PackedBatch, links: dict[EdgeType, Tensor], labels: dict[EdgeType, Tensor]) -> Any:
    none = packed.ids.new_empty(2, 0)
    relations = [
        Relation(kind, coo=links.get(kind, none), data={LABELS: labels[kind]} if kind in labels else {})
        for kind in (each.kind for each in packed.graphs[0].relations)
    ]
    nodes = {kind: {ID: packed.seeds[kind]} for kind in packed.graphs[0].src}
    return dgl_graphs.unpack(PackedGraph(nodes, None, relations))
