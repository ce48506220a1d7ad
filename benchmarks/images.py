"""Image backends and caches against their peers: the same files, cores, crop and output type, interleaved.

python benchmarks/images.py FOLDER [--suite plain|newer|mobilenet|uint8|filling]

A peer that is not installed is left out. The caches take about 4 GB of the temporary folder.
"""

import argparse
import os
import tempfile
from functools import partial

import image_peers
import image_set
import newer_peers
from harness import endless, interleave, print_figures, steady_rate

from lightning_fastload import ImageCache, ImageDataModule, ImageRecipe
from lightning_fastload.runtime.host.limits import usable_cores

MOBILENET = ImageRecipe(
    train_interpolation="random", auto_augment="rand-m9-mstd0.5", re_prob=0.2, re_mode="pixel", color_jitter=0.4
)
RATIOS = [
    *(("cpu", peer) for peer in ("torchvision", "torchvision v2", "timm", "DALI", *newer_peers.PEERS)),
    ("dali-cpu", "DALI"),
    *(("cpu, tiled", peer) for peer in ("cpu", "DALI", "torchvision")),
    *(("cpu, raw", peer) for peer in ("torchvision", "FFCV, raw", "TurboLoader, raw")),
    *((f"filling {format}", "torchvision") for format in ("tiled", "raw", "jpeg")),
]


def ours(folder, batch_size, workers, backend="cpu", recipe=None, format=None, fill=True):
    cache = None if format is None else ImageCache(format, folder.parent / "cache")
    options = {"backend": backend, "recipe": recipe, "batch_size": batch_size, "num_workers": workers, "cache": cache}
    data = ImageDataModule(folder, drop_last=True, **options)
    if cache is not None and fill:
        filling = data.fill_cache()["train"]
        if filling.cached < filling.samples:
            raise SystemExit(filling.warning)
    return data.train_dataloader()


SUITES = {
    "plain": {
        "torchvision": image_peers.torchvision_v1,
        "torchvision v2": image_peers.torchvision_v2,
        "timm": image_peers.timm_plain,
        "DALI": image_peers.dali_cpu,
        "FFCV, raw": image_peers.ffcv_raw,
        "dali-cpu": partial(ours, backend="dali-cpu"),
        "cpu": ours,
        **{f"cpu, {format}": partial(ours, format=format) for format in ("tiled", "jpeg", "raw")},
    },
    "newer": newer_peers.PEERS | {"cpu": ours, "cpu, raw": partial(ours, format="raw")},
    "mobilenet": {"timm": image_peers.timm_mobilenet, "cpu": partial(ours, recipe=MOBILENET)},
    "uint8": {
        "FFCV, raw": partial(image_peers.ffcv_raw, normalises=False),
        "cpu, raw": partial(ours, recipe=ImageRecipe(dtype="uint8", channels_last=True), format="raw"),
    },
    "filling": {
        "torchvision": image_peers.torchvision_v1,
        **{f"filling {format}": partial(ours, format=format, fill=False) for format in ("tiled", "raw", "jpeg")},
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    image_set.add_arguments(parser)
    parser.add_argument("--suite", choices=SUITES, default="plain")
    parser.add_argument("--only", nargs="+", help="the contenders to run")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--workers", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.0, help="per contender and round")
    flags = parser.parse_args()
    # A filling cache must never see an image twice.
    count = flags.workers * (3000 * (flags.rounds + 1) if flags.suite == "filling" else 3072)
    timing = {"skip": 2 * flags.workers + 4, "count": flags.workers, "seconds": flags.seconds}
    with tempfile.TemporaryDirectory() as scratch:
        folder, runs = image_set.link_benchmark_set(flags, scratch, count), {}
        for name, make in SUITES[flags.suite].items():
            if name in (flags.only or [name]) and image_peers.is_installed(name):
                batches = endless(make(folder, flags.batch_size, flags.workers))
                runs[name] = partial(steady_rate, batches, lambda batch: len(batch[0]), **timing)
        os.sync()
        figures = interleave(runs, flags.rounds)
        runs.clear()
    print_figures(figures, "images per second", RATIOS)


if __name__ == "__main__":
    main()
