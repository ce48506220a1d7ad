"""Whether the gain that LoaderLatency predicts for a free loader is what the `synthetic` backend then gives.

The model runs on one thread and the loader in one process, so that on two cores they do not compete.

    python benchmarks/monitor_gain.py IMAGE_FOLDER
"""

import argparse
import logging
import statistics
import time
import warnings

import lightning as L
import torch
from harness import describe_machine
from monitor_cost import trainer_with

from lightning_fastload import ImageDataModule, ImageRecipe, LoaderLatency
from lightning_fastload.models.classifier import ImageClassifier


class EpochClock(L.Callback):
    """The plain wall time of the latest epoch."""

    def on_train_epoch_start(self, trainer, pl_module):
        self.start = time.perf_counter()

    def on_train_epoch_end(self, trainer, pl_module):
        self.seconds = time.perf_counter() - self.start


def second_epoch(options, backend):
    recipe = ImageRecipe(size=options.size)
    data = ImageDataModule(options.folder, backend=backend, batch_size=options.batch_size, num_workers=1, recipe=recipe)
    clock, latency = EpochClock(), LoaderLatency(verbose=False)
    trainer = trainer_with([clock, latency], max_epochs=2, limit_train_batches=options.steps, limit_val_batches=0)
    trainer.fit(ImageClassifier(data.num_classes, options.model), data)
    return clock.seconds, latency.verdicts[-1].max_speedup


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--backends", nargs="+", default=["pytorch", "cpu"])
    parser.add_argument("--model", default="test_resnet")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    gains = {backend: [] for backend in options.backends}
    for _ in range(options.rounds):
        for backend, pairs in gains.items():
            seconds, predicted = second_epoch(options, backend)
            pairs.append((predicted, seconds / second_epoch(options, "synthetic")[0]))
    print(f"{describe_machine()}; speed with a free loader, as a multiple; medians of {options.rounds} rounds")
    for backend, pairs in gains.items():
        predicted, real = (statistics.median(values) for values in zip(*pairs, strict=True))
        errors = sorted(guess / truth - 1 for guess, truth in pairs)
        print(
            f"  {backend:9} predicted {predicted:.2f}, real {real:.2f}: {predicted / real - 1:+.1%} "
            f"(single rounds {errors[0]:+.1%} to {errors[-1]:+.1%})"
        )


if __name__ == "__main__":
    main()
