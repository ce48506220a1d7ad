import csv
import shutil
from pathlib import Path

import pytest
import torch
import yaml

from lightning_fastload.cli.main import main
from lightning_fastload.models.classifier import ImageClassifier

CONFIGS = Path(__file__).parents[2] / "examples" / "configs"
SMALLER = [
    "--model.model=test_resnet",
    "--model.pretrained=false",
    "--data.recipe.size=32",
    "--data.batch_size=8",
    "--data.num_workers=0",
    "--trainer.max_epochs=1",
    "--trainer.devices=1",
]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(source, backend="cpu"):
    return main(["fit", f"--config={CONFIGS}/image_{backend}.yaml", f"--data.source={source}", *SMALLER])


def test_the_image_configs_differ_only_in_the_backend():
    configs = [yaml.safe_load(path.read_text()) for path in CONFIGS.glob("image_*.yaml") if "compose" not in path.name]
    assert {config["data"]["init_args"].pop("backend") for config in configs} >= {
        "cpu",
        "dali-cpu",
        "dali-gpu",
        "pytorch",
    }
    assert all(config == configs[0] for config in configs)


@pytest.mark.parametrize("backend", ["pytorch", pytest.param("dali_cpu", marks=pytest.mark.dali)])
def test_the_other_backends_configs_fit(photos, backend):
    fit_and_check(photos, backend)


def fit_and_check(photos, backend):
    """The model is sized from the data, and the figures are logged."""
    assert fit(photos, backend) == 0
    (checkpoint,) = Path().rglob("*.ckpt")
    assert len(torch.load(checkpoint, weights_only=True)["state_dict"]["network.fc.bias"]) == 3
    if metrics := list(Path().rglob("metrics.csv")):
        assert {"loader/train/wait_fraction", "val_accuracy"} <= set(metrics[0].read_text().splitlines()[0].split(","))


@pytest.mark.usefixtures("shared_workers")
def test_a_checkpoint_validates_tests_and_predicts_on_new_folders(photos, capsys):
    fit_and_check(photos, "cpu")
    (checkpoint,), (config,) = Path().rglob("*.ckpt"), Path().rglob("config.yaml")
    saved = [f"--config={config}", f"--ckpt_path={checkpoint}"]
    shutil.copytree(photos / "val" / "owl", "only_owls/test/owl")
    assert main(["validate", *saved]) == main(["test", *saved, "--data.source=only_owls"]) == 0
    assert "test_accuracy" in capsys.readouterr().out
    shutil.copytree(photos / "val" / "cat", "new/from/the/camera")
    assert (
        main(["predict", *saved, "--data.source=new", "--trainer.callbacks+=lightning_fastload.PredictionWriter"]) == 0
    )
    rows = list(csv.DictReader(Path("predictions.csv").read_text().splitlines()))
    assert len(rows) == 5
    assert {row["label"] for row in rows} <= {"cat", "dog", "owl"}


def test_a_users_mistake_is_one_line_and_a_failing_status(capsys):
    assert fit("nowhere") == 1
    assert capsys.readouterr().err.splitlines()[-1].endswith("nowhere does not exist.")


def test_yaml_builds_mappings_manifests_caches_and_common_options(photos):
    rows = (f"{path.relative_to(photos)},{path.parent.name}\n" for path in sorted(photos.glob("val/*/*")))
    Path("held out.csv").write_text("file,animal\n" + "".join(rows))
    table = {"path": "held out.csv", "root": str(photos), "path_column": "file", "label_columns": "animal"}
    options = {
        "source": {
            "train": str(photos / "train"),
            "val": {"class_path": "lightning_fastload.Manifest", "init_args": table},
        },
        "cache": {"format": "raw", "dir": "cached", "short_side": 40},
        "sample_weights": "balanced",
        "pin_workers": True,
        "eval_batch_size": 5,
    }
    Path("data.yaml").write_text(yaml.safe_dump({"data": {"init_args": options}}))
    assert main(["fit", f"--config={CONFIGS}/image_cpu.yaml", "--config=data.yaml", *SMALLER]) == 0
    assert sorted(path.name.split("-")[1] for path in Path("cached").glob("v1-*")) == ["crops", "raw"]


class OnlyNumClasses(ImageClassifier):
    def __init__(self, num_classes: int, model: str, pretrained: bool, lr: float):
        super().__init__(num_classes, model, pretrained, lr)


def test_a_users_model_that_takes_only_some_links_loads_from_its_checkpoint(photos):
    text = (CONFIGS / "image_cpu.yaml").read_text()
    Path("own.yaml").write_text(
        text.replace("lightning_fastload.models.classifier.ImageClassifier", f"{__name__}.OnlyNumClasses"), "utf-16"
    )
    shared = ["--config=own.yaml", f"--data.source={photos}", *SMALLER]
    assert main(["fit", *shared]) == 0
    assert main(["validate", *shared, f"--ckpt_path={next(Path().rglob('*.ckpt'))}"]) == 0


def test_a_bad_option_is_one_line_too(photos, capsys):
    assert (
        main(
            [
                "fit",
                f"--config={CONFIGS}/image_cpu.yaml",
                f"--data.source={photos}",
                *SMALLER,
                "--data.recipe.re_prob=2",
            ]
        )
        == 1
    )
    assert "re_prob must be a number" in capsys.readouterr().err.splitlines()[-1]
