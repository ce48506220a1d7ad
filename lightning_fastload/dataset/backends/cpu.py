"""A user's Dataset on our own workers."""

from collections.abc import Generator, Iterator

from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.dataset.task import DatasetTask
from lightning_fastload.runtime.backend import Backend, Produced
from lightning_fastload.runtime.executors.processes import in_processes


class CpuBackend(Backend[DatasetTask]):
    executor = staticmethod(in_processes)

    def start(self) -> None:
        self.stage(self.task, self.executor(self.settings))

    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        for planned, batch, spans in self.run_stages(batches):
            yield Produced(batch, len(planned), spans)
