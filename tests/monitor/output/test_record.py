import json
import shutil
from itertools import pairwise

import lightning as L
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from lightning_fastload import DatasetDataModule, DeviceOverlap, FastloadError, FastloadWarning, LoaderLatency
from lightning_fastload.monitor.output.record import read_records
from tests.monitor.delays import Delayed
from tests.monitor.runs import Sleeper, fit, monitored, short
from tests.support.trainers import quiet_trainer

BATCHES = [torch.zeros(2)] * 4


def test_the_record_holds_every_pass_and_the_trace_has_a_lane_for_each_worker(tmp_path):
    splits = {"train": Delayed(12, 0.002), "val": Delayed(4)}
    data = DatasetDataModule(splits, backend="pytorch", batch_size=2, num_workers=2)
    latency = fit(Sleeper(0.002), data, max_epochs=3, report_dir=tmp_path / "new" / "run")

    (record,) = read_records(tmp_path / "new" / "run")
    assert [each.figures for each in record.passes] == [short(figures) for figures in latency.history]
    assert [each.verdict for each in record.passes] == latency.verdicts
    assert [each.epoch for each in record.passes if each.timelines] == [0, 0, 2, 2]
    assert sum(count for _, _, count in record.passes[-1].ranks[0].waits) == 5

    events = json.loads((tmp_path / "new" / "run" / "trace.json").read_text())["traceEvents"]
    lanes = {event["args"]["name"]: event["tid"] for event in events if event["name"] == "thread_name"}
    assert {"train: loop", "train: worker 0", "train: worker 1", "val: loop"} <= lanes.keys()
    bars = {name: [each for each in events if each["ph"] == "X" and each["tid"] == tid] for name, tid in lanes.items()}
    assert [bar["name"] for bar in bars["train: loop"]] == ["wait", "transfer", "step"] * 12
    for lane in bars.values():
        assert all(0 <= first["ts"] <= first["ts"] + first["dur"] <= then["ts"] for first, then in pairwise(lane))


def test_a_second_run_keeps_the_first_ones_files(tmp_path):
    (tmp_path / "trace.json").write_text("mine")
    fit(Sleeper(), BATCHES, report_dir=tmp_path)
    fit(Sleeper(), BATCHES, report_dir=tmp_path, max_epochs=2)
    assert (tmp_path / "trace.json").read_text() == "mine"
    assert [len(record.passes) for record in read_records(tmp_path)] == [1, 2]


def test_a_number_of_workers_from_numpy_is_recorded(tmp_path):
    fit(Sleeper(), DataLoader(BATCHES, num_workers=np.int64(1)), report_dir=tmp_path)
    assert read_records(tmp_path)[0].passes[0].ranks[0].setting["workers"] == 1


def test_two_callbacks_with_one_folder_write_one_record(tmp_path):
    callbacks = [DeviceOverlap(tmp_path), LoaderLatency(tmp_path)]
    quiet_trainer(callbacks=callbacks, max_epochs=1).fit(Sleeper(), BATCHES)
    (record,) = read_records(tmp_path)
    assert {"wait_fraction", "device_busy_fraction"} <= record.passes[0].figures.keys()


@pytest.mark.parametrize("name", ["file", "file/below"])
def test_an_unwritable_folder_is_refused_before_the_first_step(name, tmp_path):
    (tmp_path / "file").write_text("mine")
    model, (trainer, _) = Sleeper(), monitored(report_dir=tmp_path / name)
    with pytest.raises(FastloadError, match=f"Cannot write to report_dir .*{name}"):
        trainer.fit(model, BATCHES)
    assert model.seen["train"] == []
    assert (tmp_path / "file").read_text() == "mine"


@pytest.mark.parametrize("recovers", [False, True])
def test_a_later_failure_warns_once_and_the_run_goes_on(recovers, tmp_path):
    folder = tmp_path / "run"

    class Blocking(L.Callback):
        def on_train_start(self, *_):
            shutil.rmtree(folder)
            folder.touch()

        def on_train_end(self, *_):
            if recovers:
                folder.unlink()

    with pytest.warns(FastloadWarning, match="Cannot write the report") as caught:
        latency = fit(Sleeper(), BATCHES, report_dir=folder, max_epochs=3, callbacks=[Blocking()])
    assert sum(each.category is FastloadWarning for each in caught) == 1
    assert len(latency.history) == 3
    if recovers:
        assert len(read_records(folder)[0].passes) == 3
