"""The part of `fastload demo` with one torchvision `Compose`, in a DataLoader and as `recipe=`."""

from pathlib import Path

import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from lightning_fastload.cli.demo.images import EPOCHS, tiny_classifier
from lightning_fastload.cli.demo.training import Row, train
from lightning_fastload.image.datamodule import ImageDataModule
from lightning_fastload.models.image_data import write_shapes
from lightning_fastload.runtime.host.limits import usable_cores


def run(folder: Path) -> list[Row]:
    write_shapes(folder, train=128, val=32, size=(500, 375))
    floats = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.25])]
    colours = [v2.ColorJitter(0.2, 0.2, 0.2, 0.02), v2.RandomApply([v2.GaussianBlur(5)])]
    training = v2.Compose([v2.RandomResizedCrop(64, (0.5, 1.0)), v2.RandomHorizontalFlip(), *colours, *floats])
    evaluation = v2.Compose([v2.Resize(73), v2.CenterCrop(64), *floats])
    workers = min(usable_cores(), 4)
    datasets = ImageFolder(folder / "train", training), ImageFolder(folder / "val", evaluation)
    loaders = [
        torch.utils.data.DataLoader(each, 32, each is datasets[0], num_workers=workers, persistent_workers=True)
        for each in datasets
    ]
    data = ImageDataModule(folder, recipe=training, eval_recipe=evaluation, backend="cpu", seed=0, num_workers=workers)
    return [
        train("DataLoader", tiny_classifier(data.num_classes), EPOCHS, *loaders),
        train("recipe=", tiny_classifier(data.num_classes), EPOCHS, data),
    ]
