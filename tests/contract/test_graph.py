import numpy as np
import pytest
import torch

from lightning_fastload.testing import LoaderContract
from tests.graph.samples import BACKENDS, FORMATS, data_of, seeds_of, small_graph


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


def tensors_of(batch):
    if hasattr(batch, "blocks"):
        return [batch.input_nodes, batch.features, *(torch.stack(block.edges()) for block in batch.blocks)]
    return [batch.n_id, batch.x, batch.edge_index]


class GraphContract(LoaderContract):
    # Wide enough for a batch's features to lie in a reused buffer.
    features = np.random.default_rng(0).random((60, 2048), np.float32)

    def content_is_planned(self, backend):
        return not backend.startswith("dgl")

    def data(self, workers_start, **options):
        # A worker of dgl-cpu needs seconds to import DGL. Batches are made by the same code without workers, and
        # test_backends.py sends every kind of batch through real ones.
        if options["backend"] == "dgl-cpu" and not workers_start:
            options["num_workers"] = 0
        return data_of(small_graph(features=self.features), [3, 3], **options)


class TestNodes(GraphContract):
    @pytest.fixture(params=FORMATS)
    def build(self, request):
        batch_format, test = request.param, request.node.originalname
        concerns_workers = any(word in test for word in ("worker_count", "abandoned", "kept_batch", "teardown"))
        return lambda **options: self.data(
            concerns_workers and batch_format == "dgl", batch_format=batch_format, **options
        )

    def ids(self, batch):
        return seeds_of(batch)

    def tensors(self, batch):
        return [*tensors_of(batch), batch.labels]


class TestLinks(GraphContract):
    @pytest.fixture(params=FORMATS)
    def build(self, request):
        split = {"train": np.arange(30), "val": np.arange(100, 115)}
        return lambda **options: self.data(False, batch_format=request.param, task="link", split=split, **options)

    def ids(self, batch):
        if hasattr(batch, "blocks"):
            ends = [graph.ndata["_ID"][torch.stack(graph.edges())] for graph in batch[1:3]]
        else:
            ends = batch.n_id[batch.edge_label_index].chunk(2, dim=1)
        assert torch.equal(ends[0][0], ends[1][0])
        return [tuple(link) for link in ends[0].T.tolist()]

    def tensors(self, batch):
        return tensors_of(batch)
