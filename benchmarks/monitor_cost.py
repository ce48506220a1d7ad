"""What LoaderLatency and DeviceOverlap together add to a step, and whether their memory grows.

python benchmarks/monitor_cost.py time
python benchmarks/monitor_cost.py memory
"""

import argparse
import logging
import statistics
import sys
import tempfile
import time
import warnings
from functools import partial

import lightning as L
import psutil
import torch
from harness import describe_machine, interleave, print_figures
from lightning.pytorch.profilers import PassThroughProfiler
from torch.utils.data import DataLoader

from lightning_fastload import DatasetDataModule, DeviceOverlap, LoaderLatency, LoaderMonitor

BATCH = (torch.zeros(8, 4), torch.zeros(8))


class Empty(L.LightningModule):
    """Its steps do as little as Lightning allows, and note the time."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.first = self.last = None

    def training_step(self, batch, batch_idx):
        self.last = time.perf_counter()
        self.first = self.first or self.last
        return self.weight * 2

    def predict_step(self, batch, batch_idx):
        return 0

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.0)


class UsersProfiler(PassThroughProfiler):
    """The callbacks skip Lightning's idle profiler, which saves time. They cannot skip this one."""


def trainer_with(callbacks, **options):
    off = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return L.Trainer(accelerator="cpu", callbacks=callbacks, **(off | {"max_epochs": 1} | options))


def both(folder):
    return [LoaderLatency(folder, verbose=False), DeviceOverlap()]


def fit_us(case, monitored, steps):
    if case == "our loader":
        data = DatasetDataModule(range(steps), lambda _: BATCH, batch_size=1, num_workers=0)
    else:
        data = DataLoader(range(steps), collate_fn=lambda _: BATCH)
    model, profiler = Empty(), UsersProfiler() if "profiler" in case else None
    with tempfile.TemporaryDirectory() as folder:
        trainer_with(both(folder) if monitored else [], profiler=profiler).fit(model, data)
    return 1e6 * (model.last - model.first) / (steps - 1)


def loop_us(monitored, steps):
    loader = DataLoader(range(steps), collate_fn=lambda _: BATCH)
    start = time.perf_counter()
    for _ in LoaderMonitor(verbose=False).watch(loader) if monitored else loader:
        pass
    return 1e6 * (time.perf_counter() - start) / steps


def measure_time(options):
    cases = {case: partial(fit_us, case) for case in ("DataLoader", "our loader", "DataLoader and a profiler")}
    for case, run in (cases | {"LoaderMonitor": loop_us}).items():
        contenders = {case: partial(run, False, options.steps), "monitored": partial(run, True, options.steps)}
        figures = interleave(contenders, options.rounds)
        print_figures(figures, "microseconds per step")
        added = [monitored - bare for bare, monitored in zip(*figures.values(), strict=True)]
        print(f"  added: {statistics.median(added):.1f}")


def measure_memory(options):
    def batches():
        for step in range(options.steps + 1):
            if step % (options.steps // 10) == 0:
                resident = psutil.Process().memory_info().rss / 2**20
                print(f"  step {step:>9,}: {resident:8.2f} MiB resident, {sys.getallocatedblocks():,} Python objects")
            yield BATCH[0]

    # One pass, because that is where anything kept per step would pile up. Prediction has the fastest loop.
    print(describe_machine())
    loader = DataLoader(Stream(batches), batch_size=None)
    with tempfile.TemporaryDirectory() as folder:
        trainer_with(both(folder)).predict(Empty(), loader, return_predictions=False)


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return self.batches()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("time")
    timing.add_argument("--steps", type=int, default=400)
    timing.add_argument("--rounds", type=int, default=15)
    timing.set_defaults(measure=measure_time)
    memory = commands.add_parser("memory")
    memory.add_argument("--steps", type=int, default=1_000_000)
    memory.set_defaults(measure=measure_memory)
    options = parser.parse_args()
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    options.measure(options)


if __name__ == "__main__":
    main()
