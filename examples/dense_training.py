"""The flags and the Trainer that the examples for segmentation and for detection share."""

import argparse

import lightning as L

from lightning_fastload import DeviceOverlap, LoaderLatency


def parse_flags(argv, description, size):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("data_dir", metavar="PATH", help="the dataset as it is published")
    add("--data-backend", "--data-backends", default="auto", help="cpu, pytorch, dali-cpu, dali-gpu, torch-gpu or auto")
    add("--model", default="resnet18", help="any timm model that gives feature maps")
    add("--pretrained", action="store_true")
    add("--img-size", type=int, default=size)
    add("--val-fraction", type=float, help="for a dataset without a val split")
    add("-b", "--batch-size", type=int, default=8, help="images per device")
    add("-j", "--workers", type=int, help="default: one per core")
    add("--epochs", type=int, default=10)
    add("--lr", type=float, default=5e-4)
    add("--devices", default="auto")
    add("--precision", default="32-true")
    add("--seed", type=int, default=0)
    add("--resume", metavar="CHECKPOINT")
    add("--output", help="the folder for logs and checkpoints")
    flags = parser.parse_args(argv)
    L.seed_everything(flags.seed)
    return flags


def data_options(flags):
    workers = "auto" if flags.workers is None else flags.workers
    return {
        "backend": flags.data_backend,
        "batch_size": flags.batch_size,
        "num_workers": workers,
        "val_split": flags.val_fraction,
    }


def train(model, data, flags, score):
    trainer = L.Trainer(
        callbacks=[LoaderLatency(), DeviceOverlap()],
        devices=flags.devices,
        precision=flags.precision,
        max_epochs=flags.epochs,
        log_every_n_steps=10,
        default_root_dir=flags.output,
    )
    trainer.print(data.describe())
    trainer.fit(model, datamodule=data, ckpt_path=flags.resume)
    if score in trainer.callback_metrics:
        trainer.print(f"{score}: {trainer.callback_metrics[score]:.3f}")
    return trainer
