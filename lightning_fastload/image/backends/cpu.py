"""The tuned CPU backend."""

from collections.abc import Generator, Iterator

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.cpu_renderer import Renderer
from lightning_fastload.image.backends.transformer import Transformer
from lightning_fastload.runtime.backend import Produced
from lightning_fastload.runtime.executors.processes import in_processes


class CpuBackend(ImageBackend):
    applies_ops = True

    def start(self) -> None:
        if self.task.transform is not None:
            self._stage = self.stage(Transformer(self.task), in_processes(self.settings))
            return
        self.erases_and_mixes = self.settings.device.type == "cpu"
        renderer = Renderer(self.task, complete=self.erases_and_mixes)
        self._stage = self.stage(renderer, in_processes(self.settings), renderer.sample_bytes)

    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        for _, (images, reading), spans in self._stage.run(batches):
            yield self.produced(images, reading, *spans)
