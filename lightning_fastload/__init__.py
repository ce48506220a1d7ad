"""Fast, exact data loading for PyTorch Lightning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_fastload.core.errors import FastloadError
    from lightning_fastload.image.batch import ImageBatch
    from lightning_fastload.image.datamodule import ImageDataModule
    from lightning_fastload.image.recipe import ImageRecipe
    from lightning_fastload.runtime.backend import Backend

# Resolved on first use: worker processes and `fastload --help` import this package and must not pay for torch.
_MODULES = {
    "Backend": "runtime.backend",
    "FastloadError": "core.errors",
    "ImageBatch": "image.batch",
    "ImageDataModule": "image.datamodule",
    "ImageRecipe": "image.recipe",
}

__all__ = [
    "Backend",
    "FastloadError",
    "ImageBatch",
    "ImageDataModule",
    "ImageRecipe",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
