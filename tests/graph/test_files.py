"""Every format on disk gives the same graph."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_fastload import FastloadError, FastloadWarning, import_dgl
from tests.graph.forms import GRAPH, NUMBERS, expected, masks, tensors, write_folder, write_numbers, write_ogb
from tests.graph.samples import NODES, data_of, read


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


def test_what_looks_the_same_is_the_same_and_features_follow_their_numbers(tmp_path):
    (tmp_path / "edges.csv").write_text("src,dst\nZoe\u0308,bo\n", "utf-8")
    rows = "id,label,split,f10,f9\nZo\u00eb,red\u00a0team,train,1,2\nbo,red team,val,3,4\n"
    (tmp_path / "nodes.csv").write_text(rows, "utf-8")
    graph = read(tmp_path)
    assert (graph["edges"], graph["features"]["bo"]) == ([("Zo\u00eb", "bo")], [4, 3])
    assert set(graph["labels"].values()) == {"red team"}


@pytest.mark.parametrize(("separator", "weight"), [("", 1.5), ('separator: ";"', [1, 5])])
def test_a_comma_in_a_csv_dataset_is_a_decimal_mark_only_after_a_spreadsheet(separator, weight, tmp_path):
    (tmp_path / "n.csv").write_text("node_id\n0\n1\n")
    (tmp_path / "e.csv").write_text("src_id;dst_id;weight\n0;1;1,5\n")
    parts = "node_data:\n- file_name: n.csv\nedge_data:\n- file_name: e.csv\n"
    (tmp_path / "meta.yaml").write_text(f"{separator}\n{parts}")
    (batch,) = data_of(tmp_path, edge_data=["weight"]).predict_dataloader()
    assert batch.weight.tolist() == [weight]


def test_a_list_of_edges_alone(tmp_path):
    (path := tmp_path / "roads.txt").write_text("# Directed graph\n# FromNodeId\tToNodeId\n0\t1\n1\t3\n")
    data = data_of(path, [-1])
    (batch,) = data.predict_dataloader()
    assert (data.num_nodes, data.num_features, data.num_classes) == (4, 0, 0)
    assert batch.edge_index.tolist() == [[0, 1], [1, 3]]


def labelled(folder, *labels, name="nodes.csv"):
    folder.mkdir(exist_ok=True)
    (folder / "edges.csv").write_text("src,dst\n0,1\n")
    nodes = pd.DataFrame({"id": range(len(labels)), "label": labels})
    writers = {"nodes.csv": nodes.to_csv, "nodes.parquet": nodes.to_parquet}
    writers[name](folder / name, index=False)
    return folder


def targets(data):
    (batch,) = data.predict_dataloader()
    return data.classes, batch.y.tolist()


@pytest.mark.parametrize("name", ["nodes.csv", "nodes.parquet"])
@pytest.mark.parametrize(
    ("labels", "classes", "numbers"),
    [
        (["008", "007", "008"], ["007", "008"], [1, 0, 1]),
        (["10", "09", "", "NA", "-1"], ["09", "10"], [1, 0, -1, -1, -1]),
        (["0012345678", "5"], ["0012345678", "5"], [0, 1]),
        ([str(2**53 + 1), str(2**53), ""], [str(2**53), str(2**53 + 1)], [1, 0, -1]),
        (["2", "0.0", "NA"], ["0", "1", "2"], [2, 0, -1]),
    ],
)
def test_labels_that_a_number_would_garble_are_names(tmp_path, name, labels, classes, numbers):
    assert targets(data_of(labelled(tmp_path, *labels, name=name))) == (classes, numbers)


def test_zero_padded_labels_under_known_classes(tmp_path):
    source, released = labelled(tmp_path, "008", "007"), [str(number) for number in range(9)]
    assert targets(data_of(source, classes=["008", "009", "007"]))[1] == [0, 2]
    assert targets(data_of(source, classes=list("abcdefghi")))[1] == [8, 7]
    # Release 0.1.0 read these labels as indices, and its checkpoints say so.
    data = data_of(source)
    assert data.adopt_classes(released, "class")
    assert targets(data) == (released, [8, 7])


def test_zero_padded_labels_in_a_graph_per_split(tmp_path):
    train = labelled(tmp_path / "train", "01", "02", "10", "11")

    def val_labels(*labels):
        data = data_of({"train": train, "val": labelled(tmp_path / "val", *labels)})
        return next(iter(data.val_dataloader())).labels.tolist()

    assert val_labels("11", "10") == [3, 2]
    with pytest.raises(FastloadError, match="The class '03' is not among the known classes"):
        val_labels("01", "03")
    with pytest.warns(FastloadWarning, match="label 1 is taken as an index. If it means the class '01'"):
        assert val_labels("1", "2") == [1, 2]


def test_zero_padded_labels_make_names_of_every_node_types_labels(tmp_path):
    (tmp_path / "a.csv").write_text("node_id,label\n0,09\n1,10\n")
    (tmp_path / "b.csv").write_text("node_id,label\n0,11\n1,10\n")
    (tmp_path / "e.csv").write_text("src_id,dst_id\n0,1\n")
    nodes = "node_data: [{file_name: a.csv, ntype: a}, {file_name: b.csv, ntype: b}]"
    (tmp_path / "meta.yaml").write_text(f"{nodes}\nedge_data: [{{file_name: e.csv, etype: [a, to, b]}}]\n")
    assert data_of(tmp_path).classes == ["09", "10", "11"]
