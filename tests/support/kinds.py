"""One small DataModule per kind of data and backend, for tests that hold for all of them."""

from typing import NamedTuple

import numpy as np
import pytest

from lightning_fastload import DatasetDataModule, Graph, GraphDataModule, ImageDataModule, ImageRecipe, VideoDataModule
from lightning_fastload.testing import digest
from tests.support.datasets import Noisy
from tests.support.trainers import device_for
from tests.video.samples import videos_like

RECIPE = ImageRecipe(16, color_jitter=0.3, re_prob=0.5)
SAME_HELD_OUT = ".* nodes are in both the val and the test split"
"""The warning that the graphs here earn."""


class Kind(NamedTuple):
    """Its train split has 22 samples. Its val, test and predict splits are the same 14, or those of `folder`."""

    name: str
    backend: str

    @property
    def has_files(self):
        return self.name in ("image", "video")

    def root(self, folder):
        return videos_like(folder) if self.name == "video" else folder

    def build(self, folder, evaluated=14, **options):
        options = (
            {"backend": self.backend, "batch_size": 4, "num_workers": 0, "seed": 3} | device_for(self.backend) | options
        )
        splits = ("val", "test", "predict")
        if self.has_files:
            source = {"train": self.root(folder) / "train"} | dict.fromkeys(splits, self.root(folder) / "val")
            if self.name == "video":
                return VideoDataModule(source, recipe=RECIPE, frames=2, stride=2, **options)
            return ImageDataModule(source, recipe=RECIPE, **options)
        if self.name == "dataset":
            return DatasetDataModule({"train": Noisy(22)} | dict.fromkeys(splits, Noisy(evaluated)), **options)
        generator, nodes = np.random.default_rng(0), 22 + evaluated
        src, dst = generator.integers(0, nodes, (2, 8 * nodes))
        features, held_out = generator.random((nodes, 4), np.float32), np.arange(evaluated)
        graph = Graph(src, dst, features, np.arange(nodes) % 3, np.arange(evaluated, nodes), held_out, held_out)
        form = "dgl" if self.backend.startswith("dgl") else "pyg"
        return GraphDataModule(graph, fanouts=[2, 2], batch_format=form, **options)

    def ids(self, batch):
        if self.name == "graph":
            return (batch[1] if self.backend.startswith("dgl") else batch.n_id[: batch.batch_size]).tolist()
        return (batch.ids if self.has_files else batch["id"]).tolist()

    def note(self, batch):
        """The samples and, where the plan decides it, the content."""
        if self.backend.startswith("dgl"):
            return [self.ids(batch), ""]
        content = batch[0] if self.has_files else batch["noise"] if self.name == "dataset" else batch.x
        return [self.ids(batch), digest([content])]

    @property
    def marks(self):
        return [getattr(pytest.mark, library) for library in ("dali", "dgl") if self.backend.startswith(library)]


IMAGES = Kind("image", "cpu")
KINDS = [
    IMAGES,
    Kind("image", "pytorch"),
    Kind("image", "dali-cpu"),
    Kind("dataset", "cpu"),
    Kind("dataset", "pytorch"),
    Kind("graph", "cpu"),
    Kind("graph", "dgl-cpu"),
    Kind("video", "cpu"),
    Kind("image", "torch-gpu"),
    Kind("graph", "torch-gpu"),
]
every_kind = pytest.mark.parametrize(
    "kind", [pytest.param(kind, id="-".join(kind), marks=kind.marks) for kind in KINDS]
)
