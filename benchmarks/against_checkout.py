"""This checkout against another, such as the last release: the same jobs on the same files, interleaved.

git worktree add /tmp/release COMMIT
python benchmarks/against_checkout.py PHOTOS /tmp/release [--only "raw cache" graph]
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from unittest import mock

import image_set
from graph_data import load_products_like
from harness import describe_machine, endless, interleave, steady_rate

import lightning_fastload as fastload

WORKERS = 2
AUGMENTED = {"auto_augment": "rand-m9-mstd0.5", "re_prob": 0.2, "re_mode": "pixel", "mixup": 0.8, "cutmix": 1.0}


def rate(loader, count=WORKERS):
    batches = endless(loader)
    return partial(steady_rate, batches, lambda batch: loader.batch_size, 2 * WORKERS + 4, count, seconds=0.7)


def images(scratch, backend="cpu", format=None, split="train", **recipe):
    cache = format and fastload.ImageCache(format, scratch / "cache")
    options = {"backend": backend, "recipe": fastload.ImageRecipe(**recipe), "batch_size": 64, "cache": cache}
    data = fastload.ImageDataModule({split: scratch / "images"}, num_workers=WORKERS, **options)
    if cache:
        data.fill_cache(progress=False)
    return rate(getattr(data, f"{split}_dataloader")())


def graph(scratch, backend="cpu"):
    arrays = load_products_like(scratch / "graph", scale=0.1)
    options = {"backend": backend, "batch_size": 1024, "drop_last": True, "num_workers": WORKERS}
    return rate(fastload.GraphDataModule(fastload.Graph(**arrays), [5, 10, 15], **options).train_dataloader())


def video(scratch):
    from video_data import write_set

    write_set(scratch / "images", scratch / "videos", "kinetics", 8)
    return rate(fastload.VideoDataModule(scratch / "videos", batch_size=4, num_workers=WORKERS).train_dataloader())


def hand_over(scratch):
    """Batches per second of the training process's CPU time. Each checkout has idle workers that fit its insides."""
    sys.path.insert(0, str(Path(fastload.__file__).parents[1] / "benchmarks"))
    theirs, recipe = importlib.import_module("hand_over"), fastload.ImageRecipe(dtype="uint8")
    with mock.patch.object(theirs.cpu, "Renderer", theirs.IdleRenderer):
        data = fastload.ImageDataModule(scratch / "images", recipe=recipe, batch_size=256, num_workers=WORKERS)
        batches = endless(data.train_dataloader())

    def measure(count=600):
        started = time.process_time()
        for _ in islice(batches, count):
            pass
        return count / (time.process_time() - started)

    return measure


JOBS = {
    "cpu": images,
    "cpu, augmented": partial(images, **AUGMENTED),
    "cpu, evaluation": partial(images, split="val"),
    "dali-cpu": partial(images, backend="dali-cpu"),
    "pytorch": partial(images, backend="pytorch"),
    **{f"{format} cache": partial(images, format=format) for format in ("tiled", "jpeg", "raw")},
    "graph": graph,
    "graph, dgl-cpu": partial(graph, backend="dgl-cpu"),
    "video": video,
    "hand-over": hand_over,
}


def serve(job, scratch):
    """Print one figure for each line of input."""
    measure = JOBS[job](Path(scratch))
    for _ in sys.stdin:
        print(measure(), flush=True)


def contender(checkout, job, scratch, stack):
    command = [
        sys.executable,
        "-c",
        "import sys, against_checkout; against_checkout.serve(*sys.argv[1:])",
        job,
        scratch,
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(checkout), str(Path(__file__).resolve().parent)])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    server = stack.enter_context(subprocess.Popen(command, cwd=scratch, env=environment, **pipes))

    def measure():
        server.stdin.write("\n")
        return float(server.stdout.readline())

    measure()  # One at a time makes its data and fills its cache.
    return measure


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    image_set.add_arguments(parser)
    parser.add_argument("other", type=Path, help="the root of the other checkout")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rounds", type=int, default=9)
    flags = parser.parse_args()
    checkouts = {"ours": Path(__file__).resolve().parents[1], "other": flags.other.resolve()}
    with tempfile.TemporaryDirectory() as scratch:
        image_set.link_benchmark_set(flags, scratch, 2048)
        print(f"{describe_machine()}; per second, median (lowest to highest), of ours and of the other")
        for job in flags.only:
            with ExitStack() as stack:
                runs = {name: contender(checkout, job, scratch, stack) for name, checkout in checkouts.items()}
                figures = interleave(runs, flags.rounds).values()
            ours, other = map(statistics.median, figures)
            cells = (f"{statistics.median(each):9,.0f} ({min(each):,.0f} to {max(each):,.0f})" for each in figures)
            print(f"  {job:16} {ours / other:.2f} {''.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
