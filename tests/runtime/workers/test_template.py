"""Workers are forks of one process that has loaded the producer, unless forking that would break something."""

import importlib.util
import os
import signal
import sys
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

from lightning_fastload import FastloadError, FastloadWarning
from lightning_fastload.core.planning.batchers import FixedSize
from lightning_fastload.core.planning.orders import Sequential
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.runtime.executors.once import produce_all
from lightning_fastload.runtime.executors.processes import in_processes
from lightning_fastload.runtime.executors.stage import Stage
from lightning_fastload.runtime.settings import Settings
from tests.support.producers import EndsItsHelpers, Rows, Sums, Witness


@pytest.fixture
def settings():
    with closing(replace(Settings.for_host(2), worker_timeout=30)) as settings:
        yield settings


def values(producer, settings, samples=8):
    return [result.value for result in produce_all(producer, samples, 1, settings)]


def running(producer, settings, samples=40):
    return Stage(producer, in_processes(settings)).run(Plan(Sequential(samples), FixedSize(1)).batches(0))


def test_a_producer_is_unpickled_once_also_if_it_comes_while_another_runs(settings):
    first = running(Rows(), settings)
    rows = [next(first).value[0, 0] for _ in range(5)]
    seen = values(Witness(), settings)
    assert {each["pid"] for each in seen} == set(settings.worker_pids())
    assert {each["unpickled_in"] for each in seen} == {psutil.Process(pid).ppid() for pid in settings.worker_pids()}
    assert rows + [result.value[0, 0] for result in first] == list(range(40))


def test_a_killed_template_is_replaced_and_no_batch_is_lost(settings):
    results = running(Rows(), settings)
    rows = [next(results).value[0, 0] for _ in range(5)]
    os.kill(psutil.Process(settings.worker_pids()[0]).ppid(), signal.SIGKILL)
    with pytest.warns(FastloadWarning, match="from which the workers are forked, was killed"):
        rows += [result.value[0, 0] for result in results]
    assert rows == list(range(40))


@pytest.mark.filterwarnings("ignore::lightning_fastload.FastloadWarning")
def test_a_producer_that_crashes_the_template_is_blamed_and_no_sample(settings):
    with pytest.raises(FastloadError, match="importing or unpickling the dataset or transform crashes"):
        values(Witness("crash"), settings)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("deed", ["thread", "socket"])
def test_what_a_fork_would_break_is_unpickled_by_each_worker(settings, deed):
    assert all(each["unpickled_in"] == each["pid"] for each in values(Witness(deed), settings))


def test_a_module_that_starts_a_thread_is_imported_by_each_worker_even_if_only_its_file_finds_it(
    settings, tmp_path, monkeypatch
):
    (tmp_path / "eager.py").write_text(
        "import threading, time\n"
        "keeper = threading.Thread(target=time.sleep, args=(20,), daemon=True)\n"
        "keeper.start()\n"
        "class Asks:\n"
        "    def produce(self, planned, job): return keeper.is_alive()\n"
    )
    spec = importlib.util.spec_from_file_location("eager", tmp_path / "eager.py")
    monkeypatch.setitem(sys.modules, "eager", module := importlib.util.module_from_spec(spec))
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", lambda _: None)
        spec.loader.exec_module(module)
    assert values(module.Asks(), settings) == [True] * 8


def test_each_worker_has_its_own_position_in_a_file_that_the_template_has_opened(settings, tmp_path):
    (tmp_path / "letters").write_bytes(b"abcdefgh")
    seen = values(Witness("read", tmp_path / "letters"), settings)
    assert len(settings.worker_pids()) == 2
    for pid in settings.worker_pids():
        read = b"".join(each["read"] for each in seen if each["pid"] == pid)
        assert read == b"abcdefgh"[: max(1, len(read))]
    assert seen[0]["unpickled_in"] not in settings.worker_pids()


def test_a_worker_outlasts_signals_and_its_helpers_do_not(settings):
    assert values(EndsItsHelpers(), settings, 1) == [(-signal.SIGTERM, -signal.SIGTERM)]


def test_workers_can_be_added_while_a_stage_runs(settings):
    results = running(Witness(), settings, 200)
    before = {next(results).value["pid"] for _ in range(10)}
    settings.add_workers(2)
    after = [(result.planned.step, result.value["pid"]) for result in results]
    assert [step for step, _ in after] == list(range(10, 200))
    assert before < {pid for _, pid in after} == set(settings.worker_pids())
    assert (len(settings.worker_pids()), settings.workers, settings.prefetch_batches) == (4, 4, 8)


def test_threads_can_read_their_own_stages_of_one_pool(settings):
    seen = [[], [], []]
    threads = [
        threading.Thread(target=rows.extend, args=((each.value[0, 0] for each in running(Rows(), settings, 200)),))
        for rows in seen
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert seen == [list(range(200))] * 3


def test_a_mapped_file_that_is_replaced_is_read_as_it_was_and_one_that_is_cut_short_is_named(settings, tmp_path):
    for name, value in (("old", 1), ("new", 2), ("cut", 3)):
        np.save(tmp_path / f"{name}.npy", np.full(50_000, value))
    producer = Sums(ballast=np.load(tmp_path / "old.npy", mmap_mode="r"))
    os.replace(tmp_path / "new.npy", tmp_path / "old.npy")
    assert values(producer, settings, 1) == [50_000]
    results = running(Sums(ballast=np.load(tmp_path / "cut.npy", mmap_mode="r")), settings)
    assert next(results).value == 150_000
    os.truncate(tmp_path / "cut.npy", 10)
    with pytest.raises(FastloadError, match=r"cut\.npy was replaced, cut short"):
        list(results)


@pytest.mark.filterwarnings("ignore:.*It was replaced, and its batches are redone")
@pytest.mark.parametrize("fate", [os.replace, lambda _, table: os.unlink(table)], ids=["replaced", "deleted"])
def test_a_run_keeps_the_file_that_it_mapped_also_in_processes_that_start_later(settings, tmp_path, fate):
    for name, value in (("table", 1), ("new", 2)):
        np.save(tmp_path / f"{name}.npy", np.full(50_000, value))
    results = running(Sums(ballast=np.load(tmp_path / "table.npy", mmap_mode="r")), settings)
    sums = [next(results).value for _ in range(5)]
    fate(tmp_path / "new.npy", tmp_path / "table.npy")
    os.kill(psutil.Process(settings.worker_pids()[0]).ppid(), signal.SIGKILL)
    assert sums + [result.value for result in results] == [50_000] * 40


def test_a_mapped_file_that_is_rewritten_in_place_is_named(settings, tmp_path):
    np.save(tmp_path / "table.npy", np.ones(50_000, int))
    os.utime(tmp_path / "table.npy", (0, 0))
    results = running(Sums(ballast=np.load(tmp_path / "table.npy", mmap_mode="r")), settings, 2)
    np.save(tmp_path / "table.npy", np.zeros(50_000, int))
    with pytest.warns(FastloadWarning, match=r"table\.npy was written to"):
        list(results)
