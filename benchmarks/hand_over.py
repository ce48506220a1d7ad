"""The training process's CPU time per batch of 256, with workers that read a raw cache and so decode nothing.

python benchmarks/hand_over.py FOLDER [--workers N] [--size PIXELS]
"""

import argparse
import statistics
import tempfile
import time
from itertools import islice

import image_set
from harness import describe_machine, endless

from lightning_fastload import ImageCache, ImageDataModule, ImageRecipe


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    image_set.add_arguments(parser)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--size", type=int, default=224)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = image_set.link_benchmark_set(flags, scratch, 2048)
        cache, recipe = ImageCache("raw", folder.parent / "cache"), ImageRecipe(flags.size, dtype="uint8")
        ImageDataModule(folder, cache=cache).fill_cache()
        data = ImageDataModule(folder, cache=cache, recipe=recipe, batch_size=256, num_workers=flags.workers)
        batches, rounds, count = endless(data.train_dataloader()), [], max(40, flags.workers)
        for _ in range(10):
            started = time.process_time()
            for _ in islice(batches, count):
                pass
            rounds.append(1000 * (time.process_time() - started) / count)
        data.teardown()
    settled = rounds[3:]  # By then every buffer is mapped.
    spread = f"{min(settled):.2f} to {max(settled):.2f}"
    print(f"{describe_machine()}, {flags.workers} workers: {statistics.median(settled):.2f} ms per batch ({spread})")


if __name__ == "__main__":
    main()
