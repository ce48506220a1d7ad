"""The `cpu` video backend against DataLoaders over other decoders: the same clips, frames and cores, interleaved.

python benchmarks/video.py PHOTOS [--profile 720p] [--protocol segments]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import video_peers
from harness import endless, interleave, print_figures, steady_rate
from torch.utils.data import DataLoader
from video_data import PROFILES, write_set

from lightning_fastload import ImageRecipe, VideoDataModule
from lightning_fastload.runtime.host.limits import usable_cores

RECIPE = ImageRecipe(scale=(0.35, 1.0), crop_pct=1)
CLIPS, CROPS = 5, 3
PROTOCOLS = {"stride": {}, "segments": {"sampling": "segments"}, "views": {"eval_clips": CLIPS, "eval_crops": CROPS}}


def planned_clips(loader, length):
    """Path and frames of each clip of our first epoch, for the peers to load."""
    task, planned = loader.dataset, list(loader.plan.batches(0))
    ids, keys = (np.concatenate([getattr(batch, name) for batch in planned]) for name in ("ids", "keys"))
    ids = ids[:: task.crops]
    frames = task.clips.random(length, keys) if task.training else task.clips.spaced(length, ids // CROPS % CLIPS)
    return list(zip(map(task.describe, ids.tolist()), frames.tolist(), strict=True))


def working_peers(path, frames):
    """Those that are installed, after checking that they give the same frames."""
    expected = video_peers.with_pyav(path, frames).float()
    for name, decode in video_peers.DECODERS.items():
        try:
            error = (decode(path, frames) - expected).abs().mean()
        except (ImportError, OSError, RuntimeError) as failure:
            print(f"{name} is left out: {str(failure).splitlines()[0]}")
            continue
        if error > 3:
            raise SystemExit(f"{name} gives other frames than PyAV for {path}.")
        yield name, decode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs to make the videos from")
    parser.add_argument("--profile", choices=PROFILES, default="kinetics")
    parser.add_argument("--protocol", choices=PROTOCOLS, default="stride", help="views: test on 5 clips x 3 crops")
    parser.add_argument("--per-video", action="store_true", help="the peers decode all views of a video in one call")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the videos between runs")
    parser.add_argument("--videos", type=int, default=8, help="how many different ones")
    parser.add_argument("--frames", type=int, default=8)
    parser.add_argument("--stride", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=4, help="in videos")
    parser.add_argument("--workers", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    torch.set_num_threads(1)
    skip, count = 2 * flags.workers + 2, 8 * flags.workers
    with tempfile.TemporaryDirectory() as temporary:
        originals = write_set(
            flags.photos, (flags.keep or Path(temporary)) / flags.profile, flags.profile, flags.videos
        )
        print(f"{flags.profile}: {np.mean([path.stat().st_size for path in originals]) / 1e3:,.0f} kB per video")
        (folder := Path(temporary, "links")).mkdir()
        # One epoch covers the whole run, so in each round every contender loads the very same clips.
        for number in range((flags.rounds + 2) * (skip + count) * flags.batch_size):
            original = originals[number % len(originals)]
            (folder / f"{number:06d}{original.suffix}").symlink_to(original.resolve())
        tests = flags.protocol == "views"
        split, rows = ("val", CLIPS * CROPS) if tests else ("train", 1)
        options = {"frames": flags.frames, "stride": flags.stride, "recipe": RECIPE, **PROTOCOLS[flags.protocol]}
        data = VideoDataModule(
            {split: folder}, backend="cpu", batch_size=rows * flags.batch_size, num_workers=flags.workers, **options
        )
        loaders = {"cpu": getattr(data, f"{split}_dataloader")()}
        print(f"Indexing and probing {data.count_samples(split)} videos: {loaders['cpu'].telemetry.setup_s:.1f} s")
        clips = planned_clips(loaders["cpu"], PROFILES[flags.profile][2])
        together = CLIPS if tests and flags.per_video else 1
        for name, decode in working_peers(*clips[0]):
            dataset = (
                video_peers.PlannedViews(clips, decode, RECIPE, together)
                if tests
                else video_peers.PlannedClips(clips, decode, RECIPE)
            )
            per_batch = flags.batch_size * (CLIPS // together if tests else 1)
            loaders[name] = DataLoader(dataset, per_batch, num_workers=flags.workers, persistent_workers=True)
        runs = {
            name: partial(steady_rate, endless(loader), lambda batch: batch[0].shape[:-4].numel() / rows, skip, count)
            for name, loader in loaders.items()
        }
        print_figures(interleave(runs, flags.rounds), "videos per second", [("cpu", name) for name in list(runs)[1:]])
        data.teardown()


if __name__ == "__main__":
    main()
