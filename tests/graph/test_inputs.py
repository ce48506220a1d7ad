"""Every form of source gives the same graph."""

import copy
import gzip
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_fastload import Graph, import_dgl
from tests.graph.samples import BACKENDS, NODES, data_of, read, seeds_of, small_graph

GRAPH = small_graph(node_data={}, edge_data={})
NUMBERS = np.arange(NODES)
MASKS = {name: np.isin(NUMBERS, getattr(GRAPH, name)) for name in ("train", "val", "test")}
OGB_SPLIT = {"train": torch.tensor(GRAPH.train), "valid": torch.tensor(GRAPH.val), "test": torch.tensor(GRAPH.test)}
SPLIT_COLUMN = np.select(list(MASKS.values()), list(MASKS), "")


def expected(ids=NUMBERS):
    names = list(map(str, ids))
    return {
        "edges": sorted((names[src], names[dst]) for src, dst in zip(GRAPH.src, GRAPH.dst, strict=True)),
        "features": dict(zip(names, GRAPH.features.tolist(), strict=True)),
        "labels": dict(zip(names, map(str, GRAPH.labels), strict=True)),
        **{split: sorted(names[node] for node in getattr(GRAPH, split)) for split in ("train", "val")},
    }


def tensors(**arrays):
    return {name: torch.tensor(array) for name, array in arrays.items()}


def masks():
    return tensors(**{f"{name}_mask": mask for name, mask in MASKS.items()})


def dgl_graph(**options):
    graph = import_dgl().graph((GRAPH.src, GRAPH.dst), num_nodes=NODES, **options)
    graph.ndata.update(tensors(feat=GRAPH.features, label=GRAPH.labels) | masks())
    return graph


def pyg_data():
    fields = tensors(x=GRAPH.features, edge_index=np.stack([GRAPH.src, GRAPH.dst]), y=GRAPH.labels)
    return pytest.importorskip("torch_geometric.data").Data(**fields, **masks())


def write_numbers(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(table).to_csv(f"{path}.csv.gz", header=False, index=False)


def write_ogb(root, scheme="random"):
    tables = {"edge": np.c_[GRAPH.src, GRAPH.dst], "node-feat": GRAPH.features, "node-label": GRAPH.labels}
    for name, table in (tables | {"num-node-list": [NODES], "num-edge-list": [400], "node_year": NUMBERS}).items():
        write_numbers(root / "raw" / name, table)
    for name, nodes in OGB_SPLIT.items():
        write_numbers(root / "split" / scheme / name, nodes.numpy())
    return root


def write_folder(folder, ids=NUMBERS, suffix="csv"):
    edges = pd.DataFrame({"src": ids[GRAPH.src], "dst": ids[GRAPH.dst]})
    nodes = pd.DataFrame({"id": ids, "label": GRAPH.labels, "split": SPLIT_COLUMN})
    for name, frame in (("edges", edges), ("nodes", nodes)):
        path = folder / f"{name}.{suffix}"
        if suffix == "parquet":
            frame.to_parquet(path)
        elif suffix == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            frame.to_csv(path, index=False, sep="\t" if suffix == "tsv" else ",")
    np.save(folder / "features.npy", GRAPH.features)
    return folder


ODD_IDS = [
    pytest.param(10**12 - 7 * NUMBERS, id="large"),
    pytest.param(NUMBERS - 30, id="negative"),
    pytest.param(NUMBERS + 1, id="from one"),
    pytest.param(np.array([f"größe, {number}" for number in NUMBERS]), id="text"),
    pytest.param(np.array([f"{number:03d}" for number in NUMBERS]), id="leading zeros"),
    pytest.param(np.array(["NA", "null", "1e3", "007", *map(str, NUMBERS[4:])]), id="like numbers or gaps"),
]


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


@pytest.mark.dgl
def test_heterogeneous_pyg_data_and_ogb_folders(tmp_path):
    data = pytest.importorskip("torch_geometric.data").HeteroData()
    data["paper"].update(tensors(x=GRAPH.features, y=GRAPH.labels) | masks())
    data["author"].num_nodes = 70
    data["author", "writes", "paper"].edge_index = torch.tensor(np.stack([GRAPH.src + 9, GRAPH.dst]))
    (raw := tmp_path / "raw").mkdir()
    (raw / "num-node-dict.csv.gz").write_bytes(gzip.compress(f"author,paper\n70,{NODES}\n".encode()))
    write_numbers(raw / "triplet-type-list", [["author", "writes", "paper"]])
    write_numbers(raw / "relations/author___writes___paper/edge", np.c_[GRAPH.src + 9, GRAPH.dst])
    write_numbers(raw / "node-feat/paper/node-feat", GRAPH.features)
    write_numbers(raw / "node-label/paper/node-label", GRAPH.labels)
    write_numbers(tmp_path / "split/time/paper/train", GRAPH.train)
    for source in (data, tmp_path):
        module = data_of(source, [-1], backend="auto", batch_format="dgl", batch_size=99, shuffle=False)
        (batch,) = module.train_dataloader()
        assert module.num_features == {"author": 0, "paper": 4}
        assert batch.output_nodes["paper"].tolist() == batch.features["paper"][:, 0].tolist() == GRAPH.train.tolist()
        assert batch.labels["paper"].tolist() == GRAPH.labels[GRAPH.train].tolist()
        assert set(batch.input_nodes["author"].tolist()) == set(GRAPH.src[GRAPH.dst % 2 == 0] + 9)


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


def test_ogb_folders(tmp_path):
    root = write_ogb(tmp_path / "ogbn_arxiv")
    assert read(root) == read(root / "raw", split="random") == expected()
    (batch,) = data_of(root, node_data=["year"], batch_size=99).val_dataloader()
    assert torch.equal(batch.year[:, 0], batch.n_id)

    both_ways = sorted({*expected()["edges"], *(edge[::-1] for edge in expected()["edges"])})
    products = write_ogb(tmp_path / "ogbn_products", "sales_ranking")
    assert read(products)["edges"] == both_ways
    assert read(products, reverse_edges=False) == expected()

    for table in (root / "raw").iterdir():
        table.unlink()
    edges = np.stack([GRAPH.src, GRAPH.dst])
    np.savez(root / "raw/data.npz", edge_index=edges, node_feat=GRAPH.features, num_nodes_list=[NODES])
    np.savez(root / "raw/node-label.npz", node_label=GRAPH.labels[:, None].astype(np.float32))
    assert read(root) == expected()


@pytest.mark.dgl
def test_a_csv_dataset_reads_as_dgl_reads_it_and_nothing_is_written(tmp_path):
    order = np.random.default_rng(0).permutation(NODES)
    features = [",".join(map(str, row)) for row in GRAPH.features]
    nodes = {"node_id": NUMBERS, "label": GRAPH.labels, "feat": features} | {k: v.numpy() for k, v in masks().items()}
    pd.DataFrame(nodes).iloc[order].to_csv(tmp_path / "n.csv", index=False)
    pd.DataFrame({"a": GRAPH.src, "dst_id": GRAPH.dst}).to_csv(tmp_path / "e.csv", index=False)
    parts = "node_data:\n- file_name: n.csv\nedge_data:\n- file_name: e.csv\n  src_id_field: a\n"
    (tmp_path / "meta.yaml").write_text(f"dataset_name: small\n{parts}")
    assert read(tmp_path) == expected()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["e.csv", "meta.yaml", "n.csv"]
    assert read(import_dgl().data.CSVDataset(str(tmp_path), verbose=False)) == expected()


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "tsv", "jsonl", "parquet"])
def test_plain_folders(suffix, tmp_path):
    assert read(write_folder(tmp_path, suffix=suffix)) == expected()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.replace(",", ";").replace(".", ",").encode(),
        lambda text: f"Exported on Monday\n\n{text.upper()}\n\n".encode(),
        lambda text: text.replace(",", " , ").replace("\n", "\n\n").encode(),
    ],
    ids=["Windows", "UTF-16", "decimal commas", "title and capitals", "spaces and empty rows"],
)
def test_tables_as_people_save_them(resave, tmp_path):
    nodes = pd.read_csv(write_folder(tmp_path) / "nodes.csv")
    nodes.join(pd.DataFrame(GRAPH.features).add_prefix("feat_")).to_csv(tmp_path / "nodes.csv", index=False)
    (tmp_path / "features.npy").unlink()
    for path in tmp_path.iterdir():
        path.write_bytes(resave(path.read_text()))
    assert read(tmp_path) == expected()


def test_named_columns_text_labels_and_lists_of_features(tmp_path):
    (tmp_path / "edges.csv").write_text("since,follower,followed\n2020,ann,bo\n2021,cy,bo\n")
    (tmp_path / "nodes.csv").write_text("age,user,team,fold\n30,bo,red,train\n41,ann,blue,valid\n25,cy,,\n")
    columns = {"src_column": "follower", "dst_column": "followed", "id_column": "user", "labels": "team"}
    assert read(tmp_path, features="age", split="fold", **columns) == {
        "edges": [("ann", "bo"), ("cy", "bo")],
        "features": {"bo": [30], "ann": [41], "cy": [25]},
        "labels": {"bo": "red", "ann": "blue", "cy": None},
        "train": ["bo"],
        "val": ["ann"],
    }
    (tmp_path / "features.json").write_text(json.dumps({"cy": [], "ann": [0, 2], "bo": [1]}))
    assert read(tmp_path, split="fold", **columns)["features"] == {"bo": [0, 1, 0], "ann": [1, 0, 1], "cy": [0, 0, 0]}


def test_a_list_of_edges_alone(tmp_path):
    (path := tmp_path / "roads.txt").write_text("# Directed graph\n# FromNodeId\tToNodeId\n0\t1\n1\t3\n")
    data = data_of(path, [-1])
    (batch,) = data.predict_dataloader()
    assert (data.num_nodes, data.num_features, data.num_classes) == (4, 0, 0)
    assert batch.edge_index.tolist() == [[0, 1], [1, 3]]


def test_a_random_split_covers_the_labelled_nodes_and_follows_split_seed_alone():
    graph = Graph(GRAPH.src, GRAPH.dst, labels=np.where(NUMBERS < 50, GRAPH.labels, -1))

    def split(**options):
        data = data_of(graph, split=[0.6, 0.3, 0.1], batch_size=99, shuffle=False, **options)
        return [seeds_of(*each()) for each in (data.train_dataloader, data.val_dataloader, data.test_dataloader)]

    parts = split()
    assert [len(part) for part in parts] == [30, 15, 5]
    assert sorted(node for part in parts for node in part) == list(range(50))
    assert split(seed=5) == parts != split(split_seed=5)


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
