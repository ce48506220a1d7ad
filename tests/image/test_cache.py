import os
import resource
import shutil
import signal
import time
import warnings

import numpy as np
import pytest
import torch
from PIL import Image

from lightning_fastload import FastloadError, FastloadWarning, ImageCache, ImageDataModule, ImageRecipe
from lightning_fastload.cache.blobs import SUFFIX
from lightning_fastload.cache.rules import IMAGES as IMAGE_RULES
from lightning_fastload.cli.main import main
from lightning_fastload.sources.files import LocalFiles
from tests.support.images import grey_level_errors, joined, load_all, photo, write_photos

FORMATS = ["tiled", "raw", "jpeg"]
RECIPE = ImageRecipe(48, dtype="uint8")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Large enough to be tiled, with some files that are not ordinary JPEGs."""
    root = tmp_path_factory.mktemp("originals")
    folder = write_photos(root / "train", 5) / "cat"
    for number in range(6):
        exif = Image.Exif()
        exif[0x0112] = (1, 6, 3)[number % 3]
        photo(400, 290, number).save(folder / f"large{number}.jpg", quality=92, subsampling=number % 3, exif=exif)
    photo(150, 200).save(folder / "lossless.png")
    shutil.copytree(root / "train", root / "val")
    return root


@pytest.fixture
def source(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "data")


@pytest.fixture
def cache(tmp_path):
    def make(format="raw", **options):
        return ImageCache(format, tmp_path / "cache", **({} if format == "tiled" else {"short_side": 96}) | options)

    return make


@pytest.fixture
def reads(monkeypatch):
    """The paths that this process has read from the source."""
    paths, read = [], LocalFiles.read
    monkeypatch.setattr(LocalFiles, "read", lambda self, index: paths.append(self.path(index)) or read(self, index))
    return paths


def pixels(source, cache=None, split="train", **options):
    return joined(load_all(source, split, cache=cache, **{"recipe": RECIPE} | options))


def stored(cache):
    return sorted(cache.folder.glob(f"*{SUFFIX}"))


def size_of(cache):
    return sum(path.stat().st_size for path in stored(cache))


@pytest.mark.parametrize("format", FORMATS)
def test_the_filling_epoch_equals_later_ones_which_read_no_file(source, cache, reads, format):
    filling = pixels(source, cache(format), num_workers=1)
    assert torch.equal(pixels(source, cache(format)), filling)
    assert reads == []


def test_tiled_changes_no_pixel_and_adds_at_most_a_tenth(source, cache):
    for seed in range(6):
        assert torch.equal(pixels(source, cache("tiled"), seed=seed), pixels(source, seed=seed))
    assert 1.02 < size_of(cache()) / sum(path.stat().st_size for path in source.glob("train/*/*")) <= 1.1


@pytest.mark.real_data
def test_tiled_changes_no_pixel_of_real_photos_or_odd_files(real_data, cache):
    for folder in ("flowers/val", "odd-images/exif-orientation", "odd-images/jpegsuite"):
        options = {"source": {"train": real_data / folder}, "on_error": "skip", "max_skip_fraction": 1.0}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FastloadWarning)
            filling, filled, uncached = (pixels(cache=each, **options) for each in (cache("tiled"),) * 2 + (None,))
        assert torch.equal(filling, uncached)
        assert torch.equal(filled, uncached)


@pytest.mark.parametrize(("format", "tolerance"), [("raw", 0.7), ("jpeg", 6)])
def test_capped_formats_hold_the_upright_image_at_the_short_side(source, cache, format, tolerance):
    options = {"transform": np.array, "batch_size": 1}
    for batch, whole in zip(load_all(source, cache=cache(format), **options), load_all(source, **options), strict=True):
        ours, original = batch.images[0].numpy(), Image.fromarray(whole.images[0].numpy())
        assert min(ours.shape[:2]) == min(96, *original.size)
        expected = np.asarray(original.resize(ours.shape[1::-1], Image.Resampling.BICUBIC))
        assert np.abs(ours.astype(int) - expected).mean() < tolerance


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("geometry", [{}, {"size": (40, 64), "crop_mode": "border", "interpolation": "bicubic"}])
def test_evaluation_is_cached_exactly(source, cache, reads, format, geometry):
    recipe = ImageRecipe(**{"size": 48} | geometry)
    uncached, filling = (pixels(source, each, "val", recipe=recipe) for each in (None, cache(format)))
    reads.clear()
    assert torch.equal(filling, uncached)
    assert torch.equal(pixels(source, cache(format), "val", recipe=recipe), uncached)
    assert reads == []


@pytest.mark.parametrize("backend", ["pytorch", "torch-gpu", pytest.param("dali-cpu", marks=pytest.mark.dali)])
def test_other_backends_share_the_capped_formats_and_refuse_tiled(source, cache, backend):
    for format in ("raw", "jpeg"):
        assert (
            grey_level_errors(pixels(source, cache(format), backend=backend), pixels(source, cache(format))).max() < 1
        )
    assert torch.equal(pixels(source, cache(), "val", backend=backend), pixels(source, None, "val", backend=backend))
    with pytest.raises(FastloadError, match=f"{backend}' cannot use a 'tiled' cache.*'cpu'"):
        pixels(source, cache("tiled"), backend=backend)


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_changed_file_is_noticed_even_with_its_old_size_and_time(tmp_path, cache, reads, split):
    (folder := tmp_path / split).mkdir()
    for name in "abcdefgh":
        Image.new("RGB", (60, 60), (10, 10, 10)).save(folder / f"{name}.bmp")
    pixels({split: folder}, cache(), split)
    before = (folder / "c.bmp").stat()
    time.sleep(0.02)  # File times are coarse.
    Image.new("RGB", (60, 60), (200, 200, 200)).save(folder / "c.bmp")
    os.utime(folder / "c.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    reads.clear()
    assert sorted(pixels({split: folder}, cache(), split)[:, 0, 0, 0].tolist()) == [10] * 7 + [200]
    assert reads == [str(folder / "c.bmp")]


def test_a_file_may_be_mended_between_filling_and_the_run(source, cache):
    (path := source / "train" / "cat" / "lossless.png").write_bytes(b"broken")
    data = ImageDataModule(source, recipe=RECIPE, cache=cache(), num_workers=0)
    data.describe()
    assert [error.path for error in data.fill_cache(progress=False)["train"].bad] == [str(path)]
    time.sleep(0.02)
    photo(150, 200).save(path)
    time.sleep(0.02)
    assert str(path) in next(iter(data.train_dataloader())).paths
    data.teardown()


def test_a_changed_setting_is_noticed(source, cache, tmp_path):
    changes = [
        ({}, {}),
        ({"short_side": 64}, {}),
        ({"quality": 40}, {}),
        ({}, {"exif": False}),
        ({}, {"crop_pct": 0.6}),
    ]
    for number, (of_cache, of_recipe) in enumerate(changes):
        fresh = ImageCache("jpeg", tmp_path / str(number), **{"short_side": 96} | of_cache)
        for split in ("train", "val"):
            ours, expected = (
                pixels(source, each, split, recipe=ImageRecipe(48, **of_recipe))
                for each in (cache("jpeg", **of_cache), fresh)
            )
            assert torch.equal(ours, expected)


@pytest.mark.parametrize("format", FORMATS)
def test_damage_anywhere_yields_no_wrong_pixel_and_is_repaired(source, cache, reads, format):
    expected, generator = pixels(source, cache(format)), np.random.default_rng(0)
    for round in range(12):
        (path,) = stored(cache())
        content = np.fromfile(path, np.uint8)
        reach = 12 * 24 if round % 3 == 0 else len(content)  # The index, or anywhere.
        content[generator.integers(0, reach, 3)] ^= generator.integers(1, 256, 3, np.uint8)
        path.unlink()
        content[: generator.integers(len(content)) if round % 4 == 3 else None].tofile(path)
        assert torch.equal(pixels(source, cache(format)), expected)
    pixels(source, cache(format))
    reads.clear()
    assert torch.equal(pixels(source, cache(format)), expected)
    assert reads == []


def test_it_serves_what_fits_its_budget_and_says_so(source, cache, reads, tmp_path):
    expected, small = pixels(source, ImageCache("raw", tmp_path / "roomy", 96)), cache(max_gb=150e-6)
    for _ in range(2):
        reads.clear()
        with pytest.warns(FastloadWarning, match="budget of 0.00015 GB") as caught:
            assert torch.equal(pixels(source, small), expected)
    assert len(caught) == 1
    assert 0 < len(reads) < 12
    assert 100_000 < size_of(small) <= 150_000


def test_long_unused_data_makes_way_but_other_data_stays(source, cache):
    pixels(source, cache())
    pixels(source, cache(short_side=95))
    full, (old, recent) = size_of(cache()), stored(cache())
    os.utime(old, (0, time.time() - (IMAGE_RULES.protected_days + 1) * 86400))
    pixels(source, cache(short_side=90, max_gb=full / 1e9))
    assert (old.exists(), recent.exists(), len(stored(cache()))) == (False, True, 2)


def test_a_disk_that_takes_no_more_costs_no_pixel(source, cache, tmp_path):
    expected = pixels(source, ImageCache("raw", tmp_path / "roomy", 96))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    data = ImageDataModule(source, cache=cache(), recipe=RECIPE, batch_size=8, num_workers=0)
    loader = data.train_dataloader()
    with pytest.warns(FastloadWarning, match="cannot be written"):  # noqa: PT031
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        try:
            batches = list(loader)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    data.teardown()
    assert torch.equal(joined(batches), expected)
    assert torch.equal(pixels(source, cache()), expected)


@pytest.mark.filterwarnings("ignore::lightning_fastload.FastloadWarning")
def test_two_jobs_at_once_and_a_kill_while_filling_yield_no_wrong_pixel(source, cache, tmp_path):
    for copy in range(8):
        shutil.copytree(source / "val" / "cat", source / "train" / "cat" / str(copy))
    alone = ImageCache("raw", tmp_path / "alone", 96)
    expected = pixels(source, alone)
    jobs = [ImageDataModule(source, cache=cache(), recipe=RECIPE, batch_size=8, num_workers=1) for _ in range(2)]
    loaders, seen = [job.train_dataloader() for job in jobs], []
    for step, pair in enumerate(zip(*loaders, strict=True)):
        seen.append(pair)
        if step == 2:
            os.kill(loaders[0].telemetry.worker_pids()[0], signal.SIGKILL)
    for job, batches in zip(jobs, zip(*seen, strict=True), strict=True):
        job.teardown()
        assert torch.equal(joined(batches), expected)
    assert torch.equal(pixels(source, cache()), expected)
    assert size_of(cache()) < 1.25 * size_of(alone)


@pytest.mark.parametrize("format", FORMATS)
def test_a_bad_or_vanished_file_is_still_named(source, cache, format):
    data = ImageDataModule(source, cache=cache(format), recipe=RECIPE, num_workers=0)
    loader = data.train_dataloader()
    list(loader)
    for damage in (lambda path: path.write_bytes(path.read_bytes()[:3000]), os.unlink):
        damage(source / "train" / "cat" / "large0.jpg")
        with pytest.raises(FastloadError, match=r"large0\.jpg"):
            list(loader)
    data.teardown()


def test_bad_options_are_refused_by_name(source, tmp_path):
    for name, options in {
        "format": {"format": "png"},
        "short_side": {"short_side": 0},
        "dir": {"dir": "s3://b"},
        "max_gb": {"max_gb": 0},
        "quality": {"quality": 101},
    }.items():
        with pytest.raises(FastloadError, match=name):
            ImageCache(**{"format": "raw"} | options)
    with pytest.raises(FastloadError, match="must be an ImageCache"):
        ImageDataModule(source, cache="tiled")
    (tmp_path / "file").touch()
    with pytest.raises(FastloadError, match=r"Cannot keep a cache in \S*file"):
        pixels(source, ImageCache("raw", tmp_path / "file"))


@pytest.mark.parametrize(("format", "option"), [("tiled", "short_side"), ("tiled", "quality"), ("raw", "quality")])
def test_an_option_of_another_format_draws_a_warning(format, option):
    with pytest.warns(FastloadWarning, match=f"{option} has no effect on a '{format}' cache"):
        ImageCache(format, **{option: 50})


def test_the_command_fills_what_training_reads_and_clears_only_its_own_files(source, cache, reads, capsys):
    place = ["--dir", str(cache().folder)]
    assert main(["cache", str(source), *place, "--format", "raw", "--short-side", "96", "--size", "48", "-j", "1"]) == 0
    assert "train: 12 of 12 images are cached\nval: 12 of 12" in capsys.readouterr().out
    pixels(source, cache(), "val")
    running = ImageDataModule(source, cache=cache(), recipe=RECIPE, num_workers=0)
    list(running.train_dataloader())
    assert reads == []
    (notes := cache().folder / "notes.txt").touch()
    assert main(["cache", "--clear", *place]) == 0
    assert ([path.name[:6] for path in stored(cache())], notes.exists()) == (["v1-raw"], True)
    running.teardown()
