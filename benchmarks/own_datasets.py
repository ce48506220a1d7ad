"""DatasetDataModule against a well-set DataLoader on the same Dataset, collate function and workers.

python benchmarks/own_datasets.py
"""

import argparse
from functools import partial

import torch
from harness import endless, interleave, print_figures, steady_rate
from torch.utils.data import DataLoader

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=9)
    flags = parser.parse_args()
    for title, dataset, collate_fn in (
        ("large tensors", LargeTensors(), None),
        ("Python-heavy collate", Sentences(), tokenise_and_pad),
    ):
        options = {"batch_size": 64, "num_workers": flags.workers, "shuffle": True, "collate_fn": collate_fn}
        data = DatasetDataModule(dataset, **options)
        loaders = {
            "cpu": data.train_dataloader(),
            "DataLoader": DataLoader(dataset, persistent_workers=True, **options),
        }
        skip, count = 2 * flags.workers + 4, 16 * flags.workers
        runs = {
            name: partial(steady_rate, endless(each), lambda batch: len(batch[1]), skip, count)
            for name, each in loaders.items()
        }
        print_figures(interleave(runs, flags.rounds), f"{title}, samples per second", [("cpu", "DataLoader")])
        data.teardown()


if __name__ == "__main__":
    main()
