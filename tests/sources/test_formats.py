"""Formats that another package adds."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.sources.files import Files
from lightning_fastload.sources.formats.base import SourceFormat
from lightning_fastload.sources.part import Part
from lightning_fastload.tables.labels import Labels
from tests.sources.helpers import catalog_of, make_files, samples, shard_bytes

NAMES = ["images/1.jpg", "images/2.jpg", "images/3.jpg", "images/4.jpg"]


class IndexedFolder(SourceFormat):
    """A folder whose index.json maps each split to its files' labels."""

    def recognises(self, source):
        return source.is_folder and source.storage.find(f"{source.path}/index.json") is not None

    def read(self, source):
        index = json.loads(source.storage.read(f"{source.path}/index.json", 0, 1000))
        return {split: Part.of(source.files(labels), labels, labels.values()) for split, labels in index.items()}


class Letters(Files):
    def __init__(self, storage, location, count):
        self.storage, self.location, self.count = storage, location, count

    def __len__(self):
        return self.count

    def path(self, index):
        return f"{self.location}/{index}"

    def read(self, index):
        return self.storage.read(self.location, index, 1)


class LetterFile(SourceFormat):
    """Each byte of the file is a sample, and its position is a quantity."""

    def recognises(self, source):
        return source.is_file and source.path.endswith(".letters")

    def read(self, source):
        count = source.status.size
        labels = Labels(np.arange(count, dtype=np.float32)[:, None], ["place"], "regression", are_columns=True)
        return {"train": Part.of(Letters(source.storage, source.path, count), map(str, range(count)), labels)}


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    def install(**targets):
        folder = tmp_path_factory.mktemp("site") / "formats-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text("Name: formats\nVersion: 1.0\n")
        lines = [f"{name} = {target}" for name, target in targets.items()]
        (folder / "entry_points.txt").write_text("\n".join(["[lightning_fastload.source_formats]", *lines]))
        monkeypatch.syspath_prepend(folder.parent)

    return install


@pytest.fixture
def indexed(tmp_path, install):
    install(indexed=f"{__name__}:IndexedFolder", letters=f"{__name__}:LetterFile")

    def indexed(**splits):
        index = {split: dict(zip(NAMES, labels, strict=False)) for split, labels in splits.items()}
        (make_files(tmp_path, *NAMES) / "index.json").write_text(json.dumps(index))
        return tmp_path

    return indexed


def test_an_added_format_is_asked_before_ours(indexed):
    catalog = catalog_of(indexed(train=["dog", "cat"], validation=["dog"]))
    assert catalog.classes == ["cat", "dog"]
    assert (samples(catalog), samples(catalog, "val")) == ([(NAMES[0], 1), (NAMES[1], 0)], [(NAMES[0], 1)])


def test_ours_read_what_it_does_not_recognise(indexed, tmp_path):
    (make_files(tmp_path, *NAMES) / "m.csv").write_text(f"path,label\n{NAMES[0]},cat\n")
    (tmp_path / "s.tar").write_bytes(shard_bytes(x=1))
    classes = [catalog_of(tmp_path / name).classes for name in ("", "m.csv", "s.tar")]
    assert classes == [["images"], ["cat"], ["0", "1"]]


def test_classes_splits_and_val_split_work_on_an_added_format(indexed):
    root = indexed(train=[2, 0, 2, 0])
    catalog = catalog_of(root, val_split=0.5, classes=["a", "b", "c"])
    assert [sorted(split.targets) for split in catalog.splits.values()] == [[0, 2], [0, 2]]
    assert samples(catalog_of({"test": root}), "test") == list(zip(NAMES, [2, 0, 2, 0], strict=True))
    assert catalog_of({"predict": root}).splits["predict"].targets.tolist() == [-1] * 4
    assert catalog_of(indexed(train=["2", "10"])).classes == ["10", "2"]
    assert samples(catalog_of({"val": indexed(train=[0], val=[1])}), "val") == [(NAMES[0], 1)]


def test_samples_within_one_file_with_numbers_as_targets(indexed, tmp_path):
    (tmp_path / "a.letters").write_text("xyz")
    catalog = pickle.loads(pickle.dumps(catalog_of(tmp_path / "a.letters")))
    assert (catalog.target_kind, samples(catalog)) == ("regression", [("x", [0]), ("y", [1]), ("z", [2])])


def test_what_an_added_format_gives_is_checked(indexed):
    with pytest.raises(DataError, match="has no test split, only train, val"):
        catalog_of({"test": indexed(train=[0], val=[1])})
    with pytest.raises(DataError, match="read as the format 'indexed', has no sample in its val split"):
        catalog_of(indexed(train=[0], val=[]))
    with pytest.raises(ConfigError, match="Unknown split 'dev'"):
        catalog_of(indexed(train=[0], dev=[1]))
    with pytest.raises(DataError, match=r"2\.jpg has no label"):
        catalog_of(indexed(train=[0, None]))
    with pytest.raises(DataError, match="3 files come with 3 names and 2 labels"):
        Part.of(Letters(None, "", 3), "abc", [0, 1])


def test_a_format_that_cannot_be_imported_is_mentioned_and_passed_over(install, tmp_path):
    install(broken="no_such_module:Format", folder="no_such_module:Format")
    with pytest.warns(FastloadWarning, match="Source format 'broken' .* cannot be imported"):
        assert catalog_of(make_files(tmp_path, *NAMES)).classes == ["images"]


def test_an_entry_point_that_is_no_format_is_named(install, tmp_path):
    install(wrong="json:loads")
    with pytest.raises(ConfigError, match=r"source format 'wrong' is .* no subclass of SourceFormat"):
        catalog_of(tmp_path)


def test_a_missing_driver_gives_its_pip_command():
    code = """
import sys
from lightning_fastload.sources.storage import resolve
sys.modules.update(dict.fromkeys(["s3fs", "gcsfs", "huggingface_hub"]))
for protocol in ("s3", "gs", "hf"):
    try:
        resolve(f"{protocol}://bucket/images")
    except RuntimeError as error:
        print(str(error).partition("installed: ")[2])
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert printed == [f"pip install {name}" for name in ("'lightning-fastload[s3]'", "gcsfs", "huggingface_hub")]
