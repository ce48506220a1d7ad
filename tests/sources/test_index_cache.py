import os
import shutil
import time
from dataclasses import replace

import pytest

from lightning_fastload.cache import indexes as index_cache
from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.sources import listing
from tests.sources.helpers import catalog_of, make_files, output_of, samples, shard_bytes, start_python

NAMES = [f"{name}/{number:02}.jpg" for name in ("a", "b", "b/deep") for number in range(10)]


@pytest.fixture
def tree(tmp_path):
    make_files(tmp_path, *NAMES)
    time.sleep(0.02)  # Past the tick of the file system's clock, which `settled` does not wait for.
    return tmp_path


@pytest.fixture
def scans(monkeypatch):
    """The folders that were read."""
    seen, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: seen.append(os.path.basename(str(path))) or scandir(path))
    return seen


def names_in(tree):
    return [name for name, _ in samples(catalog_of({"train": tree}))]


def test_a_second_start_reads_no_folder_and_writes_nothing_into_the_data(tree, settled, scans):
    before = sorted(tree.rglob("*"))
    assert names_in(tree) == NAMES
    scans.clear()
    assert (names_in(tree), scans) == (NAMES, [])
    assert sorted(tree.rglob("*")) == before


def test_changes_are_noticed_and_only_their_folders_read(tree, settled, scans):
    names_in(tree)
    times = os.stat(tree / "b/deep")
    make_files(tree, "b/deep/new.jpg")
    os.utime(tree / "b/deep", ns=(times.st_atime_ns, times.st_mtime_ns))  # As rsync does.
    (tree / "a/00.jpg").unlink()
    scans.clear()
    assert (names_in(tree), sorted(scans)) == ([*NAMES[1:], "b/deep/new.jpg"], ["a", "deep"])
    shutil.rmtree(tree / "b")
    make_files(tree, "c/1.jpg")
    assert names_in(tree) == [*NAMES[1:10], "c/1.jpg"]


@pytest.mark.parametrize("doubt", [("SETTLING_S", 3600), ("_UNRELIABLE_FILE_SYSTEMS", ("",))])
def test_times_that_prove_nothing_are_not_trusted(tree, settled, scans, monkeypatch, doubt):
    monkeypatch.setattr(listing, *doubt)
    names_in(tree)
    scans.clear()
    names_in(tree)
    assert {"a", "b", "deep"} <= set(scans)


@pytest.mark.parametrize("fault", ["empty", "truncated", "flipped", "newer"])
def test_a_bad_cache_file_is_rebuilt(tree, settled, scans, cache, monkeypatch, fault):
    with monkeypatch.context() as patch:
        patch.setattr(index_cache, "FORMAT_VERSION", index_cache.FORMAT_VERSION + (fault == "newer"))
        names_in(tree)
    (path,) = cache.rglob("*.index")
    content = path.read_bytes()
    damaged = {"empty": b"", "truncated": content[:-9], "flipped": content.replace(b"a/03", b"a/99"), "newer": content}
    path.write_bytes(damaged[fault])
    for reads_folders in (True, False):
        scans.clear()
        assert (names_in(tree), bool(scans)) == (NAMES, reads_folders)


def test_an_unwritable_cache_only_warns(tree, cache, monkeypatch):
    monkeypatch.setenv("FASTLOAD_CACHE_DIR", str(make_files(cache, "file") / "file"))
    with pytest.warns(FastloadWarning, match="Cannot write to .* Set FASTLOAD_CACHE_DIR"):
        assert names_in(tree) == NAMES


@pytest.mark.parametrize(("room", "kept_days"), [(10**9, {0, 5}), (0, {0})])
def test_only_our_own_unused_indexes_are_removed(tree, cache, monkeypatch, room, kept_days):
    monkeypatch.setattr(index_cache, "INDEXES", replace(index_cache.INDEXES, default_bytes=room))
    ours = {days: f"index/{days:032}.index" for days in (0, 5, 100)}
    make_files(cache, *ours.values(), "index/faiss.index")
    for days, name in (ours | {999: "index/faiss.index"}).items():
        os.utime(cache / name, (time.time() - days * 86400,) * 2)
    names_in(tree)
    assert {days for days, name in ours.items() if (cache / name).exists()} == kept_days
    assert (cache / "index/faiss.index").exists()


def test_a_cache_within_the_dataset_is_refused(tree, monkeypatch):
    monkeypatch.setenv("FASTLOAD_CACHE_DIR", str(tree / "cache"))
    with pytest.raises(ConfigError, match="lies within the dataset"):
        names_in(tree)
    assert not (tree / "cache").exists()


# Builds when told to, so that the test decides how long the lock is held.
RANK = """
import sys
from lightning_fastload.sources import listing, open
from lightning_fastload.sources.formats.manifests import format as manifest
from lightning_fastload.cache import indexes as index_cache
from lightning_fastload.cache.folder import CacheFolder
listing.SETTLING_S, listing._UNRELIABLE_FILE_SYSTEMS, manifest.SMALLEST_CACHED_BYTES = -60, (), 0
exec(sys.argv[2])
get, lock = index_cache.IndexCache.get, CacheFolder.turn_to_build
def held(build):
    return lambda outdated: (print("builds", flush=True), sys.stdin.read(), build(outdated))[-1]
index_cache.IndexCache.get = lambda self, is_current, build: get(self, is_current, held(build))
CacheFolder.turn_to_build = lambda *given: (print("asks", flush=True), lock(*given))[-1]
print(len(open.open_catalog(sys.argv[1], suffixes=[".jpg"]).splits["train"]))
"""


@pytest.mark.parametrize(
    ("source", "setting", "builder_dies"),
    [
        ("data", "", False),
        ("data", "", True),
        pytest.param("data", "listing.SETTLING_S = 3600", False, id="just unpacked"),
        pytest.param("data", "listing._UNRELIABLE_FILE_SYSTEMS = ('',)", False, id="mounted bucket"),
        ("m.txt", "", False),
        ("s.tar", "", False),
    ],
)
def test_one_process_builds_while_the_others_wait(tmp_path, source, setting, builder_dies):
    make_files(tmp_path / "data", *NAMES)
    (tmp_path / "m.txt").write_text("".join(f"data/{name}\n" for name in NAMES))
    (tmp_path / "s.tar").write_bytes(shard_bytes(**{f"k{number}": 0 for number in range(30)}))
    first = start_python(RANK, tmp_path / source, setting)
    assert [first.stdout.readline(), first.stdout.readline()] == ["asks\n", "builds\n"]
    others = [start_python(RANK, tmp_path / source, setting) for _ in range(2)]
    assert [other.stdout.readline() for other in others] == ["asks\n"] * 2
    for other in others:
        other.stdin.close()
        other.stdin = None
    if builder_dies:
        first.kill()
        first.communicate()
    else:
        assert output_of(first) == "30"
    assert sorted(map(output_of, others)) == ["30", "builds\n30" if builder_dies else "30"]
