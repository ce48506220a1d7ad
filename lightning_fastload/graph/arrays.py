"""A graph as plain arrays."""

import pickle
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from lightning_fastload.runtime.workers.packing import pickling


@dataclass(eq=False, repr=False)
class Graph:
    """A graph as NumPy arrays, tensors or lists. They are neither copied nor changed.

    Args:
        src: The node that each edge leaves. Messages flow from `src` to `dst`.
        dst: The node that each edge enters.
        features: One row per node. It may be memory-mapped, and may be float16.
        labels: Per node a class (a number, with -1 for none, or a name), or a row of floats.
        train: The nodes to train on, as ids or as a boolean mask.
        val: The same for validation.
        test: The same for testing.
        predict: The nodes to predict. By default all.
        node_ids: The id of each row, as integers or strings. `src`, `dst` and the splits then hold these ids.
            Without them, nodes are row numbers.
        num_nodes: Needed only if no table tells it and the last nodes have no edge.
        node_data: Further tables with one row per node, by name.
        edge_data: Tables with one row per edge, by name.
    """

    src: Any
    dst: Any
    features: Any = None
    labels: Any = None
    train: Any = None
    val: Any = None
    test: Any = None
    _: KW_ONLY
    predict: Any = None
    node_ids: Any = None
    num_nodes: int | None = None
    node_data: Mapping[str, Any] = field(default_factory=dict)
    edge_data: Mapping[str, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {name: _ByPath(value) if type(value) is np.memmap else value for name, value in vars(self).items()}

    def __copy__(self) -> "Graph":
        return Graph(**vars(self))


@dataclass
class _ByPath:
    """Unpickles as the mapped array, so that spawned ranks share its pages. NumPy's own pickling copies them."""

    array: np.memmap

    def __reduce__(self) -> tuple[Any, ...]:
        stream, buffers = pickling.dumps(self.array)
        return (np.asarray, (np.asarray(self.array),)) if buffers else (pickle.loads, (stream,))
