from collections import Counter
from itertools import combinations, permutations

import numpy as np
import pytest
import torch
from scipy import stats

from lightning_fastload import Graph, import_dgl
from lightning_fastload.graph.sampling import relabel
from lightning_fastload.graph.sampling.neighbourhood import Query, Topology
from lightning_fastload.graph.sampling.on_host import sample_neighbours
from lightning_fastload.graph.structure import adjacency
from lightning_fastload.graph.structure.adjacency import Adjacency, EdgeRun, sort_edges
from lightning_fastload.graph.structure.content import EDGES
from tests.graph.samples import BACKENDS, FORMATS, NODES, data_of, edge_set, hops_of, seeds_of, small_graph

SIGNIFICANCE = 1e-4


def stars(centres, degree, **more):
    """Each centre has the same `degree` neighbours, so one batch repeats one draw many times."""
    src, dst = np.tile(np.arange(degree), centres), np.repeat(np.arange(centres), degree) + degree
    return Graph(src, dst, train=np.arange(centres) + degree, **more)


def sampled_from(adjacency, seeds, fanouts):
    graph = Topology({EDGES[0]: len(adjacency.starts) - 1}, {EDGES: adjacency})
    sampled = sample_neighbours(graph, Query({EDGES[0]: seeds}, [{EDGES: fanout} for fanout in fanouts]))
    return sampled.nodes[EDGES[0]], [hop.edges[EDGES] for hop in sampled.hops]


def drawn_sets(data):
    (batch,) = data.train_dataloader()
    drawn = {}
    for source, target in hops_of(batch)[0][1]:
        drawn.setdefault(target, []).append(source)
    return [tuple(sorted(each)) for each in drawn.values()]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("batch_format", FORMATS)
@pytest.mark.parametrize("fanouts", [[2, 4, 3], [-1, 2], [0, 50], [5, 0]])
def test_every_edge_exists_and_fanouts_hold(backend, batch_format, fanouts):
    graph = small_graph()
    edges, degrees = edge_set(graph), Counter(graph.dst.tolist())
    for batch in data_of(graph, fanouts, backend=backend, batch_format=batch_format).predict_dataloader():
        reached = expected = set(seeds_of(batch))
        for (nodes, drawn), fanout in zip(hops_of(batch), reversed(fanouts), strict=True):
            assert sorted(nodes) == sorted(expected)
            assert len(set(drawn)) == len(drawn)
            assert set(drawn) <= edges
            counts = {node: degrees[node] if fanout < 0 else min(fanout, degrees[node]) for node in nodes}
            assert Counter(target for _, target in drawn) == Counter(counts)
            sources = {source for source, _ in drawn}
            expected, reached = reached | sources if batch_format == "dgl" else sources - reached, reached | sources
        assert sorted(batch.features[:, 0].tolist()) == sorted(reached)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("batch_format", FORMATS)
def test_a_batch_of_isolated_nodes_has_them_and_no_edges(backend, batch_format):
    isolated = list(range(NODES - 3, NODES))
    (batch,) = data_of(split={"val": isolated}, backend=backend, batch_format=batch_format).val_dataloader()
    assert batch.features[:, 0].tolist() == seeds_of(batch) == isolated
    assert [drawn for _, drawn in hops_of(batch)] == [[], []]


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_set_of_neighbours_is_equally_likely(backend):
    counts = Counter(drawn_sets(data_of(stars(7000, 7), [3], backend=backend, batch_size=7000)))
    assert counts.keys() == set(combinations(range(7), 3))
    assert stats.chisquare(list(counts.values())).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(("degree", "fanout"), [(300, 10), (40, 30), (19, 18), (200, 50)])
def test_neighbours_are_uniform_for_small_and_large_fanouts(degree, fanout):
    drawn = drawn_sets(data_of(stars(3000, degree), [fanout], batch_size=3000))
    assert {len(set(each)) for each in drawn} == {fanout}
    counts, share = np.bincount(np.ravel(drawn), minlength=degree), fanout / degree
    # Drawing without replacement shrinks the variance by this much.
    statistic = stats.chisquare(counts).statistic / (1 - share) * (degree - 1) / degree
    assert SIGNIFICANCE < stats.chi2.sf(statistic, degree - 1) < 1 - SIGNIFICANCE


def test_one_node_is_drawn_for_anew_at_each_hop_and_epoch():
    loader = data_of(stars(1, 6), [1]).train_dataloader()
    by_epoch = Counter(hops_of(batch)[0][1][0] for _ in range(300) for batch in loader)
    assert len(by_epoch) == 6
    assert stats.chisquare(list(by_epoch.values())).pvalue > SIGNIFICANCE
    star = Adjacency(np.r_[0, np.full(101, 100)], np.arange(1, 101, dtype=np.int32), {})
    _, (first, second) = sampled_from(star, np.array([0]), [5, 5])
    assert set(first.positions) != set(second.positions)


@pytest.mark.parametrize("backend", BACKENDS)
def test_weighted_neighbours_follow_successive_draws(backend):
    weights = np.array([1, 0, 2, 3, 6], np.float32)
    graph = stars(6000, 5, edge_data={"w": np.tile(weights, 6000)})
    counts = Counter(drawn_sets(data_of(graph, [2], backend=backend, edge_weights="w", batch_size=6000)))
    expected = Counter()
    for first, second in permutations(np.flatnonzero(weights).tolist(), 2):
        chance = float(weights[first]) / 12 * float(weights[second]) / (12 - float(weights[first]))
        expected[tuple(sorted((first, second)))] += 6000 * chance
    assert counts.keys() == expected.keys()
    assert stats.chisquare([counts[pair] for pair in expected], list(expected.values())).pvalue > SIGNIFICANCE


def test_a_node_gets_the_same_neighbours_in_any_evaluation_batch():
    def drawn(batch_size):
        return {
            edge
            for batch in data_of(None, [2], batch_size=batch_size).val_dataloader()
            for edge in hops_of(batch)[0][1]
        }

    assert drawn(1) == drawn(4) == drawn(100)


def test_relabelling_by_marks_and_by_sorting_agree(monkeypatch):
    random = np.random.default_rng(1)
    nodes = np.r_[0, 199_999, random.choice(199_998, 3000, replace=False) + 1]
    edges = EdgeRun(*random.choice(nodes, (2, 30_000)))
    starts, sources, _ = sort_edges(edges, [], 200_000, 200_000, source_type=np.int32, with_ids=False, threads=1)
    results = []
    for words in (0, 10**6):
        monkeypatch.setattr(relabel, "_WORDS_PER_SORTED_NODE", words)
        reached, hops = sampled_from(Adjacency(starts, sources, {}), np.r_[nodes[:50], nodes[:50]], [4, 4, 4])
        assert len(set(reached)) + 50 == len(reached) > 1000
        for hop in hops:
            assert np.array_equal(reached[hop.sources], sources[hop.positions])
        results.append([reached.tolist(), hops[-1].sources.tolist()])
    assert results[0] == results[1]


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(("num_src", "num_dst"), [(20, 22), (2**31 - 1, 4096), (2**26, 70_001)])
def test_sorting_edges_is_stable_on_any_number_of_threads(threads, num_src, num_dst, monkeypatch):
    monkeypatch.setattr(adjacency, "_SMALLEST_SHARE", 10)
    random = np.random.default_rng(2)
    src, dst = random.integers(num_src, size=200_000), random.integers(num_dst, size=200_000)
    kept = src % 3 > 0
    starts, sources, ids = sort_edges(
        EdgeRun(src, dst, kept), [], num_src, num_dst, source_type=np.int32, with_ids=True, threads=threads
    )
    assert np.array_equal(ids, np.flatnonzero(kept)[np.argsort(dst[kept], kind="stable")])
    assert np.array_equal(sources, src[ids])
    assert np.array_equal(starts, np.r_[0, np.bincount(dst[kept], minlength=num_dst).cumsum()])


def test_added_edges_never_repeat_a_given_one_in_a_graph_of_many_buckets():
    src, dst = np.random.default_rng(3).integers(90, size=(2, 5000)) * 111
    starts, sources, _ = sort_edges(
        EdgeRun(src, dst), [EdgeRun(dst, src)], 9880, 9880, source_type=np.int32, with_ids=True, threads=2
    )
    given = list(zip(src.tolist(), dst.tolist(), strict=True))
    found = zip(sources.tolist(), np.arange(9880).repeat(np.diff(starts)).tolist(), strict=True)
    known = set(given)
    assert sorted(found) == sorted([*given, *(edge[::-1] for edge in given if edge[::-1] not in known)])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0, 1, 0), (0, 1, 1), (1, 0, 2), (1, 2, 3), (2, 2, 4)]),
        ({"reverse_edges": True}, [(0, 1, 0), (0, 1, 1), (1, 0, 2), (1, 2, 3), (2, 1, 3), (2, 2, 4)]),
        ({"self_loops": "remove"}, [(0, 1, 0), (0, 1, 1), (1, 0, 2), (1, 2, 3)]),
        ({"self_loops": "add"}, [(0, 0, -1), (0, 1, 0), (0, 1, 1), (1, 0, 2), (1, 1, -1), (1, 2, 3), (2, 2, 4)]),
    ],
)
def test_reverse_edges_and_self_loops(backend, options, expected):
    graph = Graph([0, 0, 1, 1, 2], [1, 1, 0, 2, 2], edge_data={"edge_attr": np.arange(5) + 10.0})
    data = data_of(graph, [-1], backend=backend, edge_data=["_ID", "edge_attr"], **options)
    (batch,) = data.predict_dataloader()
    assert sorted(zip(*batch.edge_index.tolist(), batch.e_id.tolist(), strict=True)) == expected
    assert torch.equal(batch.edge_attr, torch.where(batch.e_id < 0, 1, batch.e_id + 10).double())


def test_parallel_edges_each_get_their_reverse():
    graph = Graph([0, 0, 0], [1, 1, 1], edge_data={"edge_attr": [5, 6, 7]})
    (batch,) = data_of(graph, [-1], edge_data=["edge_attr"], reverse_edges=True).predict_dataloader()
    drawn = sorted(zip(*batch.edge_index.tolist(), batch.edge_attr.tolist(), strict=True))
    assert drawn == [(*ends, value) for ends in ((0, 1), (1, 0)) for value in (5, 6, 7)]


@pytest.mark.dgl
@pytest.mark.parametrize("backend", BACKENDS)
def test_dgl_layers_give_the_same_on_our_blocks_as_on_dgls_own(backend):
    dgl, graph = import_dgl(), small_graph()
    features = torch.randn(NODES, 4)
    theirs = dgl.graph((graph.src, graph.dst), num_nodes=NODES)
    layers = torch.nn.ModuleList([dgl.nn.SAGEConv(4, 6, "mean"), dgl.nn.GATConv(6, 3, 2, allow_zero_in_degree=True)])

    def run(blocks, values):
        layers.to(values.device).zero_grad()
        for layer, block in zip(layers, blocks, strict=True):
            values = layer(block, values)
        values.square().sum().backward()
        return values.cpu(), layers[0].fc_neigh.weight.grad.cpu().clone()

    data = data_of(small_graph(features=features), [-1, -1], backend=backend, batch_format="dgl", edge_data=["_ID"])
    for _, seeds, blocks in data.test_dataloader():
        inputs, _, expected = dgl.dataloading.NeighborSampler([-1, -1]).sample(theirs, seeds.cpu())
        torch.testing.assert_close(run(blocks, blocks[0].srcdata["feat"]), run(expected, features[inputs]))
        for ours, reference in zip(blocks, expected, strict=True):
            assert isinstance(ours, type(reference))
            assert (ours.srctypes, ours.etypes, ours.idtype) == (reference.srctypes, reference.etypes, reference.idtype)
            assert sorted(ours.edata[dgl.EID].tolist()) == sorted(reference.edata[dgl.EID].tolist())


@pytest.mark.parametrize("backend", BACKENDS)
def test_pyg_layers_give_the_same_on_a_batch_as_on_the_whole_graph(backend):
    models = pytest.importorskip("torch_geometric.nn.models")
    graph, model = small_graph(features=torch.randn(NODES, 4)), models.GraphSAGE(4, 8, 2, 3)
    expected = model(graph.features, torch.tensor(np.stack([graph.src, graph.dst])))
    for batch in data_of(graph, [-1, -1], backend=backend).test_dataloader():
        batch = batch.to("cpu")
        sizes = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        for trimming in ({}, sizes):
            outputs = model(batch.x, batch.edge_index, **trimming)[: batch.batch_size]
            torch.testing.assert_close(outputs, expected[seeds_of(batch)])
