from lightning_fastload import Backend
from lightning_fastload.runtime.backend import Produced
from lightning_fastload.runtime.job import Job, produce


class InlineBackend(Backend):
    """Makes each batch on the training thread."""

    def start(self):
        self.workers = 0

    def run(self, batches):
        for planned in batches:
            job = Job()
            yield Produced(produce(self.task, planned, job), len(planned), [job.span("main")])
