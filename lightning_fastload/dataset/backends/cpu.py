"""A user's Dataset on our own workers."""

from collections.abc import Generator, Iterator

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.dataset.task import DatasetTask
from lightning_fastload.runtime.backend import Backend, Produced
from lightning_fastload.runtime.executors.prefetch import Prefetcher


class CpuBackend(Backend[DatasetTask]):
    def start(self) -> None:
        self._prefetcher = Prefetcher(self.task, self.settings)

    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        for planned, batch, span in self._prefetcher.run(batches):
            yield Produced(batch, len(planned), [span])
