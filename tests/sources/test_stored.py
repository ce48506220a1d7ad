"""What earlier releases left in caches and checkpoints. Never write a folder in `stored` again: add one."""

import os
import shutil
from pathlib import Path

import pytest

from lightning_fastload import Manifest
from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.sources.formats.manifests import format as manifest
from tests.sources.helpers import SUFFIXES, catalog_of, fields_of, make_files, samples, shard_bytes

STORED = Path(__file__).parent / "stored" / "v1"
NAMES = ["cat/1.jpg", "cat/deep/2.png", "dög/3.jpg"]
MANIFEST = (
    "path,label,split,age,tags\ncat/1.jpg,cat,train,0.5,a;b\ndög/3.jpg,dög,train,2,b\ncat/deep/2.png,cat,val,1,\n"
)
SHARD = shard_bytes(x=1, y=0)


@pytest.fixture
def stored(cache):
    shutil.copytree(STORED, cache, copy_function=shutil.copyfile, dirs_exist_ok=True)  # Old times would expire.


@pytest.fixture
def bucket(s3, monkeypatch):
    """An object's name and ETag are the same everywhere, so the stored entries for it are current."""
    monkeypatch.setattr(manifest, "SMALLEST_CACHED_BYTES", 0)
    s3.bucket = "stored"
    s3.client.create_bucket(Bucket=s3.bucket)
    s3.put_names(*NAMES)
    s3.put({"m.csv": MANIFEST, "s.tar": SHARD})
    s3.downloads()
    return s3


def test_a_stored_listing_is_used(stored, settled, tmp_path, monkeypatch):
    entry = IndexCache("folder", "/data", 1, sorted(SUFFIXES)).load()
    assert entry.notes == {"folders": ["", "cat", "cat/deep", "dög"], "loops": {}, "listed_at": 0, "host": "node"}
    assert list(entry.arrays) == ["names", "offsets", "hashes", "counts", "stamps"]
    # Only the folders' stamps belong to one disk, so they are taken from this one.
    catalog_of(make_files(tmp_path, *NAMES))
    here = IndexCache("folder", str(tmp_path), tmp_path.stat().st_ino, sorted(SUFFIXES))
    here.store(Entry(entry.notes, entry.arrays | {"stamps": here.load().arrays["stamps"]}))
    with monkeypatch.context() as patch:
        patch.delattr(os, "scandir")
        catalog = catalog_of({"train": tmp_path})
    assert (catalog.classes, samples(catalog)) == (["cat", "dög"], list(zip(NAMES, [0, 0, 1], strict=True)))
    assert catalog.splits["train"].fingerprint == "17c557d80bf7"


def test_a_stored_manifest_and_its_objects_need_no_download(stored, bucket):
    catalog = catalog_of("s3://stored/m.csv")
    assert catalog.classes == ["cat", "dög"]
    assert (samples(catalog), samples(catalog, "val")) == ([(NAMES[0], 0), (NAMES[2], 1)], [(NAMES[1], 0)])
    assert catalog.splits["train"].fingerprint == "41383255bda6"
    assert bucket.downloads() == []


def test_a_stored_shard_index_and_its_members_need_no_download(stored, bucket):
    catalog = catalog_of("s3://stored/s.tar")
    assert (catalog.classes, samples(catalog)) == (["0", "1"], [("x", 1), ("y", 0)])
    assert catalog.splits["train"].fingerprint == "91a763843e67"
    assert bucket.downloads() == []


@pytest.mark.parametrize(
    ("source", "options", "val_split", "fingerprints"),
    [
        ("", None, None, ["17c557d80bf7"]),
        ("", None, 0.5, ["267d2bae7851", "26390b9683fa"]),
        ("m.csv", {}, None, ["41383255bda6", "3f84d0a56d9f"]),
        ("m.csv", {"label_columns": "age"}, None, ["a7a8e2bcd77f", "ce8b017f8e20"]),
        ("m.csv", {"label_columns": "tags", "label_separator": ";"}, None, ["9ee555b93331", "3f84d0a56d9f"]),
        ("m.csv", {"label_columns": []}, None, ["964567e708c7", "daa38e2fe073"]),
        ("s.tar", None, None, ["91a763843e67"]),
    ],
)
def test_fingerprints_in_checkpoints_stay_valid(tmp_path, source, options, val_split, fingerprints):
    (make_files(tmp_path, *NAMES) / "m.csv").write_bytes(MANIFEST.encode())
    (tmp_path / "s.tar").write_bytes(SHARD)
    path = tmp_path / source
    catalog = catalog_of(path if options is None else Manifest(path, **options), val_split=val_split)
    assert [split.fingerprint for split in catalog.splits.values()] == fingerprints


def test_version_2_with_its_blocks_needs_no_download(cache, s3, monkeypatch):
    monkeypatch.setattr(manifest, "SMALLEST_CACHED_BYTES", 0)
    s3.bucket, stored = "stored2", STORED.with_name("v2")
    s3.client.create_bucket(Bucket=s3.bucket)
    url = s3.put({path.name: path.read_bytes() for path in (stored / "objects").iterdir()})
    shutil.copytree(stored / "cache", cache, copy_function=shutil.copyfile, dirs_exist_ok=True)
    s3.downloads()
    found = {}
    for name in ("a.tar", "a.zip", "a.zip/m.csv", "a.parquet"):
        catalog = catalog_of(f"{url}/{name}", fields=[] if name == "a.zip" else ["txt"])
        assert (catalog.classes, samples(catalog)) == (["cat", "dog"], [("one", 0), ("two", 1)])
        assert fields_of(catalog) == ({} if name == "a.zip" else {"txt": ["a", "b"]})
        found[name] = catalog.splits["train"].fingerprint
    assert found == {
        "a.tar": "64bcf81737cb",
        "a.zip": "aeca0732c348",
        "a.zip/m.csv": "aeca0732c348",
        "a.parquet": "d18365cc8677",
    }
    # Parquet's footer names its columns, and is read at each start.
    assert {request.rpartition("/")[2] for request in s3.downloads()} <= {"a.parquet"}
    assert sorted(path.name for path in cache.rglob("*") if path.is_file() and path.stat().st_size) == sorted(
        path.name for path in (stored / "cache").rglob("*") if path.is_file()
    )
