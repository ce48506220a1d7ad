"""The storage is blamed only on evidence."""

import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest
from torch.utils.data import DataLoader

from lightning_fastload import DatasetDataModule, LoaderMonitor
from lightning_fastload.core.spans import Span
from lightning_fastload.monitor.diagnose.diagnosis import diagnose
from lightning_fastload.monitor.measure.stats import CpuUsage
from lightning_fastload.runtime.host.load import HostCounters
from tests.monitor.delays import Delayed, burn
from tests.monitor.runs import accumulated, on_cpu

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def in_new_thread(seconds):
    (thread := threading.Thread(target=burn, args=(seconds,))).start()
    thread.join()


def in_kept_thread(seconds):
    _pool(os.getpid()).submit(burn, seconds).result()


@cache
def _pool(pid):
    return ThreadPoolExecutor(1)


def finding_for(kind, dataset, workers):
    monitor = LoaderMonitor(verbose=False)
    if kind == "plain":
        list(monitor.watch(DataLoader(dataset, num_workers=workers, collate_fn=np.stack)))
    else:
        data = DatasetDataModule(dataset, np.stack, batch_size=1, num_workers=workers, backend="pytorch")
        list(monitor.watch(data.train_dataloader()))
        data.teardown()
    return monitor.verdicts[0].findings[0]


@contextmanager
def beside_two_busy_programs():
    """On one core, so that other tests keep the rest."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    programs = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(2)]
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
        for program in programs:
            program.kill()
            program.wait()


@pytest.mark.parametrize(("kind", "workers"), [("plain", 0), ("plain", 1), ("ours", 1)])
def test_beside_busy_programs_computing_waits_for_a_core_and_sleeping_for_the_storage(kind, workers):
    with beside_two_busy_programs():
        computing = finding_for(kind, Delayed(8, 0.015, burn), workers)
        in_threads = finding_for(kind, Delayed(6, 0.015, in_new_thread), workers)
        sleeping = finding_for(kind, Delayed(5, 0.12), workers)
    assert (computing.cause, "cores of other programs" in computing.advice) == ("core", True)
    assert in_threads.cause != "storage"
    assert (sleeping.cause, sleeping.phase) == ("storage", "storage")


@pytest.mark.parametrize(("kind", "workers"), [("plain", 0), ("plain", 1), ("ours", 0), ("ours", 1)])
def test_work_in_a_helper_thread_is_work(kind, workers):
    assert finding_for(kind, Delayed(8, 0.025, in_kept_thread), workers).cause in ("work", "core")


@pytest.mark.parametrize(("kind", "batches", "workers"), [("plain", 3, 1), ("plain", 5, 4), ("ours", 4, 2)])
def test_a_pass_of_a_few_batches_blames_no_storage(kind, batches, workers):
    assert finding_for(kind, Delayed(batches, 0.03, burn), workers).cause != "storage"


def of_a_plain_loader(waits, **usage):
    steps, now = [], 0.0
    for wait in waits:
        (step,) = on_cpu(1, wait=wait, step=0.001)
        moments = step.host._make([*(moment + now for moment in step.host[:6]), ()])
        steps, now = [*steps, step._replace(host=moments, device=moments)], moments.end
    stats = accumulated(steps, workers=4, cores=16)
    stats.usage = CpuUsage(**{"workers_queued": 0.0, "workers_watched_s": now, "idle": 8} | usage)
    return diagnose([stats], 0).findings[0]


EVEN, RARE = [0.04, 0.0, 0.0, 0.0] * 20, ([0.0] * 39 + [0.4]) * 2


@pytest.mark.parametrize(
    ("waits", "usage", "cause", "words"),
    [
        (EVEN, {"workers": 3.6}, "work", "computed for 90%"),
        (EVEN, {"workers": 1.0}, "storage", "otherwise it was blocked"),
        (RARE, {"workers": 0.1}, "storage", "otherwise it was blocked"),
        (RARE, {"workers": 1.0}, "unknown", "why is not known"),  # One worker computes while the others have no task.
        (EVEN[:8], {"workers": 1.0}, "unknown", "not known"),
        (EVEN, {"workers": 1.0, "workers_watched_s": 0.05}, "unknown", "was not seen"),
        (EVEN, {"workers": 1.0, "workers_untraced": 1.0, "workers_queued": None, "idle": 0}, "unknown", "not known"),
        (EVEN, {"workers": 1.0, "workers_queued": 2.9}, "core", "they wait for a core"),
        (EVEN, {"workers": 1.0, "stealing": 2.9}, "core", "they wait for a core"),
        (EVEN, {"workers": 1.0, "throttled": 0.7}, "quota", "Raise the container's CPU limit"),
    ],
)
def test_each_cause_of_a_plain_loader(waits, usage, cause, words):
    finding = of_a_plain_loader(waits, **usage)
    assert finding.cause == cause
    assert words in f"{finding.summary} {finding.evidence} {finding.advice}"
    assert ("Raise num_workers" in finding.advice) == (cause not in ("core", "quota"))


def test_reads_whose_cpu_time_is_not_known_are_not_storage():
    steps = [
        step._replace(spans=[Span("worker 0", step.host.asked, step.host.received, {"read": 0.03})])
        for step in on_cpu(10, wait=0.03, step=0.01)
    ]
    finding = diagnose([accumulated(steps, ours=True, workers=1, cores=4)], 0).findings[0]
    assert (finding.phase, finding.cause) == ("read", "unknown")


@pytest.mark.parametrize(
    ("cgroup", "folder", "quota", "throttled"),
    [
        ("0::/pod/job", "pod", {"cpu.max": "50000 100000"}, "throttled_usec 9000000"),
        (
            "2:cpu:/job",
            "cpu/job",
            {"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"},
            "throttled_time 9000000000",
        ),
    ],
    ids=["v2", "v1"],
)
def test_throttling_is_read_from_the_group_that_has_the_quota(cgroup, folder, quota, throttled, tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(cgroup)
    (group := tmp_path / "sys/fs/cgroup" / folder).mkdir(parents=True)
    for name, text in quota.items():
        (group / name).write_text(text)
    counters = HostCounters(tmp_path)
    before = counters.read()
    (group / "cpu.stat").write_text(f"nr_periods 10\nnr_throttled 6\n{throttled}\n")
    time.sleep(0.01)
    passed = counters.read() - before
    assert (passed.throttled, passed.throttled_s) == (0.6, 9)
