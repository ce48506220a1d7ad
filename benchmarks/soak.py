"""Resources over a long run, the workers' share of a huge index, and the cost of planning a huge epoch.

python benchmarks/soak.py
"""

import argparse
import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from harness import describe_machine

from lightning_fastload import ImageDataModule, ImageRecipe, Manifest
from lightning_fastload.core.planning.batchers import Deal, FixedSize
from lightning_fastload.core.planning.orders import Shuffled
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.models.image_data import write_shapes


def resources():
    """Of this process and its workers. Shared pages count once."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {
        "MB": sum(process.memory_full_info().pss for process in family) / 1e6,
        "threads": sum(process.num_threads() for process in family),
        "descriptors": sum(process.num_fds() for process in family),
    }


def soak(data, epochs=50, settled=5):
    train, val, samples = data.train_dataloader(), data.val_dataloader(), []
    for epoch in range(epochs):
        train.set_epoch(epoch)
        for loader in (train, val):
            for steps in (1 + epoch % 3, None):  # An abandoned pass, then a whole one.
                for _ in islice(loader, steps):
                    pass
        samples.append(resources())
    data.teardown()
    for name in samples[0]:
        early, late = (statistics.median(each[name] for each in part) for part in (samples[settled:][:5], samples[-5:]))
        print(f"  {data.backend:9} {name:12} epochs 5-9: {early:7.0f}   45-49: {late:7.0f}   {late / early - 1:+.1%}")


def private_worker_mb(folder, paths, steps=300):
    """Random batches touch all of an index, which is what makes forked workers copy a Python list."""
    names = [str(path.relative_to(folder)) for path in sorted(folder.rglob("*.jpg"))]
    for group in range(-(-paths // len(names))):
        if not (link := folder.parent / f"group{group:06d}").exists():
            link.symlink_to(folder)
    listed = [f"group{row // len(names):06d}/{names[row % len(names)]}" for row in range(paths)]
    table = pd.DataFrame({"path": listed, "label": np.arange(paths) % 1000})
    data = ImageDataModule(Manifest(table, root=folder.parent), recipe=ImageRecipe(16), batch_size=256, num_workers=2)
    loader = data.train_dataloader()
    while steps > 0:
        steps -= sum(1 for _ in islice(loader, steps))
    private = []
    for pid in loader.telemetry.worker_pids():
        # Pages of the shared index that only one worker has touched would otherwise pass for its own.
        private.append(sum(mapping.anonymous for mapping in psutil.Process(pid).memory_maps()) / 1e6)
    data.teardown()
    return max(private)


def planning_seconds(samples=14_000_000):
    started = time.perf_counter()
    for _ in Plan(Shuffled(samples), FixedSize(256), Deal(8, training=True)).batches(0):
        pass
    eight_ranks, started = time.perf_counter() - started, time.perf_counter()
    for _ in Plan(Shuffled(samples), FixedSize(256), Deal(training=True)).batches(0):
        pass
    return eight_ranks, time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="*", default=["cpu", "pytorch", "dali-cpu"])
    flags = parser.parse_args()
    print(describe_machine())
    eight_ranks, one_rank = planning_seconds()
    print(f"Planning every batch of 14 million samples: {one_rank:.2f} s on one rank, {eight_ranks:.2f} s on one of 8")
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_shapes(Path(scratch, "shapes"), train=40, val=10, size=(160, 120))
        print("50 epochs with abandoned passes:")
        for backend in flags.backends:
            soak(ImageDataModule(folder, backend=backend, recipe=ImageRecipe(96), batch_size=16, num_workers=2))
        tiny = write_shapes(Path(scratch, "tiny"), train=250, val=0, size=(24, 24))
        small, large = (private_worker_mb(tiny, paths) for paths in (2000, 2_000_000))
        print(f"A worker's private memory: {small:.0f} MB on 2,000 paths, {large:.0f} MB on 2 million")


if __name__ == "__main__":
    main()
