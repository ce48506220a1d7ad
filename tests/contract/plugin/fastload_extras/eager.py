from lightning_fastload.extend import MAIN_LANE, Backend, Job, Produced, produce


class EagerBackend(Backend):
    """Makes each batch on the training thread."""

    def __init__(self, task, settings):
        super().__init__(task, settings)
        self.workers = 0

    def run(self, batches):
        for planned in batches:
            job = Job()
            yield Produced(produce(self.task, planned, job), samples=len(planned), spans=[job.span(MAIN_LANE)])
