"""PyAV in our workers."""

from lightning_fastload.image.backends.cpu import CpuBackend as ImageCpuBackend
from lightning_fastload.runtime.executors.processes import in_processes
from lightning_fastload.video.backends.base import VideoBackend
from lightning_fastload.video.backends.cpu_renderer import ClipRenderer


class CpuBackend(VideoBackend, ImageCpuBackend):
    def start(self) -> None:
        self.erases_and_mixes = self.settings.device.type == "cpu"
        renderer = ClipRenderer(self.task, complete=self.erases_and_mixes)
        self._stage = self.stage(renderer, in_processes(self.settings), renderer.sample_bytes)
