"""`Trainer(sync_batchnorm=True)` for timm's models."""

from lightning.pytorch.plugins import LayerSync
from timm.layers import convert_sync_batchnorm
from torch import nn


class TimmSyncBatchNorm(LayerSync):
    """Lightning's own converter drops the activation that timm keeps inside a `BatchNormAct2d`."""

    def __init__(self) -> None:
        self._originals: dict[nn.Module, nn.Module] = {}

    def apply(self, model: nn.Module) -> nn.Module:
        before = dict(model.named_modules())
        model = convert_sync_batchnorm(model)
        converted = ((name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.SyncBatchNorm))
        self._originals = {layer: before[name] for name, layer in converted if name in before}
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        for parent in list(model.modules()):
            for name, layer in list(parent.named_children()):
                if (original := self._originals.get(layer)) is not None:
                    for key in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                        setattr(original, key, getattr(layer, key))
                    original.training = layer.training
                    parent.add_module(name, original)
        return model
