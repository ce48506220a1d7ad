"""ResNet-50 in mixed precision from plain JPEGs, on each backend beside `synthetic`: images per second, and starvation.

python benchmarks/gpu_training.py [--folder JPEGS] [--backends cpu torch-gpu]
"""

import argparse
import logging
import tempfile
import warnings
from pathlib import Path

import image_peers
import lightning as L
import timm
import torch
from gpu import repeated_jpegs

from lightning_fastload import DeviceOverlap, FastloadError, ImageDataModule, ImageRecipe, LoaderLatency
from lightning_fastload.runtime.host.limits import usable_cores

BACKENDS = ["synthetic", "torch-gpu", "cpu", "dali-gpu", "dali-cpu", "pytorch"]


class Classifier(L.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.network = timm.create_model(model).to(memory_format=torch.channels_last)

    def training_step(self, batch):
        images, targets = batch
        return torch.nn.functional.cross_entropy(self.network(images), targets)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)


def train(flags, folder, backend):
    """The callbacks' figures for the second epoch. The first one compiles, and tunes cuDNN."""
    options = {"batch_size": flags.batch_size, "num_workers": flags.workers, "device": flags.device, "drop_last": True}
    data = ImageDataModule(folder, backend=backend, recipe=ImageRecipe(flags.size, channels_last=True), **options)
    trainer = L.Trainer(
        accelerator=flags.device,
        devices=1,
        precision="bf16-mixed",
        benchmark=True,
        max_epochs=2,
        limit_train_batches=flags.steps,
        callbacks=[LoaderLatency(verbose=False), DeviceOverlap(verbose=False)],
        **dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False),
    )
    trainer.fit(Classifier(flags.model), datamodule=data)
    return {name.rpartition("/")[2]: float(value) for name, value in trainer.callback_metrics.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, help="class folders of JPEGs; by default generated ones")
    parser.add_argument("--backends", nargs="+", default=BACKENDS)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=60, help="per epoch; many times more than are prefetched")
    parser.add_argument("--workers", type=int, default=min(8, usable_cores()))
    flags, failed = parser.parse_args(), False
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning[.]")
    print(f"{flags.model}, batches of {flags.batch_size}, {flags.workers} workers")
    with tempfile.TemporaryDirectory() as scratch:
        folder = flags.folder or repeated_jpegs(scratch, flags.batch_size * flags.steps)
        usable = (name for name in flags.backends if flags.device == "cuda" or name != "dali-gpu")
        for backend in filter(image_peers.is_installed, usable):
            try:
                figures = train(flags, folder, backend)
                rate, starved = figures["samples_per_s"], figures["device_starved_fraction"]
                print(f"  {backend:10}{rate:8,.0f} images/s, starved {starved:.1%}")
            except FastloadError as error:
                print(f"  {backend:10}failed: {error}")
                failed = True
    raise SystemExit(int(failed))


if __name__ == "__main__":
    main()
