"""The padding of `max_tokens` on log-normal lengths, and what planning an epoch costs with it or with a sampler.

python benchmarks/token_budget.py
"""

from time import process_time

import numpy as np
import torch
from torch.utils.data import WeightedRandomSampler

from lightning_fastload import DatasetDataModule


def log_normal(samples, sigma):
    return np.random.default_rng(0).lognormal(4.5, sigma, samples).astype(int).clip(1, 2048)


def padded_tokens(dataset, **options):
    """The rows times the longest sample, for each batch of an epoch."""
    data = DatasetDataModule(dataset, lambda batch: len(batch) * max(batch), num_workers=0, seed=0, **options)
    return np.array(list(data.train_dataloader()))


def planning_s(samples, **options):
    """From the start of a later epoch to its first batch, with the length asked for as a Trainer does."""
    loader = DatasetDataModule(range(samples), len, num_workers=0, seed=0, **options).train_dataloader()
    loader.set_epoch(1)
    started = process_time()
    len(loader), next(iter(loader))
    return process_time() - started


def main():
    print("samples  sigma  max_tokens  padding  budget used  padding of 32 at random")
    for samples, sigma, max_tokens in (
        (2_000, 0.8, 4096),
        (20_000, 0.5, 4096),
        (20_000, 1.0, 4096),
        (20_000, 1.0, 16384),
    ):
        lengths = log_normal(samples, sigma)
        ours, plain = padded_tokens(lengths, lengths=lengths, max_tokens=max_tokens), padded_tokens(lengths)
        wasted = [1 - lengths.sum() / each.sum() for each in (ours, plain)]
        print(
            f"{samples:7} {sigma:6} {max_tokens:11} {wasted[0]:8.1%} {ours.mean() / max_tokens:12.1%} {wasted[1]:8.1%}"
        )
    samples = 1_000_000
    sampler = WeightedRandomSampler(torch.ones(samples), samples)
    started = process_time()
    list(sampler)
    alone_s = process_time() - started
    print(f"CPU seconds to plan an epoch of {samples:,} samples")
    print(f"max_tokens: {planning_s(samples, lengths=log_normal(samples, 1.0), max_tokens=4096):.2f}")
    print(f"WeightedRandomSampler: {planning_s(samples, sampler=sampler):.2f}, of which one pass over it {alone_s:.2f}")


if __name__ == "__main__":
    main()
