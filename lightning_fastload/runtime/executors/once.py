"""Work outside training, such as checking files or filling a cache."""

from lightning_fastload.core.batchers import FixedSize
from lightning_fastload.core.orders import Sequential
from lightning_fastload.core.plan import Plan
from lightning_fastload.runtime.executors.prefetch import Prefetcher
from lightning_fastload.runtime.job import Producer, Results
from lightning_fastload.runtime.settings import Settings


def produce_all(producer: Producer, samples: int, per_job: int, settings: Settings) -> Results:
    """Run a producer over every sample once, in order."""
    yield from Prefetcher(producer, settings).run(Plan(Sequential(samples), FixedSize(per_job)).batches(0))
