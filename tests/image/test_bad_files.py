import io
import shutil
import struct
import tracemalloc
import zlib

import pytest
import torch
from PIL import ImageFile

from lightning_fastload import FastloadError, ImageDataModule, ImageRecipe
from tests.support.images import IMAGE_BACKENDS, grey_level_errors, joined, load_all, photo, write_photos
from tests.support.trainers import device_for

SMALL = ImageRecipe(32, dtype="uint8")


def encoded(kind):
    file = io.BytesIO()
    photo(80, 60).save(file, kind)
    return file.getvalue()


def with_impossible_huffman_table(jpeg):
    """The header looks fine, so only decoding shows the damage."""
    start = jpeg.index(b"\xff\xc4") + 5
    return jpeg[:start] + b"\x0c" + bytes(15) + jpeg[start + 16 :]


def claiming_size(kind, side):
    data = encoded(kind)
    if kind == "JPEG":
        start = data.index(b"\xff\xc0") + 5
        return data[:start] + struct.pack(">HH", side, side) + data[start + 4 :]
    chunk = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]


DAMAGE = {
    "empty": b"",
    "text": b"<html>404</html>",
    "truncated jpeg": encoded("JPEG")[:-300],
    "truncated png": encoded("PNG")[:-3000],
    "undecodable": with_impossible_huffman_table(encoded("JPEG")),
}


@pytest.fixture
def spoil(photos, tmp_path):
    def spoil(split, contents):
        root = shutil.copytree(photos, tmp_path / "data")
        paths = sorted((root / split).rglob("*.jpg"))[1 :: 2 if len(contents) < 6 else 1]
        for path, content in zip(paths, contents, strict=False):
            path.write_bytes(content)
        return root, {str(path) for path in paths[: len(contents)]}

    return spoil


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_raises_with_its_path(spoil, backend, damage):
    root, (path,) = spoil("train", [DAMAGE[damage]])
    with pytest.raises(FastloadError, match=path):
        load_all(root, backend=backend, recipe=SMALL)


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
def test_the_batches_before_a_bad_file_arrive(spoil, backend):
    root, _ = spoil("val", [b""])
    data = ImageDataModule(root, backend=backend, batch_size=1, num_workers=1, **device_for(backend))
    batches = iter(data.val_dataloader())
    assert next(batches).ids.tolist() == [0]
    with pytest.raises(FastloadError, match="empty"):
        next(batches)
    data.teardown()


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
def test_training_substitutes_the_same_samples_on_every_backend(spoil, photos, backend, caplog):
    root, bad = spoil("train", list(DAMAGE.values()))
    batches = load_all(root, backend=backend, recipe=SMALL, on_error="skip", num_workers=1)
    (message,) = [record.getMessage() for record in caplog.records if "skipped" in record.getMessage()]
    assert "skipped 5" in message
    assert all(path in message for path in bad)
    reference = load_all(root, backend="pytorch", recipe=SMALL, on_error="skip")
    assert [len(batch.ids) for batch in batches] == [8, 8, 6]
    assert [batch.paths for batch in batches] == [batch.paths for batch in reference]
    assert grey_level_errors(joined(batches), joined(reference)).max() < 2
    paths = [path for batch in batches for path in batch.paths]
    assert not bad & set(paths)
    assert [("cat", "dog", "owl")[target] for target in joined(batches, "targets")] == [p.split("/")[-2] for p in paths]
    assert (joined(batches, "ids") == joined(load_all(photos, recipe=SMALL), "ids")).sum() == 22 - 5


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
def test_evaluation_leaves_bad_files_out_and_says_so(spoil, photos, backend, caplog):
    root, bad = spoil("val", list(DAMAGE.values()))
    data = ImageDataModule(
        root, backend=backend, recipe=SMALL, on_error="skip", batch_size=4, num_workers=0, **device_for(backend)
    )
    loader = data.val_dataloader()
    batches = list(loader)
    ids = joined(batches, "ids")
    assert ids.tolist() == [0, 2, 4, 6, 8, 10, 11, 12, 13]
    assert set(loader.skipped) == bad
    assert "left out" in caplog.text
    intact = load_all(photos, "val", backend="pytorch", recipe=SMALL)
    assert grey_level_errors(joined(batches), joined(intact)[ids]).max() < 2
    assert torch.equal(joined(batches, "targets"), joined(intact, "targets")[ids])
    data.teardown()


def test_an_evaluation_batch_cannot_be_left_empty(spoil):
    root, (path,) = spoil("val", [b""])
    with pytest.raises(FastloadError, match=f"cannot be empty.*{path}"):
        load_all(root, "val", on_error="skip", batch_size=1)


@pytest.mark.parametrize(("bad", "options"), [(11, {}), (3, {"max_skip_fraction": 0.1})])
def test_too_many_skips_stop_the_run(spoil, bad, options):
    root, _ = spoil("train", [b""] * bad)
    with pytest.raises(FastloadError, match=f"{bad} files of the train split.*max_skip_fraction"):
        load_all(root, on_error="skip", recipe=SMALL, **options)


def test_a_file_that_vanishes_after_indexing_is_a_bad_file(spoil):
    root, _ = spoil("val", [])
    data = ImageDataModule(root, num_workers=0)
    loader = data.val_dataloader()
    (root / "val" / "cat" / "000.jpg").unlink()
    with pytest.raises(FastloadError, match=r"000\.jpg: No such file"):
        list(loader)


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
@pytest.mark.parametrize(("kind", "side"), [("JPEG", 60_000), ("PNG", 25_000), ("PNG", 1_000_000)])
def test_an_image_past_the_pixel_limit_is_refused_from_its_header(backend, kind, side, tmp_path):
    (tmp_path / "huge.jpg").write_bytes(claiming_size(kind, side))
    data = ImageDataModule(tmp_path, backend=backend, num_workers=0, **device_for(backend))
    loader = data.train_dataloader()
    tracemalloc.start()
    with pytest.raises(FastloadError, match=r"huge\.jpg.*limit.*500,000,000"):
        list(loader)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    data.teardown()
    assert peak < 20e6


def test_the_largest_cameras_are_within_the_limit():
    from lightning_fastload.image.decoding.encoded import EncodedImage

    assert EncodedImage.inspect("x.png", claiming_size("PNG", 20_000)).size == (20_000, 20_000)


def test_a_substitute_is_never_a_sample_of_weight_zero(tmp_path):
    (write_photos(tmp_path, 16, classes=["cat"]) / "cat" / "000.jpg").write_bytes(b"")
    batches = load_all(tmp_path, recipe=SMALL, on_error="skip", sample_weights=[9, 1, 1] + [0] * 13)
    assert set(joined(batches, "ids").tolist()) == {1, 2}


def test_pillows_switch_for_truncated_files_does_not_split_the_backends(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    bad = write_photos(tmp_path, 1) / "cat" / "000.jpg"
    bad.write_bytes(bad.read_bytes()[:-2000])
    with pytest.raises(FastloadError, match="truncated"):
        load_all(tmp_path, backend="pytorch")
    assert ImageFile.LOAD_TRUNCATED_IMAGES
