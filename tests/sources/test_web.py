"""Signed URLs, and the faults of web servers and of GCS."""

import pickle
import time
import traceback
from email.utils import formatdate

import pandas as pd
import pytest

from lightning_fastload import ImageDataModule, Manifest
from lightning_fastload.cli.main import main
from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.sources.formats.manifests import format as manifest_format
from lightning_fastload.sources.storage import drivers, remote
from lightning_fastload.sources.storage.signed import without_signature
from tests.sources.helpers import catalog_of, no_warnings, picture, samples, shard_bytes, tar_bytes

pytestmark = no_warnings


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("https://h/a.jpg?X-Amz-Date=1&X-Amz-Credential=a%2Fb&X-Amz-Signature=s", "https://h/a.jpg"),
        ("https://h/a.jpg?sv=1&se=2&sig=s&versionId=3", "https://h/a.jpg?versionId=3"),
        ("https://h/get.php?id=7&Expires=1&Signature=s&Key-Pair-Id=k", "https://h/get.php?id=7"),
        ("https://user:word@h/a.jpg?w=5", "https://h/a.jpg?w=5"),
        ("https://h/a.jpg?md5=s&expires=1", "https://h/a.jpg"),
        ("https://h/a.jpg?__token__=exp=1~hmac=s", "https://h/a.jpg"),
        ("https://h/a.jpg?ex=1&is=2&hm=s", "https://h/a.jpg"),
        ("https://h/a?auth_key=s", "https://h/a"),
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


def test_objects_that_only_the_query_tells_apart(web):
    def names(*queries):
        urls = [f"{web.url}/{query}" for query in queries]
        files = catalog_of(pd.DataFrame({"path": urls})).splits["train"].files
        return [files.path(row).removeprefix(web.url + "/") for row in range(len(urls))], files

    web.put({"show.jpg?id=1": "1", "show.jpg?id=2": "2", "a.jpg": "a", "get": "g"})
    found, files = names("show.jpg?id=1&sig=x", "show.jpg?id=2&sig=y", "a.jpg?sig=x", "a.jpg?sig=y")
    assert found == ["show.jpg?id=1", "show.jpg?id=2", "a.jpg", "a.jpg"]
    assert list(files.read_many(range(4))) == [b"1", b"2", b"a", b"a"]
    found, files = names("get?token=one", "get?token=two", "get?token=one")
    assert (found[0] == found[2] != found[1], "token" in str(found)) == (True, False)
    web.requests = []
    files.read(0), files.read(1)
    assert web.requests == ["GET /get?token=one"] * 2 + ["GET /get?token=two"] * 2


def test_the_commands_write_no_signature(web, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    members = {f"{n}.{suffix}": data for n in range(4) for suffix, data in (("png", picture(n)), ("cls", str(n % 2)))}
    url = web.put({"a.tar": tar_bytes(members)}) + "/a.tar?sig=SECRET"
    assert main(["tune", url, "--budget=0.2", "--workers=0", "--backends=cpu", "--data.recipe.size=32"]) == 0
    model = ["--model=lightning_fastload.models.classifier.ImageClassifier", "--model.model=test_resnet"]
    trainer = ["--trainer.max_steps=1", "--trainer.limit_val_batches=0", "--trainer.devices=1", "--data.batch_size=4"]
    assert main(["fit", "--config=tuned.yaml", f"--data.source={url}", *model, *trainer]) == 0
    written = {path.name: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert b"/a.tar" in written["tuned.yaml"]
    assert b"/a.tar" in written["config.yaml"]
    assert "SECRET" not in f"{written} {capsys.readouterr()}"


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


@pytest.mark.parametrize(
    ("age_s", "headers", "is_new"),
    [(30, {}, True), (90, {}, False), (0, {}, False), (30, {"X-Cache": "Hit"}, False)],
    ids=["written since", "written before", "made for each request", "dated by a cache"],
)
def test_a_manifests_files_on_a_web_server(web, age_s, headers, is_new):
    files = catalog_of(web.put({"m.txt": "1.png\n", "1.png": b"old"}) + "/m.txt").splits["train"].files
    files.freeze(time.time() - 60)
    web.further_headers = {"Last-Modified": formatdate(time.time() - age_s, usegmt=True), **headers}
    if not is_new:
        assert files.read(0) == files.read(0) == b"old"
        web.put({"1.png": b"new"})
    with pytest.raises(DataError, match=r"1\.png has changed"):
        files.read(0)
    files.freeze(time.time())
    assert files.read(0) == web.objects["1.png"]


def test_a_listed_folder_with_metadata(web):
    web.put({"1.png": b"old", "2.png": b"old", "metadata.csv": "file_name,label\n2.png,a\n1.png,b\n"})
    files = pickle.loads(pickle.dumps(catalog_of("hf://datasets/owner/set").splits["train"].files))
    files.freeze(time.time())
    web.put({"1.png": b"new"})
    assert files.read(0) == b"old"
    with pytest.raises(DataError, match=r"1\.png has changed"):
        files.read(1)
