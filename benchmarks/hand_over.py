"""The training process's CPU time per batch of 256, with workers that decode nothing.

python benchmarks/hand_over.py FOLDER [--workers N]

Fed by many workers, the process never sleeps, which idle workers stand in for. Beside busy workers on few cores it
sleeps between batches, and wakes up to cold caches.
"""

import argparse
import statistics
import tempfile
import time
from itertools import islice
from unittest import mock

import image_set
import numpy as np
from harness import describe_machine, endless

from lightning_fastload import ImageCache, ImageDataModule, ImageRecipe
from lightning_fastload.image.backends import cpu
from lightning_fastload.vision.rows import BatchInfo


class IdleRenderer(cpu.Renderer):
    """A batch of full size with its ids and paths, whose pixels are left as they are."""

    def produce(self, planned, job):
        info = BatchInfo(self.task, planned)
        info.ids = planned.ids.tolist()
        info.paths = [self.describe(sample_id) for sample_id in info.ids]
        info.done = list(map(len, self.task.views))
        return [job.empty((len(planned), 3, *self.task.recipe.shape), np.uint8)], info


def report(title, folder, workers, **options):
    data = ImageDataModule(folder, recipe=ImageRecipe(dtype="uint8"), batch_size=256, num_workers=workers, **options)
    batches, rounds, count = endless(data.train_dataloader()), [], max(48, workers)
    for _ in range(10):
        started = time.process_time()
        for _ in islice(batches, count):
            pass
        rounds.append(1000 * (time.process_time() - started) / count)
    data.teardown()
    settled = rounds[3:]  # By then every buffer is mapped.
    print(f"  {title}: {statistics.median(settled):.2f} ({min(settled):.2f} to {max(settled):.2f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    image_set.add_arguments(parser)
    parser.add_argument("--workers", type=int, default=2)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = image_set.link_benchmark_set(flags, scratch, 4096)
        print(f"{describe_machine()}, {flags.workers} workers; ms per batch, median (lowest to highest)")
        with mock.patch.object(cpu, "Renderer", IdleRenderer):
            report("idle workers", folder, flags.workers)
        report("workers that read a raw cache", folder, flags.workers, cache=ImageCache("raw", folder.parent / "cache"))


if __name__ == "__main__":
    main()
