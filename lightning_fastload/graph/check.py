"""`fastload check` for a graph: its types, degrees and splits, and what leaks between those."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lightning_fastload.core.errors import BadFileError, ConfigError
from lightning_fastload.core.kind import CheckResult, TextTable
from lightning_fastload.core.splits import in_order
from lightning_fastload.graph.datamodule import GraphDataModule
from lightning_fastload.graph.readers.paths import recognise
from lightning_fastload.graph.splits.given import given_splits
from lightning_fastload.graph.splits.holdout import leaks
from lightning_fastload.graph.splits.nodes import overlaps
from lightning_fastload.graph.storage.prepare import prepare
from lightning_fastload.graph.structure.content import FEATURES, LABELS, UNNAMED_TYPES, Content, count_classes


def check_graph(path: str, options: Mapping[str, Any]) -> CheckResult:
    """`options` are the DataModule's. Without `task` among them, the splits of both nodes and links are looked at."""
    try:
        read_options = GraphDataModule(path, **options)._read_options
    except TypeError as error:
        raise ConfigError(f"GraphDataModule does not take these options: {error}") from error
    raw = recognise(Path(path).expanduser(), read_options)[0]()
    contents = {read_options.task: prepare(raw, read_options)}
    edge_columns = {kind: each.columns for kind, each in raw.edges.items()}
    if not options.keys() & {"task", "split"} and given_splits(None, edge_columns):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They have been given, or stand in the tables.
            contents["link"] = prepare(raw, replace(read_options, task="link", features=(), features_by_type=()))
    first = next(iter(contents.values()))
    tables, problems = [_node_table(first), _edge_table(first)], []
    if first.times:
        tables.append(_time_table(first))
    for what, content in contents.items():
        content = replace(
            content, seeds={split: content.seeds[split] for split in in_order(content.seeds) if split != "predict"}
        )
        shared = overlaps(content.seeds) if what == "node" else leaks(content)
        if content.seeds:
            tables.append(_split_table(content, what))
        if shared:
            rows = [[f"{one} and {other}", f"{count:,}"] for (one, other), count in shared.items()]
            tables.append([["splits", f"{what}s in both"], *rows])
        problems += [
            f"{count:,} {what}s of {one} are also in {other}" for (one, other), count in shared.items() if count
        ]
    return CheckResult(tables, 1, [BadFileError(path, "; ".join(problems))] if problems else [])


def _node_table(content: Content) -> TextTable:
    rows = [["node type", "nodes", "features", "classes", "isolated"]]
    for name, nodes in content.nodes.items():
        linked = np.zeros(nodes.count, bool)
        for kind, edges in content.edges.items():
            for end, ends in ((kind[0], edges.src), (kind[2], edges.dst)):
                linked[ends if end == name else []] = True
        features = nodes.data[FEATURES].shape[-1] if FEATURES in nodes.data else 0
        classes = count_classes(nodes.data[LABELS]) if LABELS in nodes.data else 0
        rows.append(
            [_shown(name), *(f"{each:,}" for each in (nodes.count, features, classes, nodes.count - linked.sum()))]
        )
    return rows


def _edge_table(content: Content) -> TextTable:
    rows = [["edge type", "edges", "repeated", "loops", "one-way", "median in", "most in", "median out", "most out"]]
    for kind, edges in content.edges.items():
        counts = [content.nodes[end].count for end in kind[::2]]
        src, dst = edges.src.astype(np.int64), edges.dst.astype(np.int64)
        pairs = np.sort(src * counts[1] + dst)
        cells = [f"{len(pairs):,}", f"{np.count_nonzero(pairs[1:] == pairs[:-1]):,}", "-", "-"]
        if kind[0] == kind[2]:
            backwards = np.sort(dst * counts[1] + src)
            one_way = pairs[pairs.searchsorted(backwards).clip(max=len(pairs) - 1)] != backwards
            cells[2:] = f"{np.count_nonzero(src == dst):,}", f"{np.count_nonzero(one_way):,}"
        for ends, count in ((dst, counts[1]), (src, counts[0])):
            degrees = np.bincount(ends, minlength=max(1, count))
            cells += f"{np.median(degrees):,.0f}", f"{degrees.max():,}"
        rows.append([_shown(kind), *cells])
    return rows


def _time_table(content: Content) -> TextTable:
    rows = [["times of", "earliest", "latest"]]
    for what, parts in (("nodes", content.nodes), ("edges", content.edges)):
        for kind, part in parts.items():
            if part.times is not None and len(part.times):
                rows.append([f"{_shown(kind)} {what}", *_span(part.times, content.dated)])
    return rows


def _split_table(content: Content, what: str) -> TextTable:
    rows = [["split", f"{what}s", *(["earliest", "latest"] if content.times else [])]]
    for split, typed in content.seeds.items():
        for kind, seeds in typed.items():
            times = content.details_of(split, kind).times
            span = [] if times is None or not len(times) else _span(times, content.dated)
            rows.append([f"{split} {_shown(kind)}" if content.heterogeneous else split, f"{len(seeds):,}", *span])
    return rows


def _span(times: np.ndarray, dated: bool) -> list[str]:
    return [
        str(np.datetime64(int(each), "s").astype("datetime64[D]") if dated else each)
        for each in (times.min(), times.max())
    ]


def _shown(kind: Any) -> str:
    parts = [kind] if isinstance(kind, str) else kind
    return "(all)" if parts[0] in UNNAMED_TYPES else " ".join(parts)
