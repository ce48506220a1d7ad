import numpy as np
import pytest
import torch
from scipy import stats

from lightning_fastload import FastloadError, FastloadWarning, Graph
from tests.graph.samples import BACKENDS, FORMATS, NODES, data_of, edge_set, hops_of, small_graph


def both_ways():
    graph = small_graph()
    return small_graph(src=np.r_[graph.src, graph.dst], dst=np.r_[graph.dst, graph.src], edge_data={})


def links_of(batch):
    """Positive and negative links, in the graph's own numbers."""
    if hasattr(batch, "blocks"):
        _, positive, negative, blocks = batch
        assert torch.equal(positive.ndata["_ID"], blocks[-1].dstdata["_ID"])
        parts = [each.ndata["_ID"][torch.stack(each.edges())] for each in (positive, negative)]
    else:
        parts = [batch.n_id[batch.edge_label_index[:, batch.edge_label == label]] for label in (1, 0)]
    return [list(map(tuple, part.T.tolist())) for part in parts]


def with_reverses(links):
    return {*links, *((target, source) for source, target in links)}


def positives(loader):
    return [link for batch in loader for link in links_of(batch)[0]]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("batch_format", FORMATS)
def test_own_and_held_out_links_are_all_that_neighbourhoods_lack(backend, batch_format):
    graph = both_ways()
    data = data_of(graph, [-1, -1], task="link", backend=backend, batch_format=batch_format, batch_size=100)
    held_out = with_reverses(positives(data.val_dataloader()) + positives(data.test_dataloader()))
    assert not held_out & set(positives(data.train_dataloader()))
    for batch in [*data.train_dataloader(), *data.test_dataloader()]:
        allowed = edge_set(graph) - held_out - with_reverses(links_of(batch)[0])
        for nodes, drawn in hops_of(batch):
            assert set(drawn) == {edge for edge in allowed if edge[1] in nodes}


@pytest.mark.parametrize("backend", BACKENDS)
def test_added_reverses_are_left_out_too(backend):
    data = data_of(None, [-1], task="link", backend=backend, reverse_edges=True, batch_size=50)
    held_out = with_reverses(positives(data.test_dataloader()))
    for batch in data.train_dataloader():
        drawn = set(hops_of(batch)[0][1])
        assert drawn - edge_set(small_graph())
        assert not drawn & (held_out | with_reverses(links_of(batch)[0]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_negatives_keep_the_source_and_are_uniform_and_the_same_on_every_backend(backend):
    def first_batch(backend):
        return links_of(
            next(iter(data_of(task="link", negatives=20, batch_size=300, backend=backend).train_dataloader()))
        )

    positive, negative = first_batch(backend)
    assert [source for source, _ in negative] == [source for source, _ in positive for _ in range(20)]
    assert stats.chisquare(np.bincount([target for _, target in negative], minlength=NODES)).pvalue > 1e-4
    assert [positive, negative] == first_batch("cpu")


def test_negatives_are_new_in_each_epoch_of_training_and_fixed_in_evaluation():
    data = data_of(task="link", batch_size=500)
    for loader, same in ((data.train_dataloader(), False), (data.val_dataloader(), True)):
        first, second = (sorted(links_of(batch)[1]) for _ in range(2) for batch in loader)
        assert (first == second) == same


def test_the_random_split_has_its_shares_and_follows_split_seed_alone():
    def split(**options):
        data = data_of(both_ways(), task="link", split=[0.5, 0.2, 0.3], batch_size=1000, **options)
        return [
            sorted(positives(each())) for each in (data.train_dataloader, data.val_dataloader, data.test_dataloader)
        ]

    parts = split()
    total = sum(map(len, parts))
    assert [len(part) / total for part in parts] == pytest.approx([0.5, 0.2, 0.3], abs=0.01)
    assert all(set(part) == with_reverses(part) for part in parts)
    assert split(seed=5) == parts != split(split_seed=5)


def test_a_split_may_be_numbers_masks_pairs_or_ogbs_dictionary():
    graph = Graph(list("abcd"), list("bcda"), edge_data={"val_mask": [0, 0, 1, 0], "train_mask": [1, 1, 0, 0]})
    train = [("a", "b"), ("b", "c")]
    for split in (
        None,
        {"train": [1, 0], "val": [2]},
        {"train": np.array([1, 1, 0, 0], bool), "val": [("c", "d")]},
        {"train": {"edge": train}, "valid": {"source_node": ["c"], "target_node": ["d"]}},
    ):
        data = data_of(graph, [-1], task="link", split=split)
        assert data.sample_names("train", np.arange(2)) == ["a -> b", "b -> c"]
        assert data.sample_names("val", np.arange(1)) == ["c -> d"]
        assert (2, 3) not in hops_of(next(iter(data.train_dataloader())))[0][1]


def test_node_data_that_pyg_calls_y_reaches_a_batch_of_links():
    data = data_of(small_graph(node_data={"y": np.arange(NODES)}), task="link", node_data=["y"])
    batch = next(iter(data.train_dataloader()))
    assert torch.equal(batch.y, batch.n_id)
    assert batch.labels is None


def test_a_split_that_leaks_warns():
    graph = Graph([0, 1, 2], [1, 0, 0])
    with pytest.warns(FastloadWarning, match="1 training links are also validation or test links"):
        data_of(graph, task="link", split={"train": [0, 2], "val": [1]}).setup("fit")


@pytest.mark.parametrize(
    ("members", "message"),
    [([400], "edge id 400 is out of range"), ([3, 3], "duplicate seed"), ([[0, 99]], "node id 99 is out of range")],
)
def test_bad_links_are_refused(members, message):
    with pytest.raises(FastloadError, match=message):
        data_of(task="link", split={"train": members}).setup("fit")
