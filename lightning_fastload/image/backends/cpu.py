"""The tuned CPU backend."""

import torch

from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.cpu_renderer import Renderer
from lightning_fastload.image.backends.transformer import Transformer
from lightning_fastload.runtime.executors.processes import in_processes
from lightning_fastload.vision.backends.base import TUNED
from lightning_fastload.vision.backends.canvas import layout_of
from lightning_fastload.vision.steps.sequence import Steps
from lightning_fastload.vision.task import VisionTask


class CpuBackend(ImageBackend):
    runs_own_code = True

    @classmethod
    def own_places(cls, task: VisionTask, steps: Steps, device: torch.device) -> list[str]:
        return [TUNED] * layout_of(steps, device.type == "cpu").done

    def start(self) -> None:
        if self.task.transform is not None:
            self.stage(Transformer(self.task), in_processes(self.settings))
            return
        renderer = Renderer(self.task, complete=self.settings.device.type == "cpu")
        self.stage(renderer, in_processes(self.settings), sum(layout.sample_bytes for layout in renderer.layouts))
