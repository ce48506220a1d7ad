"""`num_workers="auto"` against fixed numbers.

python benchmarks/auto_workers.py waiting      # 20 ms of sleep per sample; the third epoch of a new DataModule
python benchmarks/auto_workers.py computing    # NumPy's arithmetic; epochs in turn
"""

import argparse
import logging
import statistics
import time
from contextlib import ExitStack
from functools import partial

import numpy as np
from harness import interleave, print_figures

from lightning_fastload import DatasetDataModule
from lightning_fastload.runtime.host.limits import usable_cores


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


def loader_for(dataset, workers, undo):
    undo.callback((data := DatasetDataModule(dataset, np.stack, batch_size=8, num_workers=workers)).teardown)
    return data.train_dataloader()


def epochs_rate(loader, reached):
    started = time.perf_counter()
    samples = sum(map(len, loader))
    reached.add(len(loader.telemetry.worker_pids()))
    return samples / (time.perf_counter() - started)


def third_epochs_rate(dataset, reached):
    with ExitStack() as undo:
        loader = loader_for(dataset, "auto", undo)
        for _ in range(2):
            epochs_rate(loader, set())
        return epochs_rate(loader, reached)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["waiting", "computing"])
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    cores, reached = usable_cores(), set()
    dataset, fixed = (Waiting(), [cores]) if flags.case == "waiting" else (Computing(), [cores, cores + 1, 2 * cores])
    with ExitStack() as undo:
        contenders = {str(count): partial(epochs_rate, loader_for(dataset, count, undo), set()) for count in fixed}
        if flags.case == "waiting":
            contenders["auto"] = partial(third_epochs_rate, dataset, reached)
        else:
            contenders["auto"] = partial(epochs_rate, loader_for(dataset, "auto", undo), reached)
        figures = interleave(contenders, flags.rounds)
    best = max(map(str, fixed), key=lambda name: statistics.median(figures[name]))
    print_figures(figures, "samples/s by num_workers", [("auto", best)])
    print(f'  "auto" ended with {", ".join(map(str, sorted(reached)))} workers')


if __name__ == "__main__":
    main()
