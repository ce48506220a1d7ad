from types import MappingProxyType

import numpy as np
import pytest
import torch

from lightning_fastload.testing import LoaderContract
from tests.graph.samples import BACKENDS, BUYS, FORMATS, data_of, seeds_of, shop, small_graph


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


class WithTypes(LoaderContract):
    """Each backend with one of the two formats, which they assemble by the same code."""

    @pytest.fixture(params=["cpu", pytest.param("torch-gpu", marks=pytest.mark.dgl)])
    def backend(self, request):
        return request.param

    @pytest.fixture
    def build(self, backend):
        form = "pyg" if backend == "cpu" or torch.cuda.is_available() else "dgl"
        return lambda **options: data_of(shop(2048), [3, 3], batch_format=form, **self.options, **options)

    def tensors(self, batch):
        if hasattr(batch, "blocks"):
            edges = (torch.stack(each.edges(etype=kind)) for each in batch.blocks for kind in each.canonical_etypes)
            return [*batch.input_nodes.values(), *batch.features.values(), *edges]
        return [*batch.n_id_dict.values(), *batch.x_dict.values(), *batch.edge_index_dict.values()]


class TestTypedNodes(WithTypes):
    options = MappingProxyType({})

    def ids(self, batch):
        return (
            batch.output_nodes["user"] if hasattr(batch, "blocks") else batch["user"].n_id[: len(batch.ids)]
        ).tolist()


class TestTimedLinks(WithTypes):
    options = MappingProxyType({"task": "link", "time_attr": "day", "edge_types": BUYS, "split": [0.15, 0.1]})

    def ids(self, batch):
        if hasattr(batch, "blocks"):
            nodes, ends = batch.positive_graph.ndata["_ID"], batch.positive_graph.edges(etype=BUYS)
        else:
            nodes, ends = batch.n_id_dict, batch[BUYS].edge_label_index[:, : len(batch.ids)]
        return list(
            zip(nodes["user"][ends[0]].tolist(), nodes["item"][ends[1]].tolist(), batch.seed_time.tolist(), strict=True)
        )
