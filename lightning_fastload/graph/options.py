"""The options of `GraphDataModule`, checked, and grouped by the stage that they concern."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.graph.storage.content import FEATURES, LABELS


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


def check_fanouts(name: str, fanouts: Any) -> tuple[Any, ...]:
    def is_count(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and -1 <= int(value) < 2**31

    def is_fanout(value: Any) -> bool:
        return all(map(is_count, value.values())) if isinstance(value, Mapping) else is_count(value)

    if not isinstance(fanouts, Sequence) or not fanouts or not all(map(is_fanout, fanouts)):
        raise ConfigError(
            f"{name} must be a list with one number of neighbours per layer, or -1 for all, not {fanouts!r}."
        )
    return tuple(dict(each) if isinstance(each, Mapping) else int(each) for each in fanouts)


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
    if read_options.task == "node" and batching.negatives != 1:
        raise ConfigError(f'negatives={batching.negatives} needs task="link".')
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
