"""How often training sees each of its seeds."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.graph.readers.columns import read_weights
from lightning_fastload.graph.splits.given import Members
from lightning_fastload.runtime.lightning.sampling import checked_weights


def seed_weights(
    option: str | np.ndarray,
    members: Mapping[Any, Members],
    labels: list[np.ndarray | None],
    table_of: Callable[[Any, Callable[..., Any]], np.ndarray | None],
) -> dict[Any, np.ndarray]:
    """By type, in the order of the split's index.

    Args:
        labels: Those of the seeds of each type.
        table_of: The seeds' rows, for a type and a function that finds a table among columns with so many rows.
    """
    sizes = [len(each.seeds) for each in members.values()]
    if not isinstance(option, str):
        parts = np.split(checked_weights(option, sum(sizes)), np.cumsum(sizes)[:-1])
        places = [slice(None) if each.listed_at is None else each.listed_at for each in members.values()]
        return {kind: part[at] for kind, part, at in zip(members, parts, places, strict=True)}
    if option == "balanced":
        known = [each for each in labels if each is not None and each.ndim == 1]
        if len(known) < len(labels):
            raise ConfigError('sample_weights="balanced" needs one class per seed.')
        classes = np.concatenate(known) + 1  # Those without a label are never drawn.
        weights = (classes > 0) / np.bincount(classes)[classes]
    else:
        tables = [table_of(kind, partial(_read, option)) for kind in members]
        if any(table is None for table in tables):
            raise ConfigError(f'sample_weights={option!r} is neither "balanced" nor data that the training seeds have.')
        weights = np.concatenate([table for table in tables if table is not None])
    return dict(zip(members, np.split(checked_weights(weights, sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))


def _read(name: str, columns: Any, count: int) -> np.ndarray | None:
    return read_weights(columns, name, count, "seed", "sample_weights")
