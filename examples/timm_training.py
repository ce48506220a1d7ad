"""The reference classifier with timm's optimisers, schedulers and weight averaging."""

from argparse import Namespace

import torch
from timm.optim import create_optimizer_v2, optimizer_kwargs
from timm.scheduler import create_scheduler_v2, scheduler_kwargs
from timm.utils import ModelEmaV3

from lightning_fastload.models.classifier import ImageClassifier


class TimmTraining(ImageClassifier):
    def __init__(self, num_classes, target_kind, flags):
        given = Namespace(**flags)
        super().__init__(
            num_classes,
            given.model,
            given.pretrained,
            label_smoothing=given.smoothing,
            target_kind=target_kind,
            model_options={"drop_rate": given.drop, "drop_path_rate": given.drop_path},
        )
        self.flags = given
        if given.model_config:
            mode = "fan_in" if given.model_config == "fanin" else "fan_out"
            for layer in self.network.modules():
                if isinstance(layer, torch.nn.Conv2d):
                    torch.nn.init.kaiming_normal_(layer.weight, mode=mode, nonlinearity="relu")
        if given.channels_last:
            self.network.to(memory_format=torch.channels_last)
        self.ema = None
        if given.model_ema:
            self.ema = ModelEmaV3(self.network, given.model_ema_decay, use_warmup=given.model_ema_warmup)
            self.ema.requires_grad_(False).train()  # Lightning switches it to evaluation whenever it is used.

    def configure_optimizers(self):
        optimizer = create_optimizer_v2(self.network, **optimizer_kwargs(self.flags))
        updates = self.trainer.estimated_stepping_batches // self.trainer.max_epochs
        options = scheduler_kwargs(self.flags, decreasing_metric=True)
        # Stepped from the hooks below, because timm's schedulers are told the position instead of counting.
        self.schedule, _ = create_scheduler_v2(optimizer, **options, updates_per_epoch=updates)
        return optimizer

    def on_train_epoch_end(self):
        if self.schedule is not None:
            self.schedule.step(self.current_epoch + 1, self.trainer.callback_metrics.get("val_loss"))

    def optimizer_step(self, *args, **kwargs):
        super().optimizer_step(*args, **kwargs)
        if self.schedule is not None:
            self.schedule.step_update(self.global_step)
        if self.ema is not None:
            self.ema.update(self.network, step=self.global_step)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        super().validation_step(batch, batch_idx, dataloader_idx)
        if self.ema is not None:
            self.evaluate(self.ema(batch.images), batch.targets, "val_ema")

    def on_train_start(self):
        # A checkpoint may have been saved before the epoch's step of the schedule.
        if self.schedule is not None and self.current_epoch > 0 and self.flags.sched != "plateau":
            self.schedule.step(self.current_epoch)
