"""The algorithm of `sampler` in tensor operations, for any device. Both draw the same neighbours from the same key.

It uses none of torch's generators, so it neither follows nor disturbs the model's randomness.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_fastload.core.keys import derive_key
from lightning_fastload.graph.sampling.neighbourhood import Hop, Neighbourhood


def _signed(number: int) -> int:
    """torch has no arithmetic for uint64, but int64 wraps around to the same bits."""
    return number - (1 << 64) if number >> 63 else number


_STRIDE, _FIRST, _SECOND = map(_signed, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def sample_neighbours(
    starts: Tensor,
    sources: Tensor,
    seeds: Tensor,
    fanouts: Sequence[int],
    key: int,
    *,
    weights: Tensor | None = None,
    excluded: Tensor | None = None,
    once: bool = False,
) -> Neighbourhood[Tensor]:
    """See `sampler.sample_neighbours`. `starts` and `sources` are the adjacency's, and all is on one device."""
    nodes, first, hops = seeds, 0, []
    for number, fanout in enumerate(reversed(fanouts)):
        frontier = nodes[first:]
        begins = starts[frontier]
        degrees = starts[frontier + 1] - begins
        counts = degrees if fanout < 0 else degrees.clamp(max=fanout)
        states = _scramble(frontier * _STRIDE + _signed(derive_key(key, number)))
        hop_starts, targets, slots = _runs(counts)
        if fanout <= 0:
            offsets = slots
        elif weights is None:
            offsets = _draw_uniform(states[targets], begins[targets], (degrees - counts)[targets], slots, fanout)
        else:
            offsets = _draw_weighted(states, begins, degrees, weights, targets, slots, fanout)
        positions = begins[targets] + offsets
        ends = sources[positions].long()
        if excluded is not None and first == 0:
            kept = _is_allowed(ends, targets, seeds, excluded, len(starts) - 1)
            hop_starts, ends, positions = _running_total(kept)[hop_starts], ends[kept], positions[kept]
        known = len(nodes)
        nodes, local = _relabel(nodes, ends)
        hops.append(Hop(hop_starts, local, positions, len(nodes)))
        first = known if once else 0
    return Neighbourhood(nodes, hops)


def _draw_uniform(states: Tensor, begins: Tensor, spare: Tensor, slots: Tensor, fanout: int) -> Tensor:
    """Floyd's algorithm for all slots at once. Each argument has one entry per slot.

    Slot `i` of a node that leaves out `spare` edges draws an offset up to its own last one, `spare + i`, and takes
    that last one instead if its draw is taken. It is taken if an earlier slot drew the same, or if it is the last
    offset of an earlier slot whose own draw was taken. Chains of the second kind are followed by doubling.
    """
    last, numbers = spare + slots, _numbers(slots)
    draws = torch.where(spare > 0, (_uniform(states, slots) * (last + 1)).long(), last)
    ordered, order = (begins + draws).sort(stable=True)
    taken = torch.zeros_like(order, dtype=torch.bool).index_copy_(0, order[1:], ordered[1:] == ordered[:-1])
    earlier = torch.where(draws >= spare, numbers - (last - draws), numbers)
    for _ in range((fanout - 1).bit_length()):
        taken, earlier = taken | taken[earlier], earlier[earlier]
    return torch.where(taken, last, draws)


def _draw_weighted(
    states: Tensor, begins: Tensor, degrees: Tensor, weights: Tensor, targets: Tensor, slots: Tensor, fanout: int
) -> Tensor:
    """Each edge arrives after an exponential time with its weight as the rate, and the first to arrive are taken."""
    edge_starts, owners, offsets = _runs(degrees)
    times = -torch.log1p(-_uniform(states[owners], offsets)) / weights[begins[owners] + offsets]
    # A node that takes all of its edges keeps their order.
    by_time = (times * (degrees > fanout)[owners]).argsort(stable=True)
    by_node_and_time = by_time[owners[by_time].argsort(stable=True)]
    return offsets[by_node_and_time[edge_starts[targets] + slots]]


def _is_allowed(ends: Tensor, targets: Tensor, seeds: Tensor, pairs: Tensor, num_nodes: int) -> Tensor:
    banned = pairs * num_nodes + seeds[pairs.flip(1)]
    return torch.isin(targets * num_nodes + ends, banned.flatten(), invert=True)


def _relabel(nodes: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """`nodes` with the new ones among `ends` appended, and `ends` as indices into those."""
    distinct, ranks = torch.cat([nodes, ends]).unique(return_inverse=True)
    of_nodes, of_ends = ranks[: len(nodes)], ranks[len(nodes) :]
    is_new = torch.ones_like(distinct, dtype=torch.bool).index_fill_(0, of_nodes, False)
    numbers = (_running_total(is_new) + len(nodes)).index_copy_(0, of_nodes, _numbers(nodes))
    return torch.cat([nodes, distinct[is_new]]), numbers[of_ends]


def _runs(lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For runs that lie end to end: where each starts, and per item its run and its place in that."""
    starts = _running_total(lengths)
    owners = torch.repeat_interleave(lengths, output_size=int(starts[-1]))
    return starts, owners, _numbers(owners) - starts[owners]


def _running_total(values: Tensor) -> Tensor:
    """The sum before each value, and last the sum of all."""
    return torch.nn.functional.pad(values.cumsum(0), (1, 0))


def _numbers(like: Tensor) -> Tensor:
    return torch.arange(len(like), device=like.device)


def _uniform(states: Tensor, counters: Tensor) -> Tensor:
    return _shifted(_scramble(states + (counters + 1) * _STRIDE), 11).double() * 2.0**-53


def _scramble(state: Tensor) -> Tensor:
    """SplitMix64, as in `core.keys`."""
    state = (state ^ _shifted(state, 30)) * _FIRST
    state = (state ^ _shifted(state, 27)) * _SECOND
    return state ^ _shifted(state, 31)


def _shifted(state: Tensor, bits: int) -> Tensor:
    """To the right, with zeros coming in instead of the sign."""
    return (state >> bits) & ((1 << (64 - bits)) - 1)
