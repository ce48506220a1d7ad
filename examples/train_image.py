"""Train any timm model on an image dataset, with the flags of timm's and NVIDIA's training scripts.

python examples/train_image.py PATH --model resnet18.a1_in1k --pretrained --data-backend dali-gpu
"""

import lightning as L
from timm_flags import parse_flags, recipe_options
from timm_training import TimmTraining

from lightning_fastload import DeviceOverlap, FastloadError, ImageDataModule, ImageRecipe, LoaderLatency


def main(argv=None):
    flags = parse_flags(argv)
    L.seed_everything(flags.seed)
    data = ImageDataModule(
        flags.data_dir,
        backend=flags.data_backend,
        recipe=ImageRecipe.from_timm(flags.model, **recipe_options(flags)),
        batch_size=flags.batch_size,
        eval_batch_size=flags.validation_batch_size,
        num_workers=flags.workers,
        val_split=flags.val_fraction,
        repeats=flags.aug_repeats or 1,
    )
    trainer = L.Trainer(
        callbacks=[LoaderLatency(report_dir=flags.report_dir), DeviceOverlap()],
        devices=flags.devices,
        max_epochs=flags.epochs + flags.cooldown_epochs + (flags.warmup_epochs if flags.warmup_prefix else 0),
        precision=flags.precision,
        accumulate_grad_batches=flags.grad_accum_steps,
        gradient_clip_val=flags.clip_grad,
        sync_batchnorm=flags.sync_bn,
        log_every_n_steps=flags.log_interval,
        default_root_dir=flags.output,
    )
    trainer.fit(TimmTraining(data.num_classes, data.target_kind, vars(flags)), datamodule=data, ckpt_path=flags.resume)
    if "val_accuracy" in trainer.callback_metrics:
        trainer.print(f"Validation accuracy: {trainer.callback_metrics['val_accuracy']:.1%}")
    return trainer


if __name__ == "__main__":
    try:
        main()
    except FastloadError as error:
        raise SystemExit(f"error: {error}") from None
