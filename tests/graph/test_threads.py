"""The threads and the reused buffers of the `cpu` backend."""

import os
import threading
import weakref
from itertools import count

import numpy as np
import pytest
import torch

from lightning_fastload import FastloadError
from lightning_fastload.graph.backends import cpu
from lightning_fastload.graph.backends.buffers import BufferPool
from lightning_fastload.graph.structure import gather
from lightning_fastload.graph.structure.gather import gather_rows
from tests.graph.samples import FORMATS, NODES, data_of, small_graph


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
@pytest.mark.parametrize("pin_workers", [True, False])
def test_pinned_threads_get_a_cpu_each_and_leave_the_trainer_free(pin_workers, monkeypatch):
    allowed, seen, attach_data = os.sched_getaffinity(0), {}, cpu.attach_data
    data = data_of(num_workers=2, batch_size=5, pin_workers=pin_workers)
    loader, both_running, calls = data.val_dataloader(), threading.Barrier(2, timeout=20), count()

    def note_cpus(*arguments):
        if next(calls) and threading.get_ident() not in seen:  # The first batch is made alone, to learn its size.
            seen[threading.get_ident()] = os.sched_getaffinity(0)
            both_running.wait()
        attach_data(*arguments)

    monkeypatch.setattr(cpu, "attach_data", note_cpus)
    assert len(list(loader)) == 3
    data.teardown("fit")
    assert [len(cpus) for cpus in seen.values()] == [1 if pin_workers else len(allowed)] * 2
    assert len(set().union(*seen.values())) >= min(2, len(allowed))
    assert os.sched_getaffinity(0) == allowed


def test_a_stalled_thread_raises_after_the_timeout(monkeypatch):
    data = data_of(num_workers=1, prefetch_batches=1, worker_timeout=0.05)
    loader, released = data.train_dataloader(), threading.Event()
    monkeypatch.setattr(cpu, "attach_data", lambda *_: released.wait(60))
    with pytest.raises(FastloadError, match=r"worker_timeout=0\.05"):
        next(iter(loader))
    released.set()
    data.teardown("fit")


@pytest.mark.parametrize("batch_format", FORMATS)
def test_buffers_are_reused(batch_format, monkeypatch):
    made, allocate = [], BufferPool._allocate
    monkeypatch.setattr(BufferPool, "_allocate", lambda pool, size: made.append(size) or allocate(pool, size))
    graph = small_graph(features=np.ones((NODES, 2048), np.float32))
    loader = data_of(graph, batch_format=batch_format, batch_size=10).train_dataloader()
    kept_labels = [batch.labels for _ in range(20) for batch in loader]
    assert len(kept_labels) == 60
    assert 1 <= len(made) <= 4


def test_a_buffer_stays_lent_while_any_view_lives_and_idle_ones_are_bounded():
    pinned = []
    pool = BufferPool(most_idle_bytes=1 << 21, pin=lambda memory: pinned.append(weakref.ref(memory)))
    view = torch.from_numpy(pool.empty((1 << 20,), np.uint8))[:1]
    address = view.data_ptr()
    assert pool.empty((1 << 20,), np.uint8).ctypes.data != address
    del view
    lent = [pool.empty((1 << 20,), np.uint8) for _ in range(6)]
    assert address in [array.ctypes.data for array in lent]
    del lent
    pool.empty((1 << 20,), np.uint8)
    assert sum(memory() is not None for memory in pinned) == 2


def test_gathering_refuses_a_row_outside_the_table():
    table = np.arange(30).reshape(5, 3, 2)
    assert np.array_equal(gather_rows(table, np.array([4, 0, 4], np.int32)), table[[4, 0, 4]])
    for row in (-1, 5):
        with pytest.raises(IndexError):
            gather_rows(table, np.array([row]))


@pytest.mark.parametrize("row_bytes", [8, 63, 64, 65, 127, 400, 512, 4099])
def test_a_large_gather_is_exact_for_any_width_and_writes_nothing_beyond(row_bytes, monkeypatch):
    monkeypatch.setattr(gather, "_SMALLEST_STREAMED_BYTES", 0)
    random, memory = np.random.default_rng(0), np.zeros(200 * row_bytes, np.uint8)
    table, rows = random.integers(1, 256, (50, row_bytes), np.uint8), random.integers(50, size=131)
    aligned = memory[-memory.ctypes.data % 64 :]
    result = gather_rows(table, rows, lambda shape, _: aligned[: np.prod(shape)].reshape(shape))
    assert np.array_equal(result, table[rows])
    assert np.count_nonzero(memory) == result.size
    with pytest.raises(IndexError):
        gather_rows(table, np.r_[rows, 50], lambda shape, _: aligned[: np.prod(shape)].reshape(shape))
