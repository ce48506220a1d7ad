"""Links as people bring them, their labels and weights, and the negatives that go with them."""

from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from scipy import stats

from lightning_fastload import FastloadError, FastloadWarning, Graph
from lightning_fastload.graph.sampling.negatives import Negatives
from lightning_fastload.models.graph import LinkSage
from lightning_fastload.models.graph_ranking import LinkRanking
from tests.graph.samples import BACKENDS, BUYS, FORMATS, NODES, SOLD, data_of, edge_set, hops_of, shop, small_graph
from tests.graph.test_links import links_of, with_reverses
from tests.support.trainers import quiet_trainer

pyg = pytest.importorskip("torch_geometric")
pytestmark = pytest.mark.filterwarnings("error::lightning_fastload.FastloadWarning")


def pairs(index):
    return sorted(map(tuple, np.asarray(index).T.tolist()))


def scored(data, split):
    """All positive and all negative links of a pass."""
    batches = [links_of(batch) for batch in getattr(data, f"{split}_dataloader")()]
    return [sorted(link for batch in batches for link in batch[part]) for part in (0, 1)]


def undirected():
    index = pyg.utils.remove_self_loops(torch.tensor(pairs([small_graph().src, small_graph().dst])).T)[0]
    return pyg.data.Data(torch.ones(NODES, 1), pyg.utils.to_undirected(index))


class Dataset(list):
    """As OGB's data sets of links are."""

    def __init__(self, src, dst, split, **tables):
        super().__init__([{"edge_index": np.array([src, dst]), "node_feat": None, "num_nodes": 9} | tables])
        self.get_edge_split = lambda: split


@pytest.mark.parametrize(
    "options", [{}, {"split_labels": True}, {"neg_sampling_ratio": 2.5, "disjoint_train_ratio": 0.3}], ids=str
)
def test_random_link_splits_graphs_give_their_own_links_negatives_and_edges(options):
    graphs = pyg.transforms.RandomLinkSplit(is_undirected=True, **options)(undirected())
    data = data_of(graphs, [-1], task="link", batch_size=29)
    for split, graph in zip(("train", "val", "test"), graphs, strict=True):
        if "split_labels" in options:
            assert scored(data, split) == [pairs(graph.pos_edge_label_index), pairs(graph.neg_edge_label_index)]
        else:
            assert scored(data, split) == [
                pairs(graph.edge_label_index[:, graph.edge_label == each]) for each in (1, 0)
            ]
        batch = next(iter(getattr(data, f"{split}_dataloader")()))
        ((nodes, drawn),) = hops_of(batch)
        assert set(drawn) == {e for e in pairs(graph.edge_index) if e[1] in nodes} - with_reverses(links_of(batch)[0])


def test_negatives_drawn_for_one_of_those_graphs_are_no_links_of_the_others():
    graphs = pyg.transforms.RandomLinkSplit(0.1, 0.6, is_undirected=True)(undirected())
    positive, negative = scored(data_of(graphs, task="link", eval_negatives=30, batch_size=99), "val")
    assert len(negative) == 30 * len(positive)
    assert not set(negative) & set(pairs(undirected().edge_index))
    with pytest.warns(FastloadWarning, match="edge_label_index is not used.*RandomLinkSplit"):
        data_of(graphs[0], task="link").setup("fit")


@pytest.mark.parametrize(("key", "options"), [("edge_label", {}), ("stars", {"link_labels": "stars"})])
def test_random_link_split_of_typed_ratings(key, options):
    graph = shop()
    graph[BUYS][key] = graph[BUYS].pop("stars")
    graphs = pyg.transforms.RandomLinkSplit(key=key, neg_sampling_ratio=0, edge_types=BUYS, rev_edge_types=SOLD)(graph)
    data = data_of(graphs, task="link", batch_size=99, **options)
    (batch,) = data.test_dataloader()
    assert (data.target_kind, data.num_classes, list(batch.edge_label_dict)) == ("regression", 1, [BUYS])
    assert torch.equal(batch[BUYS].edge_label, graphs[2][BUYS][key])
    assert torch.equal(batch["item"].n_id[batch[BUYS].edge_label_index[1]], graphs[2][BUYS][f"{key}_index"][1])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("options", [{}, {"time_attr": "edge_year"}], ids=["timeless", "timed"])
def test_ogbs_pairs_may_meet_again_and_its_negatives_are_each_seen_once(backend, options):
    if options and backend.startswith("dgl"):
        pytest.skip("DGL samples without time")
    train, negatives = [(0, 1), (0, 1), (1, 2)], [(0, 5), (3, 4), (6, 7), (7, 8), (8, 2)]
    split = {
        "train": {"edge": np.array(train), "year": np.array([1, 2, 2])},
        "valid": {"edge": np.array([(0, 1), (2, 3), (4, 5)]), "year": np.full(3, 3), "edge_neg": np.array(negatives)},
    }
    src, dst = zip(*train, *(link[::-1] for link in train), strict=True)
    source = Dataset(src, dst, split, edge_year=np.array([1, 2, 2] * 2)[:, None])
    data = data_of(source, [-1], task="link", batch_size=2, backend=backend, **options)
    assert scored(data, "val") == [[(0, 1), (2, 3), (4, 5)], negatives]
    batch = next(iter(data.val_dataloader()))
    assert (Counter(hops_of(batch)[0][1])[0, 1], batch.negatives_per_link) == (2, None)


def test_a_graph_that_also_holds_the_later_meeting_loses_the_pair():
    split = {
        "train": {"edge": np.array([(0, 1), (1, 2), (2, 3)])},
        "valid": {"edge": np.array([(0, 1), (3, 4), (4, 5)])},
    }
    with pytest.warns(FastloadWarning, match="1 training links are also validation"):
        (batch,) = data_of(Dataset([0, 1, 2, 0], [1, 2, 3, 1], split), [-1], task="link").val_dataloader()
    assert (0, 1) not in hops_of(batch)[0][1]


@pytest.mark.parametrize("batch_format", FORMATS)
def test_negatives_per_link_follow_their_links(batch_format):
    ends = {"source_node": np.array([0, 2, 4]), "target_node": np.array([1, 3, 5])}
    heads = {"head": ends["source_node"], "tail": ends["target_node"], "relation": np.zeros(3, int)}
    others = np.array([[6, 7], [7, 8], [8, 6]])
    for links, expected in (
        (ends | {"target_node_neg": others}, [(4, 8), (4, 6)]),
        (heads | {"head_neg": others[:, :1], "tail_neg": others[:, 1:]}, [(8, 5), (4, 6)]),
    ):
        data = data_of(Dataset([0], [2], {"test": links}), task="link", batch_size=2, batch_format=batch_format)
        _, last = data.test_dataloader()
        assert (links_of(last), last.negatives_per_link) == ([[(4, 5)], expected], 2)


def test_a_knowledge_graphs_split_names_its_edge_types_by_number():
    graph = shop()
    for number, store in enumerate(graph.edge_stores):
        store.edge_reltype = torch.full((store.num_edges, 1), number)
    test = {"head": [39, 5], "tail": [0, 11], "relation": [2, 0], "tail_neg": [[7], [3]]}
    test |= {"head_type": ["user"] * 2, "tail_type": ["user", "item"]}
    data = data_of(graph, task="link", split={"test": test})
    assert data.sample_names("test", [0, 1]) == ["user:5 -> item:11", "user:39 -> user:0"]
    (batch,) = data.test_dataloader()
    assert batch["item"].n_id[batch[BUYS].edge_label_index[1]].tolist() == [11, 3]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("batch_format", FORMATS)
def test_link_labels_arrive_with_their_links(backend, batch_format):
    graph = small_graph()
    graph.edge_data["grade"] = np.where(graph.src < 3, -1, graph.src % 4).astype(str).astype(object)
    graph.edge_data["grade"][graph.src < 3] = None
    data = data_of(graph, task="link", link_labels="grade", backend=backend, batch_format=batch_format, batch_size=400)
    (batch,) = data.train_dataloader()
    sources = [int(name.split()[0]) for name in data.sample_names("train", batch.ids.cpu().numpy())]
    assert (data.classes, data.target_kind, min(sources), batch.negatives_per_link) == (list("0123"), "class", 3, 0)
    assert batch.labels.tolist() == [source % 4 for source in sources]


def test_signs_are_values_and_labels_that_are_not_used_are_mentioned(tmp_path):
    (path := tmp_path / "edges.csv").write_text("src,dst,sign\n0,1,1\n1,2,-1\n2,0,1\n")
    data = data_of(path, task="link", link_labels="sign", split={"train": [(2, 0), (1, 2), (0, 1)]}, shuffle=False)
    (batch,) = data.train_dataloader()
    assert (data.target_kind, batch.edge_label.tolist(), batch.labels.shape) == ("regression", [1, -1, 1], (3, 1))
    with pytest.warns(FastloadWarning, match="'sign' is not used.*link_labels='sign'"):
        data_of(path, task="link", split=[1]).setup("fit")


@pytest.mark.parametrize("form", ["file", "arrays", "pyg"])
def test_negatives_are_uniform_over_the_ids_that_exist(tmp_path, form):
    src, dst = np.arange(20) * 7 + 1, np.roll(np.arange(20), 1) * 7 + 1
    (path := tmp_path / "edges.txt").write_text("".join(f"{a} {b}\n" for a, b in zip(src, dst, strict=True)))
    source = {
        "file": path,
        "arrays": Graph(src, dst),
        "pyg": pyg.data.Data(edge_index=torch.tensor(np.stack([src, dst]))),
    }
    with pytest.warns(UserWarning, match="num_nodes") if form == "pyg" else nullcontext():
        _, negative = scored(data_of(source[form], [0], task="link", negatives=100, split=[1], batch_size=20), "train")
    counts = Counter(target for _, target in negative)
    assert counts.keys() == set(src)
    assert stats.chisquare(list(counts.values())).pvalue > 1e-4


def test_evaluation_draws_again_only_the_negatives_that_are_true_links(monkeypatch):
    def negatives(batch_size):
        data = data_of(None, [0], task="link", eval_negatives=20, batch_size=batch_size)
        return [link for batch in data.test_dataloader() for link in links_of(batch)[1]]

    true, drawn = with_reverses(edge_set(small_graph())), negatives(7)
    assert drawn == negatives(99)
    monkeypatch.setattr(Negatives, "_are_true", lambda self, kind, links: np.zeros(len(links), bool))
    first_draws = negatives(99)
    assert [link not in true for link in first_draws] == [a == b for a, b in zip(first_draws, drawn, strict=True)]
    assert not true & set(drawn)


def test_negatives_of_a_source_that_is_linked_with_nearly_all_nodes():
    def negatives(src, dst, count):
        data = data_of(Graph(src, dst, num_nodes=count), [0], task="link", eval_negatives=200, split={"val": [(0, 1)]})
        return Counter(scored(data, "val")[1])

    counts = negatives([0] * 98, range(98), 100)
    assert (counts.keys(), min(counts.values()) > 60) == ({(0, 98), (0, 99)}, True)
    assert negatives([0, 0, 0, 1], [0, 1, 2, 1], 3).keys() == {(2, 1)}
    with pytest.raises(FastloadError, match=r"link 0 -> 1 can have no negative.*eval_negatives=0"):
        negatives([0, 0, 1], [0, 1, 1], 2)


def test_ranks_count_ties_as_half_among_own_or_shared_negatives():
    positive, negative = torch.tensor([3.0, 1, 0]), torch.tensor([[2.0, 1], [2, 1], [2, 1]])
    for parts in ([(positive, negative)], [(positive[:1], negative[0, :1]), (positive[1:], negative[0, 1:])]):
        mrr, hits = LinkRanking(), LinkRanking(2)
        for part in parts:
            mrr.update(*part), hits.update(*part)
        assert (mrr.compute(), hits.compute()) == pytest.approx(((1 + 1 / 2.5 + 1 / 3) / 3, 1 / 3))


def test_the_link_model_logs_the_ranks_of_its_own_scores():
    data, model = data_of(task="link", eval_negatives=9, batch_size=13), LinkSage(4, hidden_size=4, hits_at=[3])
    (logged,), ranks = quiet_trainer().test(model, datamodule=data, verbose=False), []
    for batch in data.test_dataloader():
        positive, negative = model(batch).split([batch.batch_size, 9 * batch.batch_size])
        ranks += [
            stats.rankdata(-np.r_[a, b])[0]
            for a, b in zip(positive.tolist(), negative.view(-1, 9).tolist(), strict=True)
        ]
    assert (logged["test_mrr"], logged["test_hits_at_3"]) == pytest.approx(
        (np.mean(1 / np.array(ranks)), np.mean(np.array(ranks) <= 3))
    )


@pytest.mark.parametrize(
    ("options", "drawn"),
    [
        ({"split": {"train": [9, 2, 4]}, "sample_weights": [0, 3, 1]}, {"2": 0.75, "4": 0.25}),
        ({"split": {"train": [9, 2, 4]}, "sample_weights": "odd"}, {"9": 1}),
        (
            {"split": {"train": [0, 5, 10, 1]}, "sample_weights": "balanced"},
            {"1": 0.5} | dict.fromkeys(["0", "5", "10"], 1 / 6),
        ),
        ({"task": "link", "split": {"train": [2, 0, 1]}, "sample_weights": torch.tensor([1.0, 0, 0])}, {"2 -> 3": 1}),
        (
            {"task": "link", "split": {"train": [(2, 3), (0, 1), (1, 2)]}, "sample_weights": "w"},
            {"1 -> 2": 1 / 3, "2 -> 3": 2 / 3},
        ),
    ],
)
def test_seeds_are_drawn_by_weights_in_the_order_in_which_the_user_lists_them(options, drawn):
    data = data_of(small_graph(src=[0, 1, 2], dst=[1, 2, 3], edge_data={"w": [0, 1, 2]}), [0], **options)
    loader = data.train_dataloader()
    names = [name for _ in range(100) for batch in loader for name in data.sample_names("train", batch.ids.numpy())]
    assert {name: count / len(names) for name, count in Counter(names).items()} == pytest.approx(drawn, abs=0.09)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"link_labels": "grade"}, "links have no data for link_labels='grade'. They have: ends, weight"),
        ({"link_labels": "weight", "eval_negatives": 5}, "Links with labels have no negatives"),
        (
            {"link_labels": "weight", "split": {"train": [(58, 59)]}},
            "not exactly one edge of the graph, so it has no label",
        ),
        ({"link_labels": "weight", "task": "node"}, 'link_labels needs task="link"'),
        ({"eval_negatives": -1}, "eval_negatives must be an integer"),
        (
            {"split": {"val": {"edge": [[0, 1]], "edge_neg": [[0, 60]]}}},
            "val negative link 0: the node id 60 is out of range",
        ),
        (
            {"split": {"val": {"head": [0], "tail": [1], "tail_neg": [[1], [2]]}}},
            "tail_neg of the val split must have a row per",
        ),
        ({"sample_weights": [1, 2]}, r"sample_weights has shape \(2,\)"),
        ({"sample_weights": "balanced"}, "needs one class per seed"),
        ({"sample_weights": "heavy"}, 'neither "balanced" nor data'),
    ],
)
def test_bad_links(options, message):
    with pytest.raises(FastloadError, match=message):
        data_of(**{"task": "link"} | options).setup("fit")
