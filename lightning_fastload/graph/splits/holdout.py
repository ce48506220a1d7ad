"""Keeping the links that are scored in evaluation out of the graph, and noticing those that training has too."""

import warnings
from collections.abc import Mapping
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import FastloadWarning
from lightning_fastload.core.splits import splits_of
from lightning_fastload.graph.splits.given import are_kept_apart, is_held_out
from lightning_fastload.graph.structure.content import Content, EdgeType


class _Links(NamedTuple):
    keys: np.ndarray
    times: np.ndarray | None
    """Only if all have a time of their own, which makes a pair that meets again another link."""


def pair_keys(counts: Mapping[str, int], kind: EdgeType, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """One number per pair of nodes, whatever the direction and the type of the edge that joins them."""
    firsts = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
    src, dst = src.astype(np.int64) + firsts[kind[0]], dst.astype(np.int64) + firsts[kind[2]]
    return np.minimum(src, dst) * sum(counts.values()) + np.maximum(src, dst)


def are_among(
    keys: np.ndarray, times: np.ndarray | None, others: np.ndarray, their_times: np.ndarray | None
) -> np.ndarray:
    """Which of `keys` are among `others`; if both have times, at the same time."""
    found = pd.Index(keys).isin(others)
    if times is not None and their_times is not None and found.any():
        pairs, _ = pd.factorize(np.concatenate([keys[found], others]))
        moments, distinct = pd.factorize(np.concatenate([times[found], their_times]))
        codes, count = pairs * len(distinct) + moments, int(found.sum())
        found[np.flatnonzero(found)] = pd.Index(codes[:count]).isin(codes[count:])
    return found


def leaks(content: Content) -> dict[tuple[str, str], int]:
    """For each two splits, how many links of the first are in the second too, either way."""
    links = {split: _links_of(content, [split]) for split in content.seeds}
    return {
        (first, second): int(are_among(*links[first], *links[second]).sum())
        for first, second in combinations(sorted(links, key=is_held_out), 2)
        if are_kept_apart(first, second)
    }


def remaining_edges(content: Content, is_listed: bool, may_repeat: bool) -> dict[EdgeType, np.ndarray]:
    """Masks of the edges that may be sampled, for the types that lose any.

    Args:
        is_listed: Whether the user or the source has chosen the links, so that the splits may overlap.
        may_repeat: Whether the format lets a pair of training be scored again later.
    """
    held_out = _links_of(content, [split for split in content.seeds if is_held_out(split)])
    trained = _links_of(content, ["train"] if is_listed and "train" in content.seeds else [])
    by_time, masks = _follow_each_other(content), {}
    leaked = are_among(*trained, *held_out)
    repeats = trained.keys[leaked] if may_repeat and held_out.times is None else trained.keys[:0]
    for kind, edges in content.edges.items():
        if edges.times is None or not by_time:
            keys = pair_keys(content.counts, kind, edges.src, edges.dst)
            masks[kind] = ~are_among(keys, edges.times, *held_out)
            if len(repeats):
                again = np.flatnonzero(pd.Index(keys).isin(repeats))
                masks[kind][again] = _training_accounts_for(keys[again], edges.src[again] < edges.dst[again], repeats)
                repeats = repeats[~np.isin(repeats, keys[again][~masks[kind][again]])]
    if count := int(leaked.sum()) - len(repeats):
        warnings.warn(
            f"{count:,} training links are also validation or test links, or their reverses, which inflates the "
            "scores. Keep both directions of a link in one split, as fractions for split= do.",
            FastloadWarning,
            stacklevel=2,
        )
    return masks


def _training_accounts_for(keys: np.ndarray, upwards: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Per edge: whether the graph has its pair, in each direction, no more often than training has."""
    pairs, times_trained = np.unique(trained, return_counts=True)
    places = pairs.searchsorted(keys)
    in_graph = np.maximum(*(np.bincount(places[way], minlength=len(pairs)) for way in (upwards, ~upwards)))
    return (in_graph <= times_trained)[places]


def _links_of(content: Content, splits: list[str]) -> _Links:
    parts = [(split, kind, links) for split in splits for kind, links in content.seeds[split].items()]
    keys = [pair_keys(content.counts, kind, *links.T) for _, kind, links in parts]
    times = [content.details_of(split, kind).times for split, kind, _ in parts if content.edges[kind].times is not None]
    timed = [each for each in times if each is not None]
    return _Links(
        np.concatenate([np.empty(0, np.int64), *keys]), np.concatenate(timed) if len(timed) == len(parts) > 0 else None
    )


def _follow_each_other(content: Content) -> bool:
    """Whether no link has a held-out one of a later stage in its past. Time alone then hides what must be hidden."""
    spans = []
    for stage in ("train", "val", "test"):
        links = _links_of(content, splits_of(stage, content.seeds))
        if len(links.keys) and links.times is None:
            return False
        spans += [] if links.times is None or not len(links.times) else [links.times.min(), links.times.max()]
    return spans == sorted(spans)
