"""What all caches share: listing, clearing, expiry and the budget."""

import os
import shutil
import time
from dataclasses import replace

import pytest

from lightning_fastload.cache.folder import CacheFolder
from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.cache.location import cache_dir
from lightning_fastload.cache.rules import EVERY_CACHE, GRAPHS, IMAGES, INDEXES, OBJECTS
from tests.cache.samples import PAYLOAD, add, graph_name, open_graph, open_images

every_cache = pytest.mark.parametrize("rules", EVERY_CACHE, ids=lambda rules: rules.name)


def add_aged(rules, days):
    """Returns the name of the new entry."""
    folder = CacheFolder.of(rules)
    before = folder.entries()
    add(rules, f"{days} days")
    ((name, entry),) = (item for item in folder.entries().items() if item[0] not in before)
    for path in (*entry.files, *entry.subfolders):
        os.utime(folder.path / path, (time.time() - days * 86400,) * 2)
    return name


def test_the_cache_follows_the_environment(root, monkeypatch):
    assert cache_dir("x") == root / "x"
    monkeypatch.delenv("FASTLOAD_CACHE_DIR")
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setenv("XDG_CACHE_HOME", "/somewhere")
    assert str(cache_dir("x")) == "/somewhere/lightning_fastload/x"


@every_cache
def test_clearing_leaves_only_the_folders_own_bookkeeping(rules):
    folder = CacheFolder.of(rules)
    for key in "ab":
        add(rules, key)
    assert [len(PAYLOAD) < entry.nbytes < 1.3 * len(PAYLOAD) for entry in folder.entries().values()] == [True] * 2
    assert (folder.clear(), folder.entries()) == ([], {})
    assert {path.name for path in folder.path.rglob("*") if path.is_file()} <= {rules.lock_name, "used"}


@every_cache
def test_what_is_not_ours_is_never_counted_or_removed(rules, tmp_path):
    folder = CacheFolder.of(rules)
    add(rules, "a")
    ((name, entry),) = folder.entries().items()
    theirs = {folder.path / name for name in ("notes.txt", "faiss.index", "ab/photo.jpg", "cora/0.npy", "a.lock")}
    theirs |= {(folder.path / file).with_name("mine.npy") for file in entry.files}
    theirs |= {tmp_path / "elsewhere" / file for file in ("0.npy", "0" * 38)}
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(PAYLOAD)
    for link in ("f" * 20, "ff"):  # Named like our subfolders.
        (folder.path / link).symlink_to(tmp_path / "elsewhere")
    assert {name: each.nbytes for name, each in folder.entries().items()} == {name: entry.nbytes}
    assert folder.clear() == []
    assert [path for path in theirs if not path.exists()] == []
    assert not any((folder.path / file).exists() for file in entry.files)


@pytest.mark.parametrize(("rules", "kept_days"), [(IMAGES, 3000), (INDEXES, 89), (OBJECTS, 3000), (GRAPHS, 13)])
def test_only_indexes_and_graphs_expire(rules, kept_days):
    folder = CacheFolder.of(rules)
    kept, older = add_aged(rules, kept_days), add_aged(rules, kept_days + 2)
    folder.trim()
    assert set(folder.entries()) == ({kept, older} if rules in (IMAGES, OBJECTS) else {kept})


@pytest.mark.parametrize(("rules", "protected"), [(IMAGES, 2), (INDEXES, 1), (OBJECTS, 0), (GRAPHS, 0)])
def test_the_oldest_entries_make_way_but_not_recent_ones(rules, protected):
    names = [add_aged(rules, days) for days in (0.5, 6, 8, 9)]
    folder = CacheFolder.of(rules)
    sizes = [folder.entries()[name].nbytes for name in names]
    assert replace(folder, max_bytes=sum(sizes)).make_room(1) is None
    assert set(folder.entries()) == set(names[:3])
    assert replace(folder, max_bytes=0).trim() == sum(sizes[:protected])
    assert set(folder.entries()) == set(names[:protected])


def test_nothing_makes_way_for_what_could_never_fit():
    name, folder = add_aged(GRAPHS, 1), replace(CacheFolder.of(GRAPHS), max_bytes=10**6)
    assert "budget of 0.001 GB" in folder.make_room(10**6 + 1)
    assert list(folder.entries()) == [name]


@pytest.mark.parametrize("rules", [INDEXES, GRAPHS], ids=lambda rules: rules.name)
def test_using_an_entry_puts_off_its_expiry(rules):
    name, folder = add_aged(rules, 100), CacheFolder.of(rules)
    add(rules, "100 days")
    folder.trim()
    assert list(folder.entries()) == [name]


def test_entries_in_use_survive_clearing_and_any_budget():
    images, view = open_images("a"), open_graph("a")[5:]
    folders = [replace(CacheFolder.of(rules), max_bytes=0) for rules in (IMAGES, GRAPHS)]
    assert [folder.clear() for folder in folders] == [[images.path.name], [graph_name("a")]]
    assert all(folder.trim() > len(PAYLOAD) for folder in folders)
    assert (images.look_up([(0, 7)])[0].payload, view.tobytes()) == (PAYLOAD, PAYLOAD[5:])
    del images, view
    assert [(folder.clear(), folder.entries()) for folder in folders] == [([], {})] * 2


def test_an_entry_that_is_being_built_survives_clearing():
    folder, index = CacheFolder.of(INDEXES), IndexCache("a")
    entry = index.get(lambda entry: True, lambda outdated: Entry({"kept": folder.clear()}, {}))
    assert entry.notes == index.load().notes == {"kept": [index.path.stem]}


@every_cache
def test_a_deleted_folder_comes_back(rules, root):
    add(rules, "a")
    shutil.rmtree(root)
    add(rules, "a")
    assert len(CacheFolder.of(rules).entries()) == 1


def test_the_folder_may_be_deleted_while_an_index_is_built(root):
    IndexCache("a").get(lambda entry: True, lambda outdated: shutil.rmtree(root) or Entry({"built": True}, {}))
    assert IndexCache("a").load().notes == {"built": True}
