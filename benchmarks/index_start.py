"""How long a start takes on a dataset of ImageNet's size: the first time, and with the index cached.

    python benchmarks/index_start.py SCRATCH

Creates empty files below SCRATCH (an interrupted run goes on where it stopped) and leaves them for the next run.
Each start is a fresh process, and its time includes importing the sources.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tarfile
import time
from functools import partial
from pathlib import Path

from harness import interleave, print_figures

OURS = """
import sys, time
start = time.perf_counter()
from lightning_fastload.sources.open import open_catalog
catalog = open_catalog(sys.argv[1], suffixes=[".jpeg"], val_split=float(sys.argv[2]) or None)
print(sum(map(len, catalog.splits.values())), time.perf_counter() - start)
"""
TORCHVISION = """
import sys, time
from torchvision.datasets import ImageFolder
start = time.perf_counter()
print(len(ImageFolder(sys.argv[1])), time.perf_counter() - start)
"""


def names_of(number: int, count: int) -> list[str]:
    return [f"n{number:08}/n{number:08}_{index}.JPEG" for index in range(count)]


def make_folder(root: Path, classes: int, per_class: int) -> Path:
    for number in range(classes):
        names = names_of(number, per_class)
        if not (root / names[-1]).exists():
            (root / names[0]).parent.mkdir(parents=True, exist_ok=True)
            for name in names:
                os.close(os.open(f"{root}/{name}", os.O_CREAT | os.O_WRONLY))
    return root


def make_manifest(root: Path, classes: int, per_class: int) -> Path:
    path = make_folder(root, classes, per_class).with_suffix(".csv")
    rows = (f"{root.name}/{name},{name[:9]}\n" for number in range(classes) for name in names_of(number, per_class))
    path.write_text("path,label\n" + "".join(rows))
    return path


def make_shards(root: Path, classes: int, per_class: int) -> Path:
    """Links to one shard: each is indexed by itself, and together they take no room."""
    folder = root.with_name(f"{root.name}-shards")
    if not (folder / f"{classes - 1:05}.tar").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        with tarfile.open(folder / "00000.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for index in range(per_class):
                for suffix, content in ((".cls", str(index % classes).encode()), (".jpeg", b"x")):
                    info = tarfile.TarInfo(f"n00000000_{index}{suffix}")
                    info.size = len(content)
                    archive.addfile(info, io.BytesIO(content))
        for number in range(1, classes):
            os.link(folder / "00000.tar", folder / f"{number:05}.tar")
    return folder


MAKERS = {"folder": make_folder, "manifest": make_manifest, "shards": make_shards}


def start_ms(code: str, source: Path, samples: int, cache: Path, val_split: float = 0, cold: bool = False) -> float:
    if cold:
        shutil.rmtree(cache, ignore_errors=True)
    command = [sys.executable, "-c", code, str(source), str(val_split)]
    environment = os.environ | {"FASTLOAD_CACHE_DIR": str(cache)}
    found, seconds = subprocess.check_output(command, env=environment, text=True).split()
    if int(found) != samples:
        raise RuntimeError(f"Found {found} samples instead of {samples}.")
    return float(seconds) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--source", choices=MAKERS, default="folder")
    parser.add_argument("--classes", type=int, default=1000, help="also the number of shards")
    parser.add_argument("--per-class", type=int, default=1300)
    parser.add_argument("--rounds", type=int, default=3, help="0 only creates the files")
    parser.add_argument("--cached-only", action="store_true", help="leave out the first start and torchvision")
    options = parser.parse_args()
    samples = options.classes * options.per_class
    root = options.scratch.absolute() / f"{options.classes}x{options.per_class}"
    source = MAKERS[options.source](root, options.classes, options.per_class)
    if not options.rounds:
        return
    time.sleep(2)  # Folders that have only just changed are read again at each start.
    ours = partial(start_ms, OURS, source, samples)
    contenders = {
        "second start": partial(ours, options.scratch / "cache"),
        "second start, val_split": partial(ours, options.scratch / "cache", val_split=0.1),
    }
    if not options.cached_only:
        contenders["first start"] = partial(ours, options.scratch / "cold-cache", cold=True)
        if options.source == "folder":
            contenders["ImageFolder"] = partial(start_ms, TORCHVISION, source, samples, options.scratch / "cache")
    ratios = [("ImageFolder", "first start"), ("ImageFolder", "second start")]
    print_figures(interleave(contenders, options.rounds), f"ms for {samples:,} samples ({options.source})", ratios)


if __name__ == "__main__":
    main()
