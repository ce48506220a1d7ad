import gzip
import pickle
import tarfile

import pytest

from lightning_fastload.core.errors import BadFileError, ConfigError, DataError, FastloadWarning
from lightning_fastload.sources.formats import shards
from lightning_fastload.sources.formats.containers import expand_braces
from tests.sources.helpers import catalog_of, make_files, output_of, samples, shard_bytes, start_python, tar_bytes

pytestmark = pytest.mark.filterwarnings("error::lightning_fastload.core.errors.FastloadWarning")


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "a.tar").write_bytes(tar_bytes(content) if isinstance(content, dict) else content)
        return catalog_of(tmp_path / "a.tar")

    return read


def test_every_way_to_name_shards(tmp_path):
    (tmp_path / "s-09.tar").write_bytes(shard_bytes(b=2, a=0))
    (tmp_path / "s-10.tar").write_bytes(shard_bytes(c=1))
    make_files(tmp_path, "s-09.json", "._s-09.tar", "preview.jpg")
    for source in ("", "s-*", "s-{09..10}.tar", "s-{09,10}.tar", "**/*.tar", ["s-09.tar", "s-1?.tar"]):
        catalog = catalog_of([tmp_path / name for name in source] if isinstance(source, list) else tmp_path / source)
        assert (catalog.classes, samples(catalog)) == (["0", "1", "2"], [("b", 2), ("a", 0), ("c", 1)])
    assert catalog.splits["train"].files.path(2) == f"{tmp_path}/s-10.tar/c.jpg"
    for source, message in (("s-{09..11}.tar", "s-11.tar does not exist"), ("t-*.tar", "No .tar shard matches")):
        with pytest.raises(DataError, match=message):
            catalog_of(tmp_path / source)
    with pytest.raises(ConfigError, match="more than once"):
        catalog_of([tmp_path / "s-09.tar", tmp_path / "*.tar"])


def test_braces():
    assert expand_braces("{a,b}-{9..10}{x}") == ["a-9{x}", "a-10{x}", "b-9{x}", "b-10{x}"]
    for pattern in ("{2..1}", "{0..99999999999}"):
        with pytest.raises(ConfigError, match="count upwards"):
            expand_braces(pattern)


@pytest.mark.parametrize("names", [("set-train-0.tar", "set-validation-0.tar"), ("train/0.tar", "val/0.tar")])
def test_names_of_shards_tell_their_split(tmp_path, names):
    make_files(tmp_path, *names)
    (tmp_path / names[0]).write_bytes(shard_bytes(a="cat", b="dog"))
    (tmp_path / names[1]).write_bytes(shard_bytes(c="dog"))
    for source in (tmp_path, tmp_path / "**/*.tar"):
        assert samples(catalog_of(source), "val") == [("c", 1)]
    (tmp_path / "extra.tar").write_bytes(shard_bytes(d="dog"))
    with pytest.raises(DataError, match=r"extra\.tar is not"):
        catalog_of(tmp_path / "**/*.tar")


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_as_real_archives_have_them(read, format):
    long = "é" * 30 + "/" + "x" * 90
    members = {
        "./a.JPG": "a",
        "./._a.JPG": "litter",
        "a.mask.png": "mask",
        "a.txt": "caption",
        f"{long}.png": "long",
        f"{long}.json": '{"label": 2, "width": 5}',
        "b.v1.jpg": "b",
        "b.v1.cls": "0\r\n",
        "c.jpg": (tarfile.LNKTYPE, "b.v1.jpg"),
        "c.cls": (tarfile.SYMTYPE, "./a.cls"),
        "a.cls": "1",
        "a.json": '{"label": "cat"}',
        "info.json": '{"samples": 4}',
    }
    assert samples(read(tar_bytes(members, format))) == [("a", 1), ("long", 2), ("b", 0), ("b", 1)]


def test_joined_archives_are_read_whole(read):
    assert samples(read(shard_bytes(a=0) + shard_bytes(b=1))) == [("a", 0), ("b", 1)]


def test_shards_without_labels(read):
    assert samples(read({"a.jpg": "a", "a.txt": "caption"})) == [("a", -1)]
    with pytest.warns(FastloadWarning, match="Folders in a shard are not classes"):
        read({"cat/a.jpg": "a", "dog/a.jpg": "a"})


GOOD = shard_bytes(a=0, b=1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no tar file"),
        (GOOD[:2048], "truncated"),
        (GOOD[:1600], "truncated"),
        (GOOD[:2050] + b"?" + GOOD[2051:], "at byte 2,048: neither a valid header"),
        (gzip.compress(GOOD, mtime=0), "compressed"),
        (GOOD + GOOD, "holds a.cls twice"),
        ({"a.txt": ""}, "No file in"),
        ({"a.jpg": "", "a.cls": "0", "b.jpg": ""}, "b.jpg has no label"),
        ({"a.jpg": "", "a.cls": "0", "b.cls": "1"}, "sample b .* has a label, but no file"),
        ({"a.jpg": "", "a.png": "", "a.cls": "0"}, "several files to choose from"),
        ({"a.jpg": "", "a.json": "{"}, "Cannot read a label from .*a.json"),
        ({"a.jpg": "", "a.json": '{"label": [1, 2]}'}, "could be 2 classes or 2 quantities"),
        ({"a.jpg": "", "a.json": '{"label": {"id": 1}}'}, "is no name, number or list"),
        ({"a.jpg": "", "a.cls": "0" * (2 << 20)}, "the limit for a label"),
        ({"a.jpg": (tarfile.SYMTYPE, "/elsewhere/a.jpg")}, "--dereference"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_shards_are_named(read, content, message):
    with pytest.raises(DataError, match=message) as caught:
        read(content)
    assert "a.tar" in str(caught.value)


def test_only_a_changed_shard_is_indexed_again(tmp_path, monkeypatch):
    indexed, index_tar = [], shards.index_tar
    monkeypatch.setattr(shards, "index_tar", lambda *given: indexed.append(given[1][-5:]) or index_tar(*given))
    (tmp_path / "a.tar").write_bytes(shard_bytes(a=0))
    (tmp_path / "b.tar").write_bytes(shard_bytes(b=1))
    old = catalog_of(tmp_path).splits["train"].files
    (tmp_path / "b.tar").write_bytes(shard_bytes(c=1, d=0) + bytes(512))
    new = catalog_of(tmp_path)
    assert (samples(new), indexed) == ([("a", 0), ("c", 1), ("d", 0)], ["a.tar", "b.tar", "b.tar"])
    assert [new.splits["train"].files.stamp(index) == old.stamp(index) for index in (0, 1)] == [True, False]
    with pytest.raises(DataError, match="has changed since it was indexed") as caught:
        old.read(1)
    assert not isinstance(caught.value, BadFileError)


def test_a_light_worker_reads_more_shards_than_it_may_open(tmp_path):
    for number in range(300):
        (tmp_path / f"{number:03}.tar").write_bytes(shard_bytes(**{f"k{number}": number % 2}))
    loose = catalog_of(make_files(tmp_path / "loose", "1.jpg")).splits["train"].files
    (tmp_path / "files").write_bytes(pickle.dumps([catalog_of(tmp_path / "*.tar").splits["train"].files, loose]))
    code = """
import pickle, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
collections = pickle.load(open(sys.argv[1], "rb"))
print(*(data.decode() for files in collections for data in files.read_many(range(len(files)))))
assert not {"pandas", "pyarrow", "torch", "fsspec", "filelock"} & set(sys.modules)
from lightning_fastload.sources.open import open_catalog
assert len(open_catalog(sys.argv[2], suffixes=[".jpg"]).splits["train"]) == 300
"""
    output = output_of(start_python(code, tmp_path / "files", tmp_path / "*.tar"))
    assert output.split() == [*(f"k{number}" for number in range(300)), "1.jpg"]
