"""PyAV in our workers."""

import torch

from lightning_fastload.runtime.executors.processes import in_processes
from lightning_fastload.video.backends.base import VideoBackend
from lightning_fastload.video.backends.cpu_renderer import ClipRenderer
from lightning_fastload.vision.backends.base import TUNED
from lightning_fastload.vision.backends.canvas import layout_of
from lightning_fastload.vision.steps.sequence import Steps
from lightning_fastload.vision.task import VisionTask


class CpuBackend(VideoBackend):
    runs_own_code = True

    @classmethod
    def own_places(cls, task: VisionTask, steps: Steps, device: torch.device) -> list[str]:
        return [TUNED] * layout_of(steps, device.type == "cpu").done

    def start(self) -> None:
        renderer = ClipRenderer(self.task, complete=self.settings.device.type == "cpu")
        self.stage(renderer, in_processes(self.settings), sum(layout.sample_bytes for layout in renderer.layouts))
