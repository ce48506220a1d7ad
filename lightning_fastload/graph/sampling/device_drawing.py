"""What `drawing` and `relabel` do, in tensor operations whose results' sizes are known beforehand.

They use none of torch's generators, so they neither follow nor disturb the model's randomness.
"""

import torch
from torch import Tensor


def _signed(number: int) -> int:
    """torch has no arithmetic for uint64, but int64 wraps around to the same bits."""
    return number - (1 << 64) if number >> 63 else number


_STRIDE, _FIRST, _SECOND = map(_signed, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def states_of(names: Tensor, key: int) -> Tensor:
    return _scramble(names * _STRIDE + _signed(key))


def draw_uniform(states: Tensor, begins: Tensor, spare: Tensor, slots: Tensor, fanout: int) -> Tensor:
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


def draw_weighted(
    states: Tensor, begins: Tensor, degrees: Tensor, candidates: int, weights: Tensor, fanout: int
) -> tuple[Tensor, Tensor]:
    """Each edge arrives after an exponential time with its weight as the rate, and the first to arrive are taken.

    Returns the offsets of each node's edges in the order of their arrival, and where each node's begin among those.
    """
    edge_starts, owners, offsets = runs(degrees, candidates)
    times = -torch.log1p(-_uniform(states[owners], offsets)) / weights[begins[owners] + offsets]
    # A node that takes all of its edges keeps their order.
    by_time = (times * (degrees > fanout)[owners]).argsort(stable=True)
    return offsets[by_time[owners[by_time].argsort(stable=True)]], edge_starts


def relabel(nodes: Tensor, ends: Tensor, ascending: bool) -> tuple[Tensor, Tensor, Tensor]:
    """`nodes` with the new ones among `ends` appended, how many are new, and `ends` as indices into the first.

    That has room for all of `ends`, and is filled up with others of them.
    """
    known, every = len(nodes), torch.cat([nodes, ends])
    ordered, order = every.sort(stable=True)
    leads = torch.nn.functional.pad(ordered[1:] != ordered[:-1], (1, 0), value=True)
    is_new = leads & (order >= known)
    if ascending:
        places, new = places_in_front(is_new), ordered
        numbers = places
    else:
        places, new = places_in_front(torch.empty_like(is_new).index_copy_(0, order, is_new)), every
        numbers = places[order]
    leaders = torch.searchsorted(ordered, ends)
    local = torch.where(is_new, numbers + known, order)[leaders]
    return torch.cat([nodes, moved(new, places)[: len(ends)]]), is_new.sum(), local


def places_in_front(chosen: Tensor) -> Tensor:
    """The place of each item once the chosen ones come first. Indexing by a mask would wait for the device."""
    before = running_total(chosen)
    return torch.where(chosen, before[:-1], before[-1:] + _numbers(chosen) - before[:-1])


def moved(values: Tensor, places: Tensor) -> Tensor:
    return torch.empty_like(values).index_copy_(0, places, values)


def runs(lengths: Tensor, total: int) -> tuple[Tensor, Tensor, Tensor]:
    """For runs that lie end to end: where each starts, and per item its run and its place in that."""
    starts = running_total(lengths)
    owners = torch.repeat_interleave(lengths, output_size=total)
    return starts, owners, _numbers(owners) - starts[owners]


def running_total(values: Tensor) -> Tensor:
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
