"""All loaders of a process keep to one budget, and give back what they no longer need."""

import gc
import os
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from multiprocessing import get_context

import numpy as np
import psutil
import pytest

from lightning_fastload import FastloadWarning, ImageCache, ImageDataModule, ImageRecipe
from lightning_fastload.core.planning.batchers import FixedSize
from lightning_fastload.core.planning.orders import Sequential
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.runtime.executors.processes import in_processes
from lightning_fastload.runtime.executors.stage import Stage
from lightning_fastload.runtime.executors.threads import in_threads
from lightning_fastload.runtime.executors.torch_workers import in_torch_workers
from lightning_fastload.runtime.settings import Settings
from tests.support.producers import Rows, Shrinking

MIB = 1 << 20


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def make_settings(stack, **options):
    return stack.enter_context(closing(replace(Settings.for_host(2), **{"prefetch_batches": 8} | options)))


def run(stack, producer, settings, executor=in_processes, asked=None):
    stage = stack.enter_context(closing(Stage(producer, executor(settings))))
    batches = Plan(Sequential(200), FixedSize(1)).batches(0)
    return stage.run(batches if asked is None else (asked.append(each) or each for each in batches))


def shared_bytes(*all_settings):
    return sum(512 * os.fstat(settings.pool()._arena.descriptor).st_blocks for settings in all_settings)


def largest_mapping(settings):
    """Of our files, in the workers and their template."""
    workers = list(map(psutil.Process, settings.worker_pids()))
    mappings = (each for process in (*workers, workers[0].parent()) for each in process.memory_maps(grouped=False))
    return max(each.size for each in mappings if "memfd:fastload" in each.path)


@pytest.mark.parametrize("as_bytes", [False, True])
def test_loaders_of_two_pools_share_the_budget_and_the_one_in_use_gets_most(stack, as_bytes):
    both = [make_settings(stack, buffer_bytes=9 * MIB) for _ in range(2)]
    asked, seen, peak = ([], []), ([], []), 0
    runs = [run(stack, Rows(MIB, as_bytes), each, asked=planned) for each, planned in zip(both, asked, strict=True)]
    for which in [0] * 20 + [1] * 20 + [0, 1] * 10 + [0] * 20:
        batch = next(runs[which]).value
        seen[which].append(batch[0][0])
        if len(seen[1]) > 1 or not seen[1]:  # The first batch of each is of unknown size.
            peak = max(peak, shared_bytes(*both))
    assert seen == (list(range(50)), list(range(30)))
    assert 4 * MIB < peak <= 9 * MIB
    assert len(asked[0]) - len(seen[0]) >= 6


@pytest.mark.parametrize("executor", [in_torch_workers, lambda settings: in_threads(settings, "thread", 2)])
def test_bytes_count_on_the_other_executors_too(stack, executor):
    asked = []
    results = run(stack, Rows(MIB, as_bytes=True), make_settings(stack, buffer_bytes=11 * MIB // 2), executor, asked)
    assert max(len(asked) - taken for taken, _ in enumerate(islice(results, 12), 1)) == 3


def test_where_the_fewest_batches_do_not_fit_it_is_said_and_none_is_made_ahead(stack):
    settings = make_settings(stack, buffer_bytes=3 * MIB)
    with pytest.warns(FastloadWarning, match=r"A batch takes 2\.0 MiB .* budget of 3\.0 MiB") as caught:
        rows = [result.value[0, 0] for result in islice(run(stack, Rows(2 * MIB), settings), 6)]
    assert (rows, len(caught)) == (list(range(6)), 1)
    assert shared_bytes(settings) < 5 * MIB


def test_buffers_shrink_with_the_batches(stack):
    settings = make_settings(stack, prefetch_batches=2)
    results = run(stack, Shrinking(4 * MIB), settings)
    for steps, least, most in ((6, 8 * MIB, 30 * MIB), (150, 0, MIB)):
        for _ in islice(results, steps):
            pass
        assert least < shared_bytes(settings) < most


def test_a_stage_that_is_closed_gives_back_its_producer_and_buffers_but_not_a_kept_batch(stack):
    settings = make_settings(stack)
    with ExitStack() as first:
        results = run(first, Rows(4 * MIB, ballast=np.ones(4 * MIB)), settings)
        kept = [result.value for result in islice(results, 3)][-1]
        results.close()
        assert shared_bytes(settings) > 8 * MIB
        assert largest_mapping(settings) > 32 * MIB
    assert [each.value[0, 0] for each in islice(run(stack, Rows(), settings), 20)] == list(range(20))
    assert max(shared_bytes(settings), largest_mapping(settings)) < 7 * MIB
    assert (kept == 2).all()


def test_a_batch_stays_intact_in_a_forked_process_and_is_reused_after_it(stack):
    settings, context = make_settings(stack, prefetch_batches=1), get_context("fork")
    results, go = run(stack, Rows(MIB), settings), context.Event()

    def check():
        go.wait(60)
        os._exit(int(not (batch == 3).all()))

    batch = next(islice(results, 3, None)).value
    address, child = batch.ctypes.data, context.Process(target=check)
    child.start()
    batch = None
    assert address not in {result.value.ctypes.data for result in islice(results, 20)}
    go.set()
    child.join()
    assert child.exitcode == 0
    assert shared_bytes(settings) < 7 * MIB


def test_nothing_grows_as_recipes_change(photos, tmp_path):
    data = ImageDataModule(photos, cache=ImageCache("raw", tmp_path), batch_size=14, num_workers=1)
    counts = []
    gc.disable()
    try:
        for size in range(16, 22):
            data.recipe = ImageRecipe(size)
            loader = data.val_dataloader()
            assert next(iter(loader)).images.shape[-1] == size
            worker = psutil.Process(*loader.telemetry.worker_pids())
            counts.append((psutil.Process().num_fds(), worker.num_fds()))
    finally:
        gc.enable()
        data.teardown()
    assert (np.subtract(counts[-1], counts[0]) <= 2).all()
