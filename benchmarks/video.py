"""The `cpu` video backend against DataLoaders over other decoders: the same clips, frames and cores, interleaved.

python benchmarks/video.py PHOTOS [--profile 720p]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import video_peers
from harness import endless, interleave, print_figures, steady_rate
from video_data import PROFILES, write_set

from lightning_fastload import ImageRecipe, VideoDataModule
from lightning_fastload.runtime.host.limits import usable_cores
from lightning_fastload.video.clips import Clips

RECIPE = ImageRecipe(scale=(0.35, 1.0))


def planned_clips(data, loader, length):
    """Path and frames of each clip of our first epoch, for the peers to load."""
    clips, planned = Clips(data.frames, data.stride, 1), list(loader.plan.batches(0))
    paths = data.sample_names("train", np.concatenate([batch.ids for batch in planned]))
    frames = clips.random(length, np.concatenate([batch.keys for batch in planned]))
    return list(zip(paths, frames.tolist(), strict=True))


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
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the videos between runs")
    parser.add_argument("--videos", type=int, default=8, help="how many different ones")
    parser.add_argument("--frames", type=int, default=8)
    parser.add_argument("--stride", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=4)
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
        options = {"batch_size": flags.batch_size, "num_workers": flags.workers, "recipe": RECIPE}
        data = VideoDataModule(folder, backend="cpu", frames=flags.frames, stride=flags.stride, **options)
        loaders = {"cpu": data.train_dataloader()}
        print(f"Indexing and probing {len(loaders['cpu'].dataset)} videos: {loaders['cpu'].telemetry.setup_s:.1f} s")
        clips = planned_clips(data, loaders["cpu"], PROFILES[flags.profile][2])
        for name, decode in working_peers(*clips[0]):
            loaders[name] = video_peers.loader(clips, decode, RECIPE, flags.batch_size, flags.workers)
        runs = {
            name: partial(steady_rate, endless(loader), lambda batch: len(batch[0]), skip, count)
            for name, loader in loaders.items()
        }
        print_figures(interleave(runs, flags.rounds), "clips per second", [("cpu", name) for name in list(runs)[1:]])
        data.teardown()


if __name__ == "__main__":
    main()
