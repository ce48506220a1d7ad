"""Profiling a loader that works in this process."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from time import perf_counter
from typing import Any

import torch

from lightning_fastload.tuning.batches import endless
from lightning_fastload.tuning.profile.sampler import Sampler


def profile(loader: Any, sampler: Sampler, seconds: float, most_s: float, on_batch: Callable[[], object]) -> None:
    """What was learnt stays in `sampler`, even if the loader fails. A first batch of `most_s` is the only one."""
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # As in a worker.
        batches, started = undo.enter_context(closing(endless(loader))), perf_counter()
        undo.enter_context(sampler)
        for number, _ in enumerate(batches):
            if number == 1:  # The first batch pays for imports and for opening files, and counts only if it is alone.
                sampler.forget()
            sampler.count_batch()
            on_batch()
            if perf_counter() - started >= (seconds if number else most_s):
                return
            if number == 0:
                started = perf_counter()
