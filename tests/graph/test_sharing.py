"""A large graph is read and sorted once per machine, and every process maps that one copy."""

import gc
import json
import pickle
import shutil

import numpy as np
import pytest

from lightning_fastload import FastloadError, FastloadWarning, Graph
from lightning_fastload.cache import mapped
from lightning_fastload.cache.folder import CacheFolder
from lightning_fastload.cache.rules import GRAPHS
from lightning_fastload.graph.storage import shared as store
from lightning_fastload.models.graph import LinkSage
from lightning_fastload.models.graph_data import generate_graph, write_graph
from tests.graph.forms import ODD_IDS, expected, write_folder
from tests.graph.samples import BACKENDS, BUYS, data_of, described, read, shop
from tests.graph.two_ranks import RANKED
from tests.support.programs import run
from tests.support.trainers import quiet_trainer


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Makes every graph count as large. Returns the cache's folder."""
    monkeypatch.setenv("FASTLOAD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "LARGE_FILES_BYTES", 1)
    return tmp_path / "cache" / "graphs"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "graph").mkdir()
    return write_folder(tmp_path / "graph")


def test_one_of_two_ranks_builds_and_both_map_the_same_files(tmp_path, cached, monkeypatch):
    write_graph(generate_graph(300), tmp_path / "graph")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    assert run("tests.graph.two_ranks", tmp_path)[0] == 0
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    # Each rank checks the arrays that it was given, but neither sorts them twice.
    for source, calls in (("folder", ["prepare", "sort_edges"]), ("arrays", ["prepare", "prepare", "sort_edges"])):
        assert sorted(first[source]["calls"] + second[source]["calls"]) == calls
        assert first[source]["files"] == second[source]["files"]
        assert first[source]["steps"] == second[source]["steps"] == 2
    assert (tmp_path / "graph" / "features.npy").stat().st_ino in first["folder"]["files"]

    # The same run has trained on a graph with types, ranked links and written embeddings, as one rank would.
    model = LinkSage.load_from_checkpoint(tmp_path / "typed.ckpt").eval()
    links = data_of(shop(), task="link", split={"train": {BUYS: range(64)}, "test": {BUYS: range(64, 69)}}, **RANKED)
    assert first["typed"] == pytest.approx(quiet_trainer().test(model, datamodule=links, verbose=False)[0], rel=1e-4)
    (batch,) = data_of(shop(), split={"predict": [30, 2, 7, 11, 5]}).predict_dataloader()
    np.testing.assert_allclose(np.load(tmp_path / "users.npy"), model.predict_step(batch, 0).detach(), atol=1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_second_start_reads_and_sorts_nothing(folder, cached, backend, monkeypatch):
    (ids,) = ODD_IDS[3].values
    first = read(write_folder(folder, ids), backend=backend)
    monkeypatch.delattr(store, "prepare")
    monkeypatch.delattr(store, "Builder")
    assert read(folder, backend=backend) == first == expected(ids)
    assert sorted(path.name for path in folder.iterdir()) == ["edges.csv", "features.npy", "nodes.csv"]


def test_other_files_and_other_options_are_noticed(folder, cached):
    assert read(folder) == expected()
    assert read(folder, self_loops="add") != expected()
    with (folder / "edges.csv").open("a") as file:
        file.write("59,58\n")
    assert read(folder)["edges"] == sorted([*expected()["edges"], ("59", "58")])


@pytest.mark.parametrize("damage", ["flipped", "cut", "other version"])
def test_a_damaged_or_outdated_entry_is_rebuilt(folder, cached, damage):
    read(folder)
    for path in sorted(cached.glob("*/entry.json" if damage == "other version" else "*/*")):
        good = path.read_bytes()
        bad = {
            "flipped": good[:-2] + bytes([good[-2] ^ 64]) + good[-1:],
            "cut": good[: len(good) - 5],
            "other version": good.replace(b'"version": %d' % mapped.FORMAT_VERSION, b'"version": 0'),
        }[damage]
        path.unlink()
        path.write_bytes(bad)
        assert read(folder) == expected()
        assert path.read_bytes() == good


def test_without_a_writable_cache_it_warns_and_works(folder, cached):
    cached.parent.touch()
    with pytest.warns(FastloadWarning, match="FASTLOAD_CACHE_DIR"):
        assert read(folder) == expected()


def sizes():
    gc.collect()  # A DataModule that nobody has any more still holds its entries until then.
    return {name: entry.nbytes for name, entry in CacheFolder.of(GRAPHS).entries().items() if entry.nbytes}


def test_the_budget_removes_unused_entries_and_spares_a_running_job(folder, cached, monkeypatch):
    running = data_of(folder, [-1], batch_size=1000)
    running.setup("predict")
    running.predict_dataloader()
    in_use = sizes()
    budget = 2.2 * sum(in_use.values())
    monkeypatch.setenv("FASTLOAD_GRAPH_CACHE_GB", str(budget / 1e9))
    for seed in (1, 2, 3):
        assert read(folder, split_seed=seed) == expected()
        assert in_use.keys() < sizes().keys()
        assert sum(sizes().values()) <= budget
    assert described(running) == expected()


def test_a_graph_beyond_the_budget_is_loaded_unshared(folder, cached, monkeypatch):
    monkeypatch.setenv("FASTLOAD_GRAPH_CACHE_GB", "1e-6")
    with pytest.warns(FastloadWarning, match=r"budget of 1e-06 GB \(FASTLOAD_GRAPH_CACHE_GB\)"):
        assert read(folder) == expected()
    assert sizes() == {}
    monkeypatch.setenv("FASTLOAD_GRAPH_CACHE_GB", "-1")
    with pytest.raises(FastloadError, match="FASTLOAD_GRAPH_CACHE_GB must be a number"):
        read(folder)


@pytest.mark.parametrize(("backend", "workers"), [("cpu", 0), pytest.param("dgl-cpu", 1, marks=pytest.mark.dgl)])
def test_deleting_the_cache_folder_does_not_stop_a_run(folder, cached, backend, workers):
    data = data_of(folder, [-1], batch_size=1000, backend=backend, num_workers=workers)
    data._store().adjacencies(for_dgl=backend != "cpu")
    shutil.rmtree(cached.parent)
    assert described(data) == expected()
    data.teardown()


def test_mapped_features_reach_a_spawned_rank_by_their_path(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((50, 10_000), np.float32))
    data = data_of(Graph([0], [1], np.load(tmp_path / "x.npy", mmap_mode="r"), train=[1]))
    data.setup("fit")
    sent = pickle.dumps(data)
    assert len(sent) < 20_000
    assert next(iter(pickle.loads(sent).train_dataloader())).x.sum() == 20_000
