"""Memory, threads and descriptors of a video loader and its workers over 50 epochs.

python benchmarks/video_soak.py
"""

import argparse
import tempfile

from soak import soak

from lightning_fastload import ImageRecipe, VideoDataModule
from lightning_fastload.models.video_data import write_motions

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["cpu", "dali-cpu"])
    backends = parser.parse_args().backends
    with tempfile.TemporaryDirectory() as folder:
        write_motions(folder, train=4, val=1, size=192, frames=16)
        for backend in backends:
            options = {"frames": 4, "stride": 2, "eval_clips": 2, "batch_size": 4, "recipe": ImageRecipe(112)}
            soak(VideoDataModule(folder, backend=backend, num_workers=2, **options))
