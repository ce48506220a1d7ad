"""What our samplers return, as arrays on the host or as tensors on a device."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from torch import Tensor

ArrayT = TypeVar("ArrayT", np.ndarray, Tensor)


@dataclass(frozen=True, eq=False)
class Hop(Generic[ArrayT]):
    """The edges drawn into a run of the neighbourhood's nodes."""

    starts: ArrayT
    """The edges into the run's node `i` are `starts[i]` to `starts[i + 1]`."""
    sources: ArrayT
    """As indices into `Neighbourhood.nodes`."""
    positions: ArrayT
    """Where the edges lie in the adjacency."""
    reached: int
    """How many nodes the neighbourhood has after this hop."""


@dataclass(frozen=True, eq=False)
class Neighbourhood(Generic[ArrayT]):
    nodes: ArrayT
    """The seeds, and then hop by hop the nodes that were new, in ascending order."""
    hops: list[Hop[ArrayT]]
    """From the seeds outwards."""
