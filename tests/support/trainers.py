"""The shipped test helpers, and the device for one of our own backends."""

import torch

from lightning_fastload.testing import Recorder, quiet_trainer

__all__ = ["Recorder", "device_for", "quiet_trainer"]


def device_for(backend):
    """Options that put a GPU backend on a GPU. Without one, `torch-gpu` runs the same code on the CPU."""
    if not backend.endswith(("-gpu", "-uva")):
        return {}
    return {"device": "cpu" if backend == "torch-gpu" and not torch.cuda.is_available() else "cuda"}
