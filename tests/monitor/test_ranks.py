import json
import pickle
import time

import pytest
import torch
from lightning.pytorch.strategies import DDPStrategy

from lightning_fastload import FastloadError, LoaderLatency, LoaderMonitor
from tests.monitor.runs import Sleeper, monitored


class Paced:
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 6

    def __iter__(self):
        for _ in range(len(self)):
            if seconds := self.seconds():
                time.sleep(seconds)
            yield torch.zeros(4)


class Uneven(Sleeper):
    """Rank 1 loads slowly in epoch 0, rank 0 computes slowly in epoch 1, and then they are alike."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def train_dataloader(self):
        return Paced(lambda: 0.15 * ((self.current_epoch, self.global_rank) == (0, 1)))

    def val_dataloader(self):
        return [Paced(lambda: 0), Paced(lambda: 0.01)]

    def on_train_epoch_start(self):
        self.seconds = 0.15 if self.current_epoch == 2 or (self.current_epoch, self.global_rank) == (1, 0) else 0.03

    def on_train_end(self):
        monitor = LoaderMonitor(self.folder / "loop")
        for _ in monitor.watch(Paced(lambda: 0.05 * self.global_rank)):
            time.sleep(0.01)
        if self.global_rank == 0:
            list(LoaderMonitor(gather_ranks=False).watch(range(3)))
        latency = self.trainer.callbacks[0]
        (history := self.folder / f"history-{self.global_rank}.json").write_text(json.dumps(latency.history))

        # Only rank 0 tries the folder, and every rank must stop. Checked here because starting ranks is slow.
        self.trainer.callbacks.insert(0, unwritable := LoaderLatency(history / "report"))
        with pytest.raises(FastloadError, match=r"Cannot write to report_dir .*history-0"):
            unwritable.setup(self.trainer, self, "fit")
        self.trainer.callbacks.remove(unwritable)


def test_each_rank_is_measured_and_the_straggler_named(tmp_path, capfd):
    start_method = "spawn" if torch.cuda.is_available() else "fork"  # A fork imports nothing, but cannot follow CUDA.
    options = {"devices": 2, "strategy": DDPStrategy(start_method=start_method, process_group_backend="gloo")}
    trainer, _ = monitored(report_dir=tmp_path / "fit", max_epochs=3, check_val_every_n_epoch=3, **options)
    trainer = pickle.loads(pickle.dumps(trainer))  # As a spawned rank gets it.
    trainer.fit(Uneven(tmp_path))

    passes = json.loads((tmp_path / "fit" / "record.json").read_text())["passes"]
    assert [each["stage"] for each in passes] == ["train", "train", "val_0", "val_1", "train"]
    loading, computing, *_, even = (each["verdict"]["findings"][0] for each in passes)
    assert (loading["code"], loading["rank"], "waited" in loading["evidence"]) == ("slow_rank", 1, True)
    assert (computing["code"], computing["rank"], "computed" in computing["evidence"]) == ("slow_rank", 0, True)
    assert even["code"] != "slow_rank"

    figures, ranks = passes[0]["figures"], [rank["figures"] for rank in passes[0]["ranks"]]
    wait, rate = "loader/train/wait_ms_mean", "loader/train/samples_per_s"
    assert figures[wait] == ranks[1][wait] >= 150 > 3 * ranks[0][wait]
    assert figures[rate] == ranks[0][rate] + ranks[1][rate]
    for rank in (0, 1):
        assert json.loads((tmp_path / f"history-{rank}.json").read_text()) == [each["figures"] for each in passes]
    assert trainer.callback_metrics[rate] == pytest.approx(passes[-1]["figures"][rate])
    assert sorted(file.name for file in (tmp_path / "fit").iterdir()) == ["record.json", "trace.json"]
    assert {event["pid"] for event in json.loads((tmp_path / "fit" / "trace.json").read_text())["traceEvents"]} == {
        1,
        2,
    }
    assert capfd.readouterr().out.count("Rank 0 holds the others up") == 1

    (loop,) = json.loads((tmp_path / "loop" / "record.json").read_text())["passes"]
    assert loop["verdict"]["findings"][0]["rank"] == 1
