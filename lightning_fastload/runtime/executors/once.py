"""Work outside training, such as checking files or filling a cache."""

from contextlib import closing

from lightning_fastload.core.planning.batchers import FixedSize
from lightning_fastload.core.planning.orders import Sequential
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.runtime.executors.processes import in_processes
from lightning_fastload.runtime.executors.stage import Results, Stage
from lightning_fastload.runtime.job import Producer
from lightning_fastload.runtime.settings import Settings


def produce_all(producer: Producer, samples: int, per_job: int, settings: Settings) -> Results:
    """Run a producer over every sample once, in order."""
    with closing(Stage(producer, in_processes(settings))) as stage:
        yield from stage.run(Plan(Sequential(samples), FixedSize(per_job)).batches(0))
