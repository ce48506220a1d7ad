from functools import cached_property

from fastload_extras.sound.task import SUFFIXES, SoundTask
from lightning_fastload.extend import BaseDataModule, open_catalog


class SoundDataModule(BaseDataModule):
    kind = "sound"
    sample_column = "path"

    def __init__(self, source: str | dict[str, str], length: int = 100, **options):
        super().__init__(**options)
        self.source, self.length = source, length

    @cached_property
    def catalog(self):
        return open_catalog(self.source, suffixes=SUFFIXES)

    @property
    def classes(self):
        return self.catalog.classes

    def find_splits(self):
        return self.catalog.splits.keys()

    def make_task(self, split):
        return SoundTask(self.catalog.splits[split], self.length, training=split == "train")

    def fingerprint_of(self, split):
        return self.catalog.splits[split].fingerprint

    def auto_backend(self, device):
        return "cpu", "decoding holds the GIL"

    def describe_experiment(self):
        return {"length": self.length}

    def sample_names(self, split, ids):
        return [self.catalog.splits[split].files.path(index) for index in ids]
