"""DatasetDataModule against a well-set DataLoader on the same Dataset, collate function and workers.

python benchmarks/own_datasets.py [FOLDER]
"""

import argparse
import re
from functools import partial

import numpy as np
import torch
from harness import endless, interleave, print_figures, steady_rate
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from lightning_fastload import DatasetDataModule
from lightning_fastload.runtime.host.limits import usable_cores

SAMPLES = 1_000_000


class LargeTensors:
    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return torch.full((3, 224, 224), float(index)), index


class Sentences(LargeTensors):
    def __getitem__(self, index):
        return " ".join(f"word{(index + 7 * position) % 5000}" for position in range(100 + index % 200)), index


def tokenise_and_pad(samples):
    """Pure Python: a hashed trigram for every character of every word, summed per word."""
    rows = [
        [sum(hash(word[start : start + 3]) for start in range(len(word))) % 30_000 for word in text.split()]
        for text, _ in samples
    ]
    width = max(map(len, rows))
    return torch.tensor([row + [0] * (width - len(row)) for row in rows]), torch.tensor([i for _, i in samples])


class Rows:
    """The usual Dataset over a table in memory."""

    def __init__(self, features, labels):
        self.features, self.labels = features, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.features[index], self.labels[index]


class NoisyRows(Rows):
    def __getitem__(self, index):
        return self.features[index] + np.random.normal(size=32), self.labels[index]


def cases(folder, workers):
    """Title, Dataset, collate function, batch size and workers."""
    features, labels = torch.randn(200_000, 32), torch.randint(10, (200_000,))
    yield "tensors of 600 kB", LargeTensors(), None, 64, workers
    yield "Python-heavy collate", Sentences(), tokenise_and_pad, 64, workers
    if folder:
        steps = v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, True)
        yield "ImageFolder", ConcatDataset([ImageFolder(folder, v2.Compose(steps))] * 100), None, 32, workers
    for batch_size, count in ((64, workers), (1024, workers), (64, 0)):
        yield "TensorDataset", TensorDataset(features, labels), None, batch_size, count
        yield "rows of tensors", Rows(features, labels), None, batch_size, count
        yield "rows of arrays", Rows(features.numpy(), labels.numpy()), None, batch_size, count
        yield "rows with noise", NoisyRows(features.numpy(), labels.numpy()), None, batch_size, count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="with a subfolder of images for each class")
    parser.add_argument("--workers", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.25, help="of each round, at least")
    parser.add_argument("--only", default="", help="a pattern for the titles to run")
    flags = parser.parse_args()
    for name, dataset, collate_fn, batch_size, workers in cases(flags.folder, flags.workers):
        if not re.search(flags.only, title := f"{name}, batches of {batch_size}, {workers} workers"):
            continue
        options = {"batch_size": batch_size, "num_workers": workers, "shuffle": True, "collate_fn": collate_fn}
        data = DatasetDataModule(dataset, backend="cpu", **options)
        loaders = {
            "cpu": data.train_dataloader(),
            "DataLoader": DataLoader(dataset, persistent_workers=workers > 0, **options),
        }
        skip, count = 2 * workers + 4, 8 * max(1, workers)
        runs = {
            name: partial(steady_rate, endless(each), lambda batch: len(batch[1]), skip, count, flags.seconds)
            for name, each in loaders.items()
        }
        print_figures(interleave(runs, flags.rounds), f"{title}, samples per second", [("cpu", "DataLoader")])
        data.teardown()


if __name__ == "__main__":
    main()
