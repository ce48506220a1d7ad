"""A batch of a graph with types, under the names of PyG's `HeteroData`."""

from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from lightning_fastload.core.errors import BackendUnavailableError, ConfigError
from lightning_fastload.graph.structure.content import EdgeType, edge_type_named
from lightning_fastload.runtime.batch import Batch


class Store(MutableMapping[str, Any]):
    """A view of one type's tables, which it also has as attributes."""

    def __init__(self, tables: dict[str, Any]) -> None:
        vars(self)["_tables"] = tables

    @property
    def num_nodes(self) -> int:
        return len(self.n_id)

    @property
    def num_edges(self) -> int:
        return self.edge_index.shape[1]

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_tables"][name]
        except KeyError:
            raise AttributeError(f"This type has no {name!r}. Ask for it with node_data= or edge_data=.") from None

    def __getitem__(self, name: str) -> Any:
        return self._tables[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._tables[name] = value

    __setattr__ = __setitem__

    def __delitem__(self, name: str) -> None:
        del self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __repr__(self) -> str:
        return repr(self._tables)


@dataclass(eq=False)
class HeteroPygBatch(Batch):
    """One subgraph with the seeds first, as PyG's NeighborLoader and LinkNeighborLoader give it for `HeteroData`.

    `batch["user"]` and `batch["user", "rates", "movie"]` hold a type's tables, and `batch.x_dict`,
    `batch.edge_index_dict` and so on collect one table from all types that have it.
    """

    nodes: dict[str, dict[str, Any]]
    edges: dict[EdgeType, dict[str, Any]]
    ids: Tensor
    """The positions of the seed nodes, or of the positive links, in their split. They come type by type."""
    seed_time: Tensor | None = None
    """One for each of `ids`."""
    negatives_per_link: int | None = field(default=None, init=False)
    has_link_labels: bool = field(default=False, init=False)

    @property
    def batch_size(self) -> int:
        return len(self.ids)

    @property
    def features(self) -> dict[str, Tensor] | None:
        return self.collect("x") or None

    @property
    def labels(self) -> dict[Any, Tensor] | None:
        """The labels of the seeds by node type, or `link_labels` by edge type."""
        if self.has_link_labels:
            return {kind: as_targets(labels) for kind, labels in self.collect("edge_label").items()}
        seeded = {kind: tables for kind, tables in self.nodes.items() if "y" in tables and "batch_size" in tables}
        return {kind: tables["y"][: tables["batch_size"]] for kind, tables in seeded.items()} or None

    @property
    def node_types(self) -> list[str]:
        return list(self.nodes)

    @property
    def edge_types(self) -> list[EdgeType]:
        return list(self.edges)

    @property
    def num_nodes(self) -> int:
        return sum(len(tables["n_id"]) for tables in self.nodes.values())

    @property
    def num_edges(self) -> int:
        return sum(tables["edge_index"].shape[1] for tables in self.edges.values())

    def metadata(self) -> tuple[list[str], list[EdgeType]]:
        return self.node_types, self.edge_types

    def collect(self, name: str) -> dict[Any, Any]:
        return {kind: tables[name] for kind, tables in iter(self) if name in tables}

    def to_pyg(self) -> Any:
        """A `HeteroData` with the same tensors."""
        data = pyg_data().HeteroData()
        for kind, tables in iter(self):
            data[kind].update(dict(tables))
            if "n_id" in tables and "x" not in tables:
                data[kind].num_nodes = tables.num_nodes
        return data

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_dict") and name not in ("to_dict", "state_dict") and "edges" in vars(self):
            return self.collect(name.removesuffix("_dict"))
        raise AttributeError(f"The batch has no {name!r}. Its tables lie under their types, as in batch['user'].x.")

    def __getitem__(self, kind: Any) -> Store:
        if kind in self.nodes:
            return Store(self.nodes[kind])
        joining = [each for each in self.edges if each[::2] == kind]
        try:
            return Store(self.edges[joining[0] if len(joining) == 1 else edge_type_named(kind, self.edges, "The key")])
        except ConfigError:
            raise KeyError(f"{kind!r} names not exactly one of {[*self.nodes, *self.edges]}.") from None

    def __iter__(self) -> Iterator[tuple[Any, Store]]:
        return ((kind, Store(tables)) for kind, tables in (*self.nodes.items(), *self.edges.items()))

    def __contains__(self, name: str) -> bool:
        return bool(self.collect(name))

    def __len__(self) -> int:
        return len(self.nodes) + len(self.edges)


def as_targets(edge_label: Tensor) -> Tensor:
    """PyG has one number per link as a vector, where our floats always have columns."""
    return edge_label[:, None] if edge_label.is_floating_point() and edge_label.ndim == 1 else edge_label


def pyg_data() -> Any:
    try:
        from torch_geometric import data
    except ModuleNotFoundError as error:
        raise BackendUnavailableError("to_pyg() needs PyG: pip install torch_geometric") from error
    return data
