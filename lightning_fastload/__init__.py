"""Fast, exact data loading for PyTorch Lightning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_fastload.core.errors import FastloadError, FastloadWarning
    from lightning_fastload.dataset.datamodule import DatasetDataModule
    from lightning_fastload.dense.batch import DetectionBatch, SegmentationBatch
    from lightning_fastload.dense.datamodule import DetectionDataModule, SegmentationDataModule
    from lightning_fastload.graph.arrays import Graph
    from lightning_fastload.graph.batch import GraphBatch, LinkBatch, PygBatch
    from lightning_fastload.graph.datamodule import GraphDataModule
    from lightning_fastload.graph.dgl_import import import_dgl
    from lightning_fastload.graph.typed_batch import HeteroPygBatch
    from lightning_fastload.image.batch import ImageBatch
    from lightning_fastload.image.cache.options import ImageCache
    from lightning_fastload.image.datamodule import ImageDataModule
    from lightning_fastload.monitor.callbacks import DeviceOverlap, LoaderLatency
    from lightning_fastload.monitor.loader_monitor import LoaderMonitor
    from lightning_fastload.runtime.backend import Backend
    from lightning_fastload.runtime.lightning.writers.embeddings import EmbeddingWriter
    from lightning_fastload.runtime.lightning.writers.predictions import PredictionWriter
    from lightning_fastload.sources.manifest import Manifest
    from lightning_fastload.tuning.sweep import tune
    from lightning_fastload.video.batch import VideoBatch
    from lightning_fastload.video.datamodule import VideoDataModule
    from lightning_fastload.vision.recipes.image_recipe import ImageRecipe

# Resolved on first use: worker processes and `fastload --help` import this package and must not pay for torch.
_MODULES = {
    "Backend": "runtime.backend",
    "DatasetDataModule": "dataset.datamodule",
    "DetectionBatch": "dense.batch",
    "DetectionDataModule": "dense.datamodule",
    "DeviceOverlap": "monitor.callbacks",
    "EmbeddingWriter": "runtime.lightning.writers.embeddings",
    "FastloadError": "core.errors",
    "FastloadWarning": "core.errors",
    "Graph": "graph.arrays",
    "GraphBatch": "graph.batch",
    "GraphDataModule": "graph.datamodule",
    "HeteroPygBatch": "graph.typed_batch",
    "ImageBatch": "image.batch",
    "ImageCache": "image.cache.options",
    "ImageDataModule": "image.datamodule",
    "ImageRecipe": "vision.recipes.image_recipe",
    "LinkBatch": "graph.batch",
    "LoaderLatency": "monitor.callbacks",
    "LoaderMonitor": "monitor.loader_monitor",
    "Manifest": "sources.manifest",
    "PredictionWriter": "runtime.lightning.writers.predictions",
    "PygBatch": "graph.batch",
    "SegmentationBatch": "dense.batch",
    "SegmentationDataModule": "dense.datamodule",
    "VideoBatch": "video.batch",
    "VideoDataModule": "video.datamodule",
    "import_dgl": "graph.dgl_import",
    "tune": "tuning.sweep",
}

__all__ = [
    "Backend",
    "DatasetDataModule",
    "DetectionBatch",
    "DetectionDataModule",
    "DeviceOverlap",
    "EmbeddingWriter",
    "FastloadError",
    "FastloadWarning",
    "Graph",
    "GraphBatch",
    "GraphDataModule",
    "HeteroPygBatch",
    "ImageBatch",
    "ImageCache",
    "ImageDataModule",
    "ImageRecipe",
    "LinkBatch",
    "LoaderLatency",
    "LoaderMonitor",
    "Manifest",
    "PredictionWriter",
    "PygBatch",
    "SegmentationBatch",
    "SegmentationDataModule",
    "VideoBatch",
    "VideoDataModule",
    "import_dgl",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
