"""The same JPEGs as a folder, as zip and Parquet files, and as shards on a slow server, against the usual loaders.

    python benchmarks/sources.py PHOTOS SCRATCH [--suite local|reading|remote]

SCRATCH takes about 4 GB, which the next run uses again. A peer that is not installed is left out.
"""

import argparse
import importlib.util
import io
import os
import random
import shutil
import statistics
import sys
import tarfile
import time
import zipfile
from collections import deque
from functools import partial
from itertools import islice
from pathlib import Path

import image_set
import source_peers
from harness import endless, interleave, print_figures, steady_rate
from slow_server import serving

from lightning_fastload import ImageDataModule
from lightning_fastload.runtime.host.limits import usable_cores
from lightning_fastload.sources.open import open_catalog

CLASSES, SHARDS, BATCH_SIZE = 5, 40, 50
PATTERN = f"shards/{{00..{SHARDS - 1}}}.tar"
LOCAL = {"folder": "folder", "zip, stored": "stored.zip", "zip, deflated": "deflated.zip"}
LOCAL |= {"Parquet, Snappy": "snappy", "Parquet, verbatim": "verbatim"}


def write_every_form(root, flags):
    """Sorted by class. A few bytes after its end make each JPEG unique, or Parquet would store it once."""
    import datasets
    import pyarrow.parquet

    links = sorted(image_set.link_benchmark_set(flags, root, flags.count).rglob("*.jpg"))
    samples = [(path.read_bytes() + b"%d" % n, CLASSES * n // flags.count) for n, path in enumerate(links)]
    names = [f"{label}/{n:06}.jpg" for n, (_, label) in enumerate(samples)]
    for name, (data, _) in zip(names, samples, strict=True):
        (root / "folder" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "folder" / name).write_bytes(data)
    for file, compression in (("stored.zip", zipfile.ZIP_STORED), ("deflated.zip", zipfile.ZIP_DEFLATED)):
        with zipfile.ZipFile(root / file, "w", compression, compresslevel=1) as archive:
            for name, (data, _) in zip(names, samples, strict=True):
                archive.writestr(name, data)
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(CLASSES)})
    rows = {"image": [{"bytes": data, "path": None} for data, _ in samples], "label": [label for _, label in samples]}
    for folder in ("snappy", "verbatim", "shards"):
        (root / folder).mkdir()
    dataset = datasets.Dataset.from_dict(rows, features)
    dataset.to_parquet(root / "verbatim/train.parquet")
    pyarrow.parquet.write_table(dataset.data.table, root / "snappy/train.parquet", row_group_size=100)  # As until 4.0.
    for shard in range(SHARDS):
        with tarfile.open(root / f"shards/{shard:02}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for n in range(shard * flags.count // SHARDS, (shard + 1) * flags.count // SHARDS):
                for suffix, data in (("jpg", samples[n][0]), ("cls", b"%d" % samples[n][1])):
                    (info := tarfile.TarInfo(f"{n:06}.{suffix}")).size = len(data)
                    archive.addfile(info, io.BytesIO(data))
    if importlib.util.find_spec("litdata"):
        source_peers.write_litdata(root / "litdata", samples, flags.count // SHARDS)


def ours(source, workers, **options):
    return ImageDataModule(source, batch_size=BATCH_SIZE, num_workers=workers, **options).train_dataloader()


def local(root, flags):
    loaders = {name: ours(root / path, flags.workers) for name, path in LOCAL.items()}
    for _ in loaders["Parquet, Snappy"]:  # Its first epoch unpacks the row groups.
        pass
    peers = {"datasets, on Pillow": True, "datasets, on tensors": False}
    for name, pillow in peers.items():
        loaders[name] = source_peers.hugging_face(root / "verbatim", BATCH_SIZE, flags.workers, pillow)
    timing = {"skip": 2 * flags.workers + 2, "count": flags.workers, "seconds": 0.6}
    runs = {
        name: partial(steady_rate, endless(each), lambda batch: len(batch[0]), **timing)
        for name, each in loaders.items()
    }
    ratios = [(name, "folder") for name in list(LOCAL)[1:]]
    ratios += [(name, peer) for peer in peers for name in LOCAL if "Parquet" in name]
    print_figures(interleave(runs, flags.rounds or 7, patience_s=1.5), "images per second", ratios)


def reading(root, flags):
    """The source's own part of a sample's cost, which is all that a format can change."""

    def microseconds(files):
        order, start = random.Random(0).sample(range(len(files)), len(files)), time.process_time()
        deque(files.read_many(order), maxlen=0)
        return 1e6 * (time.process_time() - start) / len(files)

    catalogs = {name: open_catalog(root / path, suffixes=[".jpg"]) for name, path in LOCAL.items()}
    runs = {name: partial(microseconds, each.splits["train"].files) for name, each in catalogs.items()}
    print_figures(interleave(runs, flags.rounds or 5, patience_s=0), "CPU microseconds to read one file")


def remote(root, flags):
    nbytes = sum(path.stat().st_size for path in (root / "shards").iterdir())
    os.environ["FASTLOAD_REMOTE_CACHE_GB"] = str(nbytes / 4e9)
    shutil.rmtree(root / "cache-remote", ignore_errors=True)
    costs = {}

    def epoch(name, loader):
        for chunk in root.glob("litdata-cache/chunk-*"):
            chunk.unlink()
        server.requests.value = server.nbytes.value = 0
        start = time.perf_counter()
        sizes, classes = zip(*((len(images), len(labels.unique())) for images, labels in loader), strict=True)
        rate = sum(sizes) / (time.perf_counter() - start)
        cost = sum(sizes) / max(1, server.requests.value), server.nbytes.value / nbytes, statistics.median(classes)
        costs.setdefault(name, []).append(cost)
        print(f"{name}: {rate:,.0f} images per second", file=sys.stderr)
        return rate

    with serving(root, flags.delay_ms / 1000) as server:
        loaders = {
            "local shards": ours(str(root / PATTERN), flags.workers),
            "remote shards": ours(f"{server.url}/{PATTERN}", flags.workers, shuffle="shards"),
        }
        if importlib.util.find_spec("webdataset") and not flags.no_peers:
            loaders["WebDataset"] = source_peers.web_dataset(f"{server.url}/{PATTERN}", BATCH_SIZE, flags.workers)
        if importlib.util.find_spec("litdata") and not flags.no_peers:
            loaders["litdata"] = source_peers.lit_data(
                f"{server.url}/litdata", root / "litdata-cache", BATCH_SIZE, flags.workers
            )
        figures = interleave(
            {name: partial(epoch, name, each) for name, each in loaders.items()}, flags.rounds or 3, patience_s=1
        )
    ratios = [("remote shards", name) for name in loaders if name != "remote shards"]
    print_figures(figures, f"images per second over whole epochs, {flags.delay_ms:g} ms per request", ratios)
    for name, epochs in islice(costs.items(), 1, None):
        for when, (per_request, share, classes) in (("first", epochs[0]), ("last", epochs[-1])):
            traffic = f"{per_request:.1f} samples per request, {share:.2f} of the bytes"
            print(f"  {name}, {when} epoch: {traffic}, {classes:g} classes per batch")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    image_set.add_arguments(parser)
    parser.add_argument("scratch", type=Path)
    parser.add_argument(
        "--suite", choices=["local", "reading", "remote", "none"], default="local", help="none only writes the files"
    )
    parser.add_argument("--count", type=int, default=4000)
    parser.add_argument("--workers", type=int, default=usable_cores())
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--delay-ms", type=float, default=30)
    flags = parser.parse_args()
    root = flags.scratch.absolute() / str(flags.count)
    os.environ["FASTLOAD_CACHE_DIR"] = str(root / f"cache-{flags.suite}")
    os.environ["HF_HUB_OFFLINE"] = "1"
    if not root.exists():
        write_every_form(root, flags)
        os.sync()
    if flags.suite != "none":
        {"local": local, "reading": reading, "remote": remote}[flags.suite](root, flags)


if __name__ == "__main__":
    main()
