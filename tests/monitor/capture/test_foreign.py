"""Batches and loaders of other libraries."""

import time
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import lightning_fastload
from lightning_fastload import LoaderMonitor
from lightning_fastload.monitor.capture.batches import SampleCounter, host_bytes
from tests.monitor.runs import Sleeper, fit, samples_per_batch


@dataclass
class Named:
    inputs: torch.Tensor


@pytest.mark.parametrize(
    ("make", "declared"),
    [
        (lambda n: torch.zeros(n, 7), None),
        (lambda n: [torch.zeros(n, 7), torch.zeros(n)], None),
        (lambda n: {"scale": torch.tensor(1.0), "names": ["a"] * n, "x": np.zeros((n, 3))}, None),
        (lambda n: namedtuple("Pair", "x y")(torch.zeros(n), None), None),
        (lambda n: Named(torch.zeros(n, 2)), None),
        (lambda n: ["text"] * n, None),
        (lambda n: ([torch.zeros(3, 9, 9)] * n, [{"boxes": torch.zeros(2, 4)}] * n), 5),
        (lambda n: torch.zeros(70, n), 5),
    ],
)
def test_samples_are_counted_in_full_and_in_short_batches(make, declared):
    counter = SampleCounter(declared)
    assert [counter.count(make(size)) for size in (5, 5, 2)] == [5, 5, 2]


def test_a_batch_may_change_its_form_or_show_no_size():
    counter = SampleCounter(None)
    assert [counter.count(each) for each in ({"a": np.zeros(4)}, [np.zeros(3)], None, object())] == [4, 3, None, None]


def test_host_bytes_finds_every_dense_tensor():
    batch = {"a": [torch.zeros(1)] * 100, "b": Named(torch.zeros(5, dtype=torch.int64)), "c": torch.eye(2).to_sparse()}
    assert host_bytes(batch) == (440, 0)


def test_pyg_batches_count_graphs_or_seeds():
    data = pytest.importorskip("torch_geometric.data")
    graph = data.Data(x=torch.zeros(9, 2), edge_index=torch.zeros(2, 4, dtype=torch.int64))
    assert SampleCounter(3).count(data.Batch.from_data_list([graph] * 3)) == 3
    graph.batch_size = 4
    assert SampleCounter(4).count(graph) == 4


@pytest.mark.dgl
@pytest.mark.filterwarnings("ignore:Dataloader CPU affinity")
@pytest.mark.parametrize("prefetched", [False, True])
@pytest.mark.usefixtures("skipped_sleeps")
def test_dgl_features_that_are_fetched_inside_the_step_are_named(prefetched):
    dgl = lightning_fastload.import_dgl()
    graph = dgl.rand_graph(200, 2000)
    graph.ndata["feat"], graph.ndata["unused"] = torch.randn(200, 8), torch.randn(200, 8)
    sampler = dgl.dataloading.NeighborSampler([3, 3], prefetch_node_feats=["feat"] if prefetched else None)
    loader = dgl.dataloading.DataLoader(graph, torch.arange(48), sampler, batch_size=8)
    model, monitor = Sleeper(), LoaderMonitor()
    model.note = lambda batch: (batch[2][0].srcdata["feat"], time.sleep(0.01))
    for batch in monitor.watch(loader):
        model.note(batch)

    for measured in (monitor, fit(model, loader)):
        assert samples_per_batch(measured.history[0]) == 8
        lazy = [finding.evidence for finding in measured.verdicts[0].findings if finding.code == "lazy_features"]
        assert lazy == ([] if prefetched else ["The loader left 'feat' to be fetched on first use."])


@pytest.mark.dgl
@pytest.mark.filterwarnings("ignore:Dataloader CPU affinity")
def test_dgl_link_batches_count_edges_and_graph_batches_count_graphs():
    dgl = lightning_fastload.import_dgl()
    graph = dgl.rand_graph(200, 2000)
    negatives = dgl.dataloading.negative_sampler.Uniform(2)
    sampler = dgl.dataloading.as_edge_prediction_sampler(
        dgl.dataloading.NeighborSampler([3]), negative_sampler=negatives
    )
    assert (
        SampleCounter(None).count(
            next(iter(dgl.dataloading.DataLoader(graph, torch.arange(30), sampler, batch_size=6)))
        )
        == 6
    )
    assert SampleCounter(None).count([dgl.batch([graph] * 3), torch.zeros(3)]) == 3


@pytest.mark.dali
@pytest.mark.usefixtures("skipped_sleeps")
def test_dalis_own_iterator(tmp_path):
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.plugin.pytorch import DALIGenericIterator
    from PIL import Image

    (tmp_path / "class").mkdir()
    for number in range(20):
        Image.new("RGB", (16, 16)).save(tmp_path / "class" / f"{number}.jpg")

    @pipeline_def(batch_size=4, num_threads=1, device_id=None)
    def pipeline():
        files, labels = fn.readers.file(file_root=str(tmp_path), name="reader")
        return fn.decoders.image(files), labels

    iterator = DALIGenericIterator(pipeline(), ["images", "labels"], reader_name="reader", auto_reset=True)
    model = Sleeper(0.15)
    latency = fit(model, iterator)
    assert len(model.seen["train"]) == 5
    assert samples_per_batch(latency.history[0]) == 4
    assert latency.verdicts[0].code == "not_limited"
