import pickle
import struct
import tracemalloc
import zipfile

import pytest

from lightning_fastload import Manifest
from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.sources.storage import base
from tests.sources.helpers import catalog_of, no_warnings, parquet_bytes, put, samples, shard_bytes, zip_bytes

pytestmark = no_warnings

LAYOUTS = {
    "splits": {name: name for name in ("val/b/1.jpg", "train/b/é.JPG", "train/a/x/1.png", "train/a-b/1.jpg")},
    "classes": {"b/1.jpg": "1", "a/1.jpg": "2", "__MACOSX/a/._1.jpg": "", "a/.DS_Store": "", "README.md": ""},
    "flat": {"2.jpg": "2", "1.jpg": "1"},
    "metadata": {"1.jpg": "1", "2.jpg": "2", "metadata.csv": "file_name,label\n2.jpg,x\n1.jpg,y\n"},
    "numbered lists": {"images/x/1.jpg": "1", "images/y/2.jpg": "2", "images.txt": "1 x/1.jpg\n2 y/2.jpg\n"}
    | {"classes.txt": "1 a\n2 b\n", "image_class_labels.txt": "1 2\n2 1\n", "train_test_split.txt": "1 1\n2 0\n"},
    "shards": {"train-0.tar": shard_bytes(a=0, b=1), "val-0.tar": shard_bytes(c=1)},
    "parquet": {"data/train-0.parquet": parquet_bytes(["a" * 70_000, "b"], {"label": [1, 0]}, compression="none")},
}


def everything(catalog):
    return catalog.classes, {
        split: (samples(catalog, split), each.fingerprint) for split, each in catalog.splits.items()
    }


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_archive_reads_like_its_folder(tmp_path, monkeypatch, layout, compression):
    files = LAYOUTS[layout]
    expected = everything(catalog_of(put(tmp_path / "folder", files)))
    put(tmp_path, {"bare.zip": zip_bytes(files, compression)})
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 4)
        put(tmp_path, {"set.zip": zip_bytes({f"set/{name}": each for name, each in files.items()}, compression)})
    assert b"PK\x06\x06" in (tmp_path / "set.zip").read_bytes()
    for source in ("bare.zip", "set.zip", "set.zip/set"):
        assert everything(pickle.loads(pickle.dumps(catalog_of(tmp_path / source)))) == expected


def test_manifests_within_and_beside_an_archive(tmp_path, web):
    table = "path,label\nimg/2.jpg,x\nimg/gone.jpg,x\nimg\\e\u0301.jpg,y\n"
    put(tmp_path, {"m.csv": table, "a.zip": zip_bytes({"img/é.jpg": "1", "img/2.jpg": "2", "m.csv": table})})
    url = web.put({"a.zip": (tmp_path / "a.zip").read_bytes()})
    for source in (tmp_path / "a.zip/m.csv", Manifest(tmp_path / "m.csv", root="a.zip"), f"{url}/a.zip/m.csv"):
        two, gone, one = catalog_of(source).splits["train"].files.read_many(range(3))
        assert (one, two, gone.reason) == (b"1", b"2", "the archive has no such member")
    assert samples(catalog_of({"predict": f"{url}/a.zip/img?sig=1"}), "predict") == [("2", -1), ("1", -1)]


def test_names_lead_nowhere(tmp_path, cache):
    names = ["../../a/1.jpg", "/a/2.jpg", "b\\3.jpg", "b/XX.jpg"]
    # Without the flag for UTF-8, as macOS writes it.
    content = zip_bytes(dict.fromkeys(names, "x"), zipfile.ZIP_DEFLATED).replace(b"XX", "é".encode())
    files = catalog_of(put(tmp_path / "x/y", {"a.zip": content}) / "a.zip").splits["train"].files
    paths = [files.path(row).partition("a.zip/")[2] for row in range(4)]
    assert (paths, list(files.read_many(range(4)))) == (["a/1.jpg", "a/2.jpg", "b/3.jpg", "b/é.jpg"], [b"x"] * 4)
    assert not [*tmp_path.rglob("*.jpg"), *cache.rglob("*.jpg")]


def with_central(content, offset, form, value):
    """Changes a field of the first member's entry in the directory."""
    changed = bytearray(content)
    struct.pack_into(form, changed, content.index(b"PK\x01\x02") + offset, value)
    return bytes(changed)


GOOD = zip_bytes({"1.jpg": "one" * 10, "2.jpg": "two"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD[:-30], "truncated"),
        (b"", "no zip file"),
        (GOOD[20:], "truncated or damaged"),
        (with_central(GOOD, 8, "<H", 1), "encrypted"),
        (with_central(GOOD, 20, "<I", 60), "1.jpg overlaps another member"),
        (zip_bytes({"1.jpg": "x"}, zipfile.ZIP_BZIP2), "1.jpg is packed with bzip2"),
        (GOOD.replace(b"2.jpg", b"1.jpg"), "holds 1.jpg twice"),
        (zip_bytes({"1.heic": ""}), r"It holds 1 \.heic"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archives_are_named(tmp_path, content, message):
    with pytest.raises(DataError, match=f"a.zip.*{message}"):
        catalog_of(put(tmp_path, {"a.zip": content}) / "a.zip")


def test_a_fetched_member_keeps_to_the_limit(web, monkeypatch):
    url = web.put({"a.zip": zip_bytes({"1.jpg": bytes(9000), "2.jpg": "two"}, zipfile.ZIP_DEFLATED)})
    files = catalog_of(f"{url}/a.zip").splits["train"].files
    files.members()[0].lease(0)
    monkeypatch.setattr(base, "LARGEST_FILE_BYTES", 8000)
    large, two = files.read_many(range(2))
    assert ("the limit for one file" in large.reason, two) == (True, b"two")


def test_a_bad_member_is_a_bad_file_and_is_never_unpacked_far(tmp_path, monkeypatch):
    bomb = zip_bytes({"1.jpg": bytes(20 << 20)}, zipfile.ZIP_DEFLATED)
    monkeypatch.setattr(base, "LARGEST_FILE_BYTES", 1 << 20)
    for content, message in [
        (bomb, "the limit for one file"),
        (with_central(bomb, 24, "<I", 100), "does not unpack to the 100 bytes"),
        (GOOD.replace(b"oneone", b"onetwo"), "checksum"),
        (b"XX" + GOOD[2:], "damaged where it should lie"),
    ]:
        files = catalog_of(put(tmp_path, {"a.zip": content}) / "a.zip").splits["train"].files
        tracemalloc.start()
        try:
            with pytest.raises(BadFileError, match=f"a.zip/1.jpg: .*{message}"):
                files.read(0)
            assert tracemalloc.get_traced_memory()[1] < 1 << 20
        finally:
            tracemalloc.stop()
