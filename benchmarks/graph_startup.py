"""Seconds and peak memory from edge arrays to the first batch, each in a fresh process with its imports done.

python benchmarks/graph_startup.py
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import psutil
from graph_data import load_products_like, products_like_folder
from harness import print_figures

FANOUTS = [5, 10, 15]
BATCH_SIZE = 1024


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(contender, options):
    import torch

    from lightning_fastload import Graph, GraphDataModule, import_dgl

    dgl, interpreter = import_dgl(), psutil.Process().memory_info().rss
    arrays = load_products_like(options.folder, options.scale)
    started = time.perf_counter()
    if contender == "DGL":
        src, dst, features, labels, train = map(torch.from_numpy, arrays.values())
        graph = dgl.graph((src, dst), num_nodes=len(labels))
        graph.ndata.update(feat=features, label=labels)
        sampler = dgl.dataloading.NeighborSampler(FANOUTS, prefetch_node_feats=["feat"], prefetch_labels=["label"])
        loader = dgl.dataloading.DataLoader(graph, train, sampler, batch_size=BATCH_SIZE, shuffle=True)
    else:
        loader = GraphDataModule(Graph(**arrays), FANOUTS, backend=contender, batch_size=BATCH_SIZE).train_dataloader()
    before_batches, batches = peak_bytes(), iter(loader)
    features = next(batches)[2][0].srcdata["feat"]
    seconds, batch_bytes = time.perf_counter() - started, features.nbytes
    del features
    for _ in islice(batches, 10):
        pass
    inputs = sum(array.nbytes for array in arrays.values())
    memory = {"inputs": inputs, "imports": interpreter, "set-up": before_batches, "all": peak_bytes()}
    print(json.dumps({"seconds": seconds, "one batch's features": batch_bytes} | memory))


def run(contender, options):
    command = [sys.executable, __file__, "--child", contender, f"--scale={options.scale}", f"--folder={options.folder}"]
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | ({"NUMBA_CACHE_DIR": empty} if options.cold else {})
        output = subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--contenders", nargs="+", default=["cpu", "DGL"], help='backends, and "DGL"')
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cold", action="store_true", help="compile the kernels each time, as after installing")
    parser.add_argument("--scale", type=float, default=1.0, help="of ogbn-products' size")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "fastload-graph-benchmark")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        measure(options.child, options)
        return

    products_like_folder(options.folder, options.scale)
    results = {name: [] for name in options.contenders}
    for _ in range(options.rounds):
        for name, runs in results.items():
            runs.append(run(name, options))
    seconds = {name: [each.pop("seconds") for each in runs] for name, runs in results.items()}
    print_figures(seconds, "seconds to the first batch", [("DGL", name) for name in results if name != "DGL"])
    for name, runs in results.items():
        sizes = {key: statistics.median(each[key] for each in runs) for key in runs[0]}
        print(f"  {name}, GB: " + ", ".join(f"{key} {size / 1e9:.2f}" for key, size in sizes.items()))
        ratios = [(sizes["set-up"] - imports) / sizes["inputs"] for imports in (sizes["imports"], 0)]
        print("    peak before batches / inputs: {:.2f}, or {:.2f} with Python and its imports".format(*ratios))


if __name__ == "__main__":
    main()
