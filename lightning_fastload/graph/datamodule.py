"""Neighbour-sampled batches of one large graph."""

import sys
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, Literal

import numpy as np
import torch

from lightning_fastload.core.checks import check_choice, check_flag, check_int
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.planning.orders import Order
from lightning_fastload.core.splits import SPLITS, by_split, in_order
from lightning_fastload.graph.advice import ADVICE
from lightning_fastload.graph.dgl_import import DglFirst
from lightning_fastload.graph.layerwise import WholeGraph
from lightning_fastload.graph.options import (
    Batching,
    ReadOptions,
    Structure,
    check_edge_types,
    check_effect,
    check_name,
    check_names,
    check_node_types,
    check_sampler,
    names_used_by,
)
from lightning_fastload.graph.sampling.fanouts import check_fanouts, for_each_type, from_num_neighbors
from lightning_fastload.graph.sampling.negatives import Negatives
from lightning_fastload.graph.splits.brought import PYG_LABELS
from lightning_fastload.graph.splits.given import check_split
from lightning_fastload.graph.storage.entries import digest
from lightning_fastload.graph.storage.shared import GraphStore
from lightning_fastload.graph.structure.content import FEATURES, LABELS, EdgeType, count_classes
from lightning_fastload.graph.task import GraphTask
from lightning_fastload.graph.tensors import as_array
from lightning_fastload.runtime.lightning.datamodule import BaseDataModule

_FEATURE_TYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
# Lightning casts the tensors of a batch for these, but it cannot reach into DGL's blocks.
_TRUE_PRECISIONS = {"16-true": torch.float16, "bf16-true": torch.bfloat16, "64-true": torch.float64}


class GraphDataModule(BaseDataModule):
    """Batches of seed nodes, or of links, with their sampled neighbourhoods and features.

    Args:
        source: A `Graph` of arrays, a DGLGraph, a PyG `Data` or `HeteroData`, a DGL, PyG or OGB dataset, a DataFrame
            of edges, or a path: a table of edges, a folder with edges.csv or with a table per type, an OGB folder, a
            DGL CSVDataset folder or a file of `dgl.save_graphs`. A mapping from train, val, test and predict gives
            each split a graph of its own, as does the result of PyG's `RandomLinkSplit`.
        fanouts: The most neighbours per node at each layer, by default [10, 10]. The last applies to the seeds, and
            -1 takes all. On a heterogeneous graph each may be a mapping by edge type.
        eval_fanouts: The same for validation, test and prediction. By default they sample as training does.
        num_neighbors: `fanouts` in PyG's order: the first applies to the seeds. Or such a list per edge type.
        task: "node" samples around nodes; "link" around links and their negatives.
        batch_format: "dgl" gives DGL's blocks; "pyg" gives the fields of PyG's NeighborLoader as plain tensors.
        split: A mapping from train, val and test to node ids or masks, such as OGB's `get_idx_split()`; for links,
            to edge numbers, masks or pairs of nodes. Or the name of a column or of an OGB split. Or fractions such
            as [0.8, 0.1, 0.1] for a random split, or with `time_attr` for one by time; or then the times at which
            val and test start. By default the source's own.
        split_seed: Decides a random split. It is apart from `seed`, so that runs with other seeds share their split.
        features: The name of the node features, or of several columns that hold them, or such names by node
            type. None loads none.
        labels: The name of the node labels, or of several columns that hold them. None loads none.
        classes: The classes in the order of their numbers. By default the names among the labels, sorted.
        node_data: Further node data that batches carry.
        edge_data: Edge data that batches carry. "_ID" (`dgl.EID`) asks for the edges' numbers. A PyG graph's
            `edge_attr` always comes along, unless this is None.
        edge_weights: The edge data in proportion to which neighbours are drawn.
        time_attr: The name, or the names, of the times of nodes or edges: numbers or dates. No neighbour is then later
            than its seed node, or as late as its seed link.
        input_time: The node data with each seed node's time, if that is not its time under `time_attr`.
        temporal_strategy: "uniform" draws among the earlier neighbours; "last" takes the latest.
        disjoint: Whether each seed gets a subgraph of its own. By default only with `time_attr`, which needs it.
        negatives: How many negative links are drawn per link. Unless it is changed, those of the split are used.
        eval_negatives: The same outside training, where no drawn negative is a true link. By default `negatives`.
        link_labels: The edge data to predict for each link, such as ratings. There are then no negatives.
        edge_types: The edge types whose links are scored. By default all, or those that have `link_labels`.
        sample_weights: How likely each training seed is drawn, with replacement: "balanced" by class, the name of node
            or edge data, or one number per seed in the order in which the split lists them.
        reverse_edges: Whether each edge is also sampled backwards, unless the graph has that edge already. By default
            only for OGB's undirected data sets and with `node_types`.
        self_loops: "keep" those of the source, "add" one to each node that has none, or "remove" all.
        node_types: The types of the two ends in one table of edges, each with ids of its own.
        src_column: The column of edges.csv with the edges' sources, if it has no usual name.
        dst_column: The column of edges.csv with the edges' targets.
        id_column: The column of nodes.csv with the nodes' ids.
        feature_dtype: What features are cast to once they are on the device. By default the type of a "-true"
            precision; otherwise half-precision features stay so, and others become float32. Unless it is given, int32
            and int64 features of a graph in memory are not cast, since they may be codes for an embedding.
        prefetch_features: False leaves slicing and copying features and labels to their first use, as DGL does.
        dgl_sampler: A DGL sampler of nodes, such as LaborSampler or ShaDowKHopSampler, in the place of `fanouts`.
        backend: "cpu", "torch-gpu", "dgl-cpu", "dgl-gpu", "dgl-uva" or "auto".
        batch_size: Seed nodes, or links, per step on each rank.
    """

    kind = "graph"
    advice = ADVICE
    sample_column = "node"

    def __init__(
        self,
        source: Any,
        fanouts: Sequence[int | Mapping[Any, int]] | None = None,
        *,
        eval_fanouts: Sequence[int | Mapping[Any, int]] | None = None,
        num_neighbors: Sequence[int] | Mapping[Any, Sequence[int]] | None = None,
        task: Literal["node", "link"] = "node",
        batch_format: Literal["dgl", "pyg"] = "dgl",
        split: Any = None,
        split_seed: int = 0,
        features: str | Sequence[str] | Mapping[str, Any] | None = FEATURES,
        labels: str | Sequence[str] | None = LABELS,
        classes: Sequence[str] | None = None,
        node_data: Sequence[str] = (),
        edge_data: Sequence[str] | None = (),
        edge_weights: str | None = None,
        time_attr: str | Sequence[str] | None = None,
        input_time: str | None = None,
        temporal_strategy: Literal["uniform", "last"] = "uniform",
        disjoint: bool | None = None,
        negatives: int = 1,
        eval_negatives: int | None = None,
        link_labels: str | Sequence[str] | None = None,
        edge_types: Any = None,
        sample_weights: Any = None,
        reverse_edges: bool | None = None,
        self_loops: Literal["keep", "add", "remove"] = "keep",
        node_types: Sequence[str] | None = None,
        src_column: str | None = None,
        dst_column: str | None = None,
        id_column: str | None = None,
        feature_dtype: Literal["float32", "float16", "bfloat16"] | None = None,
        prefetch_features: bool = True,
        dgl_sampler: Any = None,
        backend: str = "auto",
        batch_size: int = 1024,
        **options: Any,
    ) -> None:
        super().__init__(backend=backend, batch_size=batch_size, **options)
        if type(source) is tuple and len(source) == 3 and all(hasattr(each, "edge_stores") for each in source):
            source = dict(zip(SPLITS, source, strict=False))
        self.source = by_split(source) if isinstance(source, Mapping) else source
        if num_neighbors is not None:
            if fanouts is not None:
                raise ConfigError("num_neighbors is fanouts in the opposite order. Pass only one of the two.")
            fanouts = from_num_neighbors(num_neighbors)
        check_sampler(dgl_sampler, fanouts, edge_weights)
        # No fanouts stand for the user's own sampler.
        self.fanouts = () if dgl_sampler else check_fanouts("fanouts", (10, 10) if fanouts is None else fanouts)
        self.eval_fanouts = self.fanouts if eval_fanouts is None else check_fanouts("eval_fanouts", eval_fanouts)
        if self.fanouts and len(self.eval_fanouts) != len(self.fanouts):
            raise ConfigError(f"fanouts={fanouts} and eval_fanouts={eval_fanouts} must have one entry per layer each.")
        check_split(split, timed=bool(time_attr))
        by_type = features if isinstance(features, Mapping) else {}
        feature_names = check_names("features", FEATURES if by_type else features)
        label_names = check_names("labels", labels)
        if sample_weights is not None and not isinstance(sample_weights, str):
            sample_weights = as_array(sample_weights)
        loaded = {FEATURES, LABELS, *(names[0] for names in (feature_names, label_names) if len(names) == 1)}
        prefetched = names_used_by(dgl_sampler, "prefetch_node_feats", "prefetch_labels")
        self._read_options = ReadOptions(
            task=check_choice("task", task, ("node", "link")),
            features=feature_names,
            labels=label_names,
            node_data=check_names("node_data", node_data) + tuple(name for name in prefetched if name not in loaded),
            edge_data=check_names("edge_data", edge_data) + names_used_by(dgl_sampler, "prob", "prefetch_edge_feats"),
            edge_weights=check_name("edge_weights", edge_weights),
            split=split,
            split_seed=check_int("split_seed", split_seed, 0),
            src_column=check_name("src_column", src_column),
            dst_column=check_name("dst_column", dst_column),
            id_column=check_name("id_column", id_column),
            class_names=check_names("classes", classes),
            features_by_type=tuple((kind, check_names("features", names)) for kind, names in by_type.items()),
            node_types=check_node_types(node_types),
            edge_types=check_edge_types(edge_types),
            link_labels=check_names("link_labels", link_labels),
            time_attr=check_names("time_attr", time_attr),
            input_time=check_name("input_time", input_time),
            sample_weights=sample_weights,
            with_edge_attr=edge_data is not None,
        )
        self._structure = Structure(
            None if reverse_edges is None else check_flag("reverse_edges", reverse_edges),
            check_choice("self_loops", self_loops, ("keep", "add", "remove")),
        )
        self._batching = Batching(
            check_choice("batch_format", batch_format, ("dgl", "pyg")),
            check_int("negatives", negatives, 0),
            check_flag("prefetch_features", prefetch_features),
            feature_dtype and _FEATURE_TYPES[check_choice("feature_dtype", feature_dtype, _FEATURE_TYPES)],
            dgl_sampler=dgl_sampler,
            eval_negatives=None if eval_negatives is None else check_int("eval_negatives", eval_negatives, 0),
            disjoint=bool(time_attr) if disjoint is None else check_flag("disjoint", disjoint),
            temporal_strategy=check_choice("temporal_strategy", temporal_strategy, ("uniform", "last")),
        )
        check_effect(self._read_options, self._batching)
        if sample_weights is not None and not self.shuffle:
            raise ConfigError("sample_weights draws the seeds at random, so it cannot go with shuffle=False.")
        if task == "link":
            self.sample_column = "link"
        self._stores: dict[str | None, GraphStore] = {}
        self._adopted_kind = "class"

    @property
    def classes(self) -> list[str]:
        """The name of each class, or of each column of the labels. Empty without labels."""
        content = self._store().content
        if self._predicts_existence():
            return ["link"]
        if content.class_names is not None:
            return list(content.class_names)
        if len(columns := self._read_options.link_labels or self._read_options.labels) > 1:
            return list(columns)
        return [str(number) for number in range(max(map(count_classes, content.labels), default=0))]

    @property
    def num_classes(self) -> int:
        """How many outputs a model needs."""
        return len(self.classes)

    @property
    def target_kind(self) -> str:
        if self._predicts_existence():
            return "multilabel"
        return self._store().content.target_kind or self._adopted_kind

    @property
    def num_features(self) -> Any:
        """The width of the features, 0 without any. With several node types, a dictionary by type."""
        widths = {
            kind: nodes.data[FEATURES].shape[-1] if FEATURES in nodes.data else 0
            for kind, nodes in self._store().content.nodes.items()
        }
        return widths if len(widths) > 1 else next(iter(widths.values()))

    @property
    def num_nodes(self) -> int:
        """Of all types together. With a graph per split, those of the first split's."""
        return sum(self._store().content.counts.values())

    @property
    def heterogeneous(self) -> bool:
        """Whether the graph has several types of nodes or of edges."""
        return self._store().content.heterogeneous

    @property
    def graph_types(self) -> dict[str, Any] | None:
        """Of a heterogeneous graph, in plain values: "nodes" counts those of each type, and "edges" lists the types."""
        edges = [list(kind) for kind in self._store().edge_types]
        return {"nodes": self._store().content.counts, "edges": edges} if self.heterogeneous else None

    def metadata(self) -> tuple[list[str], list[EdgeType]]:
        """The node types and the edge types of the batches, as PyG's `to_hetero` takes them."""
        return list(self._store().content.nodes), list(self._store().edge_types)

    def sample_names(self, split: str, ids: np.ndarray) -> list[str]:
        """The user's own node id for each position in a split, as in `batch.ids`. A link is "source -> target"."""
        return self.make_task(split).store.content.sample_names(split, np.asarray(ids))

    def whole_graph(self, split: str = "test", until: Any = None) -> WholeGraph:
        """The graph with all its neighbours, `until` a time if it has any, and the seeds of `split`."""
        return WholeGraph(self.make_task(split), until)

    def __getstate__(self) -> dict[str, Any]:
        first = {"_dgl": DglFirst()} if "dgl" in sys.modules else {}
        return first | super().__getstate__() | {"_stores": {}}

    def _sources(self) -> Iterator[str | None]:
        """The splits that have a graph of their own, training first; None stands for the one graph of all."""
        return iter(in_order(self.source) if isinstance(self.source, dict) else [None])

    def _predicts_existence(self) -> bool:
        return self._read_options.task == "link" and not (
            self._read_options.link_labels or self._store().content.labels
        )

    def _store(self, split: str | None = None) -> GraphStore:
        first = next(self._sources())
        key = None if first is None else split or first
        if key not in self._stores:
            read_options = replace(self._read_options, whole_split=key)
            if key != first:
                read_options = replace(
                    read_options,
                    class_names=tuple(self.classes),
                    labels=() if key == "predict" else read_options.labels,
                    sample_weights=None,
                )
                if read_options.task == "link" and not read_options.link_labels and self._store().content.labels:
                    read_options = replace(read_options, link_labels=(PYG_LABELS,))
            started = perf_counter()
            self._stores[key] = GraphStore(self.source[key] if key else self.source, read_options, self._structure)
            self._count_as_setup(perf_counter() - started)
            if key == first and read_options.class_names and self._predicts_existence():
                message = "classes has no effect on links without labels. Name their column with link_labels=."
                warnings.warn(message, FastloadWarning, stacklevel=2)
        return self._stores[key]

    def find_splits(self) -> Collection[str]:
        return list(self.source if isinstance(self.source, dict) else self._store().content.seeds)

    def make_task(self, split: str) -> GraphTask:
        if split not in self.find_splits() or split not in self._store(split).content.seeds:
            raise DataError(f"The graph has no {split} split. {self.missing_split_hint(split)}")
        batching, trainer = self._batching, self._running_trainer()
        if trainer is not None:
            batching = replace(batching, trainer_dtype=_TRUE_PRECISIONS.get(str(trainer.precision)))
        store = self._store(split)
        # Both are checked, so that a fault in those of evaluation does not wait for it.
        training, evaluation = (
            tuple(each if isinstance(each, int) else for_each_type(each, store.edge_types) for each in fanouts)
            for fanouts in (self.fanouts, self.eval_fanouts)
        )
        fanouts, negatives = training if split == "train" else evaluation, self._negatives(split)
        return GraphTask(store, split, fanouts, self._resolved_seed(), batching, negatives)

    def _negatives(self, split: str) -> Negatives | None:
        store, batching = self._store(split), self._batching
        if self._read_options.task == "link" and split not in store.negatives:
            asked = None if split == "train" else batching.eval_negatives
            count, prefers_own = batching.negatives if asked is None else asked, asked is None
            prefers_own &= batching.negatives == 1 or split != "train"
            if not self._predicts_existence():
                if batching.negatives > 1 or batching.eval_negatives:
                    raise ConfigError("Links with labels have no negatives. Leave negatives and eval_negatives out.")
                count, prefers_own = 0, False
            others = [
                self._store(each).content for each in self._sources() if each != split and store.content.shares_nodes
            ]
            others = [each for each in others if each.counts == store.content.counts]
            store.negatives[split] = Negatives(store.content, split, count, prefers_own, store.ids_from_edges, others)
        return store.negatives.get(split)

    def make_order(self, split: str) -> Order:
        if split != "train" or self._read_options.sample_weights is None:
            return super().make_order(split)
        return self._store(split).weighted_order

    def fingerprint_of(self, split: str) -> str:
        return self._store(split).fingerprint(split)

    def adopt_classes(self, classes: list[str], target_kind: str) -> bool:
        if self._predicts_existence() or self._store().content.target_kind not in (None, target_kind):
            return False
        self._read_options, self._adopted_kind = replace(self._read_options, class_names=tuple(classes)), target_kind
        self._stores = {}
        return self.classes == classes

    def auto_backend(self, device: torch.device) -> tuple[str, str]:
        if self._batching.dgl_sampler is not None or not self._batching.prefetch_features:
            return "dgl-cpu", "dgl_sampler and prefetch_features=False need DGL's samplers"
        return "cpu", "it is the fastest sampler that has been measured, and it feeds any device"

    def describe_experiment(self) -> dict[str, Any]:
        sampler, options = self._batching.dgl_sampler, self._read_options
        newer = {
            "time_attr": str([*options.time_attr, self._batching.temporal_strategy]) if options.time_attr else None,
            "disjoint": self._batching.disjoint,
            "sample_weights": options.sample_weights is not None
            and digest(self._store("train").weighted_order.weights),
        }
        return {name: value for name, value in newer.items() if value} | {
            "task": self._read_options.task,
            "fanouts": str(list(self.fanouts)) if sampler is None else type(sampler).__name__,
            "negatives": self._batching.negatives,
            "edge_weights": self._read_options.edge_weights,
            "reverse_edges": self._structure.reverse_edges,
            "self_loops": self._structure.self_loops,
        }

    def missing_split_hint(self, split: str) -> str:
        if isinstance(self.source, dict):
            return super().missing_split_hint(split)
        return (
            f'Give the source a {split}_mask or a split column, pass split={{"{split}": ids, ...}}, or pass '
            "fractions such as split=[0.8, 0.1, 0.1] for a seeded random split."
        )
