"""Every kind of object gives the same graph, with its labels and splits."""

import copy
import pickle

import numpy as np
import pytest
import torch

from lightning_fastload import Graph, import_dgl
from tests.graph.forms import (
    GRAPH,
    MASKS,
    NUMBERS,
    ODD_IDS,
    OGB_SPLIT,
    dgl_graph,
    expected,
    pyg_data,
    write_folder,
)
from tests.graph.samples import BACKENDS, NODES, data_of, read, seeds_of, small_graph


@pytest.mark.parametrize(
    "convert",
    [np.asarray, torch.tensor, np.ndarray.tolist, lambda array: array.astype(array.dtype.newbyteorder(">"))],
    ids=["arrays", "tensors", "lists", "big-endian"],
)
def test_arrays(convert):
    arrays = (getattr(GRAPH, name) for name in ("src", "dst", "features", "labels", "train", "val", "test"))
    assert read(Graph(*map(convert, arrays))) == expected()


@pytest.mark.parametrize("backend", BACKENDS)
def test_int32_masks_and_a_column_of_labels(backend):
    src, dst, labels = (array.astype(np.int32) for array in (GRAPH.src, GRAPH.dst, GRAPH.labels))
    assert read(Graph(src, dst, GRAPH.features, labels[:, None], **MASKS), backend=backend) == expected()


@pytest.mark.parametrize("ids", ODD_IDS)
def test_any_ids_map_back(ids, tmp_path):
    splits = {name: ids[getattr(GRAPH, name)] for name in MASKS}
    graph = Graph(ids[GRAPH.src], ids[GRAPH.dst], GRAPH.features, GRAPH.labels, node_ids=ids, **splits)
    assert read(graph) == read(write_folder(tmp_path, ids)) == expected(ids)


@pytest.mark.dgl
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_dgl_graph_is_read_and_not_changed(layout, backend):
    graph = dgl_graph(idtype=torch.int32 if layout == "csr" else torch.int64).formats(layout)
    graph = graph.formats(["coo", "csr", "csc"])
    before = pickle.dumps(graph), graph.formats()
    assert read(graph, backend=backend) == expected()
    list(data_of(graph, backend=backend, batch_format="dgl", task="link", reverse_edges=True).val_dataloader())
    assert graph.formats() == before[1]
    earlier = pickle.loads(before[0])
    torch.testing.assert_close((graph.edges(), dict(graph.ndata)), (earlier.edges(), dict(earlier.ndata)))
    assert not graph.edata


@pytest.mark.dgl
def test_dgl_datasets_and_saved_graphs(tmp_path):
    dgl = import_dgl()

    class OneGraph(dgl.data.DGLDataset):
        def process(self):
            self.graph = dgl_graph()

        def __len__(self):
            return 1

        def __getitem__(self, index):
            return self.graph

    assert read(OneGraph("one", raw_dir=str(tmp_path))) == expected()
    dgl.save_graphs(str(tmp_path / "graph.bin"), [dgl_graph()])
    assert read(tmp_path / "graph.bin") == expected()
    bare = dgl_graph()
    labels = bare.ndata.pop("label")[:, None]
    dgl.save_graphs(str(tmp_path / "dgl_data_processed"), [bare], {"labels": labels})
    assert read(tmp_path / "dgl_data_processed") == expected()


def test_pyg_data_and_datasets():
    data = pyg_data()
    before = copy.deepcopy(data.to_dict())
    dataset = pytest.importorskip("torch_geometric.data").InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate([data])
    assert read(data) == read(dataset) == expected()
    torch.testing.assert_close(data.to_dict(), before)


@pytest.mark.parametrize("library", [None, pytest.param("dgl", marks=pytest.mark.dgl)])
def test_an_ogb_dataset_brings_its_labels_and_split(library):
    plain = {"edge_index": np.stack([GRAPH.src, GRAPH.dst]), "node_feat": GRAPH.features, "num_nodes": NODES}

    class Dataset(list):
        def get_idx_split(self):
            return OGB_SPLIT

    if library:
        plain = import_dgl().graph((GRAPH.src, GRAPH.dst), num_nodes=NODES)
        plain.ndata["feat"] = torch.tensor(GRAPH.features)
    assert read(Dataset([(plain, torch.tensor(GRAPH.labels)[:, None])])) == expected()


def test_a_random_split_covers_the_labelled_nodes_and_follows_split_seed_alone():
    graph = Graph(GRAPH.src, GRAPH.dst, labels=np.where(NUMBERS < 50, GRAPH.labels, -1))

    def split(**options):
        data = data_of(graph, split=[0.6, 0.3, 0.1], batch_size=99, shuffle=False, **options)
        return [seeds_of(*each()) for each in (data.train_dataloader, data.val_dataloader, data.test_dataloader)]

    parts = split()
    assert [len(part) for part in parts] == [30, 15, 5]
    assert sorted(node for part in parts for node in part) == list(range(50))
    assert split(seed=5) == parts != split(split_seed=5)


@pytest.mark.parametrize(("labels", "classes"), [([2021, -1, 2019], ["2019", "2021"]), ([1, -1, 0], ["old", "new"])])
def test_integer_labels_are_names_if_classes_lists_them_and_otherwise_indices(labels, classes):
    (batch,) = data_of(Graph([0], [1], labels=labels), classes=classes).predict_dataloader()
    assert batch.labels.tolist() == [1, -1, 0]


def test_a_graph_per_split_shares_the_classes_of_training():
    source = {
        "train": Graph([0, 1], [1, 2], labels=["cat", "dog", "owl"]),
        "val": Graph([0], [1], labels=["owl", "dog"]),
        "predict": Graph([0], [3]),
    }
    data = data_of(source)
    assert data.classes == ["cat", "dog", "owl"]
    assert next(iter(data.val_dataloader())).labels.tolist() == [2, 1]
    assert seeds_of(*data.predict_dataloader()) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("labels", "kind", "classes", "shape"),
    [
        (NUMBERS % 3, "class", 3, (8,)),
        (NUMBERS[:, None] % 3, "class", 3, (8,)),
        (NUMBERS % 2 == 0, "class", 2, (8,)),
        (np.where(NUMBERS == 7, np.nan, NUMBERS % 3)[:, None], "class", 3, (8,)),
        (np.eye(4, dtype=np.int64)[NUMBERS % 4], "multilabel", 4, (8, 4)),
        (NUMBERS / 7, "regression", 1, (8, 1)),
        (np.c_[NUMBERS / 7, NUMBERS], "regression", 2, (8, 2)),
    ],
)
def test_the_labels_decide_the_target_kind(labels, kind, classes, shape):
    data = data_of(small_graph(labels=labels))
    assert (data.target_kind, data.num_classes) == (kind, classes)
    labels = next(iter(data.val_dataloader())).labels
    assert (labels.shape, labels.dtype) == (shape, torch.int64 if kind == "class" else torch.float32)
