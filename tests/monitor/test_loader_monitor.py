import time
import weakref

import pytest
import torch
from torch.utils.data import DataLoader

from lightning_fastload import FastloadError, LoaderMonitor
from lightning_fastload.monitor.output.record import read_records
from tests.monitor.delays import Delayed, burn
from tests.monitor.runs import short


def test_batches_pass_unchanged_and_each_iteration_is_an_epoch(capsys):
    monitor, batches = LoaderMonitor(), [torch.zeros(4), torch.ones(4), torch.ones(2)]
    watched = monitor.watch(batches, stage="val")
    assert len(watched) == 3
    for _ in range(2):
        assert [id(batch) for batch in watched] == [id(batch) for batch in batches]
    assert [(verdict.stage, verdict.epoch) for verdict in monitor.verdicts] == [("val", 0), ("val", 1)]
    assert {"loader/val/samples_per_s", "overlap/val/device_busy_fraction"} <= monitor.history[1].keys()
    assert capsys.readouterr().out.count("Next:") == 2


def test_a_pass_that_is_left_early_counts():
    monitor = LoaderMonitor()
    for number in monitor.watch(iter(range(100))):
        if number == 5:
            break
    assert "loader/train/wait_fraction" in monitor.history[0]
    assert "loader/train/samples_per_s" not in monitor.history[0]


def test_a_loaders_error_comes_through():
    monitor = LoaderMonitor()
    with pytest.raises(ZeroDivisionError):
        list(monitor.watch(1 / number for number in (3, 2, 1, 0)))
    assert len(monitor.history) == 1


def test_an_empty_loader_leaves_nothing():
    monitor = LoaderMonitor()
    assert list(monitor.watch([])) == monitor.history == []


def test_no_batch_is_held_while_the_next_is_made():
    alive = []

    def batches():
        for _ in range(3):
            held = [torch.zeros(2)]
            reference = weakref.ref(held[0])
            yield held.pop()
            alive.append(reference() is not None)

    for batch in LoaderMonitor().watch(batches()):
        del batch
    assert alive == [False] * 3


@pytest.mark.usefixtures("skipped_sleeps")
def test_two_loaders_side_by_side_are_not_taken_for_nested():
    monitor = LoaderMonitor()
    for _ in zip(monitor.watch(range(6), stage="a"), monitor.watch(range(6), stage="b"), strict=True):
        time.sleep(0.03)
    assert [short(figures)["device_busy_fraction"] > 0.8 for figures in monitor.history] == [True, True]


def test_a_watched_loader_that_feeds_another_is_not_taken_for_nested(tmp_path):
    monitor = LoaderMonitor(tmp_path)
    list(monitor.watch(monitor.watch(range(3), stage="inner"), stage="outer"))
    outer = read_records(tmp_path)[0].passes[1]
    assert [event.name for event in outer.timelines[0]] == ["wait", "step"] * 3


def test_cpu_use_is_what_the_processes_really_used():
    monitor = LoaderMonitor()
    loader = DataLoader(Delayed(21, 0.03, burn), num_workers=1, persistent_workers=True)
    for number, _ in enumerate(monitor.watch(loader)):
        burn(0.01)
        if number == 0:
            start, start_cpu = time.perf_counter(), time.process_time()
        wall_s, cpu_s = time.perf_counter() - start, time.process_time() - start_cpu
    figures = short(monitor.history[0])
    assert figures["main_cpu_percent"] == pytest.approx(100 * cpu_s / wall_s, rel=0.3)
    assert figures["worker_cpu_percent"] == pytest.approx(100 * 20 * 0.03 / wall_s, rel=0.3)


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(FastloadError, match="stage"):
        LoaderMonitor().watch([], stage="a/b")
    with pytest.raises(FastloadError, match="iterate"):
        LoaderMonitor().watch(3)
    with pytest.raises(FastloadError, match="not a device"):
        LoaderMonitor(device="abacus")
    (tmp_path / "file").touch()
    with pytest.raises(FastloadError, match="report_dir"):
        LoaderMonitor(tmp_path / "file")
