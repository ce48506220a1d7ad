"""The path that release 0.1 gave `PredictionWriter`, which configs and checkpoints may name."""

from lightning_fastload.runtime.lightning.writers.predictions import PredictionWriter

__all__ = ["PredictionWriter"]
