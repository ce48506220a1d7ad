"""Where in the plan a Trainer's pass starts."""

import weakref
from dataclasses import asdict, dataclass
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lightning_fastload.runtime.lightning import internals
from lightning_fastload.runtime.lightning.packages import Callback
from lightning_fastload.runtime.loader import Loader


@dataclass(frozen=True)
class _Anchor:
    """Ties a position in the plan to the Trainer's count of trained batches.

    That count is the one thing which is right in every kind of checkpoint. A count of yielded batches is ahead after
    an exception, and Lightning's epoch is ahead after `max_steps`.
    """

    epoch: int
    step: int
    trained: int

    def advanced_to(self, trained: int) -> "_Anchor":
        return _Anchor(self.epoch, self.step + trained - self.trained, trained)


class StepCounts(Callback):
    """Keeps Lightning's counts right when a checkpoint was saved at any moment, as SLURM's requeue saves one."""

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            internals.mend_saved_progress(checkpoint)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        internals.forget_unfinished_step(trainer)
        internals.leave_finished_epoch(trainer)


class Cursor:
    """The training position of the latest Trainer. Another Trainer starts afresh."""

    def __init__(self) -> None:
        self._anchor: _Anchor | None = None
        self._trainer: weakref.ref[Trainer] | None = None

    def __getstate__(self) -> dict[str, None]:
        return {"_anchor": None, "_trainer": None}

    def locate(self, trainer: Trainer, loader: Loader) -> tuple[int, int, float] | None:
        """Epoch, first step and limit of the pass that begins now; None if the Trainer does not drive it."""
        if not any(each is loader for each in internals.active_loaders(trainer)):
            return None
        limit = internals.batch_limit(trainer, loader)

        def stop(epoch: int) -> int:
            return int(min(limit, loader.plan.steps(epoch)))

        if not (loader.plan.training and trainer.training):
            return trainer.current_epoch, 0, limit
        trained, index = internals.trained_batches(trainer), internals.next_batch_index(trainer)
        anchor = self._now(trainer) or _Anchor(trainer.current_epoch, index % stop(trainer.current_epoch), trained)
        if anchor.step > 0 and (index == 0 or anchor.step >= stop(anchor.epoch)):
            anchor = _Anchor(anchor.epoch + 1, 0, trained)
        self._anchor, self._trainer = anchor, weakref.ref(trainer)
        return anchor.epoch, anchor.step, limit

    def save(self, trainer: Trainer | None) -> dict[str, int] | None:
        anchor = None if trainer is None else self._now(trainer)
        return None if anchor is None else asdict(anchor)

    def restore(self, trainer: Trainer, saved: dict[str, Any] | None) -> None:
        self._anchor, self._trainer = None if saved is None else _Anchor(**saved), weakref.ref(trainer)

    def _now(self, trainer: Trainer) -> _Anchor | None:
        if self._anchor is None or self._trainer is None or self._trainer() is not trainer:
            return None
        trained = internals.trained_batches(trainer)
        return self._anchor.advanced_to(trained) if trained >= self._anchor.trained else None
