import pickle

import numpy as np
import pytest
import torch

from lightning_fastload import FastloadError, FastloadWarning, Graph, GraphDataModule, import_dgl
from tests.graph.samples import NODES, data_of, small_graph

EDGES = "src,dst\n0,1\n1,2\n"
NODE_TABLE = "id,label,split,feat\n0,0,train,1.5\n1,1,train,2\n2,0,val,3\n"


class Touches:
    """Makes a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def refused(message, source=None, **options):
    with pytest.raises(FastloadError, match=message):
        data_of(source, **options).setup("fit")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"src": [0, 60], "dst": [1, 2]}, "source of edge 1 .*node id 60 is out of range"),
        ({"src": [0, 1], "dst": [1, -1]}, "target of edge 1 .*node id -1 is out of range"),
        ({"src": [0, 1.5], "dst": [1, 2]}, r"src\[1\] is 1\.5, which is not an id"),
        ({"src": [0, 1], "dst": [1]}, "src has 2 entries and dst has 1"),
        ({"src": ["a"], "dst": ["b"]}, "Pass node_ids="),
        ({"node_ids": np.arange(NODES) // 2}, "node id 0 occurs twice"),
        ({"node_ids": np.arange(NODES) + 1}, "there is no node 0"),
        ({"train": [3, 60]}, "train split, entry 1: the node id 60 is out of range"),
        ({"train": [3, 4, 3]}, "1 duplicate seed.*node 3"),
        ({"train": np.ones(59, bool)}, r"train mask has the shape \(59,\).*60 nodes"),
        ({"train": []}, "train split has no samples"),
        ({"train": None}, r"no train split.*split=\[0\.8, 0\.1, 0\.1\]"),
        ({"features": np.ones((61, 2))}, "'label' has 60 rows, but the graph has 61 nodes"),
        ({"features": np.ones((59, 2)), "num_nodes": NODES}, "'feat' has 59 rows, but the graph has 60 nodes"),
        ({"features": np.ones((20, 2))}, "'feat' has 20 rows"),
        ({"features": [[1, 2]] * 59 + [[1]]}, "not an array with rows of one length"),
        ({"features": ["a"] * NODES}, "'feat' must hold numbers"),
        ({"labels": np.arange(NODES) - 2}, "Row 0 of 'label': a class cannot be negative"),
    ],
)
def test_bad_arrays(changes, message):
    refused(message, small_graph(**changes))


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_bad_edge_weights(weight):
    graph = Graph([0, 1], [1, 0], train=[0], edge_data={"w": [1, weight]})
    refused("Row 1 of 'w': an edge weight must be a number of at least 0", graph, edge_weights="w")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fanouts": []}, "one number of neighbours per layer"),
        ({"fanouts": 10}, "one number of neighbours per layer"),
        ({"fanouts": [5, -2]}, "one number of neighbours per layer"),
        ({"fanouts": [5, 5], "eval_fanouts": [-1]}, "one entry per layer each"),
        ({"task": "graph"}, "task must be one of 'node', 'link'"),
        ({"batch_format": "torch"}, "batch_format must be one of"),
        ({"backend": "dgl"}, "Valid backends: .*dgl-cpu"),
        ({"prefetch_features": False}, 'needs batch_format="dgl"'),
        ({"split": [0.9, 0.3]}, "add up to at most 1"),
        ({"split": {"holdback": [1]}}, "Unknown split 'holdback'"),
        ({"split": "fold"}, "split='fold' names no column"),
        ({"features": "embedding"}, "no node data for features='embedding'. It has: year"),
        ({"features": np.ones((NODES, 2))}, r"Arrays go into Graph\("),
        ({"labels": "topic"}, "no node data for labels='topic'"),
        ({"edge_weights": "cost"}, "no edge data for 'cost'. It has: ends, weight"),
        ({"classes": ["a", "b"]}, "labels need 5 classes, but 2 are known"),
        ({"classes": [1, 2]}, r"as text, not \[1, 2\]"),
        ({"classes": list("aabcde")}, "classes lists a name twice"),
        ({"task": "link", "labels": "year"}, "loads no labels of nodes"),
        ({"negatives": 5}, 'negatives=5 needs task="link"'),
        ({"node_data": ["label"]}, "node_data cannot hold 'label'"),
        ({"node_data": ["year"], "edge_data": ["year"]}, "both name 'year'"),
        ({"src_column": "from"}, "src_column names a column of a plain folder"),
        ({"dgl_sampler": "labor"}, "must be a DGL sampler"),
        ({"device": "gpu"}, "is not a device"),
    ],
)
def test_bad_options(options, message):
    refused(message, **options)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("backend", ["torch-gpu", "dgl-gpu", "dgl-uva"])
def test_a_gpu_backend_without_a_gpu(backend):
    with pytest.raises(FastloadError, match=f"'{backend}' needs a CUDA GPU.*'cpu'"):
        GraphDataModule(small_graph(), backend=backend).setup("fit")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges.csv": EDGES + "2,3\n"}, r"edges\.csv, line 4, column 'dst'.*node id 3 is out of range"),
        ({"edges.csv": EDGES + "2,\n"}, r"edges\.csv, line 4, column 'dst': the node id is missing"),
        ({"edges.csv": EDGES + "x,1\n"}, r"edges\.csv, line 4, column 'src'.*there is no node 'x'"),
        ({"edges.csv": "a,b,c\n0,1,2\n"}, "src_column= and dst_column="),
        ({"edges.csv": ""}, r"edges\.csv"),
        ({"edges.tsv": EDGES}, r"both edges\.csv and edges\.tsv"),
        ({"nodes.csv": NODE_TABLE + "2,1,val,3\n"}, r"nodes\.csv, line 5, column 'id': the node id 2 occurs twice"),
        ({"nodes.csv": NODE_TABLE + "3,1,trian,3\n"}, r"line 5, column 'split': 'trian' is not a split"),
        ({"nodes.csv": NODE_TABLE + "3,1,val,\n"}, r"line 5, column 'feat': a feature is missing"),
        ({"nodes.csv": NODE_TABLE + "3,1,val,high\n"}, r"line 5, column 'feat'.*'high'"),
        ({"nodes.csv": NODE_TABLE + "3,1,val,(2.5)\n"}, r"line 5, column 'feat': '\(2\.5\)' is not a number"),
        ({"nodes.csv": NODE_TABLE + "3,#REF!,val,1\n"}, r"line 5, column 'label': '#REF!' stands among numbers"),
        ({"nodes.csv": NODE_TABLE + "3,inf,val,1\n"}, "line 5, column 'label': a label cannot be infinite"),
        ({"nodes.csv": NODE_TABLE + "3,1e39,val,1\n"}, "line 5, column 'label': '1e39' .* too large for a class"),
        ({"nodes.csv": NODE_TABLE + "3,007,val,1\n4,-2,val,1\n"}, "line 6, column 'label': a class cannot be negative"),
        ({"nodes.csv": NODE_TABLE + "Total,1,,6.5\n"}, "line 5, column 'id': 'Total' looks like a row of totals"),
        ({"edges.csv": "src,dst\n"}, "lists no edges"),
        ({"edges.csv": "src,weight\n0,1\n"}, "src_column= and dst_column="),
        ({"nodes.csv": "id,label\n0,0\n1,1\n2,0\n"}, "no train split"),
        ({"features.npy": np.ones((2, 4))}, r"features\.npy has the shape \(2, 4\), but nodes\.csv lists 3 nodes"),
        ({"features.npy": "not an array"}, r"features\.npy is not a complete NumPy array"),
        ({"features.json": '{"0": [1]}'}, "has features for 1 of the graph's 3 nodes"),
        ({"meta.yaml": "node_data: 3"}, "must have a list 'node_data'"),
        ({"meta.yaml": "node_data: ["}, r"Cannot read .*meta\.yaml"),
    ],
)
def test_bad_folders(files, message, tmp_path):
    for name, content in ({"edges.csv": EDGES, "nodes.csv": NODE_TABLE} | files).items():
        if isinstance(content, str):
            (tmp_path / name).write_text(content)
        else:
            np.save(tmp_path / name, content)
    refused(message, tmp_path)


def test_sources_that_hold_no_graph(tmp_path):
    refused("Cannot read the graph at .*nowhere", tmp_path / "nowhere")
    (tmp_path / "notes.md").write_text("Some words")
    refused(r"holds no graph \(it has: notes\.md\)", tmp_path)
    refused("not a graph in a known format", tmp_path / "notes.md")
    refused("not from a URL", "memory://graph")
    refused("cannot be read from ndarray", np.ones((2, 5)))


def test_features_beside_ids_that_are_out_of_order_warn(tmp_path):
    (tmp_path / "edges.csv").write_text(EDGES)
    (tmp_path / "nodes.csv").write_text("id\n2\n0\n1\n")
    np.save(tmp_path / "features.npy", np.ones((3, 2)))
    with pytest.warns(FastloadWarning, match="out of order"):
        data_of(tmp_path).setup("predict")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "is given"),
        ({"task": "link", "split": {"train": [0]}}, "is given"),
        ({"task": "link", "split": [0.5, 0.5], "time_attr": "day"}, "goes by time"),
    ],
)
def test_a_split_seed_that_decides_nothing_warns(options, reason):
    graph = Graph([0, 1], [1, 2], train=[0], edge_data={"day": [1, 2]})
    with pytest.warns(FastloadWarning, match=f"split_seed has no effect, since the split {reason}"):
        data_of(graph, split_seed=3, **options).metadata()


def test_labels_that_differ_in_case_warn(tmp_path):
    (tmp_path / "edges.csv").write_text(EDGES)
    (tmp_path / "nodes.csv").write_text("id,label\n0,cat\n1,dog\n2,Cat\n")
    with pytest.warns(FastloadWarning, match="line 4, column 'label': 'Cat' and 'cat' are taken as two classes"):
        assert data_of(tmp_path).num_classes == 3


def test_nothing_is_unpickled(tmp_path):
    trap = Touches(tmp_path / "unpickled")
    (tmp_path / "graph.pkl").write_bytes(pickle.dumps(trap))
    torch.save(trap, tmp_path / "graph.pt")
    for name in ("graph.pkl", "graph.pt"):
        refused("is a pickle", tmp_path / name)
    (tmp_path / "edges.csv").write_text(EDGES)
    np.save(tmp_path / "features.npy", np.array([trap] * 3))
    refused("Pickled data is never loaded", tmp_path)
    (raw := tmp_path / "ogb" / "raw").mkdir(parents=True)
    np.savez(raw / "data.npz", edge_index=np.array([trap]), num_nodes_list=[3])
    refused("without pickles", raw)
    np.savez(raw / "data.npz", edge_index=[[0], [1]], num_nodes_list=[3])
    (scheme := tmp_path / "ogb" / "split" / "time").mkdir(parents=True)
    torch.save(trap, scheme / "train.pt")
    refused("is pickled.*pass it as split=", raw)
    assert not trap.path.exists()


@pytest.mark.dgl
def test_bad_dgl_sources(tmp_path):
    dgl, path = import_dgl(), tmp_path / "graph.bin"
    graph = dgl.rand_graph(500, 4000)
    refused("is a sampled block", dgl.to_block(graph))
    dgl.save_graphs(str(path), [graph, graph])
    refused("holds 2 graphs", path)
    path.write_bytes(path.read_bytes()[:20_000])
    refused("may be cut short", path)
