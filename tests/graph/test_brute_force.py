"""Random graphs with types and times, against a sampler that lists every edge a node may take."""

from collections import Counter, defaultdict
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats

from lightning_fastload.core.planning.orders import Arrangement
from tests.graph.samples import FORMATS, data_of

pyg = pytest.importorskip("torch_geometric")
pytestmark = pytest.mark.filterwarnings("ignore::lightning_fastload.FastloadWarning")
QUICK = settings(
    max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)


class Case(NamedTuple):
    graph: object
    options: dict
    per_hop: list
    """From the seeds outwards, a fanout per edge type."""


def random_case(seed):
    """Small enough for loops, parallel edges, ties in time, and types without edges or without time."""
    random, graph = np.random.default_rng(seed), pyg.data.HeteroData()

    def choose(*choices):
        return choices[random.integers(len(choices))]

    names, task, timed = "abc"[: random.integers(2, 4)], choose("node", "link"), choose("", "nodes", "edges", "both")
    scale = choose(1, 0.5)
    for name in names:
        count = int(random.integers(2, 9))
        graph[name].x = torch.tensor(random.normal(size=(count, 2))).float()
        if timed in ("nodes", "both") and (name == "a" or random.random() < 0.6):
            graph[name].t = torch.tensor(random.integers(-3, 6, count) * scale)
    graph["a"].asked = torch.tensor(random.integers(-3, 7, graph["a"].num_nodes) * choose(1, 0.25))
    # Every type has edges that enter it, as `to_hetero` needs.
    kinds = [(choose(*names), "in", name) for name in names] + [(choose(*names), "more", choose(*names))]
    for number, kind in enumerate(kinds):
        count = int(random.integers(3 if number == 0 else 0, 30))
        ends = np.stack([random.integers(graph[end].num_nodes, size=count) for end in kind[::2]])
        graph[kind].update({"edge_index": torch.tensor(ends), "w": torch.tensor(random.integers(3, size=count))})
        if timed in ("edges", "both") and (number == 0 or random.random() < 0.7):
            graph[kind].t = torch.tensor(random.integers(-3, 6, count))
    per_hop = [{kind: choose(-1, 0, 1, 2, 3, 3) for kind in kinds} for _ in range(random.integers(1, 4))]
    options = {"task": task, "edge_data": ["_ID"], "batch_size": 3, "seed": seed}
    options["split"] = {"train": {"a": np.arange(graph["a"].num_nodes)} if task == "node" else {kinds[0]: [0, 1, 2]}}
    if timed:
        options |= {"time_attr": "t", "temporal_strategy": choose("uniform", "last")}
        options |= {"input_time": "asked"} if task == "node" and (timed == "edges" or choose(True, False)) else {}
    else:
        options["disjoint"] = choose(True, False)
    if options.get("temporal_strategy") != "last" and random.random() < 0.3:
        options["edge_weights"] = "w"
    if task == "node" and random.random() < 0.3:
        options["sample_weights"] = np.ones(graph["a"].num_nodes)
    return Case(graph, options, per_hop)


def time_of(graph, kind, edge):
    """When an edge can be drawn; None for always."""
    source = graph[kind].edge_index[0, edge]
    times = [store.t[row].item() for store, row in ((graph[kind], edge), (graph[kind[0]], source)) if "t" in store]
    return max(times, default=None)


def allowed(case, kind, node, time):
    store, strict = case.graph[kind], case.options["task"] == "link"
    edges = [edge for edge, target in enumerate(store.edge_index[1].tolist()) if target == node]
    edges = [edge for edge in edges if "edge_weights" not in case.options or store.w[edge] > 0]
    times = {edge: time_of(case.graph, kind, edge) for edge in edges}
    return [edge for edge, at in times.items() if at is None or at < time or (at == time and not strict)]


def seed_times(case, ids):
    graph, options = case.graph, case.options
    if "time_attr" not in options:
        return None
    if options["task"] == "node":
        return graph["a"][options.get("input_time", "t")][ids].tolist()
    (kind,) = options["split"]["train"]
    if "t" in graph[kind]:
        return graph[kind].t[ids].tolist()
    ends = zip(kind[::2], graph[kind].edge_index[:, ids], strict=True)
    return torch.stack([graph[end].t[rows] for end, rows in ends if "t" in graph[end]]).max(0).values.tolist()


def hops_in(batch, graph):
    """Nodes as (subgraph, number) by type; and per hop, the nodes drawn for and each edge's ends among those and id."""
    if hasattr(batch, "blocks"):
        frames = {name: batch.blocks[0].srcnodes[name].data for name in graph.node_types}
        frames = {name: (frame["_ID"], frame.get("batch")) for name, frame in frames.items()}
        hops = [
            (
                {name: range(block.num_dst_nodes(name)) for name in graph.node_types},
                {
                    kind: torch.stack([*block.edges(etype=kind), block.edges[kind].data["_ID"]])
                    for kind in graph.edge_types
                },
            )
            for block in reversed(batch.blocks)
        ]
    else:
        frames = {name: (batch[name].n_id, batch[name].get("batch")) for name in graph.node_types}
        runs = {name: torch.arange(batch[name].num_nodes).split(batch[name].num_sampled_nodes) for name in frames}
        edges = {
            kind: torch.cat([batch[kind].edge_index, batch[kind].e_id[None]]).split(
                batch[kind].num_sampled_edges, dim=1
            )
            for kind in graph.edge_types
        }
        hops = [
            (
                {name: each[hop].tolist() for name, each in runs.items()},
                {kind: each[hop] for kind, each in edges.items()},
            )
            for hop in range(len(runs["a"]) - 1)
        ]
    nodes = {
        name: list(zip([0] * len(ids) if subgraphs is None else subgraphs.tolist(), ids.tolist(), strict=True))
        for name, (ids, subgraphs) in frames.items()
    }
    return nodes, [(run, {kind: each.T.tolist() for kind, each in edges.items()}) for run, edges in hops]


def check(case, batch):
    graph, times = case.graph, seed_times(case, batch.ids)
    assert times == (None if batch.seed_time is None else batch.seed_time.tolist())
    nodes, hops = hops_in(batch, graph)
    scored = set()
    if case.options["task"] == "link":
        (kind,) = case.options["split"]["train"]
        scored = {frozenset(zip(kind[::2], link, strict=True)) for link in graph[kind].edge_index.T[batch.ids].tolist()}
    reached = {name: set(run) for name, run in hops[0][0].items()}
    for fanouts, (runs, edges) in zip(case.per_hop, hops, strict=True):
        for kind, fanout in fanouts.items():
            ends, drawn = graph[kind].edge_index.T.tolist(), defaultdict(list)
            for source, target, edge in edges[kind]:
                (theirs, source_node), (ours, target_node) = nodes[kind[0]][source], nodes[kind[2]][target]
                assert (theirs, [source_node, target_node]) == (ours, ends[edge])
                drawn[target].append(edge)
                reached[kind[0]].add(source)
            assert drawn.keys() <= set(runs[kind[2]])
            for target in runs[kind[2]]:
                subgraph, node = nodes[kind[2]][target]
                may = allowed(case, kind, node, times and times[subgraph])
                hidden = {
                    e
                    for e in may
                    if "t" not in graph[kind] and frozenset(zip(kind[::2], ends[e], strict=True)) in scored
                }
                count = len(may) if fanout < 0 else min(fanout, len(may))
                assert set(drawn[target]) <= set(may) - hidden
                assert count - len(hidden) <= len(set(drawn[target])) == len(drawn[target]) <= count
                if case.options.get("temporal_strategy") == "last" and may and time_of(graph, kind, may[0]) is not None:
                    latest = sorted(may, key=lambda edge: time_of(graph, kind, edge))[len(may) - count :]
                    assert set(drawn[target]) == set(latest) - hidden
    for name, listed in nodes.items():
        seeds = len(hops[0][0][name])
        assert reached[name] == set(range(len(listed)))
        assert len(set(listed)) == len(set(listed[:seeds])) + len(listed) - seeds
        assert torch.equal(batch.features[name], graph[name].x[[node for _, node in listed]])
    return nodes, hops


@pytest.mark.parametrize("batch_format", FORMATS)
@QUICK
@given(seed=st.integers(0, 2**32))
def test_both_samplers_draw_what_brute_force_allows(batch_format, seed):
    case, found = random_case(seed), []
    num_neighbors = {kind: [hop[kind] for hop in case.per_hop] for kind in case.graph.edge_types}
    for backend in ("cpu", "torch-gpu"):
        options = {"backend": backend, "device": "cpu", "batch_format": batch_format, "num_neighbors": num_neighbors}
        batches = list(data_of(case.graph, **options, **case.options).train_dataloader())
        found.append([check(case, each) if backend == "cpu" else hops_in(each, case.graph) for each in batches])
    assert found[0] == found[1]


@settings(QUICK, max_examples=10)
@given(seed=st.integers(0, 2**32))
def test_with_all_neighbours_a_pyg_model_gives_what_it_gives_on_the_whole_graph_of_that_time(seed):
    case = random_case(seed)
    graph, options = case.graph, case.options
    model = pyg.nn.to_hetero(pyg.nn.GraphSAGE(2, 4, 2), graph.metadata())
    scored = None if options["task"] == "node" else next(iter(options["split"]["train"]))
    batch = next(iter(data_of(graph, [-1, -1], **options | {"batch_size": 1 if scored else 3}).train_dataloader()))
    outputs, times = model(batch.x_dict, batch.edge_index_dict), seed_times(case, batch.ids)
    hidden = scored and frozenset(zip(scored[::2], graph[scored].edge_index[:, batch.ids[0]].tolist(), strict=True))
    for name in graph.node_types:
        for seed_row in range(batch[name].num_sampled_nodes[0]):
            time, edges = times and times[batch[name].batch[seed_row]], {}
            for kind, ends in graph.edge_index_dict.items():
                seen = [edge for node in range(graph[kind[2]].num_nodes) for edge in allowed(case, kind, node, time)]
                own = [e for e in seen if frozenset(zip(kind[::2], ends[:, e].tolist(), strict=True)) == hidden]
                edges[kind] = ends[:, [edge for edge in seen if "t" in graph[kind] or edge not in own]]
            expected = model(graph.x_dict, edges)[name][batch[name].n_id[seed_row]]
            torch.testing.assert_close(outputs[name][seed_row], expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("backend", ["cpu", "torch-gpu"])
def test_draws_are_uniform_over_the_past_and_independent_between_subgraphs_and_types(backend):
    """One node is the seed of all 3,000 subgraphs. Five of its seven edges of each type lie in its past."""
    graph = pyg.data.HeteroData()
    graph["seed"].update({"num_nodes": 1, "t": torch.tensor([4])})
    graph["other"].num_nodes = 7
    edges = {
        "edge_index": torch.stack([torch.arange(7), torch.zeros(7).long()]),
        "t": torch.tensor([6, 0, 4, 1, 5, 2, 3]),
    }
    for relation in "ab":
        graph["other", relation, "seed"].update(edges)
    data = data_of(graph, [2], time_attr="t", split={"train": {"seed": [0]}}, backend=backend, device="cpu")
    data.make_order = lambda split: Repeats(3000)
    data.batch_size = 3000
    (batch,) = data.train_dataloader()
    drawn = {each: batch["other"].n_id[batch[each].edge_index[0]].view(3000, 2).sort().values.tolist() for each in "ab"}
    counts = Counter(map(tuple, drawn["a"]))
    assert counts.keys() == set(combinations([1, 2, 3, 5, 6], 2))
    assert stats.chisquare(list(counts.values())).pvalue > 1e-4
    assert stats.chi2_contingency(pd.crosstab(*(np.array(each) @ [7, 1] for each in drawn.values()))).pvalue > 1e-4


class Repeats(NamedTuple):
    """An order of one sample, again and again."""

    length: int

    def arrange(self, key, epoch):
        return Arrangement(self.length, np.zeros_like)
