import pytest
import torch
from torchvision.transforms import v2

from lightning_fastload import DetectionDataModule, SegmentationDataModule
from lightning_fastload.models.dense_data import write_scenes
from lightning_fastload.testing import LoaderContract

FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), train=15, val=13, size=(48, 36))


class DenseContract(LoaderContract):
    """The backends are those of images, so each kind takes three of them. tests/dense compares all of them."""

    def ids(self, batch):
        return batch.ids.tolist()


class TestSegmentation(DenseContract):
    @pytest.fixture(params=["cpu", "pytorch", "torch-gpu"])
    def backend(self, request):
        return request.param

    @pytest.fixture
    def build(self, scenes):
        recipe = v2.Compose([v2.RandomResize(20, 60), v2.RandomCrop(32, pad_if_needed=True), *FLOATS])
        return lambda **options: SegmentationDataModule(scenes, recipe=recipe, **options)

    def tensors(self, batch):
        return [batch.images, batch.masks]


class TestDetection(DenseContract):
    @pytest.fixture(params=["cpu", "pytorch", pytest.param("dali-cpu", marks=pytest.mark.dali)])
    def backend(self, request):
        return request.param

    @pytest.fixture
    def build(self, scenes):
        recipe = v2.Compose([v2.RandomPhotometricDistort(), v2.RandomZoomOut(), v2.RandomIoUCrop(), *FLOATS])
        return lambda **options: DetectionDataModule(scenes, recipe=recipe, **options)

    def tensors(self, batch):
        return [*batch.images, *(value for target in batch.targets for value in target.values())]
