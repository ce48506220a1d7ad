import pytest

from lightning_fastload.cache.blocks import BlockCache
from lightning_fastload.cache.folder import CacheFolder
from lightning_fastload.cache.objects import ObjectCache
from lightning_fastload.core.errors import ConfigError
from tests.sources.helpers import make_files, output_of, start_python


def test_processes_together_keep_the_cache_within_its_budget(root, monkeypatch):
    monkeypatch.setenv("FASTLOAD_REMOTE_CACHE_GB", "0.0002")
    code = """
import sys
from lightning_fastload.cache.objects import ObjectCache
for number in range(100):
    ObjectCache.from_environment().put((sys.argv[1], number), bytes(8000))
"""
    for process in [start_python(code, name) for name in "ab"]:
        output_of(process)
    assert 100_000 < sum(entry.stat().st_size for entry in root.glob("objects-*/??/*")) <= 200_000
    objects = ObjectCache.from_environment()
    assert objects.get(("a", 0)) is None
    assert bytes(8000) in (objects.get(("a", 99)), objects.get(("b", 99)))


def test_an_unwritable_or_disabled_cache_keeps_nothing(root, monkeypatch):
    for objects in (ObjectCache(make_files(root, "file") / "file", 10**6), ObjectCache(root, 0)):
        objects.put("key", b"data")
        assert objects.get("key") is None
    monkeypatch.setenv("FASTLOAD_REMOTE_CACHE_GB", "lots")
    with pytest.raises(ConfigError, match="FASTLOAD_REMOTE_CACHE_GB"):
        ObjectCache.from_environment()


def test_dropped_blocks_make_way_first_unless_another_run_wants_them(root, monkeypatch):
    ours, theirs = (BlockCache(ObjectCache(root, 3 * 8192)) for _ in range(2))
    for key in "abc":
        ours.lease(key, 0, lambda: [bytes(8000)], key)
        ours.release(key, drop=key != "a")
    theirs.lease("b", 0, list, "b")
    monkeypatch.delattr(CacheFolder, "trim")
    ours.lease("d", 0, lambda: [bytes(8000)], "d")
    assert [key for key in "abcd" if ours.get(key, 0)] == ["a", "b", "d"]
    assert int((root / "used").read_text()) == 3 * 8192
