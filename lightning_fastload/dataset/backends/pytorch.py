"""A user's Dataset in a plain DataLoader."""

from collections.abc import Generator, Iterator

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.dataset.task import DatasetTask
from lightning_fastload.runtime.backend import Backend, Produced
from lightning_fastload.runtime.executors.torch_workers import TorchPrefetcher
from lightning_fastload.runtime.settings import Settings


class PytorchBackend(Backend[DatasetTask]):
    def __init__(self, task: DatasetTask, settings: Settings) -> None:
        super().__init__(task, settings)
        self._prefetcher = TorchPrefetcher(task, settings)

    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        for planned, batch, span in self._prefetcher.run(batches):
            yield Produced(batch, len(planned), [span])

    def worker_pids(self) -> list[int]:
        return self._prefetcher.worker_pids()

    def close(self) -> None:
        self._prefetcher.close()
