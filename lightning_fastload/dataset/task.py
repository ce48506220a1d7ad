"""One split of a user's Dataset, and how a batch is made from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import default_convert
from torch.utils.data._utils import worker as torch_worker

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.runtime.collate import collate_into
from lightning_fastload.runtime.job import NO_SAMPLE, Job
from lightning_fastload.runtime.seeding import GlobalSeeds


@dataclass(eq=False)
class DatasetTask:
    dataset: Any
    collate_fn: Callable[[Any], Any] | None
    seeds: GlobalSeeds = field(default_factory=GlobalSeeds)
    worker_init_fn: Callable[[int], object] | None = None
    """Runs once in each worker, before its first batch. As in a DataLoader, it does not run without workers."""
    batched: bool = True
    """False is a DataLoader's `batch_size=None`: each planned batch has one sample, which is not stacked."""
    indexed_by_batch: bool = False
    """With `batched=False`: the Dataset is indexed once, with the list of a planned batch's indices."""
    _entered: bool = field(default=False, init=False)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[index]

    def produce(self, planned: PlannedBatch, job: Job) -> Any:
        if job.worker is not None and not self._entered:
            self._enter_worker(*job.worker)
        samples = []
        with self.seeds.borrowed():
            if self.indexed_by_batch:
                self.seeds.seed(int(planned.keys[0]))
                samples.append(self.dataset[planned.ids.tolist()])
            else:
                for index, key in zip(planned.ids.tolist(), planned.keys.tolist(), strict=True):
                    job.working_on(index)
                    self.seeds.seed(key)
                    samples.append(self.dataset[index])
            job.lap("read")
            job.working_on(NO_SAMPLE)
            self.seeds.seed(planned.key)
            batch = self._collate(samples, job)
        job.lap("collate")
        return batch

    def describe(self, sample_id: int) -> str:
        return f"sample {sample_id}"

    def _collate(self, samples: list[Any], job: Job) -> Any:
        if not self.batched:
            (sample,) = samples
            return (self.collate_fn or default_convert)(sample)
        return collate_into(job, samples) if self.collate_fn is None else self.collate_fn(samples)

    def _enter_worker(self, index: int, workers: int) -> None:
        info = torch_worker.WorkerInfo(id=index, num_workers=workers, seed=index, dataset=self.dataset)
        torch_worker._worker_info = info
        if self.worker_init_fn is not None:
            self.worker_init_fn(index)
        self._entered = True
