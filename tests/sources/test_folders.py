import os
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_fastload.core.errors import BadFileError, ConfigError, DataError, FastloadWarning
from lightning_fastload.sources.labelling.holdout import hold_out
from lightning_fastload.sources.storage import base as storage
from tests.sources.helpers import catalog_of, make_files, samples

pytestmark = pytest.mark.filterwarnings("error::lightning_fastload.core.errors.FastloadWarning")


def test_order_and_classes_are_torchvisions(tmp_path):
    from torchvision.datasets import ImageFolder

    names = ["a/z.jpg", "a/B.JPG", "a/b/1.png", "a/b c/1.png", "a/b/c/0.jpeg", "a-b/1.jpg", "a b/1.jpg", "Z/1.jpg"]
    make_files(
        tmp_path, *names, "10/1.jpg", "2/1.jpg", "猫/é.jpg", os.fsdecode(b"a/\xe9.jpg"), "a/x.jpg/1.jpg", "a/n.md"
    )
    catalog, reference = catalog_of(tmp_path), ImageFolder(tmp_path)
    assert catalog.classes == reference.classes
    assert [(str(tmp_path / name), target) for name, target in samples(catalog)] == reference.samples


@pytest.mark.real_data
def test_flowers(real_data):
    catalog = catalog_of(real_data / "flowers")
    assert {name: len(split) for name, split in catalog.splits.items()} == {"train": 650, "val": 200}
    assert catalog.classes == ["daisy", "dandelion", "roses", "sunflowers", "tulips"]


@pytest.mark.parametrize("val", ["val", "Valid", "VALIDATION"])
def test_one_class_map_serves_all_splits(tmp_path, val):
    make_files(
        tmp_path, "Train/a/1.jpg", "Train/b/1.jpg", f"{val}/b/1.jpg", "test/1.jpg", "predict/x/y/1.jpg", "doc/1.jpg"
    )
    (tmp_path / val / "a").mkdir()
    catalog = catalog_of(tmp_path)
    assert catalog.classes == ["a", "b"]
    targets = {name: split.targets.tolist() for name, split in catalog.splits.items()}
    assert targets == {"train": [0, 1], "val": [1], "test": [-1], "predict": [-1]}
    reordered = catalog_of(tmp_path, classes=["c", "b", "a"])
    assert samples(reordered) == [("Train/a/1.jpg", 2), ("Train/b/1.jpg", 1)]


def test_accents_match_however_they_are_stored(tmp_path):
    assert samples(catalog_of(make_files(tmp_path, "e\u0301/1.jpg"), classes=["a", "\u00e9"]))[0][1] == 1


def test_litter_changes_nothing(tmp_path):
    before = catalog_of(make_files(tmp_path, "train/a/1.jpg", "train/b/1.jpg"))
    litter = ["__MACOSX/a/._1.jpg", "a/._1.jpg", "a/Thumbs.db", ".ipynb_checkpoints/1.jpg", "b/.old/2.jpg", ".DS_Store"]
    after = catalog_of(make_files(tmp_path, *(f"train/{name}" for name in litter), "__MACOSX/train/a/1.jpg"))
    assert (after.classes, samples(after)) == (before.classes, samples(before))


def test_links_are_followed_but_loops_are_not(tmp_path):
    make_files(tmp_path, "set/train/a/1.jpg", "set/train/b/1.jpg", "set/val/a/1.jpg", "far/c/1.jpg", "far/2.jpg")
    links = {
        "c": "../../far/c",
        "a/2.jpg": "../../../far/2.jpg",
        "a/here": ".",
        "a/top": "../..",
        "a/itself": "itself",
        "a/other": "../b",
        "b/other": "../a",
        "c/back": tmp_path / "set/train",
    }
    for name, target in links.items():
        (tmp_path / "set/train" / name).symlink_to(target)
    expected = [("set/train/a/1.jpg", 0), ("far/2.jpg", 0), ("set/train/b/1.jpg", 1), ("far/c/1.jpg", 2)]
    assert samples(catalog_of(tmp_path / "set")) == expected


def test_a_dangling_link_is_reported(tmp_path):
    (make_files(tmp_path, "a/1.jpg") / "b").symlink_to("unmounted")
    with pytest.warns(FastloadWarning, match="b leads nowhere"):
        assert catalog_of(tmp_path).classes == ["a"]


def test_flat_and_predict_folders_are_unlabelled(tmp_path):
    make_files(tmp_path, "flat/2.jpg", "flat/1.jpg", "flat/notes/n.txt", "new/1.jpg", "new/train/x/2.jpg")
    flat, new = catalog_of(tmp_path / "flat"), catalog_of({"predict": tmp_path / "new"})
    assert (flat.classes, samples(flat)) == ([], [("flat/1.jpg", -1), ("flat/2.jpg", -1)])
    assert (new.classes, samples(new, "predict")) == ([], [("new/1.jpg", -1), ("new/train/x/2.jpg", -1)])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "data does not exist"),
        (["notes.txt"], "data holds no .tar shard and no file with one of these suffixes: .jpeg"),
        (["train/a/1.jpg", "val/a/n.txt"], "val holds no"),
        (["a/1.jpg", "b/n.txt"], "class folder .*b holds no sample"),
        (["train/a/1.jpg", "val/b/1.jpg"], "val/b/1.jpg: the val split has classes that the train split does not have"),
        (["train/a/1.jpg", "val/a/1.jpg", "valid/a/1.jpg"], "Both .* could be the val split"),
        (["bus/1.jpg", "train/1.jpg"], "could be the train split, or a class like 'bus'"),
        (["1.jpg", "2.jpg", "thumbs/1.jpg"], "also 2 files outside them"),
    ],
)
def test_bad_layouts_are_named(tmp_path, names, message):
    with pytest.raises(DataError, match=message):
        catalog_of(make_files(tmp_path / "data", *names))


@pytest.mark.parametrize(
    ("names", "message", "count"),
    [
        (["preview.jpg", "a/1.jpg", "b/1.jpg"], "left out: preview.jpg", 2),
        (["set/a/1.jpg", "set/b/1.jpg"], "Did you mean to pass .*set", 2),
        (["train/a/1.jpg", "val/1.jpg"], "val split has no labels", 1),
        (["seg_train/a/1.jpg", "seg_test/a/1.jpg"], "'seg_train' and 'seg_test' are taken as classes", 2),
        (["bus/red/1.jpg", "train/red/1.jpg"], "or a class like 'bus' .* taken as a split", 1),
    ],
)
def test_doubtful_layouts_warn(tmp_path, names, message, count):
    with pytest.warns(FastloadWarning, match=message):
        assert len(catalog_of(make_files(tmp_path, *names)).splits["train"]) == count


def test_a_class_may_be_called_train(tmp_path):
    make_files(tmp_path, "bus/1.jpg", "train/1.jpg")
    for catalog in (catalog_of({"train": tmp_path}), catalog_of(tmp_path, classes=["bus", "train"])):
        assert samples(catalog) == [("bus/1.jpg", 0), ("train/1.jpg", 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"val_split": 0.2}, "there is a val split already"),
        ({"val_split": 20}, "between 0 and 1"),
        ({"classes": "ab"}, "must be a list"),
        ({"classes": ["a", "a"]}, "more than once"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(ConfigError, match=message):
        catalog_of(make_files(tmp_path, "train/a/1.jpg", "val/a/1.jpg"), **options)


@pytest.mark.parametrize(
    "source", [None, 3, "", "a::b://c", [], ["a.csv"], {"train": {"val": "x"}}, {"path": "a", "typo": 1}]
)
def test_bad_sources(source):
    with pytest.raises(ConfigError):
        catalog_of(source)


def test_val_split_is_stratified_and_moves_with_the_data(tmp_path):
    sizes = {"a": 50, "b": 10, "c": 2, "d": 1}
    names = [f"{name}/{number:02}.jpg" for name, size in sizes.items() for number in range(size)]
    catalog = catalog_of(make_files(tmp_path / "here", *names), val_split=0.2)
    assert np.bincount(catalog.splits["val"].targets, minlength=4).tolist() == [10, 2, 1, 0]
    assert sorted(name for split in catalog.splits for name, _ in samples(catalog, split)) == names
    # Pinned, because a checkpoint from an earlier release must not be validated on its own training samples.
    assert [name for name, target in samples(catalog, "val") if target in (1, 2)] == [
        "b/02.jpg",
        "b/09.jpg",
        "c/01.jpg",
    ]
    moved = catalog_of(shutil.move(tmp_path / "here", tmp_path / "there"), val_split=0.2)
    assert [s.fingerprint for s in moved.splits.values()] == [s.fingerprint for s in catalog.splits.values()]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(-1, 6), min_size=1, max_size=200), st.floats(0.001, 0.999))
def test_every_class_of_two_is_on_both_sides(labels, share):
    targets = np.array(labels)
    held = hold_out(np.arange(len(labels), dtype=np.uint32), targets, "class", share)
    for label in set(labels):
        size, taken = labels.count(label), held[targets == label].sum()
        assert (taken == 0) if size == 1 else (0 < taken < size and abs(taken - size * share) < 1)


def test_the_fingerprint_follows_names_and_targets(tmp_path):
    def fingerprint(**options):
        return catalog_of(tmp_path, **options).splits["train"].fingerprint

    make_files(tmp_path, "a/1.jpg", "b/1.jpg")
    seen = {fingerprint(), fingerprint(classes=["b", "a"])}
    (tmp_path / "a/1.jpg").rename(tmp_path / "a/2.jpg")
    assert len(seen | {fingerprint()}) == 3


def test_unreadable_files_are_named_one_by_one(tmp_path, monkeypatch):
    make_files(tmp_path, "1.jpg", "2.jpg", "3-is-too-large.jpg")
    os.mkfifo(tmp_path / "4.jpg")
    files = catalog_of(tmp_path).splits["train"].files
    (tmp_path / "2.jpg").unlink()
    monkeypatch.setattr(storage, "LARGEST_FILE_BYTES", 10)
    good, *bad = files.read_many(range(4))
    assert good == b"1.jpg"
    for index, (error, reason) in enumerate(zip(bad, ["No such file", "limit", "not a regular"], strict=True), 1):
        assert isinstance(error, BadFileError)
        assert error.path == files.path(index)
        assert reason in error.reason


def test_the_stamp_follows_the_content(tmp_path):
    files = catalog_of(make_files(tmp_path, "1.jpg")).splits["train"].files
    before = files.stamp(0)
    assert files.stamp(0) == before
    (tmp_path / "1.jpg").write_bytes(b"longer")
    assert files.stamp(0) != before
