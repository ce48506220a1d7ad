import csv
import inspect
from importlib import import_module
from pathlib import Path

import pytest
import yaml

from lightning_fastload import GraphDataModule
from lightning_fastload.cli.main import main
from lightning_fastload.models.graph import GraphSage, LinkSage
from lightning_fastload.models.graph_data import generate_graph, generate_purchases, write_graph
from lightning_fastload.runtime.lightning.options import CommonOptions
from tests.graph.samples import DGL, GPU, dgl_has_cuda, small_graph

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALLER = ["--data.num_workers=0", "--trainer.max_epochs=2", "--trainer.devices=1", "--model.lr=0.02"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_graph(generate_graph(600, noise=1.0), tmp_path_factory.mktemp("graph"))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(name, source, *more):
    return main(["fit", f"--config={EXAMPLES}/configs/graph_{name}.yaml", f"--data.source={source}", *SMALLER, *more])


@pytest.mark.parametrize(
    ("flags", "score", "least"),
    [
        ("--data-backend cpu", "test_accuracy", 0.9),
        pytest.param(
            "--data-backend dgl-cpu --batch-format dgl --no-prefetch-features", "test_accuracy", 0.9, marks=DGL
        ),
        ("--task link --reverse-edges --split 0.8 0.1 0.1 -b 256 --fanouts 5 5 --hidden-size 16", "test_auc", 0.7),
    ],
)
def test_the_example_script(folder, flags, score, least, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    results = import_module("train_graph").main([str(folder), *f"{flags} --epochs 3 --lr 0.01 -j 0".split()])
    assert results[score] > least
    assert ("layer by layer" in capsys.readouterr().out) == (score == "test_accuracy")


def test_the_example_of_links_in_time(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    generate_purchases(2000, users=40, items=40).to_csv("purchases.csv", index=False)
    flags = "purchases.csv --node-types user item --data-backend cpu --num-neighbors 5 --hidden-size 16 --epochs 3 -j 0"
    assert (
        import_module("train_temporal_links").main([*flags.split(), "--lr", "0.03"])["test_mrr"] > 0.3
    )  # By chance 0.17.


def test_a_config_trains_on_a_graph_with_types(tmp_path):
    generate_purchases(200, users=10, items=40).to_csv(table := tmp_path / "purchases.csv", index=False)
    options = "node_types=[user, item]", "time_attr=time", "split={val: '2024-11-01'}", "eval_fanouts=[2, 2]"
    assert fit("link", table, *(f"--data.{each}" for each in options), "--trainer.max_epochs=1") == 0
    assert LinkSage.load_from_checkpoint(*Path().rglob("*.ckpt")).hparams.graph_types["nodes"]["user"] == 10


def test_the_node_configs_differ_only_in_backend_and_format():
    configs = [yaml.safe_load(path.read_text()) for path in EXAMPLES.glob("configs/graph_*[ua].yaml")]
    options = [config["data"]["init_args"] for config in configs]
    assert {(each.pop("backend"), each.pop("batch_format")) for each in options} == {
        *((backend, "pyg") for backend in ("cpu", "torch-gpu")),
        *((backend, "dgl") for backend in ("dgl-cpu", "dgl-gpu", "dgl-uva")),
    }
    assert all(config == configs[0] for config in configs)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("dgl_cpu", marks=DGL),
        pytest.param("dgl_gpu", marks=GPU),
        pytest.param("dgl_uva", marks=GPU),
        pytest.param("torch_gpu", marks=pytest.mark.gpu),
    ],
)
def test_a_config_trains(folder, name):
    if name in ("dgl_gpu", "dgl_uva") and not dgl_has_cuda():
        pytest.skip("this DGL has no CUDA")
    assert fit(name, folder, *["--trainer.accelerator=cpu"] * (name == "dgl_cpu")) == 0
    assert len(list(Path().rglob("*.ckpt"))) == 1


@pytest.mark.parametrize(("name", "column", "count"), [("cpu", "node", 600), ("link", "link", 956)])
def test_a_configs_checkpoint_tests_and_predicts(folder, name, column, count, capsys):
    assert fit(name, folder, "--data.prefetch_batches=3", "--data.pin_workers=false") == 0
    (checkpoint,), (config,) = Path().rglob("*.ckpt"), Path().rglob("config.yaml")
    saved = [f"--config={config}", f"--ckpt_path={checkpoint}"]
    model = (GraphSage if column == "node" else LinkSage).load_from_checkpoint(checkpoint)
    assert (model.hparams.num_features, model.lr) == (32, 0.02)
    assert main(["test", *saved]) == 0
    assert "test_loss" in capsys.readouterr().out
    assert main(["predict", *saved, "--trainer.callbacks+=lightning_fastload.PredictionWriter"]) == 0
    rows = list(csv.DictReader(Path("predictions.csv").read_text().splitlines()))
    assert len(rows) == pytest.approx(count, rel=0.02)
    if column == "node":
        assert sum(int(row["node"]) % 6 == int(row["label"]) for row in rows) > 540


def test_every_common_option_reaches_the_base_class():
    options = {"backend": "cpu", "batch_size": 3, "eval_batch_size": 5, "num_workers": 7, "seed": 9}
    options |= {"shuffle": False, "drop_last": True, "device": "meta", "prefetch_batches": 11, "worker_timeout": 13}
    options |= {"pin_memory": False, "side_stream": False, "pin_workers": True}
    assert options.keys() == inspect.signature(CommonOptions).parameters.keys()
    data = GraphDataModule(small_graph(), **options)
    assert {name: str(getattr(data, name)) for name in options} == {name: str(each) for name, each in options.items()}
