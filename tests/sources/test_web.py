"""Signed URLs, and the faults of web servers and of GCS."""

import pickle
import traceback

import pandas as pd
import pytest

from lightning_fastload import ImageDataModule, Manifest
from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.sources.formats.manifests import format as manifest_format
from lightning_fastload.sources.storage import drivers, remote
from lightning_fastload.sources.storage.signed import without_signature
from tests.sources.helpers import catalog_of, no_warnings, samples, shard_bytes

pytestmark = no_warnings


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("https://h/a.jpg?X-Amz-Date=1&X-Amz-Credential=a%2Fb&X-Amz-Signature=s", "https://h/a.jpg"),
        ("https://h/a.jpg?sv=1&se=2&sig=s&versionId=3", "https://h/a.jpg?versionId=3"),
        ("https://h/get.php?id=7&Expires=1&Signature=s&Key-Pair-Id=k", "https://h/get.php?id=7"),
        ("https://user:word@h/a.jpg?w=5", "https://h/a.jpg?w=5"),
        ("https://h/a.jpg?design=5", "https://h/a.jpg?design=5"),
        ("s3://b/what?token=1.jpg", "s3://b/what?token=1.jpg"),
    ],
)
def test_only_the_signature_goes(url, address):
    assert without_signature(url) == address


def test_a_new_signature_changes_nothing_and_is_stored_nowhere(web, cache, tmp_path, monkeypatch):
    monkeypatch.setattr(manifest_format, "SMALLEST_CACHED_BYTES", 0)
    names = [*(f"{n}.jpg" for n in range(6)), "get?id=1", "get?id=2"]
    url = web.put(
        {name: name for name in names} | {f"{n}.tar": shard_bytes(**{f"a{n}": 0, f"b{n}": 0}) for n in (0, 1)}
    )
    results = []
    for day in ("monday", "tuesday"):
        query = f"X-Amz-Credential={day}%2F1&X-Amz-Signature={day}"
        web.fault = lambda method, target, query=query: None if method == "GET" and target.endswith(query) else 403
        urls = [f"{url}/{name}{'&' if '?' in name else '?'}{query}" for name in names]
        web.put({"m.csv": "\n".join(["path", *urls])})
        (tmp_path / "m.txt").write_text("\n".join(urls[:6]))
        shards = [f"{url}/{{0..1}}.tar?{query}", [f"{url}/{n}.tar?{query}" for n in (0, 1)]]
        sources = [pd.DataFrame({"path": urls}), f"{url}/m.csv?{query}", tmp_path / "m.txt", *shards]
        catalogs, web.sent = [catalog_of(source, val_split=0.5) for source in sources], 0
        splits = [pickle.loads(pickle.dumps(each.splits["val"])) for each in catalogs]
        results.append([(each.fingerprint, each.files.path(0), each.files.read(0)) for each in splits])
        assert sorted(samples(catalogs[0]) + samples(catalogs[0], "val")) == sorted((name, -1) for name in names)
    assert results[0] == results[1]
    assert web.sent < 20  # One byte for each question about a version.
    assert not [path for path in cache.rglob("*") if path.is_file() and b"day" in path.read_bytes()]
    assert "day" not in str([results, Manifest(shards[1]), ImageDataModule({"train": shards[0]}).hparams])


@pytest.mark.parametrize(
    ("fault", "message", "requests"),
    [
        (403, "was refused.*403", 1),
        (401, "was refused.*401", 1),
        (400, "rejects the request.*400", 1),
        (429, "failed 6 times.*429", 6),
        (500, "failed 6 times.*500", 6),
        ("stall", "stalled 3 times", 3),
        (404, "does not exist", 1),
    ],
)
def test_each_failure_has_its_own_outcome(web, monkeypatch, fault, message, requests):
    monkeypatch.setattr(drivers, "STALL_S", 0.1 if fault == "stall" else 20)
    web.fault, secret = lambda *_: fault, "hidden"[::-1]
    with pytest.raises(DataError, match=message) as caught:
        catalog_of(f"{web.url}/a.tar?token={secret}")
    assert secret not in "".join(traceback.format_exception(caught.value))
    assert len(web.requests) <= 2 * requests if fault == 404 else len(web.requests) == requests


def test_a_quoted_row_shows_no_signature(tmp_path):
    (tmp_path / "m.csv").write_text("path,label\nhttp://h/1.jpg,a\nhttp://h/2.jpg,a\nhttp://h/3.jpg?sig=SECRET,a,b\n")
    with pytest.raises(DataError, match=r"line 4.*http://h/3\.jpg'") as caught:
        catalog_of(tmp_path / "m.csv")
    assert "SECRET" not in "".join(traceback.format_exception(caught.value)).replace("sig=SECRET,a,b", "")


@pytest.mark.parametrize("protocol", ["gs", "http"])
def test_gzip_encoded_objects(gcs, protocol):
    files = {
        "set/1.jpg": "one" * 100,
        "set/2.jpg": "two",
        "set/m.csv": "path\n1.jpg\n2.jpg\n",
        "a.tar": shard_bytes(a=0),
    }
    gcs.put(files)
    gcs.gzipped = set(files) - {"set/2.jpg"}
    root = "gs://bucket" if protocol == "gs" else gcs.url
    sources = [f"{root}/set/m.csv", *([{"val": f"{root}/set"}] if protocol == "gs" else [])]
    for catalog in map(catalog_of, sources):
        assert samples(catalog, *catalog.splits) == [("one" * 100, -1), ("two", -1)]
    with pytest.raises(DataError, match=r"a\.tar is stored compressed"):
        catalog_of(f"{root}/a.tar")


def test_gcs_neither_stacks_retries_nor_waits_forever(gcs, monkeypatch):
    monkeypatch.setattr(drivers, "STALL_S", 0.3)
    gcs.put({"a.tar": shard_bytes(a=0, b=1)})
    files = catalog_of("gs://bucket/a.tar").splits["train"].files
    gcs.requests = []
    assert (files.read(0), len(gcs.requests)) == (b"a", 1)
    for fault, message, requests in ((503, "failed", remote.ATTEMPTS), (403, "refused", 1), ("stall", "stalled", 3)):
        gcs.requests, gcs.fault = [], lambda *_, fault=fault: fault
        with pytest.raises(DataError, match=message) as caught:
            files.read(1)
        assert (len(gcs.requests), isinstance(caught.value, BadFileError)) == (requests, False)


def test_a_hub_that_stalls(web, monkeypatch):
    monkeypatch.setattr(drivers, "STALL_S", 0.1)
    web.fault = lambda *_: "stall"
    with pytest.raises(DataError, match="stalled 3 times"):
        catalog_of("hf://datasets/owner/set")
