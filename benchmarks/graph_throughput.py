"""Batches per second of the graph backends and of DGL's DataLoader, with blocks built and features gathered.

python benchmarks/graph_throughput.py --fanouts 5 10 15

DGL allocates fresh memory for every batch. To spare it those page faults, have glibc keep what is freed:
MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000, with --dgl-workers 0, since that takes much memory.

The loaders of a process share one budget for batches. Two --backends at this size exceed it, and dgl-cpu is then
slower, so time one at a go.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from graph_data import load_products_like
from harness import endless, interleave, print_figures, steady_rate

from lightning_fastload import Graph, GraphDataModule, import_dgl
from lightning_fastload.graph.backends.buffers import BufferPool
from lightning_fastload.graph.structure.adjacency import EdgeRun, sort_edges
from lightning_fastload.graph.structure.gather import gather_rows
from lightning_fastload.runtime.host.limits import usable_cores


def seeds_in(batch):
    _, _, blocks = batch
    assert len(blocks[0].srcdata["feat"]) == blocks[0].num_src_nodes()
    return len(blocks[-1].dstdata["label"])


def dgl_graph(dgl, arrays):
    """The graph in the one format that DGL samples from. Building that is timed in graph_startup.py instead."""
    edges, nodes = EdgeRun(arrays["src"], arrays["dst"]), len(arrays["labels"])
    csc = sort_edges(edges, [], nodes, nodes, source_type=np.int64, with_ids=True, threads=usable_cores())
    graph = dgl.graph(("csc", tuple(torch.from_numpy(each).long() for each in csc)), num_nodes=nodes).formats("csc")
    graph.ndata.update(feat=torch.from_numpy(arrays["features"]), label=torch.from_numpy(arrays["labels"]))
    return graph


def gathering_alone(features, loader, count):
    """The limit: all cores copy the features of batches that were sampled beforehand, and do nothing else."""
    inputs, buffers = [batch.input_nodes.numpy().copy() for batch in islice(loader, count)], BufferPool(1 << 32)

    def measure():
        started = time.perf_counter()
        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(lambda rows: len(gather_rows(features, rows, buffers.empty)), inputs))
        return len(inputs) * loader.batch_size / (time.perf_counter() - started)

    return measure


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fanouts", type=int, nargs="+", default=[5, 10, 15])
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--backends", nargs="*", default=["cpu"])
    parser.add_argument(
        "--dgl-workers", type=int, nargs="*", default=sorted({0, 1, usable_cores() // 2, usable_cores()})
    )
    parser.add_argument("--batches", type=int, default=8, help="timed per round and contender")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.0, help="of ogbn-products' size")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "fastload-graph-benchmark")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Dataloader CPU affinity")

    dgl, arrays = import_dgl(), load_products_like(options.folder, options.scale)
    graph = dgl_graph(dgl, arrays) if options.dgl_workers else None
    contenders = {}
    for workers in options.dgl_workers:
        loader = dgl.dataloading.DataLoader(
            graph,
            torch.from_numpy(arrays["train"]),
            dgl.dataloading.NeighborSampler(options.fanouts, prefetch_node_feats=["feat"], prefetch_labels=["label"]),
            batch_size=options.batch_size,
            shuffle=True,
            drop_last=True,
            num_workers=workers,
            persistent_workers=workers > 0,
        )
        batches = endless(loader)
        next(batches)  # Its workers fork now, before ours have started any thread.
        contenders[f"DGL, {workers} workers"] = partial(steady_rate, batches, seeds_in, 2 * workers, options.batches)
    peers = list(contenders)
    for backend in options.backends:
        data = GraphDataModule(
            Graph(**arrays), options.fanouts, backend=backend, batch_size=options.batch_size, drop_last=True
        )
        loader = data.train_dataloader()
        if backend == "cpu":
            contenders["gathering alone"] = gathering_alone(arrays["features"], loader, options.batches)
        prefetched = max(2, 2 * loader.telemetry.workers)
        contenders[backend] = partial(steady_rate, endless(loader), seeds_in, prefetched + 1, options.batches)

    figures = interleave(contenders, options.rounds)
    best = max(peers, key=lambda name: statistics.median(figures[name]), default="")
    print(f"fanouts {options.fanouts}, batch {options.batch_size}")
    print_figures(figures, "seeds per second", [(name, best) for name in contenders if name not in peers])


if __name__ == "__main__":
    main()
