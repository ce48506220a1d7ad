import pickle
import time
import weakref

import numpy as np
import pytest
import torch

from lightning_fastload import FastloadError, import_dgl
from lightning_fastload.core.planning.batchers import FixedSize
from lightning_fastload.core.planning.orders import Sequential
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.graph.backends import cpu
from lightning_fastload.graph.backends.dgl import DglCpuBackend, DglGpuBackend, DglUvaBackend
from lightning_fastload.graph.backends.torch_gpu import TorchGpuBackend
from lightning_fastload.graph.storage import building as store
from lightning_fastload.runtime.settings import Settings
from tests.graph.samples import (
    BACKENDS,
    DGL_BACKENDS,
    FORMATS,
    NODES,
    data_of,
    dgl_has_cuda,
    edge_set,
    hops_of,
    seeds_of,
    small_graph,
)


def settings_for(device):
    return Settings(torch.device(device), 0, 2, 1 << 30, pin_memory=False, side_stream=True, worker_timeout=None)


def shop():
    dgl, random = import_dgl(), np.random.default_rng(0)
    users, items = np.divmod(random.choice(20 * 12, 90, replace=False), 12)
    graph = dgl.heterograph(
        {
            ("user", "buys", "item"): (users, items),
            ("item", "sold_to", "user"): (items, users),
            ("user", "follows", "user"): (np.arange(19), np.arange(1, 20)),
        },
        {"user": 20, "item": 12},
    )
    graph.ndata["feat"] = {"user": torch.arange(20.0)[:, None], "item": torch.arange(12.0)[:, None].repeat(1, 3)}
    graph.nodes["user"].data.update(label=torch.arange(20) % 3, train_mask=torch.arange(20) < 15)
    return graph


def typed_edges(graph, kind, src_ids=None, dst_ids=None):
    src, dst = graph.edges(etype=kind)
    if src_ids is not None:
        src, dst = src_ids[kind[0]][src], dst_ids[kind[2]][dst]
    return set(zip(src.tolist(), dst.tolist(), strict=True))


@pytest.mark.dgl
@pytest.mark.parametrize("backend", BACKENDS)
def test_blocks_carry_the_data_that_was_asked_for(backend):
    data = data_of(backend=backend, batch_format="dgl", node_data=["year", "odd"], edge_data=["ends", "_ID"])
    graph = data.source
    for batch in data.train_dataloader():
        input_nodes, output_nodes, blocks = batch
        assert batch.features is blocks[0].srcdata["feat"]
        assert batch.labels is blocks[-1].dstdata["label"]
        assert np.array_equal(batch.features.cpu(), graph.features[input_nodes.cpu()])
        assert torch.equal(batch.labels, output_nodes % 5)
        assert torch.equal(output_nodes, batch.ids * 2)
        assert torch.equal(blocks[0].srcdata["year"], input_nodes + 2000)
        assert torch.equal(blocks[-1].dstdata["odd"], output_nodes % 2 == 1)
        for block, (_, drawn) in zip(reversed(blocks), hops_of(batch), strict=True):
            assert list(map(tuple, block.edata["ends"].tolist())) == drawn
            assert np.array_equal(graph.edge_data["ends"][block.edata["_ID"].cpu()], block.edata["ends"].cpu())
            assert "weight" not in block.edata


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_pyg_batch_has_the_fields_of_neighbor_loader(backend):
    for batch in data_of(backend=backend, node_data=["year"], edge_data=["ends"]).train_dataloader():
        assert torch.equal(batch.x[:, 0].long(), batch.n_id)
        assert torch.equal(batch.y, batch.n_id % 5)
        assert torch.equal(batch.n_id[: batch.batch_size], batch.input_id * 2)
        assert torch.equal(batch.year, batch.n_id + 2000)
        assert torch.equal(batch.ends.T, batch.n_id[batch.edge_index])
        assert batch["x"] is batch.x is dict(iter(batch))["x"]
        assert (batch.num_nodes, batch.num_edges) == (sum(batch.num_sampled_nodes), sum(batch.num_sampled_edges))
        assert torch.equal(pickle.loads(pickle.dumps(batch.to("cpu"))).year, batch.year.cpu())
    with pytest.raises(AttributeError, match="node_data="):
        _ = batch.odd


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("batch_format", FORMATS)
def test_half_features_stay_half_also_when_mapped(backend, batch_format, tmp_path):
    table = torch.from_numpy(small_graph().features)
    np.save(tmp_path / "half.npy", table.half().numpy())
    for features, options, expected in (
        (np.load(tmp_path / "half.npy", mmap_mode="r"), {}, table.half()),
        (table.half(), {"feature_dtype": "float32"}, table.half().float()),
        (table.bfloat16(), {}, table.bfloat16()),
        (table.double()[:, ::2], {}, table[:, ::2]),
        (table > 30, {}, (table > 30).float()),
        (table.long()[:, 0], {}, table.long()[:, :1]),
        (table.long(), {"feature_dtype": "float32"}, table.long().float()),
        (table.to_sparse(), {}, table),
    ):
        data = data_of(small_graph(features=features), backend=backend, batch_format=batch_format, **options)
        batch = next(iter(data.train_dataloader()))
        nodes = batch.n_id if batch_format == "pyg" else batch.input_nodes
        torch.testing.assert_close(batch.features.cpu(), expected[nodes.cpu()], rtol=0, atol=0)


@pytest.mark.parametrize("backend", DGL_BACKENDS)
def test_without_prefetching_features_are_sliced_at_their_first_use(backend):
    for prefetch in (True, False):
        data = data_of(backend=backend, batch_format="dgl", prefetch_features=prefetch)
        input_nodes, output_nodes, blocks = next(iter(data.train_dataloader()))
        assert (blocks[0]._node_frames[0]._columns["feat"].index is None) == prefetch
        assert torch.equal(blocks[0].srcdata["feat"][:, 0].long(), input_nodes)
        assert torch.equal(blocks[-1].dstdata["label"], output_nodes % 5)


@pytest.mark.parametrize("backend", DGL_BACKENDS)
@pytest.mark.parametrize("batch_format", FORMATS)
@pytest.mark.parametrize("name", ["LaborSampler", "ShaDowKHopSampler", "NeighborSampler"])
def test_any_dgl_sampler_can_be_passed(backend, batch_format, name):
    dgl, edges = import_dgl(), edge_set(small_graph())
    sampler = getattr(dgl.dataloading, name)([3, 3], prob="weight", prefetch_node_feats=["feat", "year"])
    for batch in data_of(backend=backend, batch_format=batch_format, dgl_sampler=sampler).train_dataloader():
        nodes = batch.n_id if batch_format == "pyg" else batch.input_nodes
        assert torch.equal(batch.features[:, 0].long(), nodes)
        assert batch.labels.tolist() == [seed % 5 for seed in seeds_of(batch)]
        if batch_format == "pyg":
            ends, years = batch.edge_index, batch.year
        else:
            graph = batch.blocks if name == "ShaDowKHopSampler" else batch.blocks[0]
            ends, years = torch.stack(graph.edges()), graph.srcdata["year"]
        assert torch.equal(years, nodes + 2000)
        assert set() < set(map(tuple, nodes[ends].T.tolist())) <= edges


@pytest.mark.dgl
def test_eval_fanouts_replace_the_dgl_sampler_in_evaluation():
    sampler = import_dgl().dataloading.ShaDowKHopSampler([3])
    data = data_of(backend="auto", batch_format="dgl", dgl_sampler=sampler, eval_fanouts=[-1, -1])
    assert not next(iter(data.train_dataloader())).blocks.is_block
    assert len(next(iter(data.val_dataloader())).blocks) == 2


@pytest.mark.dgl
@pytest.mark.parametrize("backend", BACKENDS)
def test_heterogeneous_nodes(backend):
    graph, dgl = shop(), import_dgl()
    fanouts = [2, {"buys": 0, "sold_to": 3, "follows": -1}]
    data = data_of(graph, fanouts, backend=backend, batch_format="dgl")
    assert (data.heterogeneous, data.num_features, data.num_classes) == (True, {"item": 3, "user": 1}, 3)
    convolution = dgl.nn.HeteroGraphConv(
        {"sold_to": dgl.nn.SAGEConv((3, 1), 4, "mean")}
        | {"buys": dgl.nn.SAGEConv((1, 3), 4, "mean"), "follows": dgl.nn.SAGEConv(1, 4, "mean")}
    )
    seen = []
    for batch in data.train_dataloader():
        input_nodes, output_nodes, blocks = batch
        seen += output_nodes["user"].tolist()
        assert torch.equal(batch.labels["user"], output_nodes["user"] % 3)
        assert all(torch.equal(batch.features[kind][:, 0].long(), input_nodes[kind]) for kind in graph.ntypes)
        assert blocks[-1].in_degrees(etype="sold_to").max() == 3
        for block in blocks:
            for kind in graph.canonical_etypes:
                assert typed_edges(block, kind, block.srcdata["_ID"], block.dstdata["_ID"]) <= typed_edges(graph, kind)
        outputs = convolution.to(blocks[0].device)(blocks[0], batch.features)
        assert outputs["user"].shape == (blocks[1].num_src_nodes("user"), 4)
    assert sorted(seen) == list(range(15))
    assert data.sample_names("train", np.array([14])) == ["user:14"]


@pytest.mark.dgl
@pytest.mark.parametrize("backend", BACKENDS)
def test_heterogeneous_links_leave_out_their_reverse_type(backend):
    graph, buys, sold = shop(), ("user", "buys", "item"), ("item", "sold_to", "user")
    split = {"train": {"buys": np.arange(70)}, "val": {"buys": np.arange(70, 90)}}
    data = data_of(graph, [-1], task="link", split=split, backend=backend, batch_format="dgl")
    trained = typed_edges(graph.edge_subgraph({"buys": np.arange(70)}, relabel_nodes=False), buys)
    for _, positive, negative, (block,) in data.train_dataloader():
        nodes, ends = positive.ndata["_ID"], (block.srcdata["_ID"], block.dstdata["_ID"])
        links = typed_edges(positive, buys, nodes, nodes)
        assert links <= trained
        assert negative.num_edges("buys") == len(links)
        assert typed_edges(block, buys, *ends) == {e for e in trained - links if e[1] in nodes["item"].tolist()}
        assert typed_edges(block, sold, *ends) == {e[::-1] for e in trained - links if e[0] in nodes["user"].tolist()}


@pytest.mark.dgl
def test_reverse_edges_between_two_node_types_become_a_type_of_their_own():
    graph = shop().edge_type_subgraph(["buys"])
    data = data_of(graph, [-1], backend="auto", batch_format="dgl", reverse_edges=True, batch_size=100)
    ((_, _, (block,)),) = data.predict_dataloader()
    drawn = typed_edges(block, ("item", "rev_buys", "user"), block.srcdata["_ID"], block.dstdata["_ID"])
    assert drawn == {edge[::-1] for edge in typed_edges(graph, ("user", "buys", "item"))}


@pytest.mark.dgl
@pytest.mark.usefixtures("shared_workers")
def test_workers_carry_every_kind_of_batch():
    """Heterogeneous links from a user's sampler, lazily sliced, for two splits through one worker."""
    sampler = import_dgl().dataloading.LaborSampler([-1, -1])
    options = {"task": "link", "backend": "dgl-cpu", "batch_format": "dgl", "dgl_sampler": sampler}

    def epoch(workers):
        data = data_of(shop(), num_workers=workers, prefetch_features=False, **options)
        batches = [*data.train_dataloader(), *data.val_dataloader()]
        assert len(data.val_dataloader().telemetry.worker_pids()) == workers
        data.teardown("fit")
        return [
            (b.ids.tolist(), b.features["item"].tolist(), b.blocks[0].num_edges(), b[2].num_edges()) for b in batches
        ]

    assert epoch(1) == epoch(0)


@pytest.mark.dgl
def test_the_gpu_backends_code_runs_on_the_cpu_and_moves_the_graph_once(monkeypatch):
    monkeypatch.setattr(DglGpuBackend, "needs_gpu", False)
    data, settings = data_of(batch_format="dgl", edge_data=["ends"]), settings_for("cpu")
    backends = [DglGpuBackend(data.make_task(split), settings) for split in ("train", "val")]
    for backend in backends:
        backend.start()
    placed = weakref.ref(backends[0]._placed)
    assert placed() is backends[1]._placed
    for produced in backends[0].run(Plan(Sequential(30), FixedSize(8)).batches(0)):
        batch = backends[0].finish(produced.payload, None)
        assert torch.equal(batch.features[:, 0].long(), batch.input_nodes)
        assert list(map(tuple, batch.blocks[-1].edata["ends"].tolist())) == hops_of(batch)[0][1]
    for backend in backends:
        backend.close()
    assert placed() is None


@pytest.mark.dgl
@pytest.mark.parametrize("kind", [cpu.CpuBackend, TorchGpuBackend, DglCpuBackend, DglGpuBackend, DglUvaBackend])
def test_a_dgl_without_cuda_is_refused_for_a_gpu(kind):
    if dgl_has_cuda():
        pytest.skip("this DGL has CUDA")
    with pytest.raises(FastloadError, match=r'without CUDA.*batch_format="pyg".*dgl\.ai'):
        kind(data_of(batch_format="dgl").make_task("train"), settings_for("cuda"))
    if not kind.needs_gpu:
        kind(data_of(batch_format="pyg").make_task("train"), settings_for("cuda")).close()


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS)
def test_batches_arrive_intact_on_the_gpu_under_load(backend):
    features = torch.randn(NODES, 4096)
    data = data_of(small_graph(features=features), backend=backend, device="cuda", num_workers=2)
    loader, traces, busy = data.train_dataloader(), [], torch.randn(2048, 2048, device="cuda")
    loader.telemetry.listeners.append(traces.append)
    on_device, wrong = features.cuda(), torch.zeros((), device="cuda")
    for _ in range(50):
        for batch in loader:
            busy @ busy
            wrong += (batch.x != on_device[batch.n_id]).sum()
    data.teardown("fit")
    assert wrong.item() == 0
    assert all(trace.copy.pinned_bytes == trace.copy.nbytes for trace in traces if trace.copy)


@pytest.mark.dgl
def test_options_that_a_backend_cannot_honour_name_one_that_can():
    sampler = import_dgl().dataloading.LaborSampler([2])
    for source, options, message in (
        (shop(), {"backend": "dgl-cpu"}, "cannot take a heterogeneous graph in .*pyg.*'cpu'"),
        (None, {"backend": "dgl-cpu", "time_attr": "year"}, "'dgl-cpu' cannot take time_attr.*'cpu'"),
        (None, {"backend": "dgl-cpu", "disjoint": True}, "'dgl-cpu' cannot take disjoint.*'cpu'"),
        (None, {"backend": "dgl-cpu", "sample_weights": "year"}, "'dgl-cpu' cannot take sample_weights.*'cpu'"),
        (shop(), {"backend": "dgl-cpu", "batch_format": "dgl", "fanouts": [{"buys": 1}]}, "name each edge type"),
        (None, {"dgl_sampler": sampler}, "'cpu' cannot take dgl_sampler.*dgl-cpu"),
        (None, {"prefetch_features": False, "batch_format": "dgl"}, "'cpu' cannot take prefetch_features.*dgl-cpu"),
        (None, {"dgl_sampler": sampler, "fanouts": [5]}, "cannot apply to dgl_sampler"),
        (None, {"dgl_sampler": sampler, "edge_weights": "weight"}, "prob='weight'"),
        (None, {"dgl_sampler": import_dgl().dataloading.as_edge_prediction_sampler(sampler)}, 'task="link"'),
        (None, {"backend": "dgl-gpu", "device": "cpu"}, "'dgl-gpu' needs a CUDA"),
        (None, {"backend": "dgl-uva", "device": "cpu"}, "'dgl-uva' needs a CUDA"),
    ):
        with pytest.raises(FastloadError, match=message):
            data_of(source, **options).setup("fit")


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_sampling_format_is_built_once_and_counts_as_setup(backend, monkeypatch):
    calls, sort_edges = [], store.sort_edges

    def slowly(*arguments, **options):
        calls.append(time.sleep(0.05))
        return sort_edges(*arguments, **options)

    monkeypatch.setattr(store, "sort_edges", slowly)
    data, traces = data_of(backend=backend), []
    assert data.num_classes == 5
    assert not calls
    data.setup("fit")
    loader = data.train_dataloader()
    assert loader.telemetry.setup_s >= 0.05
    loader.telemetry.listeners.append(traces.append)
    next(iter(loader))
    assert traces[0].spans[0].phases.keys() == {"sample", "collate", "gather"}
    data.teardown("fit")
    data.setup("test")
    assert len(calls) == 1
