"""Samples per second on the device, on generated data: ours against a DataLoader with pin_memory, on the same cores.

python benchmarks/gpu.py [--device cuda]
"""

import argparse
import importlib.util
import os
import tempfile
from functools import partial
from pathlib import Path

import image_peers
import numpy as np
import torch
from harness import endless, interleave, print_figures, steady_rate

from lightning_fastload import ImageDataModule
from lightning_fastload.models.image_data import write_shapes
from lightning_fastload.runtime.host.limits import usable_cores


def repeated_jpegs(scratch, count):
    files = sorted(write_shapes(Path(scratch, "shapes"), train=16, val=0, size=(500, 375)).rglob("*.jpg"))
    (photos := Path(scratch, "links", "photos")).mkdir(parents=True)
    for number in range(count):
        (photos / f"{number:06d}.jpg").symlink_to(files[number % len(files)])
    return photos.parent


def image_loaders(flags, scratch):
    folder = repeated_jpegs(scratch, flags.batch_size * flags.workers * 32)
    peer = image_peers.torchvision_v2(folder, flags.batch_size, flags.workers, pin_memory=flags.device == "cuda")
    yield "DataLoader", ([part.to(flags.device, non_blocking=True) for part in batch] for batch in endless(peer))
    options = {"batch_size": flags.batch_size, "num_workers": flags.workers, "device": flags.device, "drop_last": True}
    for backend in ("cpu", "torch-gpu", "dali-gpu"):
        if backend != "dali-gpu" or (flags.device == "cuda" and image_peers.is_installed(backend)):
            yield backend, endless(ImageDataModule(folder, backend=backend, **options).train_dataloader())


def graph_loaders(flags):
    from lightning_fastload import Graph, GraphDataModule  # They need pandas and pyarrow, which images do not.

    generator, nodes = np.random.default_rng(0), flags.nodes
    src, dst = generator.integers(0, nodes, (2, 25 * nodes))
    graph = Graph(src, dst, generator.random((nodes, 100), np.float32), np.arange(nodes) % 47, np.arange(nodes))
    options = {"fanouts": [5, 10, 15], "batch_format": "pyg", "num_workers": flags.workers, "device": flags.device}
    for backend in ("cpu", "torch-gpu"):
        data = GraphDataModule(graph, backend=backend, batch_size=4 * flags.batch_size, **options)
        yield backend, endless(data.train_dataloader())


def compare(loaders, samples_in, unit, flags):
    def arrived(batch):
        if flags.device == "cuda":
            torch.cuda.current_stream().synchronize()  # Queued work is not a delivered batch.
        return samples_in(batch)

    timing = {"skip": 2 * flags.workers + 4, "count": flags.workers, "seconds": flags.seconds}
    runs = {name: partial(steady_rate, batches, arrived, **timing) for name, batches in loaders}
    peer, *ours = runs
    # A shared host may never look idle, and this run has a time limit.
    print_figures(interleave(runs, flags.rounds, patience_s=1.5), unit, [(name, peer) for name in ours])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--workers", type=int, default=min(8, usable_cores()))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="per contender and round")
    flags = parser.parse_args()
    if flags.device == "cuda":  # The targets are for 8 cores. Workers inherit the limit.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: flags.workers])
    with tempfile.TemporaryDirectory() as scratch:
        compare(image_loaders(flags, scratch), lambda batch: len(batch[0]), "images per second", flags)
    if all(map(importlib.util.find_spec, ("pandas", "pyarrow"))):
        compare(graph_loaders(flags), lambda batch: batch.batch_size, "seed nodes per second", flags)
    else:
        print("Graphs are left out: they need pandas and pyarrow.")


if __name__ == "__main__":
    main()
