"""The image part of `fastload demo`."""

from pathlib import Path

import lightning as L
import torch
from torch import nn

from lightning_fastload.cli.demo.training import Row, train
from lightning_fastload.core.errors import BackendUnavailableError
from lightning_fastload.image.datamodule import ImageDataModule
from lightning_fastload.models.classifier import ImageClassifier
from lightning_fastload.models.image_data import write_shapes
from lightning_fastload.runtime.dali_import import import_dali
from lightning_fastload.vision.recipes.image_recipe import ImageRecipe

EPOCHS = 6


def run(folder: Path) -> list[Row]:
    write_shapes(folder, train=128, val=32, size=(500, 375))
    return [_train(folder, backend) for backend in ("pytorch", "cpu", *_dali_backends())]


def _dali_backends() -> list[str]:
    try:
        import_dali("dali-cpu")
    except BackendUnavailableError as error:
        print(f"  Leaving DALI out. {error}")
        return []
    return ["dali-cpu", "dali-gpu"] if torch.cuda.is_available() else ["dali-cpu"]


def _train(folder: Path, backend: str) -> Row:
    data = ImageDataModule(folder, backend=backend, seed=0, recipe=ImageRecipe(64, scale=(0.5, 1.0)))
    return train(backend, tiny_classifier(data.num_classes), EPOCHS, data)


def tiny_classifier(classes: int) -> ImageClassifier:
    """It makes a CPU as hungry for data as a real model makes a GPU. Even timm's smallest would hide the loader."""
    L.seed_everything(0, verbose=False)
    model = ImageClassifier(classes, "test_resnet", lr=0.01)
    layers: list[nn.Module] = []
    for inputs, outputs, size, stride in ((3, 16, 4, 4), (16, 32, 3, 2), (32, 64, 3, 2)):
        layers += [nn.Conv2d(inputs, outputs, size, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    model.network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))
    return model
