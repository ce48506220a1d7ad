"""The DataModule that all kinds of data share."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from time import perf_counter
from typing import Any

from lightning_fastload.core import registry
from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.core.log import log
from lightning_fastload.core.planning.batchers import Batcher, Deal, FixedSize
from lightning_fastload.core.planning.orders import Order, Sequential, Shuffled
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.core.splits import splits_of, stage_of
from lightning_fastload.runtime.feed import Feed
from lightning_fastload.runtime.lightning import experiment
from lightning_fastload.runtime.lightning.data_kind import DataKind
from lightning_fastload.runtime.lightning.options import CommonOptions
from lightning_fastload.runtime.lightning.ranks import check_ranks_agree, find_ranks, is_distributed, tell_ranks_of
from lightning_fastload.runtime.lightning.resume import Cursor
from lightning_fastload.runtime.lightning.weighting import exact_logging
from lightning_fastload.runtime.loader import Loader, Passes
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.runtime.state import FORMAT_VERSION, check_state_version, class_mismatch, differences

_SPLIT_OF_STAGE = {"fit": "train", "validate": "val", "test": "test", "predict": "predict"}


class BaseDataModule(CommonOptions, DataKind):
    """Plans the batches of each split and has a backend execute them."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        registry.check_backend_name(self.kind, self.backend)
        self.resolved_backend: str | None = None
        """The backend in use, once the DataModule is set up."""
        self._settings: Settings | None = None
        self._feeds: dict[str, Feed] = {}
        self._variants: dict[str, object] = {}
        self._cursor = Cursor()
        self._passes: dict[str, Passes] = {}
        self._undo = ExitStack()  # Of what `setup` changed on the Trainer.
        self._plans: dict[str, Plan] = {}
        self._stamps: dict[str, object] = {}
        self._checks = experiment.PassChecks()
        self._unreported_setup_s: list[float] = []
        # Not a method: whatever keeps this must not keep the DataModule, and with it the workers, alive.
        self._count_as_setup: Callable[[float], None] = self._unreported_setup_s.append

    # Lightning's hooks.

    def setup(self, stage: str) -> None:
        """Index the data and start the backend for a stage: "fit", "validate", "test" or "predict"."""
        if stage not in _SPLIT_OF_STAGE:
            raise ConfigError(f"Unknown stage {stage!r}. Valid stages: {', '.join(_SPLIT_OF_STAGE)}.")
        trainer = self._running_trainer()
        if trainer is not None:
            self.teardown(stage)  # An earlier setup() by hand did not know this Trainer's device and ranks.
            self._undo.enter_context(exact_logging(trainer))
        together = trainer is not None and is_distributed()
        try:
            splits = self._splits_of(_SPLIT_OF_STAGE[stage])
            validated = splits_of("val", self.find_splits()) if stage == "fit" else []
            for split in splits + validated:
                self._feed(split)
                self._plan(split).steps(0)  # Refuses a bad sampler or bad lengths.
            validates = validated or type(self).val_dataloader is not BaseDataModule.val_dataloader
            if stage == "fit" and trainer is not None and not validates:
                log.info("%s: the source has no val split, so this run does not validate", type(self).__name__)
                self._undo.callback(setattr, trainer, "limit_val_batches", trainer.limit_val_batches)
                trainer.limit_val_batches = 0
            description = self._describe(splits + validated) if together else {}
        except Exception as error:
            self.teardown(stage)
            if together:
                tell_ranks_of(error)
            raise
        if together:
            check_ranks_agree(description)

    def teardown(self, stage: str | None = None) -> None:
        """Stop all workers and free all buffers that no kept batch refers to."""
        try:
            self._stop()
        finally:
            self._undo.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown()

    def train_dataloader(self) -> Loader:
        return self._loader("train")

    def val_dataloader(self) -> Any:
        """A `Loader`, or with several validation sets a list of them, in the order of `splits`."""
        return self._loaders("val")

    def test_dataloader(self) -> Any:
        """A `Loader`, or with several test sets a list of them, in the order of `splits`."""
        return self._loaders("test")

    def predict_dataloader(self) -> Loader:
        return self._loader("predict")

    def state_dict(self) -> dict[str, Any]:
        position = self._cursor.save(self.trainer)
        drawn = {} if position is None else self._checks.describe_draw(self._plan("train"), position["epoch"])
        return {
            "version": FORMAT_VERSION,
            "classes": [str(name) for name in self.classes],
            "target_kind": self.target_kind,
            "position": position,
            "experiment": None if position is None else self._describe(["train"]) | drawn,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_state_version(state_dict)
        trainer = self._running_trainer()
        resuming = trainer is not None and trainer.state.fn == "fit"
        saved = state_dict["classes"], state_dict["target_kind"]
        if saved[0] and saved != ([str(name) for name in self.classes], self.target_kind):
            if resuming or not self.adopt_classes(*saved):
                raise DataError(class_mismatch(self.classes, self.target_kind, *saved))
            self._close_feeds()
        if trainer is None or not resuming:
            return
        self._cursor.restore(trainer, state_dict["position"])
        if state_dict["position"] is None:
            return
        if changed := differences(self._describe(["train"]), state_dict["experiment"]):
            experiment.mention_inexact_resume(changed)
        else:
            self._checks.expect_draw(state_dict["experiment"], state_dict["position"]["epoch"])

    def __str__(self) -> str:
        # Lightning's own version would start every loader, and LightningCLI calls this for its debug log.
        return f"{type(self).__name__}(backend={self.backend!r}, batch_size={self.batch_size})"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_settings": None, "_feeds": {}, "_plans": {}, "_undo": ExitStack()}

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # A forked process has a copy of this object, but the workers are not its own.
        if not finalizing() and vars(self).get("_settings") is not None and self._started_in == os.getpid():
            self._stop()

    # The pieces of a split's plan.

    def make_order(self, split: str) -> Order:
        size = len(self.make_task(split))
        return self.shuffled_order(split, size) if self.shuffles_split(split) else Sequential(size)

    def shuffled_order(self, split: str, size: int) -> Order:
        return Shuffled(size)

    def shuffles_split(self, split: str) -> bool:
        return split == "train" and bool(self.shuffle)

    def drops_last(self, split: str) -> bool:
        return split == "train" and self.drop_last

    def make_batcher(self, split: str) -> Batcher:
        return FixedSize(self.batch_size if split == "train" else self.eval_batch_size or self.batch_size)

    # The machinery behind them.

    def _splits_of(self, stage: str) -> list[str]:
        started = perf_counter()
        self._resolve()  # A backend that cannot run says so before the data is indexed.
        self._count_as_setup(perf_counter() - started)
        return splits_of(stage, self.find_splits()) or [stage]

    def _require_split(self, split: str) -> None:
        if split not in self.find_splits() and not self.add_split(split):
            found = ", ".join(self.splits)
            raise DataError(f"The source has no {split} split (it has: {found}). {self.missing_split_hint(split)}")
        if len(self.make_task(split)) == 0:
            raise DataError(f"The {split} split has no samples.")

    def _plan(self, split: str) -> Plan:
        trainer = self._running_trainer()
        ranks = find_ranks(trainer)
        training = split == "train"
        plan = Plan(
            self.make_order(split),
            self.make_batcher(split),
            Deal(ranks.world_size, training, self.drops_last(split)),
            ranks.rank,
            self._resolved_seed(),
            frozen=training and getattr(trainer, "overfit_batches", 0) > 0,
            size=len(self.make_task(split)),
        )
        if plan != self._plans.get(split):  # An equal one knows its epochs already.
            self._plans[split] = plan
        return self._plans[split]

    def _describe(self, splits: list[str]) -> dict[str, Any]:
        description: dict[str, Any] = {"seed": self._resolved_seed()}
        for split in splits:
            size = len(self.make_task(split))
            description[f"{split} dataset"] = f"{size} samples with fingerprint {self.fingerprint_of(split)}"
            description |= experiment.describe_plan(split, self._plan(split))
        if "train" in splits:
            description |= {"shuffle": self.shuffle, "drop_last": self.drop_last} | self.describe_experiment()
        return description

    def _loaders(self, stage: str) -> Loader | list[Loader]:
        loaders = [self._loader(split) for split in self._splits_of(stage)]
        return loaders if len(loaders) > 1 else loaders[0]

    def _loader(self, split: str) -> Loader:
        trainer = self._running_trainer()
        reloads = getattr(trainer, "reload_dataloaders_every_n_epochs", 0) > 0
        if split in self._feeds and self._variants[split] != self.changeable_options():
            self._feeds.pop(split).close()
        if self._feed(split).has_served and reloads and self._stamps[split] is not None:
            self._stamps[split] = object()  # A reload is there to pick up changes, also those that no stamp shows.
            self._data_changed()
        if split == "train" and self.seed is None and split not in self._passes:
            experiment.mention_torchs_seed()
        plan, passes = self._plan(split), self._passes.setdefault(split, Passes())
        feed, locate = partial(self._feed, split), partial(self._locate, split)
        count_samples, time_steps = partial(self.count_samples, split), partial(self.time_steps, split)
        loader = Loader(self.dataset_of(split), plan, feed, locate, passes, count_samples, time_steps)
        epoch = passes.next_epoch if trainer is None else trainer.current_epoch if reloads else 0
        if reloads:
            loader.set_epoch(epoch)  # Lightning asks for the length before it names the epoch.
        plan.redraw_from(epoch)
        experiment.check_steps(split, plan, epoch)
        self._checks.counted[split] = plan.steps(epoch)
        return loader

    def _feed(self, split: str) -> Feed:
        if split in self._feeds:
            return self._feeds[split]
        started, earlier_s = perf_counter(), sum(self._unreported_setup_s)
        name, settings = self._resolve()
        self._require_split(split)
        backend = registry.load_backend(self.kind, name)(self.make_task(split), settings)
        trainer = self._running_trainer()
        recurring = stage_of(split) in ("train", "val") and (trainer is None or trainer.state.fn == "fit")
        feed = Feed(name, backend, self.skip_ledger(split), recurring)
        feed.telemetry.advice = self.advice
        try:
            feed.start()
        except BaseException:
            feed.close()
            raise
        feed.telemetry.setup_s = perf_counter() - started + earlier_s
        self._unreported_setup_s.clear()
        self._feeds[split], self._stamps[split] = feed, self.stamp_of(split)
        self._variants[split] = self.changeable_options()
        return feed

    def _resolve(self) -> tuple[str, Settings]:
        if self._settings is None or self.resolved_backend is None:
            name = self.backend
            if name == "auto":
                name, reason = self.auto_backend(self._find_device())
                log.info("%s: backend 'auto' picked %r: %s", type(self).__name__, name, reason)
            backend = registry.load_backend(self.kind, name)
            needs_gpu = backend.needs_gpu and not (backend.runs_on_any_device and self.device is not None)
            device = self._find_device(name if needs_gpu else None)
            self.resolved_backend, self._settings = name, self._make_settings(device, self.makes_own_batches())
            self._started_in = os.getpid()
        return self.resolved_backend, self._settings

    def _close_feeds(self) -> None:
        while self._feeds:
            self._feeds.popitem()[1].close()

    def _stop(self) -> None:
        settings, self._settings, self._plans = self._settings, None, {}
        try:
            self._close_feeds()
        finally:
            if settings is not None:
                settings.close()

    def _data_changed(self) -> None:
        """Forget what was derived from the user's data."""

    def _locate(self, split: str, loader: Loader) -> tuple[int, int, float] | None:
        """Begins a pass."""
        trainer = self._running_trainer()
        if trainer is None and is_distributed() and loader.plan.deal.world_size == 1:
            raise ConfigError(
                "This loader was made before the process group, so every rank would see all samples. Pass the "
                "DataModule itself as Trainer.fit(model, datamodule=...), or make the loader after the group."
            )
        self._follow_changes(split, loader)
        position = None if trainer is None else self._cursor.locate(trainer, loader)
        loader.plan.redraw_from(0 if position is None else position[0])
        if position is not None:
            self._checks.check(split, loader.plan, epoch=position[0], limit=position[2])
        return position

    def _follow_changes(self, split: str, loader: Loader) -> None:
        feed = self._feed(split)
        if self._stamps[split] is None:
            return
        if self._stamps[split] != self.stamp_of(split):
            self._require_split(split)
            try:
                feed.restart(self.make_task(split))
            except BaseException:
                self._feeds.pop(split).close()
                raise
            self._stamps[split] = self.stamp_of(split)
        if loader.plan.size != len(dataset := self.dataset_of(split)):
            loader.dataset, loader.plan = dataset, self._plan(split)
