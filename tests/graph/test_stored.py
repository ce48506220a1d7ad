"""What a release has stored must stay readable. If this fails, raise `FORMAT_VERSION`; do not rewrite `stored/v1`."""

import json
import shutil
from dataclasses import field, fields, make_dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from lightning_fastload import FastloadWarning, Graph
from lightning_fastload.cache import mapped
from lightning_fastload.cache.folder import CacheFolder
from lightning_fastload.cache.rules import GRAPHS
from lightning_fastload.graph.options import ReadOptions, Structure
from lightning_fastload.graph.storage import entries as cache
from lightning_fastload.graph.storage import shared as store
from lightning_fastload.graph.storage.shared import GraphStore
from lightning_fastload.graph.structure.content import EDGES, NODES, Edges
from tests.graph.samples import data_of

STORED = Path(__file__).parent / "stored" / "v1"
GRAPH = Graph(
    ["a", "b", "c", "a"],
    ["b", "c", "ä", "c"],
    np.arange(8, dtype=np.float16).reshape(4, 2),
    ["dog", "cat", "", "dog"],
    train=["ä", "a"],
    node_ids=["a", "b", "c", "ä"],
    edge_data={"weight": [0.5, 0, 2, 4]},
)


def write_entries(root):
    """How `stored/v1` was made."""
    graph, folder = GraphStore(GRAPH, ReadOptions(edge_weights="weight"), Structure()), CacheFolder(root, None, GRAPHS)
    mapped.store(folder, "content", "stamp", cache._encode(graph.content), ["A warning of the reader."])
    mapped.store(folder, "adjacency", "stamp", cache._encode(graph.adjacencies()), [])


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTLOAD_CACHE_DIR", str(tmp_path))
    shutil.copytree(STORED, tmp_path / "graphs")
    return lambda name: cache.shared(name, "stamp", lambda: pytest.fail("The stored entry was not accepted."))


def typed(array):
    return array.dtype.name, array.tolist()


def test_stored_content(opened):
    with pytest.warns(FastloadWarning, match="A warning of the reader"):
        content = opened("content")
    nodes, edges = content.nodes[NODES], content.edges[EDGES]
    assert (content.class_names, content.undirected, content.heterogeneous) == (["cat", "dog"], False, False)
    assert [nodes.name(row) for row in range(nodes.count)] == ["a", "b", "c", "ä"]
    assert {name: typed(table) for name, table in nodes.data.items()} == {
        "feat": ("float16", [[0, 1], [2, 3], [4, 5], [6, 7]]),
        "label": ("int64", [1, 0, -1, 1]),
    }
    assert (typed(edges.src), typed(edges.dst)) == (("int64", [0, 1, 2, 0]), ("int64", [1, 2, 3, 2]))
    assert typed(edges.data["weight"]) == ("float32", [0.5, 0, 2, 4])
    assert typed(edges.kept) == ("bool", [True, False, True, True])
    assert {split: typed(seeds[NODES]) for split, seeds in content.seeds.items()} == {
        "train": ("int64", [0, 3]),
        "predict": ("int64", [0, 1, 2, 3]),
    }


def test_stored_adjacency(opened):
    adjacency = opened("adjacency")[EDGES]
    assert (typed(adjacency.starts), typed(adjacency.sources)) == (("int64", [0, 0, 1, 2, 3]), ("int32", [0, 0, 2]))
    assert typed(adjacency.data["weight"]) == ("float32", [0.5, 4, 2])


def test_entries_are_still_written_as_they_were(tmp_path):
    write_entries(tmp_path)
    for name in ("content", "adjacency"):  # A description has the type, shape and checksum of each array.
        written, stored = (json.loads((root / name / "entry.json").read_text()) for root in (tmp_path, STORED))
        assert written == stored


LINKS = {"task": "link", "edge_weights": "weight", "split": [0.5, 0.5], "split_seed": 3}
COLUMNS = {"src_column": "from", "dst_column": "to", "id_column": "id"}


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, {"789524f750c80667f328", "cc7d8ef5999dacbbe8d9"}),
        (
            LINKS | COLUMNS | {"reverse_edges": True, "self_loops": "add"},
            {"50978a8b41fa974f8a61", "e397c5306c58088f3c69"},
        ),
    ],
)
def test_a_folders_entries_are_where_release_0_1_0_put_them(tmp_path, monkeypatch, options, names):
    monkeypatch.setenv("FASTLOAD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "LARGE_FILES_BYTES", 1)
    monkeypatch.chdir(tmp_path)
    Path("graph").mkdir()
    Path("graph/edges.csv").write_text("from,to,weight\na,b,1\nb,c,2\n")
    Path("graph/nodes.csv").write_text("id,label\na,cat\nb,dog\nc,cat\n")
    data_of("/proc/self/cwd/graph", **options)._store().adjacencies()  # The name depends on the path.
    assert {path.parent.name for path in tmp_path.glob("cache/graphs/*/entry.json")} == names


def test_an_entry_of_arrays_is_where_release_0_1_0_put_it(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTLOAD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(store, "LARGE_EDGES", 1)
    GraphStore(GRAPH, ReadOptions(edge_weights="weight"), Structure()).adjacencies(local_ranks=2)
    assert (tmp_path / "graphs" / "b4905440dd3e2ee05532" / "entry.json").exists()


def later_version(monkeypatch, kind):
    """`kind` under another name, with its fields in another order and two more among them."""
    added = [("time", object, field(default=None)), ("types", dict, field(default_factory=dict))]
    released = [(each.name, each.type, field(default=each.default)) for each in reversed(fields(kind))]
    later = make_dataclass("Renamed", [*added, *released], frozen=True, kw_only=True)
    monkeypatch.setitem(cache._POSITIONAL_FIELDS, later, cache._POSITIONAL_FIELDS[kind])
    if kind.__name__ in cache._CLASSES_BY_TAG:
        monkeypatch.setitem(cache._CLASSES_BY_TAG, kind.__name__, later)
    return later


def test_a_renamed_class_with_new_fields_opens_stored_entries(opened, monkeypatch):
    later = later_version(monkeypatch, Edges)
    with pytest.warns(FastloadWarning, match="A warning of the reader"):
        edges = opened("content").edges[EDGES]
    assert (type(edges), edges.time, edges.types) == (later, None, {})
    assert (edges.src.tolist(), edges.dst.tolist()) == ([0, 1, 2, 0], [1, 2, 3, 2])
    cache.shared("timed", "", lambda: replace(edges, time=np.arange(4), types={"a": 1}))
    timed = cache.shared("timed", "", lambda: pytest.fail("The entry was not stored."))
    assert (timed.time.tolist(), timed.types, timed.src.tolist()) == ([0, 1, 2, 3], {"a": 1}, [0, 1, 2, 0])
    monkeypatch.setitem(cache._CLASSES_BY_TAG, "Edges", Edges)
    assert cache.shared("timed", "", lambda: "built anew by a release without the fields").startswith("built anew")


def test_a_new_option_moves_an_entry_only_where_it_is_used(monkeypatch):
    later, released = later_version(monkeypatch, ReadOptions), "0a75e1498bdef9aa0352"
    assert cache.digest("/data/graph", later()) == cache.digest("/data/graph", ReadOptions()) == released
    assert len({released, *(cache.digest("/data/graph", later(time=name)) for name in ("year", "day"))}) == 3


def test_what_checkpoints_keep_of_a_graph():
    assert data_of(GRAPH, edge_weights="weight")._describe(["train"]) == {
        "seed": 0,
        "train dataset": "2 samples with fingerprint d7fa668a13c5",
        "train global batch": 8,
        "shuffle": True,
        "drop_last": False,
        "task": "node",
        "fanouts": "[10, 10]",
        "negatives": 1,
        "edge_weights": "weight",
        "reverse_edges": None,
        "self_loops": "keep",
    }
