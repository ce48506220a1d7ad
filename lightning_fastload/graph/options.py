"""The options of `GraphDataModule`, checked, and grouped by the stage that they concern."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.graph.sampling.fanouts import check_fanouts
from lightning_fastload.graph.structure.content import FEATURES, LABELS, SUBGRAPH


@dataclass(frozen=True)
class ReadOptions:
    """What is taken from the source."""

    task: str = "node"
    features: tuple[str, ...] = (FEATURES,)
    labels: tuple[str, ...] = (LABELS,)
    node_data: tuple[str, ...] = ()
    edge_data: tuple[str, ...] = ()
    edge_weights: str | None = None
    split: Any = None
    split_seed: int = 0
    src_column: str | None = None
    dst_column: str | None = None
    id_column: str | None = None
    class_names: tuple[str, ...] = ()
    """The classes that labels must be among: the user's, a checkpoint's or the training graph's."""
    whole_split: str | None = None
    """The split that this graph is the source of. It takes all of the graph, unless the graph says otherwise."""
    features_by_type: tuple[tuple[str, tuple[str, ...]], ...] = ()
    node_types: tuple[str, ...] = ()
    """Those of the two ends in a table of edges."""
    edge_types: tuple[Any, ...] = ()
    """The names of those whose links are scored."""
    link_labels: tuple[str, ...] = ()
    time_attr: tuple[str, ...] = ()
    input_time: str | None = None
    sample_weights: str | np.ndarray | None = None
    with_edge_attr: bool = True

    def features_of(self, node_type: str) -> tuple[str, ...]:
        return dict(self.features_by_type).get(node_type, self.features)

    @property
    def column_names(self) -> list[str]:
        """The columns of nodes or edges that these options ask for."""
        single = self.edge_weights, self.input_time, self.sample_weights, self.split
        by_type = (name for _, names in self.features_by_type for name in names)
        lists = self.features, self.labels, self.node_data, self.edge_data, self.link_labels, self.time_attr, by_type
        return [*(name for name in single if isinstance(name, str)), *(name for names in lists for name in names)]


@dataclass(frozen=True)
class Structure:
    """How the edges that are sampled differ from the source's."""

    reverse_edges: bool | None = None
    self_loops: str = "keep"


@dataclass(frozen=True)
class Batching:
    """What a batch holds."""

    batch_format: str = "dgl"
    negatives: int = 1
    prefetch_features: bool = True
    feature_dtype: torch.dtype | None = None
    trainer_dtype: torch.dtype | None = None
    """That of a "-true" precision."""
    dgl_sampler: Any = None
    eval_negatives: int | None = None
    disjoint: bool = False
    temporal_strategy: str = "uniform"


def check_names(name: str, names: Any) -> tuple[str, ...]:
    listed = () if names is None else (names,) if isinstance(names, str) else names
    if not isinstance(listed, Sequence) or not all(isinstance(each, str) for each in listed):
        shown = f"{names!r:.80}" if isinstance(names, Sequence) else type(names).__name__
        raise ConfigError(f"{name} must be a name or a list of names, as text, not {shown}. Arrays go into Graph(...).")
    if len(set(listed)) < len(listed):
        raise ConfigError(f"{name} lists a name twice: {names!r:.200}.")
    return tuple(listed)


def check_effect(read_options: ReadOptions, batching: Batching) -> None:
    """Refuse options that the task or the format would pass over."""
    if read_options.task == "link" and read_options.labels not in ((), (LABELS,)):
        raise ConfigError('task="link" loads no labels of nodes. Leave labels out, or ask for a table with node_data=.')
    of_links = {
        f"negatives={batching.negatives}": batching.negatives != 1,
        "eval_negatives": batching.eval_negatives is not None,
        "link_labels": read_options.link_labels,
        "edge_types": read_options.edge_types,
    }
    for option, is_set in of_links.items():
        if is_set and read_options.task == "node":
            raise ConfigError(f'{option} needs task="link".')
    _check_time(read_options, batching)
    if not batching.prefetch_features and batching.batch_format == "pyg":
        raise ConfigError('prefetch_features=False needs batch_format="dgl": only DGL\'s blocks slice lazily.')
    for name, option in ((FEATURES, "features"), (LABELS, "labels")):
        if name in read_options.node_data:
            raise ConfigError(
                f"node_data cannot hold {name!r}, which is what batches call the table of {option}=. Leave it out, or "
                "give the table another name in the source."
            )
    if batching.batch_format == "pyg" and (both := sorted({*read_options.node_data} & {*read_options.edge_data})):
        raise ConfigError(f'node_data and edge_data both name {both[0]!r}. Only batch_format="dgl" keeps them apart.')


def _check_time(read_options: ReadOptions, batching: Batching) -> None:
    latest = batching.temporal_strategy == "last"
    if not read_options.time_attr and (latest or read_options.input_time):
        raise ConfigError(f"{'temporal_strategy' if latest else 'input_time'} needs time_attr=, the name of the times.")
    if read_options.input_time and read_options.task == "link":
        raise ConfigError('input_time needs task="node". A link has the time of its edge.')
    if read_options.time_attr and not batching.disjoint:
        raise ConfigError(
            "With time_attr each seed sees another past, and so needs its own subgraph. Leave disjoint out."
        )
    if latest and read_options.edge_weights:
        raise ConfigError('temporal_strategy="last" draws nothing, so edge_weights cannot apply to it.')
    if batching.disjoint and SUBGRAPH in read_options.node_data:
        raise ConfigError(f"node_data cannot hold {SUBGRAPH!r}, which is what batches call the numbers of subgraphs.")


def check_node_types(node_types: Any) -> tuple[str, ...]:
    is_pair = isinstance(node_types, list | tuple) and len(node_types) == 2
    if node_types is not None and not (is_pair and all(isinstance(name, str) and name for name in node_types)):
        raise ConfigError(f'node_types must name the two ends of an edge, as in ("user", "movie"), not {node_types!r}.')
    return tuple(node_types or ())


def check_edge_types(edge_types: Any) -> tuple[Any, ...]:
    """As in PyG, a tuple of three names is one edge type."""
    is_triple = isinstance(edge_types, tuple) and len(edge_types) == 3 and all(isinstance(e, str) for e in edge_types)
    listed = () if edge_types is None else (edge_types,) if is_triple or isinstance(edge_types, str) else edge_types
    if not isinstance(listed, list | tuple) or not all(isinstance(each, str | list | tuple) for each in listed):
        raise ConfigError(f"edge_types must be an edge type or a list of them, not {edge_types!r:.200}.")
    return tuple(each if isinstance(each, str) else tuple(each) for each in listed)


def names_used_by(sampler: Any, *attributes: str) -> tuple[str, ...]:
    """The node or edge data that a DGL sampler names in `attributes`: each a name, a list, or lists by type."""
    names: list[str] = []
    for attribute in attributes:
        value = getattr(sampler, attribute, None) or ()
        for group in value.values() if isinstance(value, Mapping) else [value]:
            names += [group] if isinstance(group, str) else group
    return tuple(names)


def check_name(option: str, name: Any) -> str | None:
    if name is not None and not isinstance(name, str):
        raise ConfigError(f"{option} must be a name, not {type(name).__name__}. Arrays go into Graph(...).")
    return name


def check_sampler(sampler: Any, fanouts: Any, edge_weights: str | None) -> None:
    if sampler is None:
        return
    if not callable(getattr(sampler, "sample", None)):
        raise ConfigError(f"dgl_sampler must be a DGL sampler, with a sample method, not {sampler!r}.")
    if hasattr(sampler, "negative_sampler"):
        raise ConfigError(
            'Pass the sampler of nodes as dgl_sampler, without as_edge_prediction_sampler, and task="link".'
        )
    if edge_weights is not None:
        raise ConfigError(f"edge_weights cannot apply to dgl_sampler. Give the sampler prob={edge_weights!r}.")
    own = getattr(sampler, "fanouts", None)
    if fanouts is not None and (own is None or list(check_fanouts("fanouts", fanouts)) != list(own)):
        raise ConfigError(f"fanouts={fanouts} cannot apply to dgl_sampler, whose own are {own}. Leave fanouts out.")
