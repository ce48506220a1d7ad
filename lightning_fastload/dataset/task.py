"""One split of a user's Dataset, and how a batch is made from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.runtime.collate import collate_into
from lightning_fastload.runtime.job import NO_SAMPLE, Job
from lightning_fastload.runtime.seeding import GlobalSeeds


@dataclass(eq=False)
class DatasetTask:
    dataset: Any
    collate_fn: Callable[[list[Any]], Any] | None
    seeds: GlobalSeeds = field(default_factory=GlobalSeeds)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[index]

    def produce(self, planned: PlannedBatch, job: Job) -> Any:
        samples = []
        with self.seeds.borrowed():
            for index, key in zip(planned.ids.tolist(), planned.keys.tolist(), strict=True):
                job.working_on(index)
                self.seeds.seed(key)
                samples.append(self.dataset[index])
            job.lap("read")
            job.working_on(NO_SAMPLE)
            self.seeds.seed(planned.key)
            batch = collate_into(job, samples) if self.collate_fn is None else self.collate_fn(samples)
        job.lap("collate")
        return batch

    def describe(self, sample_id: int) -> str:
        return f"sample {sample_id}"
