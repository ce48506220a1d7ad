"""Whether the gain that LoaderLatency predicts for a free loader is what the `synthetic` backend then gives.

python benchmarks/monitor_gain.py IMAGE_FOLDER
"""

import argparse
import logging
import statistics
import time
import warnings
from functools import partial

import lightning as L
import torch
from harness import describe_machine, interleave
from monitor_cost import Empty, trainer_with

from lightning_fastload import ImageDataModule, ImageRecipe, LoaderLatency
from lightning_fastload.models.classifier import ImageClassifier


class Waiting(Empty):
    """Like a step on a GPU, it takes time and no core."""

    def training_step(self, batch, batch_idx):
        time.sleep(0.015)
        return super().training_step(batch, batch_idx)


# Name: workers, and what makes the model. In neither do loader and model use the CPU at the same time.
CASES = {
    "a CPU model and the loader take turns": (0, partial(ImageClassifier, model="test_resnet")),
    "a worker beside a step that waits": (1, lambda num_classes: Waiting()),
}


class EpochClock(L.Callback):
    """The plain wall time of the latest epoch."""

    def on_train_epoch_start(self, trainer, pl_module):
        self.start = time.perf_counter()

    def on_train_epoch_end(self, trainer, pl_module):
        self.seconds = time.perf_counter() - self.start


def second_epoch(options, backend, workers, make_model, predictions):
    recipe = ImageRecipe(size=options.size)
    data = ImageDataModule(options.folder, backend=backend, batch_size=32, num_workers=workers, recipe=recipe)
    clock, latency = EpochClock(), LoaderLatency(verbose=False)
    trainer = trainer_with([clock, latency], max_epochs=2, limit_train_batches=options.steps, limit_val_batches=0)
    trainer.fit(make_model(data.num_classes), data)
    predictions.append(latency.verdicts[-1].max_speedup)
    return clock.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    print(f"{describe_machine()}; speed with a free loader, as a multiple; medians of {options.rounds} rounds")
    for name, case in CASES.items():
        predictions = []
        contenders = {
            "real": partial(second_epoch, options, options.backend, *case, predictions),
            "synthetic": partial(second_epoch, options, "synthetic", *case, []),
        }
        slow_s, free_s = map(statistics.median, interleave(contenders, options.rounds).values())
        predicted, real = statistics.median(predictions[1:]), slow_s / free_s
        print(f"  {name:38} predicted {predicted:.2f}, real {real:.2f}: {predicted / real - 1:+.1%}")


if __name__ == "__main__":
    main()
