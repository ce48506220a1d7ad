"""What a worker costs: proportional memory, and CPU time until every worker has delivered.

python benchmarks/workers.py FOLDER

FOLDER has a subfolder of images for each class.
"""

import argparse
import statistics
from functools import partial
from itertools import islice

import psutil
import torch
from harness import describe_machine, endless
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from lightning_fastload import DatasetDataModule, ImageDataModule

BATCH_SIZE = 8


def cost(start, workers):
    """The CPU seconds of the start, and the MiB that this process and its children have after some work."""
    me = psutil.Process()
    loader, stop = start(num_workers=workers, batch_size=BATCH_SIZE)
    batches = endless(loader)
    for _ in islice(batches, workers + 1):
        pass
    cpu_s = sum(sum(child.cpu_times()[:2]) for child in me.children(recursive=True))
    for _ in islice(batches, 10 * workers):
        pass
    family = me.children(recursive=True)
    pss = sum(process.memory_full_info().pss for process in (me, *family))
    stop()
    return cpu_s, pss / 2**20


def ours(make, source, **options):
    data = make(source, **options)
    return data.train_dataloader(), data.teardown


def torchs(dataset, **options):
    loader = DataLoader(dataset, shuffle=True, persistent_workers=True, **options)
    return loader, lambda: loader._iterator._shutdown_workers()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--workers", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    dataset = ImageFolder(flags.folder, v2.Compose(steps))
    contenders = {
        "DatasetDataModule": partial(ours, DatasetDataModule, dataset),
        "DataLoader": partial(torchs, dataset),
        "ImageDataModule": partial(ours, ImageDataModule, flags.folder),
    }
    print(f"{describe_machine()}; medians, with 1 and with {flags.workers} workers")
    for name, start in contenders.items():
        rounds = [(*cost(start, 1), *cost(start, flags.workers)) for _ in range(flags.rounds)]
        one_s, one_mib, many_s, many_mib = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"  {name:17}  {(many_mib - one_mib) / (flags.workers - 1):5.1f} MiB for each further worker "
            f"({one_mib:,.0f} and {many_mib:,.0f} in all); CPU to start {one_s:.2f} and {many_s:.2f} s, "
            f"ratio {many_s / one_s:.2f}"
        )


if __name__ == "__main__":
    main()
