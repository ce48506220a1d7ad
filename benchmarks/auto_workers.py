"""`num_workers="auto"` against fixed numbers, in the third epoch of a new DataModule.

python benchmarks/auto_workers.py waiting      # 20 ms of sleep per sample
python benchmarks/auto_workers.py computing    # NumPy's arithmetic
"""

import argparse
import logging
import statistics
import time
from functools import partial

import numpy as np
from harness import interleave, print_figures

from lightning_fastload import DatasetDataModule
from lightning_fastload.runtime.host.limits import usable_cores

EPOCHS = 3


class Waiting:
    def __len__(self):
        return 384

    def __getitem__(self, index):
        time.sleep(0.02)
        return np.full(16, index, np.float32)


class Computing:
    def __len__(self):
        return 1024

    def __getitem__(self, index):
        return np.sort(np.sin(np.arange(index, index + 100_000.0)))[:16]


def last_epochs_rate(dataset, workers, reached):
    data = DatasetDataModule(dataset, np.stack, batch_size=8, num_workers=workers)
    loader = data.train_dataloader()
    for _ in range(EPOCHS):
        started = time.perf_counter()
        samples = sum(map(len, loader))
    rate = samples / (time.perf_counter() - started)
    if workers == "auto":
        reached.append(len(loader.telemetry.worker_pids()))
    data.teardown()
    return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["waiting", "computing"])
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    cores, reached = usable_cores(), []
    dataset, fixed = (Waiting(), [cores]) if flags.case == "waiting" else (Computing(), [cores, cores + 1, 2 * cores])
    contenders = {str(workers): partial(last_epochs_rate, dataset, workers, reached) for workers in ["auto", *fixed]}
    figures = interleave(contenders, flags.rounds)
    best = max(map(str, fixed), key=lambda name: statistics.median(figures[name]))
    print_figures(figures, "samples/s by num_workers", [("auto", best)])
    print(f'  "auto" ended with {", ".join(map(str, sorted(set(reached))))} workers')


if __name__ == "__main__":
    main()
