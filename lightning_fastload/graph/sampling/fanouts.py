"""How many neighbours are drawn: in DGL's order or in PyG's, for all types of edges or for each."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.graph.structure.content import EdgeType, edge_type_named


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


def from_num_neighbors(num_neighbors: Any) -> tuple[Any, ...]:
    """PyG counts from the seeds outwards, and has a list per edge type where DGL has a mapping per layer."""
    if isinstance(num_neighbors, Mapping):
        lists = {kind: check_fanouts(f"num_neighbors[{kind!r}]", each) for kind, each in num_neighbors.items()}
        if len(set(map(len, lists.values()))) != 1:
            raise ConfigError(f"num_neighbors must have equally many hops for each edge type, not {num_neighbors!r}.")
        num_neighbors = [dict(zip(lists, hop, strict=True)) for hop in zip(*lists.values(), strict=True)]
    return check_fanouts("num_neighbors", num_neighbors)[::-1]


def for_each_type(fanout: int | Mapping[Any, int], kinds: Collection[EdgeType]) -> dict[EdgeType, int]:
    if not isinstance(fanout, Mapping):
        return dict.fromkeys(kinds, fanout)
    named = {edge_type_named(name, kinds, "A fanout"): int(count) for name, count in fanout.items()}
    if len(named) != len(kinds) or len(named) != len(fanout):
        raise ConfigError(f"The fanouts {fanout} must name each edge type once, if only with 0: {list(kinds)}.")
    return {kind: named[kind] for kind in kinds}
