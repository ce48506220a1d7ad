"""PyAV in our workers."""

from lightning_fastload.runtime.executors.processes import in_processes
from lightning_fastload.video.backends.base import VideoBackend
from lightning_fastload.video.backends.cpu_renderer import ClipRenderer


class CpuBackend(VideoBackend):
    def start(self) -> None:
        renderer = ClipRenderer(self.task, complete=self.settings.device.type == "cpu")
        self.stage(renderer, in_processes(self.settings), renderer.layout.sample_bytes)
