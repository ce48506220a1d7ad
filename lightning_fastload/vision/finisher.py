"""The steps that a backend has left of one view, run where the batch has arrived."""

from typing import Any

import torch
from torch import Tensor

from lightning_fastload.vision.kernels.torch.steps import KERNELS, TARGET_KERNELS, Kernel
from lightning_fastload.vision.steps.sequence import Steps


class Finisher:
    def __init__(self, steps: Steps, classes: int, device: torch.device) -> None:
        self._steps, self._classes, self._device = steps, classes, device
        self._kernels: dict[int, Kernel] = {}

    def pixels(self, pixels: Tensor, draws: list[Any], done: int) -> Tensor:
        """Takes a batch that has had `done` steps, among them the head."""
        for at, step in enumerate(self._steps.steps[done:], done):
            if at not in self._kernels:
                self._kernels[at] = KERNELS[type(step)](step, self._steps, self._device)
            pixels = self._kernels[at](pixels, draws[at])
        return pixels

    def targets(self, targets: Tensor, draws: list[Any]) -> Tensor:
        """No backend touches targets, so they get all steps."""
        for step, drawn in zip(self._steps.steps, draws, strict=True):
            if type(step) in TARGET_KERNELS:
                targets = TARGET_KERNELS[type(step)](targets, drawn, self._classes)
        return targets
