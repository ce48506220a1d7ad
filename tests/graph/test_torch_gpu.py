"""`torch-gpu` against `cpu`, whose batches it must equal. These tests need neither DGL nor real data."""

import gc
import logging
import weakref

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_fastload import FastloadError, Graph, GraphDataModule
from lightning_fastload.graph.backends import torch_gpu
from lightning_fastload.models.graph import GraphSage
from lightning_fastload.models.graph_data import generate_graph
from tests.graph.samples import data_of, shop
from tests.support.trainers import quiet_trainer

NODES = 2000
# Twice this has room for the edges and the labels, but not for the features.
TIGHT_BYTES = 1_500_000


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["on the device", "on the host"])
def features_fit(request, monkeypatch):
    if request.param == "on the host":
        monkeypatch.setattr(torch_gpu, "free_bytes", lambda device: TIGHT_BYTES)
    return request.param == "on the device"


@pytest.fixture(scope="module")
def graph():
    """Degrees from 0 to several hundred, with self-loops and repeated edges."""
    random = np.random.default_rng(0)
    src, dst = random.integers(NODES, size=30_000), (random.random(30_000) ** 3 * (NODES - 50)).astype(np.int64)
    weights = {"weight": random.random(len(src), np.float32) ** 4}
    features = random.random((NODES, 256), np.float32)
    return Graph(
        src, dst, features, np.arange(NODES) % 7, np.arange(0, NODES, 5), np.arange(1, 490, 5), edge_data=weights
    )


def fields_of(batch):
    return {name: value.cpu() if torch.is_tensor(value) else value for name, value in batch}


@pytest.mark.parametrize(
    "options",
    [
        {"fanouts": [5, 10, 15]},
        {"fanouts": [1, 2, 3], "edge_data": ["_ID"]},
        {"fanouts": [100, 33]},
        {"fanouts": [0, -1]},
        {"fanouts": [4, 0]},
        {"fanouts": [40, 3], "edge_weights": "weight"},
        {"fanouts": [3, 20], "task": "link", "split": [0.01, 0.005], "reverse_edges": True, "negatives": 2},
    ],
    ids=str,
)
def test_batches_equal_those_of_the_cpu_backend(graph, device, features_fit, options):
    def batches(**choice):
        data = data_of(graph, batch_size=128, num_workers=2, **options, **choice)
        loaded = [*data.train_dataloader(), *data.val_dataloader()]
        data.teardown("fit")
        assert {value.device.type for _, value in loaded[0] if torch.is_tensor(value)} == {choice["device"]}
        return [fields_of(batch) for batch in loaded]

    expected = batches(backend="cpu", device="cpu")
    torch.testing.assert_close(batches(backend="torch-gpu", device=device), expected, rtol=0, atol=0)


def test_long_chains_of_taken_draws_end_as_on_the_cpu(device):
    """Taking all edges but one makes nearly every draw collide."""
    graph = Graph(np.tile(np.arange(130), 200), np.arange(200).repeat(130), train=np.arange(200))
    (ours,), (expected,) = (
        data_of(graph, [129], batch_size=200, backend=backend, device=device).train_dataloader()
        for backend in ("torch-gpu", "cpu")
    )
    assert torch.equal(ours.edge_index, expected.edge_index)


class ReadBacks(TorchFunctionMode):
    """Notes each call for which the host would wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("tolist", "cpu", "numpy"):
            self.calls.append(function.__name__)
        return function(*args, **kwargs or {})


class SizedByData(TorchDispatchMode):
    """Notes the operations whose result, or its size, the host must fetch. `item` and `int` are among them."""

    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, kwargs = operation.__name__.partition(".")[0], kwargs or {}
        if name.startswith("index") and isinstance(args[1], list):
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            tagged = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(operation.tags)
            waits = name == "isin" or (tagged and kwargs.get("output_size") is None)
        self.calls += [name] * bool(waits)
        return operation(*args, **kwargs)


def test_the_counter_of_read_backs_sees_every_kind():
    values = torch.arange(4)
    with ReadBacks() as counter, SizedByData(counter.calls):
        _ = values.tolist(), int(values[0]), values[values > 1], values.unique(), torch.repeat_interleave(values)
        _ = values[values], torch.repeat_interleave(values, output_size=6)
    assert len(counter.calls) == 5


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (None, {"fanouts": [5, 10, 15], "edge_data": ["_ID"]}),
        (None, {"fanouts": [3, -1], "edge_weights": "weight", "task": "link"}),
        (shop, {"fanouts": [2, 2, 2], "time_attr": "day", "task": "link"}),
    ],
    ids=["plain", "weighted links", "types and time"],
)
def test_the_host_waits_for_the_device_once_per_hop(graph, source, options):
    batches = iter(
        data_of(source() if source else graph, backend="torch-gpu", device="cpu", **options).train_dataloader()
    )
    with ReadBacks() as counter, SizedByData(counter.calls):
        assert next(batches).num_edges
    assert counter.calls == ["tolist"] * len(options["fanouts"])


def test_tables_go_to_the_device_once_as_far_as_they_fit(graph, device, features_fit, caplog):
    data = data_of(graph, backend="torch-gpu", device=device, num_workers=9)
    with caplog.at_level(logging.INFO, "lightning.pytorch.fastload"):
        logging.getLogger("lightning.pytorch.fastload").addHandler(caplog.handler)
        data.setup("fit")
        logging.getLogger("lightning.pytorch.fastload").removeHandler(caplog.handler)
    assert ("no room" in caplog.text) == (not features_fit)
    placed = weakref.ref(data._feeds["train"]._backend._graph)
    assert placed() is data._feeds["val"]._backend._graph
    on_device = {name: torch.is_tensor(table) for name, table in placed().tables.named()}
    assert on_device == {"feat": features_fit, "label": True}
    assert data.train_dataloader().telemetry.workers == (0 if features_fit else torch_gpu.MOST_THREADS)
    data.teardown("fit")
    assert placed() is None


def test_edges_that_do_not_fit_are_refused(graph, device, monkeypatch):
    monkeypatch.setattr(torch_gpu, "free_bytes", lambda device: 1000)
    with pytest.raises(FastloadError, match=r"edges need 0\.000136 GB.*'cpu'"):
        data_of(graph, backend="torch-gpu", device=device).setup("fit")


def test_it_runs_on_the_cpu_only_when_told_to_and_auto_never_picks_it(graph):
    with pytest.raises(FastloadError, match="'torch-gpu' needs a CUDA"):
        quiet_trainer().fit(GraphSage(256, 7), GraphDataModule(graph, backend="torch-gpu", batch_format="pyg"))
    assert data_of(graph).auto_backend(torch.device("cuda"))[0] == "cpu"


def test_a_model_learns_from_it(device):
    torch.manual_seed(0)
    data = data_of(generate_graph(2000), backend="torch-gpu", device=device, batch_size=128)
    trainer = quiet_trainer(accelerator=device, max_epochs=3, check_val_every_n_epoch=3)
    trainer.fit(GraphSage(32, 6, hidden_size=32, dropout=0.0, lr=0.01), data)
    assert trainer.callback_metrics["val_accuracy"] > 0.8


@pytest.mark.gpu
@pytest.mark.parametrize("side_stream", [True, False])
def test_under_load_batches_stay_intact_and_memory_flat(graph, features_fit, side_stream):
    data = data_of(graph, backend="torch-gpu", device="cuda", batch_size=64, num_workers=3, side_stream=side_stream)
    loader, traces, busy = data.train_dataloader(), [], torch.randn(4096, 4096, device="cuda")
    loader.telemetry.listeners.append(traces.append)
    features, wrong, peaks = torch.from_numpy(graph.features).cuda(), torch.zeros((), device="cuda"), []
    edges = torch.from_numpy(graph.src * NODES + graph.dst).cuda().sort().values
    for _ in range(3):
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        for batch in (batch for _ in range(10) for batch in loader):
            busy @ busy  # The checks below then run long after the batch was dropped.
            drawn = batch.n_id[batch.edge_index[0]] * NODES + batch.n_id[batch.edge_index[1]]
            found = edges[torch.searchsorted(edges, drawn).clamp(max=len(edges) - 1)]
            wrong += (batch.x != features[batch.n_id]).sum() + (found != drawn).sum()
        peaks.append(torch.cuda.max_memory_allocated())
    data.teardown("fit")
    assert wrong.item() == 0
    assert peaks[-1] < 1.1 * peaks[0]
    assert all(trace.copy.pinned_bytes == trace.copy.nbytes for trace in traces)
    assert (min(trace.copy.nbytes for trace in traces) < 10_000) == features_fit
