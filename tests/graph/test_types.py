"""Graphs with types: their sources, their batches under PyG's names, and the models that take them."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_fastload import FastloadError, FastloadWarning, import_dgl
from lightning_fastload.graph.layerwise import WholeGraph
from lightning_fastload.models.graph import GraphSage, LinkSage
from tests.graph.samples import BUYS, FOLLOWS, FORMATS, SOLD, data_of, hops_of, shop, small_graph
from tests.support.trainers import quiet_trainer

pyg = pytest.importorskip("torch_geometric")
RATINGS = "userId,movieId,rating\n1,2,4\n2,3,5\n3,1,1\n1,3,2.5\n"


def contents(source, **options):
    """The edges into all users and all their items, and the users' tables, by name."""
    data = data_of(source, [-1, -1], batch_size=99, shuffle=False, **options)
    (batch,), (train,) = data.predict_dataloader(), data.train_dataloader()
    edges = {
        kind: sorted(zip(batch[kind[0]].n_id[ends[0]].tolist(), batch[kind[2]].n_id[ends[1]].tolist(), strict=True))
        for kind, ends in batch.edge_index_dict.items()
    }
    return edges, data.num_features, batch["user"].x.tolist(), batch["user"].y.tolist(), train["user"].batch_size


def write_tables(folder, graph, subfolders=False):
    nodes, edges = (folder / name if subfolders else folder for name in ("nodes", "edges"))
    nodes.mkdir(exist_ok=True), edges.mkdir(exist_ok=True)
    split = np.where(graph["user"].train_mask, "train", "val")
    pd.DataFrame({"user_id": range(40), "label": graph["user"].y, "split": split}).to_csv(
        nodes / "Users.csv", index=False
    )
    np.save(nodes / "user.npy", graph["user"].x)
    for kind, ends in graph.edge_index_dict.items():
        names = ["src", "dst"] if kind == FOLLOWS else [f"{end}Id" for end in kind[::2]]
        table = pd.DataFrame(ends.T, columns=names).iloc[:, ::-1]
        table.to_csv(edges / f"{('___' if subfolders else '__').join(kind)}.csv", index=False)
    return folder


@pytest.mark.parametrize("subfolders", [False, True])
def test_a_folder_with_a_table_per_type_reads_like_hetero_data(tmp_path, subfolders):
    assert contents(write_tables(tmp_path, shop(), subfolders)) == contents(shop())
    (tmp_path / "customers.csv").write_text("id\n1\n")
    with pytest.warns(FastloadWarning, match=r"left out: \['customers\.csv'\]"):
        contents(tmp_path)


@pytest.mark.parametrize("form", ["plain", "pyg", pytest.param("dgl", marks=pytest.mark.dgl)])
def test_ogbs_typed_datasets_read_like_hetero_data(form):
    graph = shop()
    counts, labels = {"user": 40, "item": 12}, {"user": graph["user"].y[:, None]}
    if form == "plain":
        item = {"edge_index_dict": graph.edge_index_dict, "edge_feat_dict": None, "node_feat_dict": graph.x_dict}
        item = item | {"num_nodes_dict": counts}, labels
    elif form == "pyg":
        item = pyg.data.Data(
            edge_index_dict=graph.edge_index_dict, x_dict=graph.x_dict, y_dict=labels, num_nodes_dict=counts
        )
    else:
        item = import_dgl().heterograph({kind: tuple(ends) for kind, ends in graph.edge_index_dict.items()}), labels
        item[0].nodes["user"].data["feat"] = graph["user"].x

    class Dataset(list):
        def get_idx_split(self):
            return {"train": {"user": torch.arange(22)}}

    assert contents(Dataset([item])) == contents(graph)


@pytest.mark.parametrize("form", ["file", "frame", "folder"])
def test_one_table_with_two_id_spaces(tmp_path, form):
    (source := tmp_path / "edges.csv").write_text(RATINGS)
    options = {"node_types": ("user", "movie"), "task": "link", "link_labels": "rating", "split": [1], "shuffle": False}
    if form == "folder":
        (tmp_path / "movies.csv").write_text("movieId,title,year,length\n3,C,1990,90\n1,A,1970,70\n2,B,1980,80\n")
        source, options["features"] = tmp_path, {"movie": ["year", "length"]}
    data = data_of(pd.read_csv(source) if form == "frame" else source, [-1], batch_size=1, **options)
    assert (data.num_nodes, data.num_features) == (6, {"user": 0, "movie": 2 if form == "folder" else 0})
    assert data.metadata() == (["user", "movie"], [("user", "to", "movie"), ("movie", "rev_to", "user")])
    assert data.sample_names("train", [0, 2]) == ["user:1 -> movie:2", "user:3 -> movie:1"]
    first = next(iter(data.train_dataloader()))
    assert (first["to"].edge_label.tolist(), first["to"].num_edges, first["rev_to"].num_edges) == ([4], 0, 1)
    if form == "folder":
        assert first["movie"].x.tolist() == [[1980, 80], [1990, 90]]


@pytest.mark.parametrize(
    ("header", "apart", "suggested"),
    [
        ("userId,movieId", False, '"user", "movie"'),
        ("Customer ID,product_id", False, '"customer", "product"'),
        ("user,item", False, '"user", "item"'),
        ("src,dst", True, '"user", "item"'),
        *((header, False, None) for header in ("src,dst", "id_1,id_2", "paper_id,cited_paper_id", "user_id,friend_id")),
        *(
            (header, False, None)
            for header in ("follower_id,followee_id", "FromNodeId,ToNodeId", "home_team,away_team")
        ),
    ],
)
def test_columns_that_look_like_two_id_spaces_are_asked_about(tmp_path, header, apart, suggested, recwarn):
    (path := tmp_path / "edges.csv").write_text(header + "".join(f"\n{n},{n + 1 + 50 * apart}" for n in range(30)))
    for node_types in (None, ("node", "node")):
        assert not data_of(path, task="link", node_types=node_types).heterogeneous
    said = [str(each.message) for each in recwarn if each.category is FastloadWarning]
    assert [f"node_types=({suggested})" in each for each in said] == [True] * bool(suggested)


def test_a_batch_has_pygs_names_and_the_graph_stays_as_it_was():
    graph = shop()
    before = pickle.dumps(graph.to_dict())
    data = data_of(
        graph, num_neighbors={BUYS: [1, 0], "rev_buys": [2, 0], "user__follows__user": [0, 1]}, edge_data=["stars"]
    )
    assert data.metadata() == graph.metadata()
    batch = pickle.loads(pickle.dumps(next(iter(data.train_dataloader())).to("cpu")))
    real = batch.to_pyg()
    assert isinstance(real, pyg.data.HeteroData)
    assert real.validate()
    for each in (batch, real):
        assert (each.metadata(), list(each.x_dict), each.num_nodes) == (graph.metadata(), ["user"], batch.num_nodes)
        assert torch.equal(each["user"].x[:, 0].long(), each["user"].n_id)
        assert torch.equal(each["user"].n_id[: each["user"].batch_size], each["user"].input_id)
        assert torch.equal(each["item", "user"].stars, each["item"].n_id[each[SOLD].edge_index[0]] % 5 + 1.0)
        assert ("batch_size" in each["item"], each[SOLD].num_sampled_edges[1], each[BUYS].num_edges) == (False, 0, 0)
    assert real["user"].x is batch["user"].x
    assert torch.equal(batch.labels["user"], batch.ids % 3)
    batch["item"].x = torch.ones(batch["item"].num_nodes, 1)
    assert list(batch.x_dict) == ["user", "item"]
    with pytest.raises(KeyError, match="'shop' names not exactly one of"):
        batch["shop"]
    torch.testing.assert_close(graph.to_dict(), pickle.loads(before))


def test_a_plain_batch_becomes_data_and_one_named_type_also_answers_by_name():
    batch = next(iter(data_of(node_data=["year"], features=None).train_dataloader()))
    real = batch.to_pyg()
    assert (type(real), real.num_nodes, real.batch_size) == (pyg.data.Data, batch.num_nodes, 8)
    assert (real.year is batch.year, real.input_id is batch.ids) == (True, True)
    graph = shop().edge_type_subgraph([FOLLOWS])
    graph[FOLLOWS].since = torch.arange(39)
    batch = next(iter(data_of(graph, edge_data=["since"]).train_dataloader()))
    assert batch.x is batch["user"].x is batch.x_dict["user"] is batch.to_pyg()["user"].x
    assert batch.since is batch[FOLLOWS].since
    assert batch.edge_index_dict.keys() == {FOLLOWS}


def test_num_neighbors_counts_from_the_seeds():
    ours, theirs = (
        next(iter(data_of(**each).val_dataloader())) for each in ({"fanouts": [1, 3]}, {"num_neighbors": [3, 1]})
    )
    assert hops_of(ours) == hops_of(theirs)
    assert theirs.num_sampled_edges[0] > 2 * theirs.batch_size


@pytest.mark.parametrize("backend", ["cpu", "torch-gpu"])
def test_edge_attr_comes_along_by_type_unless_edge_data_is_none(backend):
    graph = shop()
    graph[BUYS].edge_attr = graph[BUYS].edge_index.T.float()
    batch = next(iter(data_of(graph, backend=backend).train_dataloader()))
    ((kind, table),) = batch.edge_attr_dict.items()
    assert (kind, table[:, 1].tolist()) == (BUYS, batch["item"].n_id[batch[BUYS].edge_index[1]].tolist())
    assert next(iter(data_of(graph, edge_data=None).train_dataloader())).edge_attr_dict == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"eval_fanouts": [{"buys": 1, "rev_buys": 1, "likes": 1}] * 2},
            "fanout names the edge type 'likes', which is not",
        ),
        ({"num_neighbors": {BUYS: [1]}}, "must name each edge type once"),
        ({"num_neighbors": {BUYS: [1], SOLD: [1, 1]}}, "equally many hops"),
        ({"num_neighbors": [1], "fanouts": [1]}, "only one of the two"),
        ({"split": {"train": {"shop": [0]}}}, "names the type 'shop'"),
        ({"split": {"train": {"item": [12]}}}, "split of type 'item', entry 0: the node id 12 is out of range"),
        ({"features": {"shop": "x"}}, "features names the node type 'shop'"),
        ({"features": {"item": "price"}}, "no node data for the features 'price' of 'item'"),
        ({"task": "link", "edge_types": "likes"}, "edge_types names the edge type 'likes'"),
        ({"task": "link", "split": {"train": {BUYS: [[39, 12]]}}}, "link 0 of type .*node id 12 is out of range"),
        ({"node_types": ("user", "item")}, "this source is no such table"),
        ({"node_types": "user"}, "node_types must name the two ends"),
        ({"reverse_edges": True}, "would add the edge type"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(FastloadError, match=message):
        data_of(shop(), **options).setup("fit")


def test_a_named_column_must_be_in_some_table(tmp_path):
    assert data_of(write_tables(tmp_path, shop()), src_column="src").heterogeneous
    with pytest.raises(FastloadError, match="src_column='scr' names a column that no table"):
        data_of(tmp_path, src_column="scr").setup("fit")
    assert data_of(tmp_path, id_column="user_id").heterogeneous
    with pytest.raises(FastloadError, match="id_column='di' names a column that no table"):
        data_of(tmp_path, id_column="di").setup("fit")


def test_classes_for_links_without_labels_get_a_warning():
    with pytest.warns(FastloadWarning, match="classes has no effect"):
        assert data_of(shop(), task="link", classes=["no", "yes"]).classes == ["link"]


def test_self_loops_between_two_types_get_a_warning():
    edges = pd.DataFrame({"user": [0, 1], "item": [1, 0]})
    with pytest.warns(FastloadWarning, match="self_loops has no effect"):
        data_of(edges, node_types=("user", "item"), self_loops="add").metadata()


def test_bad_types_in_the_source(tmp_path):
    graph = shop()
    graph[BUYS].edge_index[1, 7] = 12
    with pytest.raises(FastloadError, match=r"target of edge 7 of type .*buys.*'item' node id 12 is out of range"):
        data_of(graph).setup("fit")
    with (write_tables(tmp_path, shop()) / "user__follows__user.csv").open("a") as file:
        file.write("1,40\n")
    with pytest.raises(
        FastloadError, match=r"line 41, column 'src' \(the nodes of type 'user' are those of Users\.csv"
    ):
        data_of(tmp_path).setup("fit")


@pytest.mark.parametrize("batch_format", FORMATS)
def test_layerwise_inference_with_types_equals_batches_with_all_neighbours(batch_format, monkeypatch):
    monkeypatch.setattr(WholeGraph.pieces, "__defaults__", (10,))
    graph = shop()
    graph["user"].asked = torch.full((40,), 30)
    for options, until in (({}, None), ({"time_attr": "day", "input_time": "asked"}, 30.5)):
        data = data_of(graph, [-1, -1], batch_format=batch_format, batch_size=25, **options)
        model = GraphSage(data.num_features, 3, graph_types=data.graph_types, hidden_size=8).eval()
        outputs = model.infer(data, until=until)
        assert outputs["item"].shape == (12, 3)
        torch.testing.assert_close(outputs["user"], torch.cat(list(map(model, data.predict_dataloader()))))
    with pytest.raises(FastloadError, match="Pass until="):
        model.infer(data)


@pytest.mark.parametrize("batch_format", FORMATS)
def test_the_link_model_learns_ratings_from_types_without_features(batch_format):
    data = data_of(
        shop(), [4], task="link", link_labels="stars", features=None, batch_format=batch_format, batch_size=64
    )
    sizes = {"graph_types": data.graph_types, "num_classes": data.num_classes, "target_kind": data.target_kind}
    model = LinkSage(data.num_features, hidden_size=16, num_layers=1, lr=0.03, **sizes)
    trainer = quiet_trainer(max_epochs=20, limit_val_batches=0, precision="bf16-true" if batch_format == "pyg" else 32)
    trainer.fit(model, datamodule=data)
    assert trainer.test(model, datamodule=data, verbose=False)[0]["test_loss"] < 0.7  # The variance is 2.


def test_splits_of_nodes_that_overlap_warn_and_further_sets_are_scored_apart():
    with pytest.warns(FastloadWarning, match="2 nodes are in both the train and the test split"):
        data_of(small_graph(test=[0, 2, 31])).setup("fit")
    split = {"train": [0], "val": [1, 3], "val_odd": [1, 3, 5, 7, 9]}
    model, trainer = GraphSage(4, 5), quiet_trainer()
    together = trainer.validate(model, datamodule=data_of(split=split), verbose=False)
    (alone,) = trainer.validate(model, datamodule=data_of(split={"val": split["val_odd"]}), verbose=False)
    assert together[1]["val_loss/dataloader_idx_1"] == pytest.approx(alone["val_loss"])
