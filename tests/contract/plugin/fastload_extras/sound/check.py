from fastload_extras.sound.task import SUFFIXES, read_sound
from lightning_fastload.extend import BadFileError, CheckResult


class Scanner:
    def __init__(self, files):
        self.files = files

    def describe(self, sample_id):
        return self.files.path(sample_id)

    def produce(self, planned, job):
        bad = []
        for index in planned.ids.tolist():
            job.working_on(index)
            try:
                read_sound(self.files, index)
            except BadFileError as error:
                bad.append(error)
        return bad


def check_sounds(source, workers):
    from lightning_fastload.extend import Settings, open_catalog, produce_all  # The workers need none of these.

    splits, settings, bad = open_catalog(source, suffixes=SUFFIXES).splits, Settings.for_host(workers), []
    try:
        for split in splits.values():
            for _, errors, _ in produce_all(Scanner(split.files), len(split), 8, settings):
                bad += errors
    finally:
        settings.close()
    table = [["split", "sounds"], *([name, str(len(split))] for name, split in splits.items())]
    return CheckResult([table], sum(map(len, splits.values())), bad)
