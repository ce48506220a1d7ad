import shutil
import sys
from pathlib import Path

import lightning as L
import pytest
import torch
import yaml
from torch.utils.data import DataLoader

from lightning_fastload import DatasetDataModule, tune
from lightning_fastload.cli.main import main
from lightning_fastload.models.graph_data import generate_graph, write_graph
from lightning_fastload.tuning.detect import detect_data
from tests.support.trainers import Recorder
from tests.tuning.scripted import shorten_trials
from tests.video.samples import videos_like

CONFIG = Path(__file__).parents[2] / "examples" / "configs" / "graph_cpu.yaml"
BRIEFLY = ["--trainer.max_steps=2", "--trainer.limit_val_batches=1", "--trainer.devices=1"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shorten_trials(monkeypatch)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return write_graph(generate_graph(300), tmp_path_factory.mktemp("graph") / "a [graph] #1 日本")


def read(path):
    return yaml.safe_load(Path(path).read_bytes())


def fitted(*arguments):
    """The config that `fastload fit` saved, once it has trained."""
    assert main(["fit", *arguments, *BRIEFLY]) == 0
    (checkpoint,), (saved,) = Path().rglob("*.ckpt"), Path().glob("lightning_logs/*/config.yaml")
    assert torch.load(checkpoint, weights_only=True)["global_step"] == 2
    return read(saved)


def test_a_config_is_tuned_and_fit_takes_the_result(graph, capsys):
    config = read(CONFIG)
    config["data"]["init_args"] |= {"source": str(graph), "prefetch_batches": 7}
    config |= {"seed_everything": True, "optimizer": {"class_path": "torch.optim.SGD", "init_args": {"lr": 0.25}}}
    Path("mine.yaml").write_text(yaml.safe_dump(config))
    narrowed = ["--backends=cpu", "-j", "1,3", "--budget=500", "--trainer.devices=1"]
    assert main(["tune", "--config", "mine.yaml", "--data.batch_size", "16", *narrowed]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("loader alone", "with the step", "knee", "Best: backend=cpu"))
    assert sorted(path.name for path in Path().iterdir()) == ["mine.yaml", "tuned.yaml"]
    assert read("tuned.yaml").get("seed_everything", True) is True

    used = fitted("--config=tuned.yaml")
    options = used["data"]["init_args"]
    assert f"Best: backend=cpu, num_workers={options['num_workers']}" in printed
    assert options["prefetch_batches"] != 7
    assert (options["batch_size"], options["eval_fanouts"], used["trainer"]["max_epochs"]) == (16, [-1, -1], 15)
    assert used["optimizer"]["init_args"]["lr"] == 0.25


def test_a_path_is_tuned_without_a_model_and_fit_takes_the_result(photos, capsys):
    assert (
        main(["tune", "--workers=0", str(photos), "--data.recipe.size=32", "--data.batch_size=8", "-o", "a/b.yaml"])
        == 0
    )
    printed = capsys.readouterr().out
    assert {"cpu", "pytorch"} <= {line.split()[0] for line in printed.splitlines() if "auto" in line}
    assert "with the step" not in printed
    assert "synthetic" not in printed
    model = ["--model=lightning_fastload.models.classifier.ImageClassifier", "--model.model=test_resnet"]
    options = fitted("--config=a/b.yaml", *model)["data"]["init_args"]
    assert (options["source"], options["num_workers"], options["recipe"]["size"]) == (str(photos), 0, 32)


class OwnData(DatasetDataModule):
    def __init__(self, num_workers: int = 2):
        super().__init__(range(8), batch_size=2, num_workers=num_workers)


class OwnModel(Recorder):
    def __init__(self):
        super().__init__(len)


def test_settings_that_a_subclass_does_not_take_are_printed_instead(capsys):
    own = [f"--model={__name__}.OwnModel", f"--data={__name__}.OwnData", "--trainer.devices=1"]
    assert main(["tune", *own, "--backends=cpu", "-j0"]) == 0
    assert "OwnData, which does not take them: backend='cpu', prefetch_batches=None" in capsys.readouterr().out
    assert fitted("--config=tuned.yaml")["data"]["init_args"] == {"num_workers": 0}


class PlainData(L.LightningDataModule):
    def __init__(self, num_workers: int = 1):
        super().__init__()
        self.num_workers = num_workers

    def train_dataloader(self):
        return DataLoader(range(8), num_workers=self.num_workers)


def test_any_datamodule_of_a_config_gets_the_settings_that_it_takes(capsys):
    own = [f"--model={__name__}.OwnModel", f"--data={__name__}.PlainData", "--trainer.devices=1"]
    assert main(["tune", *own, "-j0"]) == 0
    assert "PlainData, which does not take them: prefetch_factor=" in capsys.readouterr().out
    assert fitted("--config=tuned.yaml")["data"]["init_args"].keys() == {"num_workers"}


SCRIPT = """
import time
from torch.utils.data import DataLoader

class Slow(list):
    def __getitem__(self, index):
        time.sleep(0.03)  # \x1b[2J
        return index

loader = DataLoader(Slow(range(9)))
make, needs_size = lambda: (loader, len), lambda size: loader
assert __name__ != "__main__"
"""


def test_a_loader_in_a_script(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my script.py").write_text(SCRIPT)
    assert main(["tune", "my script.py:make", "-j0", "--report-dir=run"]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("with the step", "Slow.__getitem__", "my script.py:7", r"# \x1b[2J"))
    assert main(["report", "run"]) == 0
    assert "time.sleep(0.03)" in Path("report.html").read_text()
    assert not Path("tuned.yaml").exists()
    Path("json.py").touch()
    for target, message in {
        "missing.py:loader": "missing.py does not exist",
        "no.such.module:loader": "Cannot import",
        "my script.py:other": "has no 'other' at its top level",
        "my script.py:needs_size": "callable without arguments",
        "my script.py:time": "not a module",
        "json.py:loader": "Rename the script",
    }.items():
        assert main(["tune", target]) == 1
        assert message in capsys.readouterr().err


def test_a_saved_result_follows_the_users_own_config(graph):
    result = tune(graph, backends=["cpu"], num_workers=[3], verbose=False)
    result.save("best.yaml")
    config = read(CONFIG)
    config["data"]["init_args"]["source"] = str(graph)
    Path("mine.yaml").write_text(yaml.safe_dump(config))
    assert result.best.items() <= fitted("--config=mine.yaml", "--config=best.yaml")["data"]["init_args"].items()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.filterwarnings("ignore:.*read as Windows-1252")
def test_a_config_as_windows_saves_it(encoding, graph):
    source = shutil.copytree(graph, "Köln")
    Path("mine.YML").write_text(CONFIG.read_text().replace("cora", source), encoding=encoding, newline="\r\n")
    assert main(["tune", "mine.YML", "--budget=0.001", "--trainer.devices=1"]) == 0
    assert read("tuned.yaml")["data"]["init_args"]["source"] == "Köln"


def test_the_kind_of_data_is_detected(photos, graph, tmp_path):
    manifest = tmp_path / "files.csv"
    manifest.write_text("path,label\n" + "".join(f"{file},{file.parent.name}\n" for file in photos.rglob("*.jpg")))
    illustrated = shutil.copytree(graph, tmp_path / "illustrated")
    shutil.copy(next(photos.rglob("*.jpg")), illustrated)
    kinds = {photos: "Image", manifest: "Image", videos_like(photos): "Video", illustrated: "Graph"}
    for path, kind in kinds.items():
        assert detect_data(path)[0] == f"lightning_fastload.{kind}DataModule"
    assert "split" not in detect_data(graph)[1]
    assert detect_data(graph / "edges.csv")[1]["split"] == [0.8, 0.1, 0.1]


def test_mistakes_are_named_before_any_sweep(photos, capsys):
    shutil.copy(CONFIG, "mine.yaml")
    mistakes = {
        ("nowhere",): "nowhere does not exist",
        ("mine.yaml", "-o", "mine.yaml"): "mine.yaml exists, and is not a result",
        (str(photos), "-o", "mine.yaml/below"): "Cannot write",
        ("mine.yaml", "--data.backend=CPU"): "Unknown graph backend 'CPU'",
        (str(photos), "--data.recipe.size=0"): "at least 1, not 0",
        (str(photos), "--budget=0"): "--budget must be",
        (str(photos), "--backends=cpu,abacus"): "'abacus' is not a backend",
    }
    for arguments, message in mistakes.items():
        assert main(["tune", *arguments]) == 1
        assert message in capsys.readouterr().err.splitlines()[-1]
    for arguments in ([], *([str(photos), flag] for flag in ("--workers=many", "--workers=-1", "--data.colour=red"))):
        with pytest.raises(SystemExit, match="2"):
            main(["tune", *arguments])
    with pytest.raises(SystemExit, match="2"):
        main(["tune", "train.py:loader", "-o", "best.yaml"])
    assert "a script has none" in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["mine.yaml"]
    assert Path("mine.yaml").read_bytes() == CONFIG.read_bytes()
