"""What a training step receives."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from torch import Tensor

from lightning_fastload.graph.structure.content import FEATURES, LABELS, EdgeType
from lightning_fastload.graph.typed_batch import HeteroPygBatch, as_targets, pyg_data
from lightning_fastload.runtime.batch import Batch

_NO_TABLES = ("extra", "filler", "named_type", "edge_tables", "negatives_per_link", "has_link_labels")


@dataclass(eq=False)
class GraphBatch(Batch):
    """Seed nodes and their neighbourhoods. It unpacks as DGL's `input_nodes, output_nodes, blocks`.

    On a heterogeneous graph, nodes, features and labels are dictionaries by node type.
    """

    unpacks_as: ClassVar[tuple[str, ...]] = ("input_nodes", "output_nodes", "blocks")

    input_nodes: Any
    output_nodes: Any
    blocks: Any
    """DGL blocks from the input to the seeds, or the one graph of a subgraph sampler, with the seeds first."""
    ids: Tensor
    """The seeds' positions in their split."""
    seed_time: Tensor | None = None
    """One for each of `ids`. The nodes of the blocks have its index as "batch"."""

    @property
    def features(self) -> Any:
        """The features of the input nodes, or None."""
        return _input_features(self.blocks)

    @property
    def labels(self) -> Any:
        """The labels of the output nodes, or None."""
        if isinstance(self.blocks, list):
            return _column(self.blocks[-1].dstdata, LABELS)
        labels = _column(self.blocks.ndata, LABELS)
        if isinstance(labels, dict):
            return {kind: each[: len(self.output_nodes.get(kind, ()))] for kind, each in labels.items()}
        return None if labels is None else labels[: len(self.ids)]


@dataclass(eq=False)
class LinkBatch(Batch):
    """Links and the neighbourhoods of their ends.

    It unpacks as DGL's `input_nodes, positive_graph, negative_graph, blocks`. The nodes of both graphs are the
    output nodes of the last block.
    """

    unpacks_as: ClassVar[tuple[str, ...]] = ("input_nodes", "positive_graph", "negative_graph", "blocks")

    input_nodes: Any
    positive_graph: Any
    negative_graph: Any
    blocks: Any
    ids: Tensor
    """The positive links' positions in their split."""
    seed_time: Tensor | None = None
    """One for each of `ids`. The nodes of the blocks have its index as "batch"."""
    negatives_per_link: int | None = field(default=None, init=False)
    """The negatives come link by link. None if the source's own belong to no link in particular."""

    @property
    def labels(self) -> Any:
        """The `link_labels` of the positive links, or None."""
        return _column(self.positive_graph.edata, LABELS)

    @property
    def features(self) -> Any:
        """The features of the input nodes, or None."""
        return _input_features(self.blocks)


@dataclass(eq=False)
class PygBatch(Batch):
    """One subgraph with the seeds first, under the names of PyG's NeighborLoader and LinkNeighborLoader.

    Other node and edge data that was asked for is found as further attributes. Like PyG's `Data`, it is indexed by
    name and iterates over names and values.
    """

    x: Tensor | None
    edge_index: Tensor
    y: Tensor | None
    """The labels of all nodes. The first `batch_size` are the seeds'."""
    n_id: Tensor
    batch_size: int
    """The number of seed nodes, or of positive links."""
    ids: Tensor
    """The positions of those in their split."""
    e_id: Tensor | None = None
    edge_attr: Tensor | None = None
    edge_label_index: Tensor | None = None
    """The positive links, and then the negative ones."""
    edge_label: Tensor | None = None
    extra: dict[str, Tensor] = field(default_factory=dict)
    batch: Tensor | None = None
    """With `disjoint`, each node's subgraph: the place in `ids` of the seed that it was sampled for."""
    seed_time: Tensor | None = None
    edge_label_time: Tensor | None = None
    num_sampled_nodes: list[int] | None = field(default=None, init=False)
    num_sampled_edges: list[int] | None = field(default=None, init=False)
    negatives_per_link: int | None = field(default=None, init=False)
    """The negatives come link by link. None if the source's own belong to no link in particular."""
    has_link_labels: bool = field(default=False, init=False)
    named_type: EdgeType | None = field(default=None, init=False)
    """If the source names its one type. The batch then also answers as a `HeteroPygBatch` would."""
    edge_tables: tuple[str, ...] = field(default=(), init=False)
    """Those of `extra` that have a row per edge."""

    @property
    def features(self) -> Tensor | None:
        return self.x

    @property
    def labels(self) -> Tensor | None:
        """The labels of the seed nodes, or `link_labels`."""
        if self.has_link_labels and self.edge_label is not None:
            return as_targets(self.edge_label)
        return None if self.y is None or self.edge_label is not None else self.y[: self.batch_size]

    @property
    def input_id(self) -> Tensor:
        return self.ids

    @property
    def num_nodes(self) -> int:
        return len(self.n_id)

    @property
    def num_edges(self) -> int:
        return self.edge_index.shape[1]

    def to_pyg(self) -> Any:
        """A `Data` with the same tensors, or a `HeteroData` if the source names its types."""
        if self.named_type is not None:
            return self._typed().to_pyg()
        tables = {"input_id" if name == "ids" else name: value for name, value in iter(self)}
        return pyg_data().Data(**tables, **{"num_nodes": self.num_nodes} if self.x is None else {})

    def _typed(self) -> HeteroPygBatch:
        assert self.named_type is not None
        nodes: dict[str, Any] = {}
        edges: dict[str, Any] = {}
        of_seeds = nodes if self.edge_label is None else edges
        for name, value in iter(self):
            if name in ("ids", "batch_size", "seed_time"):
                of_seeds["input_id" if name == "ids" else name] = value
            else:
                is_edges = name in ("e_id", "num_sampled_edges", *self.edge_tables) or name.startswith("edge_")
                (edges if is_edges else nodes)[name] = value
        return HeteroPygBatch({self.named_type[0]: nodes}, {self.named_type: edges}, self.ids, self.seed_time)

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_dict") and self.__dict__.get("named_type"):
            return getattr(self._typed(), name)
        try:
            return self.__dict__["extra"][name]
        except KeyError:
            raise AttributeError(f"The batch has no {name!r}. Ask for it with node_data= or edge_data=.") from None

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        named = {each.name: getattr(self, each.name) for each in fields(self) if each.name not in _NO_TABLES}
        return ((name, value) for name, value in (named | self.extra).items() if value is not None)

    def __contains__(self, name: str) -> bool:
        return name in dict(iter(self))

    def __getitem__(self, name: Any) -> Any:
        return self._typed()[name] if self.named_type and name not in self else dict(iter(self))[name]

    def __len__(self) -> int:
        return sum(1 for _ in iter(self))


def _input_features(blocks: Any) -> Any:
    return _column(blocks[0].srcdata if isinstance(blocks, list) else blocks.ndata, FEATURES)


def _column(data: Any, name: str) -> Any:
    column = data.get(name)
    return None if isinstance(column, dict) and not column else column
