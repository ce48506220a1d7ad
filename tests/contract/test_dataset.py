import pytest

from lightning_fastload import DatasetDataModule
from lightning_fastload.testing import LoaderContract
from tests.support.datasets import Noisy


class DatasetContract(LoaderContract):
    reference_backend = "pytorch"

    @pytest.fixture
    def build(self):
        wide_enough_to_be_shared = 20_000
        source = {"train": Noisy(22, wide_enough_to_be_shared), "val": Noisy(14)}
        return lambda **options: DatasetDataModule(source, **options)

    def ids(self, batch):
        return batch["id"].tolist()

    def tensors(self, batch):
        return [batch["noise"], *batch["more"]]


class TestDatasets(DatasetContract):
    @pytest.fixture(params=["cpu", "pytorch"])
    def backend(self, request):
        return request.param
