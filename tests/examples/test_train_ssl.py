from importlib import import_module
from pathlib import Path

import torch

from lightning_fastload import ImageDataModule
from lightning_fastload.cli.main import main
from tests.support.images import joined, load_all

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_simclr_trains_and_validates(photos, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    flags = f"{photos} --model test_resnet --img-size 32 -b 11 -j 0 --epochs 1 --data-backend cpu --output {tmp_path}"
    metrics = import_module("train_ssl").main(flags.split()).callback_metrics
    assert 0 < metrics["train_loss"] < 4
    assert 0 <= metrics["val_neighbour_accuracy"] <= 1


def test_a_compose_in_a_config_trains_and_comes_back_from_the_checkpoint(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    smaller = f"--model.model=test_resnet --trainer.max_epochs=1 --data.num_workers=0 --data.source={photos}"
    assert main(["fit", "--config", str(EXAMPLES / "configs" / "image_compose.yaml"), *smaller.split()]) == 0
    recipe = ImageDataModule.load_from_checkpoint(next(tmp_path.rglob("*.ckpt")), weights_only=True).recipe
    assert (len(recipe.transforms), recipe.transforms[4].dtype) == (7, torch.float32)
    assert joined(load_all(photos, recipe=recipe)).shape == (22, 3, 176, 176)
