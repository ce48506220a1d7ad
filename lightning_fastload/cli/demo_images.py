"""The image part of `fastload demo`."""

from pathlib import Path

import lightning as L
import torch

from lightning_fastload.core.errors import BackendUnavailableError
from lightning_fastload.image.datamodule import ImageDataModule
from lightning_fastload.image.recipe import ImageRecipe
from lightning_fastload.models.classifier import ImageClassifier
from lightning_fastload.models.image_data import write_shapes
from lightning_fastload.monitor.callbacks import DeviceOverlap, LoaderLatency
from lightning_fastload.runtime.dali_import import import_dali

_EPOCHS = 4


def run(folder: Path) -> list[tuple[str, float, dict[str, float]]]:
    write_shapes(folder, train=128, val=32, size=(500, 375))
    return [_train(folder, backend) for backend in ("pytorch", "cpu", *_dali_backends())]


def _dali_backends() -> list[str]:
    try:
        import_dali("dali-cpu")
    except BackendUnavailableError as error:
        print(f"  Leaving DALI out. {error}")
        return []
    return ["dali-cpu", "dali-gpu"] if torch.cuda.is_available() else ["dali-cpu"]


def _train(folder: Path, backend: str) -> tuple[str, float, dict[str, float]]:
    print(f"  {backend}", flush=True)
    L.seed_everything(0, verbose=False)
    data = ImageDataModule(folder, backend=backend, batch_size=16, recipe=ImageRecipe(64, scale=(0.5, 1.0)))
    # So small a model makes a CPU as hungry for data as a real model makes a GPU.
    model = ImageClassifier(data.num_classes, "test_resnet", lr=5e-3)
    latency = LoaderLatency(verbose=False)
    trainer = L.Trainer(
        max_epochs=_EPOCHS,
        check_val_every_n_epoch=_EPOCHS,
        devices=1,
        callbacks=[latency, DeviceOverlap(verbose=False)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # The workers have the cores.
    try:
        trainer.fit(model, datamodule=data)
    finally:
        torch.set_num_threads(threads)
    return backend, float(trainer.callback_metrics["val_accuracy"]), latency.history[-1]
