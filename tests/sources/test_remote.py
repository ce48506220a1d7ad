"""Against a real S3 server on loopback."""

import pickle
import threading

import pytest

from lightning_fastload.core.errors import BadFileError, ConfigError, DataError
from lightning_fastload.sources.storage import base as storage
from lightning_fastload.sources.storage import remote
from tests.sources.helpers import catalog_of, make_files, output_of, samples, shard_bytes, start_python


def test_folders_read_like_local_ones(s3, tmp_path):
    names = [
        "train/a/é #1.JPG",
        "train/a/b/2.jpg",
        "train/a-b/1+1.jpg",
        "train/a/._1.jpg",
        "train/.x/1.jpg",
        "Valid/a/1.jpg",
    ]
    url = s3.put_names(*(f"set/{name}" for name in names), "set2/train/c/1.jpg")
    s3.put({"set/": "", "set/train/a/": ""})  # Consoles make such markers for folders.
    there, here = (
        catalog_of(f"{url}/set/"),
        catalog_of(make_files(tmp_path, *(f"set/{name}" for name in names)) / "set"),
    )
    assert there.classes == here.classes == ["a", "a-b"]
    for split in ("train", "val"):
        assert samples(there, split) == samples(here, split)
        assert there.splits[split].fingerprint == here.splits[split].fingerprint
    s3.put_names("set/train/c/1.jpg")
    assert catalog_of(f"{url}/set").classes == ["a", "a-b", "c"]


def test_manifests_and_shards(s3, tmp_path):
    url = s3.put({"d/m.csv": "path;label\nimg\\1.jpg;b\nimg\\2.jpg;a\n", "d/img/1.jpg": "x", "d/img/2.jpg": "y"})
    s3.put({"w/s-0.tar": shard_bytes(x=1), "w/s-1.tar": shard_bytes(y=0)})
    (tmp_path / "m.txt").write_text(f"{url}/d/img/1.jpg 1\n{url}/d/img/2.jpg 0\n")
    for source in (f"{url}/d/m.csv", tmp_path / "m.txt", f"{url}/w", f"{url}/w/*.tar"):
        assert samples(catalog_of(source)) == [("x", 1), ("y", 0)]
    s3.downloads()
    assert samples(catalog_of(f"{url}/w/s-{{0..1}}.tar")) == [("x", 1), ("y", 0)]
    assert s3.downloads() == []


def test_reads_are_concurrent_and_leave_no_thread(s3):
    names = [f"{number}.jpg" for number in range(8)]
    catalog = catalog_of(s3.put_names(*names))
    all_arrived = threading.Barrier(8)
    s3.fault = lambda request: all_arrived.wait(timeout=60)
    assert [name for name, _ in samples(catalog)] == names
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("fastload")]


@pytest.mark.parametrize("fault", ["500", "503", "cut"])
def test_passing_faults_are_retried_and_lasting_ones_are_no_bad_file(s3, fault):
    files = catalog_of(s3.put_names("1.jpg", "2.jpg")).splits["train"].files
    faults = iter([fault] * (remote.ATTEMPTS - 1))
    s3.fault = lambda request: next(faults, None)
    assert files.read(0) == b"1.jpg"
    s3.fault = lambda request: fault
    s3.downloads()
    with pytest.raises(DataError, match=r"failed 6 times in a row on s3://.*/2\.jpg") as caught:
        list(files.read_many([0, 1]))
    assert not isinstance(caught.value, BadFileError)
    assert len(s3.downloads()) == remote.ATTEMPTS


def test_indexing_survives_faults(s3):
    url = s3.put({"a.tar": shard_bytes(x=1)})
    s3.fault = lambda request: "500" if s3.requests.count(request) == 1 else None
    assert samples(catalog_of(url)) == [("x", 1)]


def test_missing_and_forbidden(s3, monkeypatch):
    url = s3.put_names("1.jpg", "2.jpg", "3-is-too-large.jpg")
    files = catalog_of(url).splits["train"].files
    s3.client.delete_object(Bucket=s3.bucket, Key="1.jpg")
    monkeypatch.setattr(storage, "LARGEST_FILE_BYTES", 10)
    gone, good, large = files.read_many(range(3))
    assert (str(gone), good) == (f"Cannot load {url}/1.jpg: no such object", b"2.jpg")
    assert "limit" in large.reason
    for source, message in ((f"{url}/nothing", "does not exist"), ("s3://no-bucket/x", "bucket of .* does not exist")):
        with pytest.raises(DataError, match=message):
            catalog_of(source)
    s3.fault = lambda request: "403"
    s3.downloads()
    with pytest.raises(DataError, match="Check the credentials"):
        list(files.read_many([0]))
    assert len(s3.downloads()) == 1
    with pytest.raises(ConfigError, match="no storage called s4://"):
        catalog_of("s4://bucket")


def test_the_cache_saves_downloads_but_serves_nothing_stale(s3, cache):
    url = s3.put({"1.jpg": "one", "2.jpg": "two", "m.txt": "1.jpg\n2.jpg\n"})
    files = catalog_of(url).splits["train"].files
    stamp = files.stamp(0)
    assert list(files.read_many([0, 1])) == [b"one", b"two"]
    s3.requests.clear()
    assert (list(files.read_many([0, 1])), s3.requests) == ([b"one", b"two"], [])
    for entry in cache.glob("objects-*/??/*"):
        entry.write_bytes(entry.read_bytes().replace(b"two", b"owt"))
    s3.put({"1.jpg": "uno"})
    for source in (url, f"{url}/m.txt"):
        catalog = catalog_of(source)
        assert samples(catalog) == [("uno", -1), ("two", -1)]
        assert catalog.splits["train"].files.stamp(0) != stamp


def test_an_object_that_changes_during_a_run_is_read_whole(s3):
    files = catalog_of(s3.put({"1.jpg": "short"})).splits["train"].files
    s3.put({"1.jpg": "much longer"})
    assert [files.read(0), files.read(0)] == [b"much longer"] * 2


def test_a_fresh_process_reads_with_this_ones_settings(s3, tmp_path):
    (tmp_path / "files").write_bytes(pickle.dumps(catalog_of(s3.put_names("1.jpg", "2.jpg")).splits["train"].files))
    code = "import pickle, sys; print(*pickle.load(open(sys.argv[1], 'rb')).read_many([1, 0]))"
    assert output_of(start_python(code, tmp_path / "files")) == "b'2.jpg' b'1.jpg'"


@pytest.mark.parametrize("ranges", [True, False])
def test_a_web_server_serves_manifests_and_shards(tmp_path, monkeypatch, server, ranges):
    from werkzeug.utils import send_from_directory
    from werkzeug.wrappers import Request

    (make_files(tmp_path, "1.jpg") / "m.txt").write_text("1.jpg a\ngone.jpg b\n")
    (tmp_path / "a.tar").write_bytes(shard_bytes(x=0))

    @Request.application
    def serve(request):
        return send_from_directory(tmp_path, request.path[1:], request.environ, conditional=ranges)

    monkeypatch.setattr(server, "app", serve)
    monkeypatch.setattr(remote, "FIRST_PAUSE_S", 0.001)
    faults = iter(["500"] * 3)
    server.fault = lambda request: next(faults, None)
    good, gone = catalog_of(f"{server.url}/m.txt").splits["train"].files.read_many([0, 1])
    assert (good, gone.reason) == (b"1.jpg", "no such object")
    if ranges:
        assert samples(catalog_of(f"{server.url}/a.tar")) == [("x", 0)]
    else:
        with pytest.raises(DataError, match="ignores byte ranges"):
            samples(catalog_of(f"{server.url}/a.tar"))
