"""The tuned CPU backend."""

from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.cpu_renderer import Renderer
from lightning_fastload.image.backends.transformer import Transformer
from lightning_fastload.runtime.executors.processes import in_processes


class CpuBackend(ImageBackend):
    def start(self) -> None:
        if self.task.transform is not None:
            self.stage(Transformer(self.task), in_processes(self.settings))
            return
        renderer = Renderer(self.task, complete=self.settings.device.type == "cpu")
        self.stage(renderer, in_processes(self.settings), renderer.layout.sample_bytes)
