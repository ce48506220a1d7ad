"""Trials of one of this package's DataModules."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

from lightning_fastload.core import registry
from lightning_fastload.core.errors import BackendUnavailableError, ConfigError, FastloadError
from lightning_fastload.dataset.task import DatasetTask
from lightning_fastload.runtime.collate import collate_into
from lightning_fastload.runtime.host import limits
from lightning_fastload.runtime.lightning.datamodule import BaseDataModule
from lightning_fastload.tuning.batches import step_times_of
from lightning_fastload.tuning.foreign.copies import layers_of
from lightning_fastload.tuning.guard import Guard
from lightning_fastload.tuning.loops import Loop, set_up
from lightning_fastload.tuning.profile.places import Places
from lightning_fastload.tuning.search import Space
from lightning_fastload.tuning.subject import Subject
from lightning_fastload.tuning.trial import FREE_BACKEND, Options, Setting, TrialRun
from lightning_fastload.tuning.window import Window

_BORROWED = (*Options._fields, "seed", "device", "trainer", "resolved_backend")


class OwnSubject(Subject):
    def __init__(self, data: BaseDataModule, loop: Loop) -> None:
        super().__init__(loop)
        self._data = data
        self._step_times: dict[str, float] = {}

    def prepare(self, guard: Guard, backends: Sequence[str] | None, budget_s: float) -> Space:
        data, names = self._data, registry.backend_names(self._data.kind)
        valid = [name for name in names if name != FREE_BACKEND]
        if unknown := [name for name in backends or () if name not in valid]:
            listing = ", ".join(valid)
            raise ConfigError(f"{unknown[0]!r} is not a backend to compare. For {data.kind} data they are: {listing}.")
        cores, workers = limits.usable_cores(), data.num_workers
        if data.backend == FREE_BACKEND:
            data.backend = "auto"
        own = data.backend
        if backends and own not in ("auto", *backends):
            data.backend = backends[0]
        data.num_workers = 0
        # The first batch of any other kind may have to compile kernels.
        patience_s = budget_s if data.kind == "dataset" else max(budget_s, data.worker_timeout or math.inf)
        with guard.watching(patience_s):
            self.loop.warm_up(data)
        with suppress(FastloadError), guard.watching(patience_s):
            self._step_times = step_times_of(data) if "cpu" in (backends or valid) else {}
        self._backend = str(data.resolved_backend)
        own = self._backend if own == "auto" else own
        workers = limits.auto_workers(cores) if workers is None else workers
        given = Options(own, workers, data.prefetch_batches, data.pin_workers)
        if backends is None:
            reasons = {name: _obstacle(data.kind, name, self.loop.device) for name in valid if name != own}
            backends = [own, *(name for name, reason in reasons.items() if reason is None)]
            self.failed = {Options(name, 0): reason for name, reason in reasons.items() if reason}
        can_pin = hasattr(os, "sched_setaffinity")
        return Space(given, backends, None, cores, can_pin, self.loop.has_step and FREE_BACKEND in names)

    def run(self, options: Setting, alone: Window | None, with_step: Window | None) -> TrialRun:
        vars(self._data).update(options._asdict())
        # Other samples for each trial, or the first would read from the disk and the others from the page cache.
        self._data.seed = (self._data.seed or 0) + 1
        run = self.loop.run(self._data, alone, with_step)
        if run.alone is not None and options.backend == "cpu":
            run.alone.stats.step_times = self._step_times
        return run

    @contextmanager
    def in_process(self) -> Iterator[tuple[Any, Places] | None]:
        data = self._data
        if data.kind != "dataset" and getattr(data, "transform", None) is None:
            yield None
            return
        vars(data).update(Options(self._backend, 0)._asdict())
        with set_up(data):
            loader, task = data.train_dataloader(), data.make_task("train")
            if isinstance(task, DatasetTask):
                yield loader, Places(layers_of(task.dataset), [task.collate_fn or collate_into], "The loader itself")
            else:
                yield loader, Places((), (), "Reading, decoding and collating")


def _obstacle(kind: str, backend: str, device: torch.device) -> str | None:
    try:
        needs_gpu = registry.load_backend(kind, backend).needs_gpu
    except BackendUnavailableError as error:
        return str(error)
    return "A CUDA device is needed." if needs_gpu and device.type != "cuda" else None


@contextmanager
def borrowed(data: BaseDataModule) -> Iterator[None]:
    """The DataModule itself is used, so that its index is built once and a subclass's hooks apply."""
    before = {name: getattr(data, name) for name in _BORROWED}
    BaseDataModule.teardown(data)  # Not a subclass's, which may count on its own setup.
    try:
        yield
    finally:
        BaseDataModule.teardown(data)
        vars(data).update(before)
