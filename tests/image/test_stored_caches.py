"""A cache of each format version is found, and serves the pixels that it was filled with.

Never rewrite a stored sample. For a new version, `python -m tests.image.test_stored_caches` adds a folder.
"""

import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from lightning_fastload import ImageCache, ImageRecipe
from lightning_fastload.cache.blobs import FORMAT_VERSION
from lightning_fastload.sources.files import LocalFiles
from lightning_fastload.sources.storage import stamp_of
from tests.support.images import joined, load_all, photo

STORED = Path(__file__).parent / "stored"
# A cache is tied to its files' paths and times, which must therefore be the same in every checkout.
SOURCE = "/proc/self/cwd/data"
fixed_times = mock.patch.object(LocalFiles, "stamp", lambda self, index: stamp_of(index, 0, 0))
FILES = ("cat/large.jpg", "dog/small.png")
CAPPED = {"short_side": 24}
CACHES = {"tiled": {}, "raw": CAPPED, "jpeg": CAPPED}


def load(folder):
    recipe, pixels = ImageRecipe(16, dtype="uint8"), {}
    with fixed_times:
        for format, options in CACHES.items():
            for split in ("train", "val"):
                cache = ImageCache(format, folder, **options)
                batches = load_all({split: SOURCE}, split, cache=cache, recipe=recipe, seed=7)
                pixels[f"{format} {split}"] = joined(batches).numpy()
    return pixels


def empty_files():
    for name in FILES:
        Path(SOURCE, name).parent.mkdir(parents=True)
        Path(SOURCE, name).touch()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_cache_serves_every_image(version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    empty_files()  # So a miss would raise.
    expected = np.load(STORED / f"v{version}" / "pixels.npz")
    for name, pixels in load(shutil.copytree(STORED / f"v{version}", tmp_path / "cache")).items():
        assert np.abs(pixels.astype(int) - expected[name]).max() <= 1, name


def write_samples():
    (target := STORED.resolve() / f"v{FORMAT_VERSION}").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        empty_files()
        photo(250, 200).save(Path(SOURCE, FILES[0]), quality=97)  # Just large enough to be tiled.
        photo(20, 22).save(Path(SOURCE, FILES[1]))
        np.savez_compressed(target / "pixels.npz", **load(target))
    (target / ".lock").unlink()


if __name__ == "__main__":
    write_samples()
