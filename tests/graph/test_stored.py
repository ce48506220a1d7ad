"""What a release has stored must stay readable. If this fails, raise `FORMAT_VERSION`; do not rewrite `stored/v1`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from lightning_fastload import FastloadWarning, Graph
from lightning_fastload.graph.options import ReadOptions, Structure
from lightning_fastload.graph.storage import entries as cache
from lightning_fastload.graph.storage.content import EDGES, NODES
from lightning_fastload.graph.storage.shared import GraphStore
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
    store = GraphStore(GRAPH, ReadOptions(edge_weights="weight"), Structure())
    cache._store(root / "content", "stamp", store.content, ["A warning of the reader."])
    cache._store(root / "adjacency", "stamp", store.adjacencies(), [])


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
