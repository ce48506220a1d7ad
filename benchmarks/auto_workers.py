"""`num_workers="auto"` against fixed numbers.

python benchmarks/auto_workers.py waiting      # 20 ms of sleep per sample; the third epoch of a new DataModule
python benchmarks/auto_workers.py computing    # NumPy's arithmetic; stretches of batches in turn
"""

import argparse
import logging
import statistics
import time
from contextlib import ExitStack
from functools import partial

import numpy as np
from harness import endless, interleave, print_figures, steady_rate

from lightning_fastload import DatasetDataModule
from lightning_fastload.runtime.host.limits import usable_cores


class Waiting:
    def __len__(self):
        return 512

    def __getitem__(self, index):
        time.sleep(0.02)
        return np.full(16, index, np.float32)


class Computing:
    def __len__(self):
        return 1024

    def __getitem__(self, index):
        return np.sort(np.sin(np.arange(index, index + 100_000.0)))[:16]


def loader_for(dataset, workers, undo):
    undo.callback((data := DatasetDataModule(dataset, np.stack, batch_size=8, num_workers=workers)).teardown)
    return data.train_dataloader()


def stretch_of(loader, batches):
    """What was prefetched while the others ran is skipped."""
    return partial(steady_rate, endless(loader), len, skip=2 * loader.telemetry.workers + 2, count=batches)


def third_epochs_rate(dataset, reached):
    with ExitStack() as undo:
        loader = loader_for(dataset, "auto", undo)
        for _ in range(3):
            started = time.perf_counter()
            samples = sum(map(len, loader))
        rate = samples / (time.perf_counter() - started)
        reached.add(len(loader.telemetry.worker_pids()))
        return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["waiting", "computing"])
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    cores, reached = usable_cores(), set()
    with ExitStack() as undo:
        if flags.case == "waiting":
            fixed = [cores]
            contenders = {str(cores): stretch_of(loader_for(Waiting(), cores, undo), 4 * cores)}
            figures = interleave(contenders | {"auto": partial(third_epochs_rate, Waiting(), reached)}, flags.rounds)
        else:
            fixed = [cores, cores + 1, 2 * cores]
            loaders = {str(count): loader_for(Computing(), count, undo) for count in [*fixed, "auto"]}
            batches = 4 * cores * (cores + 1)  # Whole rounds for each number.
            figures = interleave({name: stretch_of(each, batches) for name, each in loaders.items()}, flags.rounds)
            reached.add(len(loaders["auto"].telemetry.worker_pids()))
    best = max(map(str, fixed), key=lambda name: statistics.median(figures[name]))
    print_figures(figures, "samples/s by num_workers", [("auto", best)])
    print(f'  "auto" ended with {", ".join(map(str, sorted(reached)))} workers')


if __name__ == "__main__":
    main()
