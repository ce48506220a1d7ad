"""The seeds of each split: from the user's indices or masks, from the source's columns, or drawn from a seed."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.keys import derive_key, keys_at
from lightning_fastload.core.log import log
from lightning_fastload.core.splits import SPLITS, by_split, split_named
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.graph.options import ReadOptions
from lightning_fastload.graph.readers.ids import as_ids, check_range, rows_of
from lightning_fastload.graph.readers.raw import Columns, RawGraph
from lightning_fastload.graph.storage.content import LABELS, EdgeType, Nodes, Seeds
from lightning_fastload.graph.tensors import as_array

LINK_FRACTIONS = {"train": 0.85, "val": 0.05, "test": 0.1}
_NO_SPLIT = ("", "none", "nan", "na", "n/a", "null", "-", "unlabeled", "unlabelled", "unused", "other")
_MASKS = {"val": ("val_mask", "valid_mask", "validation_mask")}


def fractions_in(split: Any) -> dict[str, float] | None:
    """The share of each split, if that is what the `split` option gives. Raises for a malformed option."""
    if split is None or isinstance(split, str):
        return None
    if isinstance(split, Mapping):
        shares = by_split(split)
        if not any(isinstance(share, Real) for share in shares.values()):
            return None
    elif isinstance(split, Sequence) and 1 <= len(split) <= 3:
        shares = dict(zip(SPLITS, split, strict=False))
    else:
        shares = {}
    valid = all(isinstance(share, Real) and 0 <= float(share) <= 1 for share in shares.values())
    if not shares or not valid or not 0 < sum(shares.values()) <= 1 + 1e-6:
        raise ConfigError(
            "split must be a mapping from train, val and test to ids or masks, a column's name, or fractions that "
            f"add up to at most 1, such as [0.8, 0.1, 0.1]. It is {split!r:.200}."
        )
    return {name: float(share) for name, share in shares.items() if share > 0}


def node_seeds(raw: RawGraph, nodes: dict[str, Nodes], read_options: ReadOptions) -> dict[str, Seeds]:
    kinds = [kind for kind, each in nodes.items() if LABELS in each.data] or list(nodes)
    labelled = {kind: _labelled(nodes[kind]) for kind in kinds}
    if fractions := fractions_in(read_options.split):
        draws = {
            kind: keys_at(derive_key(read_options.split_seed, "split", kind), rows) for kind, rows in labelled.items()
        }
        seeds = _deal(labelled, draws, fractions)
    else:
        columns = {kind: each.columns for kind, each in raw.nodes.items()}
        wants_own = read_options.split is None or (
            isinstance(read_options.split, str) and read_options.split == raw.node_split_name
        )
        given = by_split(raw.node_split) if raw.node_split and wants_own else _given(read_options.split, columns)
        seeds = {
            split: {
                kind: _node_rows(members, raw, kind, split)
                for kind, members in _by_type(value, kinds, list(nodes), split).items()
            }
            for split, value in given.items()
        }
    if read_options.whole_split not in (None, "predict"):
        seeds.setdefault(str(read_options.whole_split), labelled)
    seeds.setdefault("predict", {kind: np.arange(nodes[kind].count) for kind in kinds})
    return seeds


def link_seeds(raw: RawGraph, read_options: ReadOptions) -> tuple[dict[str, Seeds], dict[EdgeType, np.ndarray]]:
    """The links of each split, and masks of the edges that remain once those of val and test are held out."""
    fractions = fractions_in(read_options.split)
    given = {} if fractions else _given(read_options.split, {kind: each.columns for kind, each in raw.edges.items()})
    keys = {kind: _pair_keys(raw, kind, each.src, each.dst) for kind, each in raw.edges.items()}
    if given:
        seeds = {
            split: {
                kind: _links(members, raw, kind, split)
                for kind, members in _by_type(_ogb_links(value, split), list(keys), list(keys), split).items()
            }
            for split, value in given.items()
        }
    else:
        if fractions is None:
            fractions = {read_options.whole_split: 1.0} if read_options.whole_split else LINK_FRACTIONS
            log.info("The source has no split of its edges, so they are split at random: %s.", fractions)
        links, draws = {}, {}
        for kind, edges in raw.edges.items():
            chosen = edges.src != edges.dst if kind[0] == kind[2] else slice(None)
            links[kind] = np.stack([edges.src[chosen], edges.dst[chosen]], axis=1)
            # An edge draws what its reverse draws, so that the two never end up in different splits.
            draws[kind] = keys_at(derive_key(read_options.split_seed, "split"), keys[kind][chosen])
        seeds = _deal(links, draws, fractions)

    def keys_of(*splits: str) -> np.ndarray:
        parts = [_pair_keys(raw, kind, *pairs.T) for split in splits for kind, pairs in seeds.get(split, {}).items()]
        return np.concatenate([np.empty(0, np.int64), *parts])

    # A graph that serves one split alone stays whole: each batch still leaves out its own links.
    held_out = keys_of() if read_options.whole_split and not given else keys_of("val", "test")
    if given and (leaked := int(pd.Index(keys_of("train")).isin(held_out).sum())):
        warnings.warn(
            f"{leaked:,} training links are also validation or test links, or their reverses, which inflates the "
            "scores. Keep both directions of a link in one split, as fractions for split= do.",
            FastloadWarning,
            stacklevel=2,
        )
    if "test" in seeds:
        seeds.setdefault("predict", seeds["test"])
    return seeds, {kind: ~pd.Index(each).isin(held_out) for kind, each in keys.items()}


def _given(option: Any, columns: Mapping[Any, Columns]) -> dict[str, Any]:
    if isinstance(option, Mapping):
        return by_split(option)
    named = {kind: each.find(option or "split") for kind, each in columns.items()}
    if option and not any(named.values()):
        found = ", ".join(name for each in columns.values() for name in each.names()) or "none"
        raise DataError(f"split={option!r} names no column. There are: {found}.")
    given: dict[str, dict[Any, np.ndarray]] = {}
    for kind, each in columns.items():
        name = named[kind]
        for split, mask in (_masks_of_column(each, name) if name else _masks(each)).items():
            if mask.any():
                given.setdefault(split, {})[kind] = mask
    return given


def _masks(columns: Columns) -> dict[str, np.ndarray]:
    names = {split: columns.find(*_MASKS.get(split, (f"{split}_mask",))) for split in SPLITS}
    return {split: np.nan_to_num(columns.numbers(name)) != 0 for split, name in names.items() if name}


def _masks_of_column(columns: Columns, name: str) -> dict[str, np.ndarray]:
    codes, words = pd.factorize(columns.values(name).ravel(), use_na_sentinel=False)
    masks: dict[str, np.ndarray] = {}
    for code, word in enumerate(words):
        if split := split_named(word):
            masks[split] = masks.get(split, False) | (codes == code)
        elif str(word).lower() not in _NO_SPLIT:
            where = columns.locate(name, int((codes == code).argmax()))
            raise DataError(f"{where}: {str(word)!r} is not a split. Use {', '.join(SPLITS)}, or leave the cell empty.")
    return masks


def _by_type(value: Any, likely: list[Any], kinds: list[Any], split: str) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        if len(likely) > 1:
            raise DataError(f"The graph is heterogeneous, so the {split} split must be a mapping by type: {kinds}.")
        return {likely[0]: value}
    typed = {}
    for name, members in value.items():
        matches = [kind for kind in kinds if name == kind or (isinstance(kind, tuple) and name == kind[1])]
        if len(matches) != 1:
            raise DataError(f"The {split} split names the type {name!r}, which is not one of {kinds}.")
        typed[matches[0]] = members
    return {kind: typed[kind] for kind in kinds if kind in typed}


def _as_mask(members: Any, count: int, split: str, what: str) -> np.ndarray | None:
    array = as_array(members)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    # Older data sets store masks as integers. As ids, so many zeros and ones could only be duplicates.
    flags = array.dtype.kind in "iu" and array.shape == (count,) and count > 2 and np.isin(array, (0, 1)).all()
    if array.dtype != bool and not flags:
        return None
    if array.shape != (count,):
        raise DataError(
            f"The {split} mask has the shape {array.shape}, but the graph has {count:,} {what}s. Pass one flag per "
            f"{what}, or their ids, with split=."
        )
    return array


def _node_rows(members: Any, raw: RawGraph, kind: str, split: str) -> np.ndarray:
    nodes = raw.nodes[kind]
    if (mask := _as_mask(members, nodes.count, split, "node")) is not None:
        return np.flatnonzero(mask)
    ids = as_ids(members, f"The {split} split")
    rows = rows_of(ids, nodes.count, nodes.ids, lambda at: f"The {split} split, entry {at}")
    _require_distinct(rows, ids, split, "node")
    return np.sort(rows).astype(np.int64, copy=False)


def _ogb_links(value: Any, split: str) -> Any:
    if not isinstance(value, Mapping) or not ("edge" in value or "source_node" in value):
        return value
    if any(str(name).endswith("_neg") for name in value):
        message = f"The {split} split's own negatives are not used. Seeded ones are drawn; see negatives=."
        warnings.warn(message, FastloadWarning, stacklevel=2)
    if "edge" in value:
        return value["edge"]
    return np.stack([as_array(value["source_node"]), as_array(value["target_node"])], axis=1)


def _links(members: Any, raw: RawGraph, kind: EdgeType, split: str) -> np.ndarray:
    edges, array = raw.edges[kind], as_array(members)
    if array.ndim == 2 and 2 in array.shape and array.dtype != bool:
        columns = array.T if array.shape[1] == 2 else array
        ends = [
            rows_of(as_ids(ids, f"The {split} split"), nodes.count, nodes.ids, lambda at: f"The {split} link {at}")
            for ids, nodes in zip(columns, (raw.nodes[kind[0]], raw.nodes[kind[2]]), strict=True)
        ]
        return np.stack(ends, axis=1)
    chosen = _as_mask(array, len(edges.src), split, "edge")
    if chosen is None:
        chosen = as_ids(array, f"The {split} split")
        if chosen.dtype == object:
            raise DataError(f"The {split} split of links must hold edge numbers, a mask, or pairs of node ids.")
        check_range(chosen, len(edges.src), lambda at: f"The {split} split, entry {at}", "edge")
        _require_distinct(chosen, chosen, split, "edge")
        chosen = np.sort(chosen)
    return np.stack([edges.src[chosen], edges.dst[chosen]], axis=1).astype(np.int64, copy=False)


def _require_distinct(rows: np.ndarray, ids: np.ndarray, split: str, what: str) -> None:
    if (again := pd.Index(rows).duplicated()).any():
        raise DataError(
            f"The {split} split has {int(again.sum()):,} duplicate seed(s): the {what} {ids[again.argmax()]} occurs "
            "more than once. List each once."
        )


def _labelled(nodes: Nodes) -> np.ndarray:
    if (labels := nodes.data.get(LABELS)) is None:
        return np.arange(nodes.count)
    return np.flatnonzero(
        labels != UNLABELLED if labels.ndim == 1 else ~np.isnan(labels.reshape(len(labels), -1)).all(1)
    )


def _pair_keys(raw: RawGraph, kind: EdgeType, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """One number per pair of nodes, whatever the direction and the type of the edge that joins them."""
    firsts, total = {}, 0
    for name, nodes in raw.nodes.items():
        firsts[name], total = total, total + nodes.count
    src, dst = src.astype(np.int64) + firsts[kind[0]], dst.astype(np.int64) + firsts[kind[2]]
    return np.minimum(src, dst) * total + np.maximum(src, dst)


def _deal(members: Seeds, draws: Mapping[Any, np.ndarray], fractions: Mapping[str, float]) -> dict[str, Seeds]:
    """Give each split its share of `members`, by the rank of their draws. Equal draws stay together."""
    ordered = np.sort(np.concatenate(list(draws.values())))
    ranks = np.rint(np.cumsum(list(fractions.values())) * len(ordered)).astype(np.int64)
    bounds = ordered[ranks[ranks < len(ordered)]]
    shares = {kind: bounds.searchsorted(each, "right") for kind, each in draws.items()}
    return {
        split: {kind: each[shares[kind] == number] for kind, each in members.items()}
        for number, split in enumerate(fractions)
    }
