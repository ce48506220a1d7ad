"""Image backends against their peers: the same files, cores, crop and float32 output, interleaved.

python benchmarks/images.py FOLDER [--recipe mobilenet]
"""

import argparse
import importlib.util
import tempfile
from functools import partial
from pathlib import Path

import image_peers
from harness import endless, interleave, print_figures, steady_rate

from lightning_fastload import ImageDataModule, ImageRecipe
from lightning_fastload.runtime.limits import usable_cores

MOBILENET = ImageRecipe(
    train_interpolation="random", auto_augment="rand-m9-mstd0.5", re_prob=0.2, re_mode="pixel", color_jitter=0.4
)
RATIOS = [("cpu", "torchvision"), ("cpu", "torchvision v2"), ("cpu", "DALI"), ("dali-cpu", "DALI"), ("cpu", "timm")]


def link_benchmark_set(source, target, min_bytes, count):
    """A class folder of `count` links that repeat the JPEGs of `source` which are large enough."""
    jpegs = (path for path in sorted(source.resolve().rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg"))
    files = [path for path in jpegs if path.stat().st_size > min_bytes]
    if not files:
        raise SystemExit(f"{source} has no JPEG over {min_bytes} bytes. Lower --min-bytes.")
    (target / "photos").mkdir()
    for number in range(count):
        (target / "photos" / f"{number:06d}.jpg").symlink_to(files[number % len(files)])
    print(f"{len(files)} JPEGs of {sum(path.stat().st_size for path in files) / len(files) / 1000:.0f} kB on average")


def ours(backend, recipe, folder, batch_size, workers):
    options = {"backend": backend, "recipe": recipe, "batch_size": batch_size, "num_workers": workers}
    return ImageDataModule(folder, drop_last=True, **options).train_dataloader()


def contenders(recipe):
    if recipe == "mobilenet":
        return {"cpu": partial(ours, "cpu", MOBILENET), "timm": image_peers.timm_mobilenet}
    plain = {"cpu": partial(ours, "cpu", ImageRecipe())}
    plain |= {"torchvision": image_peers.torchvision_v1, "torchvision v2": image_peers.torchvision_v2}
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        plain |= {"dali-cpu": partial(ours, "dali-cpu", ImageRecipe()), "DALI": image_peers.dali_cpu}
    return plain


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recipe", choices=["plain", "mobilenet"], default="plain")
    parser.add_argument("--only", nargs="+", help="the contenders to run")
    parser.add_argument("--min-bytes", type=int, default=90_000)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--workers", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    skip, count = 2 * flags.workers + 4, 6 * flags.workers
    with tempfile.TemporaryDirectory() as folder:
        # One epoch covers the whole run, so no peer pays for starting another.
        samples = (flags.rounds + 2) * (skip + count) * flags.batch_size
        link_benchmark_set(flags.folder, Path(folder), flags.min_bytes, samples)
        runs = {}
        for name, make in contenders(flags.recipe).items():
            if name in (flags.only or [name]):
                batches = endless(make(folder, flags.batch_size, flags.workers))
                runs[name] = partial(steady_rate, batches, lambda batch: len(batch[0]), skip, count)
        print_figures(interleave(runs, flags.rounds), "images per second", RATIOS)
        runs.clear()


if __name__ == "__main__":
    main()
