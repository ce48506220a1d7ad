"""Train a timm model on video clips. Without a path, it learns which way generated videos move.

python examples/train_video.py PATH --model resnet18.a1_in1k --pretrained --data-backend dali-gpu
"""

import argparse
import tempfile

import lightning as L

from lightning_fastload import DeviceOverlap, FastloadError, ImageRecipe, LoaderLatency, VideoDataModule
from lightning_fastload.models.video import VideoClassifier

FOR_GENERATED = {"model": "test_resnet", "img_size": 32, "frames": 4, "stride": 2, "hflip": 0.0, "lr": 0.01}


def parse_flags(argv):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("data_dir", nargs="?", metavar="PATH", help="class folders, a manifest or tar shards")
    add("--data-backend", "--data-backends", default="auto", help="cpu, dali-cpu, dali-gpu or auto")
    add("--frames", type=int, default=8, help="frames per clip")
    add("--stride", type=int, default=4, help="a clip takes every n-th frame")
    add("--fps", type=float, help="in place of --stride: a clip takes this many frames per second")
    add("--sampling", choices=["stride", "segments"], default="stride", help="segments: as in TSN")
    add("--eval-crops", type=int, choices=[1, 3], default=1, help="crops per clip in validation")
    add("--eval-clips", type=int, default=3, help="clips per video in validation")
    add("--img-size", type=int, default=224)
    add("--hflip", type=float, default=0.5, help="0 for classes that depend on left and right")
    add("--val-fraction", type=float, help="the share to hold out if the data has no validation split")
    add("--on-error", choices=["raise", "skip"], default="raise", help="what to do about an unreadable video")
    add("--model", default="resnet18", help="any timm model")
    add("--pretrained", action="store_true")
    add("-b", "--batch-size", type=int, default=8, help="clips per device")
    add("-j", "--workers", type=int, help="default: one per core")
    add("--epochs", type=int, default=5)
    add("--lr", type=float, default=1e-3)
    add("--devices", default="auto")
    add("--precision", default="32-true")
    add("--seed", type=int, default=0)
    add("--resume", metavar="CHECKPOINT")
    add("--output", help="the folder for logs and checkpoints")
    add("--report-dir", help="the folder for the loader's report")
    if parser.parse_args(argv).data_dir is None:
        parser.set_defaults(**FOR_GENERATED)
    return parser.parse_args(argv)


def train(flags, source):
    L.seed_everything(flags.seed)
    data = VideoDataModule(
        source,
        backend=flags.data_backend,
        frames=flags.frames,
        stride=flags.stride,
        fps=flags.fps,
        sampling=flags.sampling,
        eval_clips=flags.eval_clips,
        eval_crops=flags.eval_crops,
        recipe=ImageRecipe.from_timm(flags.model, size=flags.img_size, scale=(0.35, 1.0), hflip=flags.hflip),
        batch_size=flags.batch_size,
        num_workers="auto" if flags.workers is None else flags.workers,
        val_split=flags.val_fraction,
        on_error=flags.on_error,
    )
    model = VideoClassifier(
        data.num_classes, model=flags.model, pretrained=flags.pretrained, lr=flags.lr, target_kind=data.target_kind
    )
    trainer = L.Trainer(
        callbacks=[LoaderLatency(report_dir=flags.report_dir), DeviceOverlap()],
        devices=flags.devices,
        precision=flags.precision,
        max_epochs=flags.epochs,
        log_every_n_steps=10,
        default_root_dir=flags.output,
    )
    trainer.fit(model, datamodule=data, ckpt_path=flags.resume)
    if "val_video_accuracy" in trainer.callback_metrics:
        trainer.print(f"Validation accuracy per video: {trainer.callback_metrics['val_video_accuracy']:.1%}")
    return trainer


def main(argv=None):
    flags = parse_flags(argv)
    if flags.data_dir is not None:
        return train(flags, flags.data_dir)
    from lightning_fastload.models.video_data import write_motions

    with tempfile.TemporaryDirectory() as folder:
        return train(flags, write_motions(folder))


if __name__ == "__main__":
    try:
        main()
    except FastloadError as error:
        raise SystemExit(f"error: {error}") from None
