import csv
from importlib import import_module
from pathlib import Path

import pytest
import torch
import yaml

from lightning_fastload import FastloadError
from lightning_fastload.cli.main import main
from lightning_fastload.models.video import VideoAccuracy, VideoClassifier
from lightning_fastload.models.video_data import write_motions
from tests.video.loading import every_backend

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)


@every_backend
def test_the_example_learns_the_direction_of_motion(backend):
    trainer = import_module("train_video").main(f"--data-backend {backend} -j 0 --devices 1 --epochs 4".split())
    assert trainer.datamodule.resolved_backend == backend
    assert trainer.callback_metrics["val_video_accuracy"] > 0.85
    assert trainer.callback_metrics["loader/train/decode_ms"] > 0


def test_the_configs_differ_only_in_the_backend():
    configs = [yaml.safe_load(path.read_text()) for path in EXAMPLES.glob("configs/video_*.yaml")]
    assert {config["data"]["init_args"].pop("backend") for config in configs} == {"cpu", "dali-cpu", "dali-gpu"}
    assert all(config == configs[0] for config in configs)


def test_a_config_trains_and_its_checkpoint_predicts():
    source = write_motions("videos", train=2, val=1, size=32, frames=6)
    smaller = "--model.model=test_resnet --model.pretrained=false --data.recipe.size=32 --data.num_workers=0"
    smaller += " --model.lr=0.02 --model.model_options.drop_rate=0.25"
    assert main(["fit", f"--config={EXAMPLES}/configs/video_cpu.yaml", *smaller.split(), "--trainer.max_epochs=1"]) == 0
    (checkpoint,), (config,) = Path().rglob("*.ckpt"), Path().rglob("config.yaml")
    model = VideoClassifier.load_from_checkpoint(checkpoint)
    assert (type(model), model.lr, model.network.drop_rate) == (VideoClassifier, 0.02, 0.25)
    saved = [f"--config={config}", f"--ckpt_path={checkpoint}", f"--data.source={source}/val/up"]
    assert main(["predict", *saved, "--trainer.callbacks+=lightning_fastload.PredictionWriter"]) == 0
    (row,) = csv.DictReader(Path("predictions.csv").read_text().splitlines())
    assert row["label"] in ("down", "left", "right", "up")


def test_the_options_for_the_parent_are_saved_and_the_input_channels_are_fixed():
    model = VideoClassifier(4, model="test_resnet", lr=0.3)
    assert VideoClassifier(**model.hparams).lr == 0.3
    with pytest.raises(FastloadError, match="in_chans"):
        VideoClassifier(4, model_options={"in_chans": 3})


def test_video_accuracy_averages_clips_across_batches():
    metric, leaning = VideoAccuracy(), torch.tensor([[0.6, 0.4], [0.1, 0.9]]).log()
    metric.update(leaning[[0, 0, 0]], torch.tensor([1, 1, 1]), torch.tensor([7, 3, 3]))
    metric.update(leaning[[1]], torch.tensor([1]), torch.tensor([7]))
    assert metric.compute() == 0.5
