"""On a generated graph of ogbn-mag's size and types: `cpu` against DGL's DataLoader, and with time against without.

MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000 python benchmarks/graph_types.py dgl
python benchmarks/graph_types.py time

Those settings have glibc keep what is freed, which spares DGL the page faults of fresh memory for every batch.
"""

import argparse
import copy
import statistics
import tempfile
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from graph_data import load_mag_like
from harness import endless, interleave, print_figures, steady_rate
from torch_geometric.data import HeteroData

from lightning_fastload import GraphDataModule, import_dgl
from lightning_fastload.runtime.host.limits import usable_cores


def hetero_data(nodes, edges):
    data = HeteroData()
    for kind, tables in (nodes | edges).items():
        data[kind].update({name: torch.from_numpy(table) for name, table in tables.items()})
    return data


def ours(graph, options, count, **more):
    data = GraphDataModule(graph, options.fanouts, backend="cpu", batch_size=options.batch_size, drop_last=True, **more)
    loader = data.train_dataloader()
    return partial(
        steady_rate, endless(loader), count, 2 * loader.telemetry.workers + 1, options.batches, options.seconds
    )


def seeds_in(batch):
    _, _, blocks = batch
    features = blocks[0].srcdata["feat"]
    assert all(len(features[kind]) == blocks[0].num_src_nodes(kind) for kind in features)
    return len(blocks[-1].dstnodes["paper"].data["label"])


def against_dgl(graph, options):
    dgl, contenders = import_dgl(), {}
    counts = {kind: graph[kind].num_nodes for kind in graph.node_types}
    theirs = dgl.heterograph({kind: tuple(ends) for kind, ends in graph.edge_index_dict.items()}, counts).formats("csc")
    featured = ["paper"] if options.features == "papers" else graph.node_types
    theirs.ndata["feat"] = {kind: graph[kind].x for kind in featured}
    theirs.nodes["paper"].data["label"] = graph["paper"].y
    prefetched = {"prefetch_node_feats": {kind: ["feat"] for kind in featured}, "prefetch_labels": {"paper": ["label"]}}
    for workers in options.dgl_workers:
        loader = dgl.dataloading.DataLoader(
            theirs,
            {"paper": graph["paper"].train_mask.nonzero()[:, 0]},
            dgl.dataloading.NeighborSampler(options.fanouts, **prefetched),
            batch_size=options.batch_size,
            shuffle=True,
            drop_last=True,
            num_workers=workers,
            persistent_workers=workers > 0,
        )
        next(batches := endless(loader))  # Its workers fork now, before ours have started any thread.
        rate = partial(steady_rate, batches, seeds_in, 2 * workers, options.batches, options.seconds)
        contenders[f"DGL, {workers} workers"] = rate
    peers = list(contenders)
    contenders["cpu"] = ours(
        graph, options, seeds_in, features={kind: None for kind in counts if kind not in featured} or "x"
    )
    figures = interleave(contenders, options.rounds)
    print_figures(figures, "seeds per second", [("cpu", max(peers, key=lambda name: statistics.median(figures[name])))])


def with_and_without_time(graph, options):
    """Papers have a year, as in ogbn-mag. Or every edge has a time of its own, and papers the year of their making."""
    random, timed = np.random.default_rng(0), copy.copy(graph)
    for store in timed.edge_stores:
        store.when = torch.from_numpy(2009 + 10 * random.random(store.num_edges))
    variants = {
        "no time": (graph, {}),
        "no time, disjoint": (graph, {"disjoint": True}),
        "time on nodes": (graph, {"time_attr": "year"}),
        "time on edges": (timed, {"time_attr": "when", "input_time": "year"}),
    }
    features = {"none": None, "papers": {kind: None for kind in graph.node_types if kind != "paper"}, "all": "x"}
    common = {"batch_format": "pyg", "features": features[options.features]}
    contenders = {
        name: ours(source, options, lambda batch: batch.num_edges, **common, **more)
        for name, (source, more) in variants.items()
    }
    figures = interleave(contenders, options.rounds)
    print_figures(figures, "edges per second", product(list(variants)[2:], list(variants)[:2]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comparison", choices=["dgl", "time"])
    parser.add_argument("--features", choices=["none", "papers", "all"], default="papers", help="as in ogbn-mag")
    parser.add_argument("--fanouts", type=int, nargs="+", default=[10, 10], help="per edge type")
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--dgl-workers", type=int, nargs="+", default=sorted({0, 1, usable_cores()}))
    parser.add_argument("--batches", type=int, default=8, help="timed at a go")
    parser.add_argument("--seconds", type=float, default=0.5, help="per round and contender, at least")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.0, help="of ogbn-mag's size")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "fastload-graph-benchmark")
    options = parser.parse_args()
    if options.comparison == "dgl" and options.features == "none":
        parser.error("the comparison with DGL gathers features")
    warnings.filterwarnings("ignore", "Dataloader CPU affinity")
    print(f"fanouts {options.fanouts}, batch {options.batch_size}, features: {options.features}")
    graph = hetero_data(*load_mag_like(options.folder, options.scale))
    (against_dgl if options.comparison == "dgl" else with_and_without_time)(graph, options)


if __name__ == "__main__":
    main()
