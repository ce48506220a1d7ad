"""The DataModule that all kinds of data share."""

import warnings
from contextlib import ExitStack
from functools import partial
from time import perf_counter
from typing import Any

from lightning_fastload.core import registry
from lightning_fastload.core.batchers import Batcher, Deal, FixedSize
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.log import log
from lightning_fastload.core.orders import Order, Sequential, Shuffled
from lightning_fastload.core.plan import Plan
from lightning_fastload.runtime.feed import Feed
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
        self._unreported_setup_s = 0.0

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
            splits = [_SPLIT_OF_STAGE[stage]]
            self._feed(splits[0])
            if stage == "fit" and "val" in self.find_splits():
                splits.append("val")
                self._feed("val")
            elif stage == "fit" and trainer is not None and type(self).val_dataloader is BaseDataModule.val_dataloader:
                log.info("%s: the source has no val split, so this run does not validate", type(self).__name__)
                self._undo.callback(setattr, trainer, "limit_val_batches", trainer.limit_val_batches)
                trainer.limit_val_batches = 0
            description = self._describe(splits) if together else {}
        except Exception as error:
            self.teardown(stage)
            if together:
                tell_ranks_of(error)
            raise
        if together:
            check_ranks_agree(description)

    def teardown(self, stage: str | None = None) -> None:
        """Stop all workers and free all buffers that no kept batch refers to."""
        settings, self._settings = self._settings, None
        try:
            self._close_feeds()
        finally:
            if settings is not None:
                settings.close()
            self._undo.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown()

    def train_dataloader(self) -> Loader:
        return self._loader("train")

    def val_dataloader(self) -> Loader:
        return self._loader("val")

    def test_dataloader(self) -> Loader:
        return self._loader("test")

    def predict_dataloader(self) -> Loader:
        return self._loader("predict")

    def state_dict(self) -> dict[str, Any]:
        position = self._cursor.save(self.trainer)
        return {
            "version": FORMAT_VERSION,
            "classes": [str(name) for name in self.classes],
            "target_kind": self.target_kind,
            "position": position,
            "experiment": None if position is None else self._describe(["train"]),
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
        if state_dict["position"] and (changed := differences(self._describe(["train"]), state_dict["experiment"])):
            warnings.warn(
                f"This run does not continue the checkpoint's exactly. Changed since: {'; '.join(changed)}. The rest "
                "of an unfinished epoch may repeat or miss samples.",
                FastloadWarning,
                stacklevel=2,
            )

    def __str__(self) -> str:
        # Lightning's own version would start every loader, and LightningCLI calls this for its debug log.
        return f"{type(self).__name__}(backend={self.backend!r}, batch_size={self.batch_size})"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_settings": None, "_feeds": {}, "_undo": ExitStack()}

    # The pieces of a split's plan.

    def make_order(self, split: str) -> Order:
        size = len(self.make_task(split))
        return Shuffled(size) if split == "train" and self.shuffle else Sequential(size)

    def make_batcher(self, split: str) -> Batcher:
        return FixedSize(self.batch_size if split == "train" else self.eval_batch_size or self.batch_size)

    # The machinery behind them.

    def _count_as_setup(self, seconds: float) -> None:
        self._unreported_setup_s += seconds

    def _plan(self, split: str) -> Plan:
        trainer = self._running_trainer()
        ranks = find_ranks(trainer)
        training = split == "train"
        return Plan(
            self.make_order(split),
            self.make_batcher(split),
            Deal(ranks.world_size, training, training and self.drop_last),
            ranks.rank,
            self._resolved_seed(),
            frozen=training and getattr(trainer, "overfit_batches", 0) > 0,
        )

    def _describe(self, splits: list[str]) -> dict[str, Any]:
        description: dict[str, Any] = {"seed": self._resolved_seed()}
        for split in splits:
            plan, size = self._plan(split), len(self.make_task(split))
            description[f"{split} dataset"] = f"{size} samples with fingerprint {self.fingerprint_of(split)}"
            description[f"{split} global batch"] = plan.batcher.batch_size * plan.deal.world_size
        if "train" in splits:
            description |= {"shuffle": self.shuffle, "drop_last": self.drop_last} | self.describe_experiment()
        return description

    def _loader(self, split: str) -> Loader:
        if split in self._feeds and self._variants[split] != self.changeable_options():
            self._feeds.pop(split).close()
        self._feed(split)
        plan = self._plan(split)
        samples, batch_size, ranks = plan.samples(0), plan.batcher.batch_size, plan.deal.world_size
        if plan.steps(0) == 0:
            raise ConfigError(
                f"drop_last=True leaves no batch: the {split} split has {samples} samples, and batch_size="
                f"{batch_size} on {ranks} rank(s) needs {batch_size * ranks}."
            )
        if not plan.training and plan.rank == 0 and (fillers := plan.padding(0)):
            warnings.warn(
                f"The {samples} {split} samples cannot give each of {ranks} ranks a batch at every step, "
                f"so {fillers} filler batch(es) repeat a sample. They have weight 0 in self.log, but "
                "torchmetrics counts them unless the step checks `batch.filler`.",
                FastloadWarning,
                stacklevel=3,
            )
        return Loader(
            self.make_task(split),
            plan,
            partial(self._feed, split),
            self._locate,
            self._passes.setdefault(split, Passes()),
        )

    def _feed(self, split: str) -> Feed:
        if split in self._feeds:
            return self._feeds[split]
        started, earlier_s = perf_counter(), self._unreported_setup_s
        name, settings = self._resolve()
        if split not in self.find_splits() and not self.add_split(split):
            found = ", ".join(self.find_splits())
            raise DataError(f"The source has no {split} split (it has: {found}). {self.missing_split_hint(split)}")
        task = self.make_task(split)
        if len(task) == 0:
            raise DataError(f"The {split} split has no samples.")
        backend = registry.load_backend(self.kind, name)(task, settings)
        trainer = self._running_trainer()
        recurring = split in ("train", "val") and (trainer is None or trainer.state.fn == "fit")
        feed = Feed(name, backend, self.skip_ledger(split), recurring)
        feed.telemetry.advice = self.advice
        try:
            feed.start()
        except BaseException:
            feed.close()
            raise
        feed.telemetry.setup_s = perf_counter() - started + earlier_s
        self._feeds[split], self._unreported_setup_s = feed, 0.0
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
        return self.resolved_backend, self._settings

    def _close_feeds(self) -> None:
        while self._feeds:
            self._feeds.popitem()[1].close()

    def _locate(self, loader: Loader) -> tuple[int, int, float] | None:
        trainer = self._running_trainer()
        if trainer is None and is_distributed() and loader.plan.deal.world_size == 1:
            raise ConfigError(
                "This loader was made before the process group, so every rank would see all samples. Pass the "
                "DataModule itself as Trainer.fit(model, datamodule=...), or make the loader after the group."
            )
        return None if trainer is None else self._cursor.locate(trainer, loader)
