"""Through a real Trainer: the reference models, and steps that were written for DGL and for PyG."""

import csv

import lightning as L
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lightning_fastload import FastloadError, Graph, PredictionWriter, import_dgl
from lightning_fastload.graph.layerwise import WholeGraph
from lightning_fastload.models.graph import GraphSage, LinkSage
from lightning_fastload.models.graph_data import generate_graph
from tests.graph.samples import DGL, FORMATS, NODES, data_of, seeds_of, small_graph
from tests.support.trainers import Recorder, quiet_trainer

ON_THE_CPU = [
    pytest.param({"backend": backend, "batch_format": form}, id=f"{backend}-{form}", marks=marks)
    for backend, form, marks in (
        ("cpu", "pyg", []),
        ("cpu", "dgl", [DGL]),
        ("dgl-cpu", "pyg", [DGL]),
        ("dgl-cpu", "dgl", [DGL]),
    )
]


def scores(model, data, epochs, **options):
    trainer = quiet_trainer(max_epochs=epochs, limit_val_batches=0, **options)
    trainer.fit(model, datamodule=data)
    return trainer.test(model, datamodule=data, verbose=False)[0]


def as_ogb_gives_it():
    graph = generate_graph(1500)
    split = {"train": graph.train, "valid": graph.val, "test": graph.test}
    edges, features, labels = map(torch.tensor, (np.stack([graph.src, graph.dst]), graph.features, graph.labels))
    return edges, features, labels[:, None], {name: torch.tensor(nodes) for name, nodes in split.items()}


class Classifies(L.LightningModule):
    def __init__(self, layers, logits_and_labels):
        super().__init__()
        self.layers, self.logits_and_labels = layers, logits_and_labels

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(*self.logits_and_labels(self.layers, batch))

    def test_step(self, batch, batch_idx):
        logits, labels = self.logits_and_labels(self.layers, batch)
        self.log("accuracy", (logits.argmax(1) == labels).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.02)


@pytest.mark.real_data
@pytest.mark.parametrize("options", ON_THE_CPU)
def test_accuracy_on_cora(real_data, options):
    data = data_of(real_data / "cora", eval_fanouts=[-1, -1], batch_size=64, eval_batch_size=1024, **options)
    assert (data.num_nodes, data.num_features, data.num_classes) == (2708, 1433, 7)
    assert scores(GraphSage(1433, 7), data, epochs=15)["test_accuracy"] >= 0.77


@pytest.mark.real_data
@pytest.mark.parametrize("options", [ON_THE_CPU[0], ON_THE_CPU[3]])
def test_link_auc_on_cora(real_data, options):
    data = data_of(real_data / "cora", eval_fanouts=[-1, -1], task="link", batch_size=1024, **options)
    assert scores(LinkSage(1433), data, epochs=3)["test_auc"] >= 0.80


@pytest.mark.real_data
def test_facebook_pages_as_published(real_data):
    options = {"labels": "page_type", "reverse_edges": True, "split": [0.2, 0.1, 0.05], "batch_size": 256}
    data = data_of(real_data / "facebook", [3, 3], **options)
    assert (data.num_nodes, data.num_features) == (22_470, 4714)
    assert data.classes == ["company", "government", "politician", "tvshow"]
    model = GraphSage(4714, 4, hidden_size=32, lr=0.02)
    assert scores(model, data, epochs=1)["test_accuracy"] >= 0.85


@pytest.mark.dgl
@pytest.mark.parametrize("backend", ["cpu", "dgl-cpu"])
def test_a_step_written_for_dgl(backend):
    dgl, (edges, features, labels, split) = import_dgl(), as_ogb_gives_it()
    graph = dgl.graph(tuple(edges))
    graph.ndata.update(feat=features, label=labels)

    def step(layers, batch):
        _, _, mfgs = batch
        hidden = layers[0](mfgs[0], mfgs[0].srcdata["feat"]).relu()
        return layers[1](mfgs[1], hidden), mfgs[-1].dstdata["label"]

    layers = torch.nn.ModuleList([dgl.nn.SAGEConv(32, 32, "mean"), dgl.nn.SAGEConv(32, 6, "mean")])
    data = data_of(graph, split=split, backend=backend, batch_format="dgl", batch_size=100)
    assert scores(Classifies(layers, step), data, epochs=3)["accuracy"] > 0.8


def test_a_step_written_for_pyg():
    pyg, (edges, features, labels, split) = pytest.importorskip("torch_geometric"), as_ogb_gives_it()

    def step(layers, batch):
        batch = batch.to("cpu")
        return layers(batch.x, batch.edge_index)[: batch.batch_size], batch.y[: batch.batch_size].squeeze()

    data = data_of(pyg.data.Data(features, edges, y=labels), split=split, batch_size=100)
    assert scores(Classifies(pyg.nn.GraphSAGE(32, 32, 2, 6), step), data, epochs=3)["accuracy"] > 0.8


@pytest.mark.parametrize("options", ON_THE_CPU)
def test_epoch_averages_weight_by_seed_nodes(options):
    class LogsMeanSeed(Recorder):
        def training_step(self, batch, batch_idx):
            self.log("seed", float(np.mean(seeds_of(batch))), on_step=False, on_epoch=True)
            return super().training_step(batch, batch_idx)

    trainer = quiet_trainer(max_epochs=1, limit_val_batches=0)
    trainer.fit(LogsMeanSeed(len), datamodule=data_of(batch_size=13, shuffle=False, **options))
    assert trainer.callback_metrics["seed"].item() == pytest.approx(small_graph().train.mean())


@pytest.mark.parametrize("options", ON_THE_CPU)
@pytest.mark.parametrize("features", ["feat", None])
def test_layerwise_inference_equals_batches_with_all_neighbours(options, features, monkeypatch):
    monkeypatch.setattr(WholeGraph.pieces, "__defaults__", (10,))  # Fewer edges than some nodes have.
    data = data_of(None, [-1, -1, -1], features=features, **options)
    model = GraphSage(data.num_features, 5, num_layers=3, num_nodes=NODES).eval()
    expected = torch.cat([model(batch) for batch in data.predict_dataloader()])
    torch.testing.assert_close(model.train().infer(data), expected, rtol=1e-4, atol=1e-4)


def test_layerwise_inference_needs_no_test_split_but_features_that_fit():
    assert GraphSage(4, 5).infer(data_of(small_graph(test=None))).shape == (NODES, 5)
    with pytest.raises(FastloadError, match="num_features=4, but the graph has no features"):
        GraphSage(4, 5).infer(data_of(features=None))


def test_the_logged_loss_is_the_mean_over_labelled_seeds_and_hides_no_nan():
    def logged():
        return quiet_trainer().validate(model, datamodule=data, verbose=False)[0]["val_loss"]

    graph = small_graph(labels=np.where(np.arange(NODES) < 10, -1, np.arange(NODES) % 5))
    model, data = GraphSage(4, 5), data_of(graph, [-1, -1], batch_size=2)
    expected = F.cross_entropy(model.infer(data)[graph.val], torch.tensor(graph.labels[graph.val]), ignore_index=-1)
    assert logged() == pytest.approx(expected.item(), rel=1e-4)
    graph.features[graph.val[-1]] = np.nan
    assert np.isnan(logged())


@pytest.mark.dgl
@pytest.mark.parametrize("task", ["node", "link"])
def test_the_models_ask_for_the_types_of_a_graph_that_has_them(task):
    graph = import_dgl().heterograph({("node", relation, "node"): ([0, 1], [1, 2]) for relation in "ab"})
    graph.ndata["feat"] = torch.ones(3, 4)
    (batch,) = data_of(graph, task=task, split=[1], backend="dgl-cpu", batch_format="dgl").train_dataloader()
    with pytest.raises(FastloadError, match="DataModule's graph_types"):
        (GraphSage(4, 5) if task == "node" else LinkSage(4))(batch)


@pytest.mark.parametrize("batch_format", FORMATS)
@pytest.mark.parametrize(("precision", "dtype"), [("bf16-true", torch.bfloat16), ("bf16-mixed", torch.float32)])
def test_features_follow_the_trainers_precision(batch_format, precision, dtype):
    class NotesTypes(GraphSage):
        def forward(self, batch):
            seen.add(batch.features.dtype)
            return super().forward(batch)

    seen = set()
    assert np.isfinite(
        scores(NotesTypes(4, 5), data_of(batch_format=batch_format), 1, precision=precision)["test_loss"]
    )
    assert seen == {dtype}


@pytest.mark.parametrize("target_kind", ["class", "multilabel", "regression"])
def test_every_kind_of_target_is_learned_and_gaps_in_it_are_passed_over(target_kind):
    graph = generate_graph(600, noise=0.5)
    one_hot, unlabelled = np.eye(6)[graph.labels], np.arange(600) % 7 == 0
    if target_kind == "class":
        graph.labels = np.where(unlabelled, -1, graph.labels)
    else:
        graph.labels = np.where(unlabelled[:, None], np.nan, one_hot * (1 if target_kind == "multilabel" else 1.5))
    data = data_of(graph, batch_size=60)
    assert data.target_kind == target_kind
    model = GraphSage(32, data.num_classes, target_kind=data.target_kind, hidden_size=32, dropout=0, lr=0.02)
    assert scores(model, data, epochs=4)["test_loss"] < 0.08


@pytest.mark.parametrize("batch_format", FORMATS)
def test_predictions_name_the_users_nodes_and_links(batch_format, tmp_path):
    def rows(model, **options):
        graph = Graph(["=x", "b", "7"], ["b", "7", "=x"], np.eye(3), ["cat", "dog", "cat"], node_ids=["b", "=x", "7"])
        data = data_of(graph, batch_format=batch_format, batch_size=2, **options)
        quiet_trainer(callbacks=[PredictionWriter(tmp_path / "out.csv")]).predict(model, datamodule=data)
        return list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))

    header, *nodes = rows(GraphSage(3, 2))
    assert (header, [row[0] for row in nodes]) == (["node", "label", "score"], ["b", "'=x", "7"])
    assert {row[1] for row in nodes} <= {"cat", "dog"}
    header, *links = rows(LinkSage(3), task="link", split={"predict": [("b", "=x"), ("7", "7"), ("7", "b")]})
    assert (header, [row[0] for row in links]) == (["link", "label", "score_link"], ["b -> =x", "7 -> 7", "7 -> b"])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: GraphSage(4, 5, num_layers=3), {}, "num_layers=3, but the DataModule has 2 fanouts"),
        (lambda: GraphSage(4, 5), {"task": "link"}, "use LinkSage"),
        (lambda: LinkSage(4), {}, 'task="link"'),
        (lambda: GraphSage(4, 5, target_kind="regression"), {}, "does not fit the labels"),
        (lambda: GraphSage(0, 5), {}, "the graph has no features"),
        (lambda: GraphSage(4, 5), {"features": None}, "the batch has no features"),
        (lambda: GraphSage(9, 5), {}, "num_features=9, but the batch has 4"),
        (lambda: GraphSage(4, 0), {}, "the graph has no labels"),
    ],
)
def test_a_model_that_does_not_fit_the_data_says_so(model, options, message):
    with pytest.raises(FastloadError, match=message):
        quiet_trainer(fast_dev_run=True).fit(model(), datamodule=data_of(**options))
