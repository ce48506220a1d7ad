"""Trials of a user's DataLoader, or of the training loaders of their LightningDataModule."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from lightning_fastload.core.errors import ConfigError, FastloadError, WorkerError
from lightning_fastload.runtime.host import limits
from lightning_fastload.runtime.lightning.packages import DataModule
from lightning_fastload.tuning.batches import parts_of
from lightning_fastload.tuning.foreign import alternatives, copies
from lightning_fastload.tuning.guard import Guard
from lightning_fastload.tuning.loops import Loop
from lightning_fastload.tuning.profile.places import Places
from lightning_fastload.tuning.search import Space
from lightning_fastload.tuning.subject import Subject
from lightning_fastload.tuning.trial import LoaderOptions, Measurement, Options, Setting, TrialRun
from lightning_fastload.tuning.window import Window


class ForeignSubject(Subject):
    def __init__(self, data: Any, loop: Loop, undo: ExitStack) -> None:
        super().__init__(loop)
        if isinstance(data, DataLoader):
            self._data, self._loader = DataModule(), data
        else:
            self._data = copy.copy(data)
            self._loader = self._set_up(undo)
        self._parts = parts_of(self._loader)
        self._why_fixed = next(filter(None, map(copies.why_fixed, self._parts)), None)
        self._given = copies.options_of(self._parts[0])
        self._moves = alternatives.moves_for(self._loader) if self._is_one_loader else {}
        self._samples_per_batch: float | None = None

    def prepare(self, guard: Guard, backends: Sequence[str] | None, budget_s: float) -> Space:
        if backends is not None:
            raise ConfigError("backends= is for the DataModules of this package. A DataLoader has none.")
        if self._why_fixed:
            self.notes.append(f"Only the given settings were measured. {self._why_fixed}")
        elif any(isinstance(each.dataset, IterableDataset) for each in self._parts):
            self.notes.append(
                "Each worker runs the whole of an IterableDataset unless that splits itself by get_worker_info(). "
                "Check this before you change num_workers."
            )
        self._warm_up(guard, budget_s)
        can_pin = self.loop.has_step and torch.cuda.is_available()
        if not can_pin and not self._why_fixed:
            self.notes.append("pin_memory was not swept: it matters only for a step on a CUDA device.")
        backend, cores = [self._given.backend], limits.usable_cores()
        fixed = self._why_fixed is not None
        return Space(self._given, backend, None, cores, can_pin, False, list(self._moves), fixed, given_must_run=False)

    def run(self, options: Setting, alone: Window | None, with_step: Window | None) -> TrialRun:
        with self._loader_with(options) as loader:
            run = self.loop.run(self._serving(loader), alone, with_step)
            assert run.alone is not None
            assert alone is not None
            start_s = alone.start_s
            if isinstance(options, LoaderOptions) and options.persistent_workers:  # Only one batch's latency remains.
                start_s = min(start_s, options.num_workers * run.alone.stats.device.elapsed / run.alone.stats.steps)
            return TrialRun(
                self._comparable(run.alone, alone, options, loader, start_s),
                self._comparable(run.with_step, with_step, options, loader, start_s),
            )

    @contextmanager
    def in_process(self) -> Iterator[tuple[Any, Places] | None]:
        if self._why_fixed and self._given.num_workers:
            yield None
            return
        loaders = [each for each in self._parts if isinstance(each, DataLoader)]
        datasets = [layer for each in loaders for layer in copies.layers_of(each.dataset)]
        with self._loader_with(self._given if self._why_fixed else LoaderOptions(0)) as loader:
            yield loader, Places(datasets, [each.collate_fn for each in loaders], "The loader itself")

    def lines_to_paste(self, options: Setting) -> str:
        if isinstance(options, Options):
            return alternatives.lines_for(options.backend, self._loader, options.num_workers)
        return f"train_loader = {type(self._parts[0]).__name__}(..., {options})"

    @property
    def _is_one_loader(self) -> bool:
        return isinstance(self._loader, DataLoader) and self._why_fixed is None

    def _set_up(self, undo: ExitStack) -> Any:
        data, package = self._data, self.loop.package
        data.trainer = self.loop.template
        try:
            data.prepare_data()
            data.setup("fit")
            undo.callback(data.teardown, "fit")
            loader = data.train_dataloader()
        except Exception as error:
            raise ConfigError(
                f"{type(data).__name__} gives no training loader: {type(error).__name__}: {error}"
            ) from error
        if not hasattr(loader, "flattened"):
            loader = package.utilities.CombinedLoader(loader, "max_size_cycle")
        return loader.iterables if loader.iterables is loader.flattened[0] else loader

    def _warm_up(self, guard: Guard, budget_s: float) -> None:
        """A loader that fails with workers may still show its hot spots without them."""
        settings = [self._given] if self._why_fixed else list(dict.fromkeys([self._given, LoaderOptions(0)]))
        for options in settings:
            try:
                with guard.watching(budget_s / len(settings)), self._loader_with(options) as loader:
                    return self.loop.warm_up(self._serving(loader))
            except FastloadError as error:
                self.failed[options] = str(error)
        reasons = " ".join(f"With num_workers={each.num_workers}: {why}" for each, why in self.failed.items())
        raise WorkerError(f"The loader gives no batch. {reasons}")

    @contextmanager
    def _loader_with(self, options: Setting) -> Iterator[Any]:
        if isinstance(options, Options):
            loader = copies.with_options(self._loader, self._given)
            data = self._moves[options.backend].make(
                loader, num_workers=options.num_workers, device=self.loop.device, seed=0
            )
            try:
                yield data.train_dataloader()
            finally:
                data.teardown()
        elif self._why_fixed:
            yield self._loader
        else:
            # Combined loaders may differ, and as given each keeps its own settings.
            parts = [
                copies.with_options(each, copies.options_of(each) if options == self._given else options)
                for each in self._parts
            ]
            loader = parts[0] if isinstance(self._loader, DataLoader) else copy.copy(self._loader)
            if loader is not parts[0]:
                loader.flattened = parts
            try:
                yield loader
            finally:
                for each in parts:
                    each._iterator = None  # Ends persistent workers, whoever still refers to the loader.

    def _serving(self, loader: Any) -> Any:
        """The user's DataModule with its batch hooks and attributes, set up already."""
        data: Any = copy.copy(self._data)
        data.train_dataloader = lambda: loader
        data.prepare_data = data.setup = data.teardown = lambda stage=None: None
        return data

    def _comparable(
        self, measurement: Measurement | None, window: Window | None, options: Setting, loader: Any, start_s: float
    ) -> Measurement | None:
        """With one way to count samples, and with the cost of beginning an epoch also where the window saw none."""
        if measurement is None or window is None:
            return None
        stats = measurement.stats
        self._samples_per_batch = self._samples_per_batch or (stats.samples or stats.steps) / stats.steps
        batch_s = stats.device.elapsed / stats.steps
        with suppress(TypeError, RuntimeError, ZeroDivisionError):  # Without a length.
            if isinstance(options, LoaderOptions) and options.num_workers and not window.saw_epoch_end(len(loader)):
                batch_s += start_s / len(loader)
        return replace(measurement, samples_per_s=self._samples_per_batch / batch_s)
