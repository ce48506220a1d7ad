"""Times as people write them, splits by time, and what each seed may see."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_fastload import FastloadError, FastloadWarning, Graph
from lightning_fastload.models.graph import LinkSage
from tests.graph.samples import BUYS, SOLD, data_of, shop, small_graph
from tests.support.trainers import quiet_trainer

DAYS = pd.date_range("1969-12-27", periods=10)
SECONDS = [86_400 * day for day in range(-5, 5)]
# Two nodes meet on each of ten days, at home in turn.
MEETINGS = {"src": [0, 1] * 5, "dst": [1, 0] * 5}


def meetings(times=range(10), **options):
    graph = Graph(**MEETINGS, num_nodes=4, edge_data={"when": times})
    return data_of(graph, [-1], **{"task": "link", "time_attr": "when", "shuffle": False, "batch_size": 99} | options)


def times_in(data, split):
    return torch.cat([batch.seed_time for batch in getattr(data, f"{split}_dataloader")()]).tolist()


def seen_by(batch, link):
    return sorted(batch.when[batch.batch[batch.edge_index[1]] == link].tolist())


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS.to_numpy("datetime64[D]"),
        list(DAYS.date),
        DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        list(DAYS.astype(str)),
    ],
    ids=["pandas", "NumPy", "date", "zoned", "text"],
)
def test_dates_become_seconds(times):
    assert times_in(meetings(times, split=[1]), "train") == SECONDS


@pytest.mark.parametrize("name", ["edges.csv", "edges.parquet", "edges.jsonl"])
def test_dates_in_tables(tmp_path, name):
    table, path = pd.DataFrame(MEETINGS | {"Date": DAYS}), tmp_path / name
    writers = {
        ".csv": lambda: table.to_csv(path, index=False, date_format="%d.%m.%Y", sep=";"),
        ".parquet": lambda: table.to_parquet(path),
        ".jsonl": lambda: table.to_json(path, orient="records", lines=True, date_format="iso"),
    }
    writers[path.suffix]()
    assert times_in(data_of(path, task="link", time_attr="date", split=[1], shuffle=False), "train") == SECONDS


@pytest.mark.parametrize(
    ("times", "split"),
    [
        (range(10), [0.6, 0.2, 0.2]),
        (range(10), {"test": 0.2, "train": 0.6, "val": 0.2}),
        (np.arange(10) / 4, {"val": 1.3, "test": 2}),
        (DAYS, {"val": "1970-01-02", "test": date(1970, 1, 4)}),
    ],
)
def test_a_split_by_time_leaves_each_link_all_of_its_past(times, split, recwarn):
    data = meetings(times, split=split)
    every = SECONDS if times is DAYS else list(times)
    assert [times_in(data, name) for name in ("train", "val", "test")] == [every[:6], every[6:8], every[8:]]
    (batch,) = data.test_dataloader()
    assert [seen_by(batch, link) for link in (0, 1)] == [every[:8], every[:9]]
    assert torch.equal(batch.edge_label_time, batch.seed_time.repeat(2))
    assert not [each for each in recwarn if each.category is FastloadWarning]


def test_seeds_of_one_time_stay_in_one_split():
    assert times_in(meetings([0, 1, 2, 3, 4, 4, 4, 7, 8, 9], split=[0.5, 0.5]), "val") == [4, 4, 4, 7, 8, 9]
    data = data_of(time_attr="year", split=[0.5, 0.25, 0.25], shuffle=False)
    assert times_in(data, "val") == list(range(2030, 2045))


def test_a_split_that_ignores_time_still_hides_its_held_out_links_and_only_those():
    (batch,) = meetings(split={"train": [9], "val": [2], "test_early": [0]}).train_dataloader()
    assert seen_by(batch, 0) == [1, 3, 4, 5, 6, 7, 8]


def test_each_meeting_gets_its_reverse_and_an_added_loop_is_always_there():
    (batch,) = meetings([0, 0, *range(2, 10)], split={"train": [4]}, reverse_edges=True, negatives=0).train_dataloader()
    assert seen_by(batch, 0) == [0, 0, 2, 2, 3, 3]
    (batch,) = meetings(split={"train": [0]}, self_loops="add", negatives=0).train_dataloader()
    assert batch.edge_index.tolist() == [[0, 1], [0, 1]]


def test_a_link_to_predict_without_a_time_sees_everything():
    (batch,) = meetings(split={"predict": [(0, 1)]}, negatives=0).predict_dataloader()
    assert seen_by(batch, 0) == list(range(10))


def test_negatives_are_nodes_that_exist_at_the_links_time():
    batch = next(iter(data_of(task="link", time_attr="year", negatives=30, batch_size=100).train_dataloader()))
    ages = batch.edge_label_time - batch.year[batch.edge_label_index[1]]
    assert (ages.min(), ages.max() > 40) == (0, True)


def test_a_name_tells_edge_times_from_node_times_where_their_lengths_do_not():
    nodes = torch.arange(4)
    ring = {"edge_index": torch.stack([nodes, nodes.roll(-1)]), "num_nodes": 4}
    graph = pytest.importorskip("torch_geometric.data").Data(**ring, time=torch.full((4,), 2), edge_time=nodes)
    (batch,) = data_of(graph, [-1], time_attr=["time", "edge_time"]).predict_dataloader()
    assert (batch.edge_time.tolist(), batch.time.unique().tolist()) == ([0, 1, 2], [2])


def test_times_that_are_not_used_are_mentioned():
    with pytest.warns(FastloadWarning, match="'timestamp' is not used.*time_attr='timestamp'"):
        data_of(small_graph(edge_data={"timestamp": range(400)})).setup("fit")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [*range(9), np.nan]}, "Row 9 of 'when': the time is missing"),
        ({"times": [*DAYS[:9], pd.NaT]}, "Row 9 of 'when': the time is missing"),
        ({"times": np.r_[DAYS.to_numpy()[:9], np.datetime64("NaT")]}, "Row 9 of 'when': the time is missing"),
        ({"times": [*DAYS[:9].astype(str), "today"]}, "Row 9 of 'when': 'today' is neither a number nor a date"),
        ({"times": np.ones((10, 2))}, "one number or date per row"),
        ({"times": range(9)}, "has 9 rows, but the graph has 10 edges"),
        ({"time_attr": "day"}, "no node or edge data for time_attr='day'. It has: when"),
        ({"task": "node", "split": [1]}, "seed nodes have no time.*input_time="),
        ({"task": "node", "split": [1], "input_time": "born"}, "no node data for input_time='born'"),
        ({"split": {"val": "2020-01-01"}}, "start of val is '2020-01-01', but the graph's times are numbers"),
        ({"split": {"val": 2020}, "times": DAYS}, "start of val is 2020, but the graph's times are dates"),
        ({"split": {"val": 8, "test": 5}}, "must start val before test"),
        ({"split": {"val": 0.1, "test": 0.2}}, "leaves nothing for val.*from 0 to 9"),
        ({"split": {"val": "2020-01-01"}, "time_attr": None}, "gives times, which needs time_attr="),
        ({"split": {"train": [(0, 1)]}}, "train link 0 is not exactly one edge of the graph, so it has no time"),
        ({"disjoint": False}, "needs its own subgraph"),
        ({"temporal_strategy": "first"}, "temporal_strategy must be one of"),
        ({"temporal_strategy": "last", "time_attr": None}, "temporal_strategy needs time_attr="),
        ({"temporal_strategy": "last", "edge_weights": "when"}, "edge_weights cannot apply"),
    ],
)
def test_bad_times(options, message):
    with pytest.raises(FastloadError, match=message):
        meetings(**options).setup("fit")


def test_times_that_do_not_fit_together(tmp_path):
    graph = shop()
    del graph[SOLD].day
    with pytest.raises(FastloadError, match=r"rev_buys.* has no time, and is the reverse of .*buys"):
        data_of(graph, task="link", time_attr="day", edge_types=BUYS).setup("fit")
    with pytest.raises(FastloadError, match=r"'when' holds dates, and cannot be compared with numbers: .*'year'"):
        data_of(
            Graph(**MEETINGS, node_data={"year": [1, 2]}, edge_data={"when": DAYS}), time_attr=["year", "when"]
        ).setup("predict")
    for cell, problem in (("", "the time is missing"), ("soon", "'soon' is not a number")):
        (path := tmp_path / "edges.csv").write_text(f"src,dst,t\n0,1,5\n1,2,{cell}\n")
        with pytest.raises(FastloadError, match=f"line 3, column 't': {problem}"):
            data_of(path, task="link", time_attr="t").setup("fit")


@pytest.mark.real_data
def test_football_results_are_predicted_better_than_by_the_commonest(real_data):
    matches = pd.read_csv(real_data / "football" / "results.csv").dropna(subset="home_score").query("date >= '2006'")
    matches["result"] = np.sign(matches.home_score - matches.away_score).map({1: "home", 0: "draw", -1: "away"})
    options = {"src_column": "home_team", "dst_column": "away_team", "time_attr": "date", "link_labels": "result"}
    options |= {"split": {"test": "2022-01-01"}, "temporal_strategy": "last", "reverse_edges": True, "batch_size": 512}
    data = data_of(matches, [5], task="link", **options)
    model = LinkSage(
        0, num_nodes=data.num_nodes, num_classes=3, target_kind="class", num_layers=1, hidden_size=32, lr=0.01
    )
    (trainer := quiet_trainer(max_epochs=4)).fit(model, datamodule=data)
    commonest = matches.query("date >= '2022'").result.value_counts(normalize=True).max()
    assert trainer.test(model, datamodule=data, verbose=False)[0]["test_accuracy"] > commonest + 0.05
