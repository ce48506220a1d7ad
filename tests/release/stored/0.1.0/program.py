"""A user's program for release 0.1.0, whose output on that release is program.json. Never edit either."""

import json
import sys
from pathlib import Path

import lightning as L
import numpy as np
import torch
from PIL import Image

from lightning_fastload import (
    DatasetDataModule,
    DeviceOverlap,
    GraphDataModule,
    ImageCache,
    ImageDataModule,
    ImageRecipe,
    LoaderLatency,
    LoaderMonitor,
    Manifest,
    PredictionWriter,
    VideoDataModule,
)
from lightning_fastload.models.classifier import ImageClassifier
from lightning_fastload.models.graph import GraphSage
from lightning_fastload.models.graph_data import generate_graph
from lightning_fastload.models.video_data import write_motions

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "devices": 1}


def write_photos():
    rows = ["path,label"]
    for number in range(12):
        path = Path("photos", label := "ab"[number % 2], f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((40, 50, 3), 20 * number, np.uint8)).save(path)
        rows.append(f"{path},{label}")
    Path("photos.csv").write_text("\n".join(rows))


def images():
    write_photos()
    options = {"backend": "cpu", "recipe": ImageRecipe(32, color_jitter=0.4), "batch_size": 4, "num_workers": 0}
    data = ImageDataModule("photos", val_split=0.34, cache=ImageCache("raw", dir="cache"), seed=1, **options)
    model = ImageClassifier(data.num_classes, "test_resnet")
    trainer = L.Trainer(max_epochs=1, callbacks=[LoaderLatency(verbose=False), DeviceOverlap(verbose=False)], **QUIET)
    trainer.fit(model, datamodule=data)
    new = ImageDataModule({"predict": Manifest("photos.csv")}, classes=data.classes, **options)
    L.Trainer(callbacks=[PredictionWriter("predictions.csv")], **QUIET).predict(model, datamodule=new)
    lines = Path("predictions.csv").read_text().splitlines()
    loader = data.train_dataloader()
    loader.set_epoch(3)
    return {
        "classes": data.classes,
        "logged": sorted({"val_accuracy", "loader/train/wait_fraction"} & trainer.callback_metrics.keys()),
        "predictions": [lines[0], len(lines)],
        "train": [[Path(path).name for path in batch.paths] for batch in loader],
        "val": [(list(pixels.shape), labels.tolist()) for pixels, labels in data.val_dataloader()],
    }


def dataset():
    data = DatasetDataModule(
        {"train": torch.utils.data.TensorDataset(torch.arange(9))}, batch_size=4, seed=2, num_workers=0
    )
    return [values.tolist() for (values,) in LoaderMonitor(verbose=False).watch(data.train_dataloader())]


def graph():
    data = GraphDataModule(generate_graph(60), fanouts=[2, 2], batch_size=16, batch_format="pyg", seed=3, num_workers=0)
    model = GraphSage(data.num_features, data.num_classes)
    L.Trainer(max_epochs=1, **QUIET).fit(model, datamodule=data)
    loader = data.train_dataloader()
    loader.set_epoch(0)
    return {"nodes": next(iter(loader)).n_id.tolist(), "logits": list(model.infer(data).shape)}


def video():
    write_motions("videos", train=1, val=1)
    data = VideoDataModule("videos", frames=2, stride=2, eval_clips=2, recipe=ImageRecipe(16), seed=4, num_workers=0)
    return [
        (list(clips.shape), labels.tolist()) for clips, labels in (*data.train_dataloader(), *data.val_dataloader())
    ]


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps({job.__name__: job() for job in (images, dataset, graph, video)}) + "\n")
