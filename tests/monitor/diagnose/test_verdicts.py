import os
import time

import lightning as L
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from lightning_fastload import DatasetDataModule, ImageDataModule, ImageRecipe, LoaderMonitor
from lightning_fastload.core.spans import MAIN_LANE, Span
from lightning_fastload.monitor.diagnose.diagnosis import diagnose
from lightning_fastload.monitor.measure.stats import CpuUsage
from lightning_fastload.monitor.measure.timeline import Copy
from tests.monitor.delays import CostlyToReceive, Delayed, DelayedCollate, burn
from tests.monitor.runs import Sleeper, accumulated, fit, on_a_queue, on_cpu, short, short_figures


def watched(loader, step_s=0.0, monitor=None):
    monitor = monitor or LoaderMonitor()
    for _ in monitor.watch(loader):
        time.sleep(step_s)
    return monitor.verdicts[-1]


def headline(verdict):
    return verdict.code, verdict.findings[0].phase


def test_not_limited():
    verdict = fit(Sleeper(0.08), DataLoader(Delayed(10, 0.005), num_workers=1, collate_fn=np.stack)).verdicts[0]
    assert verdict.code == "not_limited"
    assert verdict.max_speedup < 1.12
    assert "Next: " in str(verdict)


@pytest.mark.usefixtures("skipped_sleeps")
def test_no_workers():
    assert watched(DataLoader(Delayed(8, 0.02)), 0.005).code == "no_workers"


@pytest.mark.parametrize(("spend", "phase"), [(time.sleep, "storage"), (burn, None)])
def test_a_plain_loaders_workers_are_blocked_or_busy(spend, phase):
    loader = DataLoader(Delayed(10, 0.04, spend), num_workers=1, collate_fn=np.stack)
    assert headline(watched(loader)) == ("workers_saturated", phase)


def test_our_workers_name_their_slow_phase_or_the_process_that_receives():
    """In one test, because the splits share a pool, which is slow to start."""
    cases = {
        "test": (Delayed(16), DelayedCollate(0.01, burn), ("workers_saturated", "collate")),
        "train": (Delayed(6, 0.12), np.stack, ("workers_saturated", "storage")),
        "val": (Delayed(6, 0.05, burn), np.stack, ("workers_saturated", "read")),
        "predict": (Delayed(12), CostlyToReceive, ("main_process", None)),
    }
    loaders = {split: DataLoader(dataset, collate_fn=collate) for split, (dataset, collate, _) in cases.items()}
    data = DatasetDataModule(loaders, num_workers=1)
    try:
        for split, (*_, expected) in cases.items():
            assert headline(watched(getattr(data, f"{split}_dataloader")())) == expected
    finally:
        data.teardown()


@pytest.mark.parametrize(
    ("phase", "side", "size", "ops"), [("decode", 1200, 16, None), ("augment", 32, 384, "rand-n6")]
)
def test_image_workers_name_their_slow_phase(phase, side, size, ops, tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8))
    (tmp_path / "train" / "noise").mkdir(parents=True)
    noise.save(first := tmp_path / "train" / "noise" / "0.jpg", quality=95)
    for number in range(1, 40):
        os.link(first, first.with_stem(str(number)))
    recipe = ImageRecipe(size=size, auto_augment=ops, dtype="uint8")
    data = ImageDataModule(tmp_path, backend="cpu", batch_size=4, num_workers=1, recipe=recipe)
    try:
        assert headline(watched(data.train_dataloader())) == ("workers_saturated", phase)
    finally:
        data.teardown()


def test_idle_workers_cannot_help_a_process_that_is_busy_receiving():
    verdict = fit(Sleeper(), DataLoader(Delayed(12), num_workers=1, collate_fn=CostlyToReceive)).verdicts[0]
    assert verdict.code == "main_process"
    assert "more workers cannot help" in str(verdict)


def test_a_slow_callback_is_not_blamed_on_the_loader():
    class Slow(L.Callback):
        def on_train_batch_end(self, *_):
            time.sleep(0.05)

    verdict = fit(Sleeper(0.005), DataLoader(Delayed(8), num_workers=1), callbacks=[Slow()]).verdicts[0]
    assert verdict.code == "main_process"
    assert "Callbacks" in verdict.findings[0].evidence


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_more_workers_than_cores():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        verdict = watched(DataLoader(Delayed(24, 0.02, burn), num_workers=4, collate_fn=np.stack))
    finally:
        os.sched_setaffinity(0, cores)
    assert verdict.code == "oversubscribed"
    assert "num_workers to 1" in verdict.findings[0].advice
    assert verdict.speedup_is_floor


def test_start_up_is_named_once_it_recurs_and_persistent_workers_cure_it():
    def run(persistent):
        options = {"worker_init_fn": lambda _: time.sleep(0.6), "multiprocessing_context": "fork"}
        loader = DataLoader(Delayed(3), num_workers=1, persistent_workers=persistent, collate_fn=np.stack, **options)
        return fit(Sleeper(0.04), loader, max_epochs=2)

    restarting, persistent = run(persistent=False), run(persistent=True)
    assert [verdict.code == "start_up" for verdict in restarting.verdicts] == [False, True]
    assert "persistent_workers=True" in restarting.verdicts[1].findings[0].advice
    assert [short(figures)["first_batch_s"] >= 0.6 for figures in persistent.history] == [True, False]


@pytest.mark.usefixtures("skipped_sleeps")
def test_a_loader_that_is_rebuilt_every_epoch():
    class Rebuilding(Sleeper):
        def train_dataloader(self):
            time.sleep(0.2)
            return DataLoader(Delayed(4))

    latency = fit(Rebuilding(0.02), max_epochs=2, reload_dataloaders_every_n_epochs=1)
    assert [figures["loader/train/setup_s"] >= 0.2 for figures in latency.history] == [True, True]
    assert latency.verdicts[1].code == "start_up"
    assert "reload_dataloaders_every_n_epochs" in latency.verdicts[1].findings[0].advice


def test_rare_slow_batches_outlast_a_short_queue():
    dataset = Delayed(20, special={10: 0.35})
    data = DatasetDataModule(dataset, backend="pytorch", batch_size=1, num_workers=1, shuffle=False, prefetch_batches=1)
    assert fit(Sleeper(0.04), data).verdicts[0].code == "shallow_queue"


def test_too_short():
    verdict = watched([torch.zeros(1)])
    assert (verdict.code, verdict.max_speedup) == ("too_short", None)


# What needs a GPU, or many cores, is provoked on a scripted timeline.


def with_copies(nbytes, pinned_bytes):
    """Each step waits for a copy of 40 ms and then computes for 60 ms."""
    for step in on_cpu(10, wait=0.001, transfer=0.04, step=0.06):
        copy = Copy(step.host.received, step.host.transferred, nbytes, pinned_bytes, after_wait=True)
        yield step._replace(device=step.host._replace(), copies=[copy])


@pytest.mark.parametrize(
    ("nbytes", "pinned_bytes", "bus", "code"),
    [
        (2e8, 0, None, "pageable_copies"),
        (9e8, 9e8, None, "bus_limited"),
        (1e6, 1e6, None, "small_copies"),
        (2e8, 2e8, 7.9, "bus_limited"),
        (2e8, 2e8, 63.0, "small_copies"),
    ],
)
def test_copies(nbytes, pinned_bytes, bus, code):
    stats = accumulated(with_copies(nbytes, pinned_bytes), device="cuda", workers=4, cores=8, bus_gb_per_s=bus)
    assert short_figures(stats)["device_starved_fraction"] == pytest.approx(41 / 101)
    verdict = diagnose([stats], 0)
    assert [finding.code for finding in verdict.findings] == [code]
    assert verdict.max_speedup == pytest.approx(101 / 60)


@pytest.mark.parametrize(("device", "is_floor"), [("cpu", True), ("cuda", False)])
def test_busy_workers_slow_a_step_on_the_cpu_even_with_cores_to_spare(device, is_floor):
    stats = accumulated(on_cpu(10, wait=0.05, step=0.1), device=device, workers=1, cores=8)
    stats.usage = CpuUsage(main=0.7, workers=1.0)
    assert diagnose([stats], 0).speedup_is_floor == is_floor


def test_host_wait_that_kernels_hide_is_no_limit():
    stats = accumulated(on_a_queue(50, wait=0.009, launch=0.001, kernels=0.1), device="cuda", workers=0)
    verdict = diagnose([stats], 0)
    assert (verdict.code, verdict.max_speedup) == ("not_limited", pytest.approx(1))
    assert "queued kernels hid" in str(verdict)


def test_spare_cores_are_offered_to_saturated_workers():
    steps = [
        step._replace(spans=[Span("worker 0", step.host.asked - 0.01, step.host.received, {"decode": 0.04}, 0.04)])
        for step in on_cpu(10, wait=0.03, step=0.01)
    ]
    advice = diagnose([accumulated(steps, ours=True, workers=1, cores=16)], 0).findings[0].advice
    assert advice.startswith("Raise num_workers towards 15.")


def test_workers_that_take_cores_from_the_step_are_named_though_nothing_waits():
    stats = accumulated(on_cpu(10, wait=0.0, step=0.1), workers=8, cores=8, compute_threads=8)
    stats.usage = CpuUsage(main=4.5, workers=3.3)
    verdict = diagnose([stats], 0)
    assert [finding.code for finding in verdict.findings] == ["not_limited", "oversubscribed"]
    assert "at most" not in str(verdict)


@pytest.mark.parametrize(("wait", "advice"), [(0.05, ["Lower num_workers to 6, or get more cores."]), (0.001, [])])
def test_only_workers_that_queue_are_too_many_and_a_moment_does_not_show_it(wait, advice):
    stats = accumulated(on_cpu(10, wait=wait, step=0.001), workers=16, cores=2)
    stats.usage = CpuUsage(main=0.1, workers=1.9, workers_queued=9.5)
    assert [each.advice for each in diagnose([stats], 0).findings if each.code == "oversubscribed"] == advice


def test_ranks_that_are_all_slow_have_no_straggler():
    ranks = [
        accumulated(on_cpu(10, wait=wait, step=0.1 - wait), rank, workers=0) for rank, wait in enumerate([0.05, 0.06])
    ]
    assert [finding.code for finding in diagnose(ranks, 0).findings] == ["no_workers"]


def test_of_producers_that_work_in_turn_the_busiest_group_is_the_limit():
    def spans(number, end):
        reading = Span(f"worker {number % 8}", end - 0.1, end - 0.04, {"read": 0.06})
        return [reading, Span("dali", end - 0.04, end, {"decode": 0.04})]

    steps = [step._replace(spans=spans(n, step.host.received)) for n, step in enumerate(on_cpu(20, 0.03, 0.01))]
    assert headline(diagnose([accumulated(steps, ours=True, workers=8, cores=8)], 0)) == ("workers_saturated", "decode")


def finished_in_the_loop(worker_s, augment_s, wait_s, wait_cpu_s):
    """One worker decodes each batch, and the loop's own thread augments it at the end of its wait."""
    steps = []
    for step in on_cpu(11, wait=wait_s, step=0.01, wait_cpu_s=wait_cpu_s):
        decoded = step.host.received - augment_s
        decoding = Span("worker 0", decoded - worker_s, decoded, {"decode": worker_s}, worker_s)
        steps.append(
            step._replace(spans=[decoding, Span(MAIN_LANE, decoded, step.host.received, {"augment": augment_s})])
        )
    return accumulated(steps, ours=True, workers=1, cores=8)


def test_a_phase_in_the_loops_own_thread_is_logged_and_drawn_but_is_no_worker():
    stats = finished_in_the_loop(worker_s=0.05, augment_s=0.01, wait_s=0.04, wait_cpu_s=0.01)
    assert [short_figures(stats)[name] for name in ("decode_ms", "augment_ms")] == pytest.approx([50, 10])
    assert [(group.lanes, list(group.phases)) for group in stats.producers] == [(1, ["decode"])]
    assert stats.worker_cores == pytest.approx(1)
    assert {event.name for event in stats.events if event.lane == MAIN_LANE} == {"augment"}
    verdict = diagnose([stats], 0)
    assert headline(verdict) == ("workers_saturated", "decode")
    assert "Of 60.0 ms per batch, decode took 50.0" in str(verdict)


@pytest.mark.parametrize(
    ("augment_s", "phase", "advice"), [(0.038, "augment", "cheaper augmentations"), (0.002, None, "cheaper to receive")]
)
def test_a_phase_in_the_loops_own_thread_is_named_if_it_fills_the_wait(augment_s, phase, advice):
    verdict = diagnose([finished_in_the_loop(worker_s=0.005, augment_s=augment_s, wait_s=0.04, wait_cpu_s=0.04)], 0)
    assert headline(verdict) == ("main_process", phase)
    assert advice in verdict.findings[0].advice
