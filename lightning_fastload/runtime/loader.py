"""The one loader class that Lightning sees, for every kind of data."""

import math
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from lightning_fastload.core.checks import check_int
from lightning_fastload.core.planning.orders import lap_epoch
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.core.spans import Telemetry
from lightning_fastload.runtime.feed import Delivery, Feed, Position
from lightning_fastload.runtime.state import FORMAT_VERSION, check_state_version


@dataclass
class Passes:
    """Shared by the loaders of one split, so that a new loader does not replay the first epoch."""

    next_epoch: int = 0


class Loader:
    """Iterates one split in the order of a plan. Making one, or an iterator of one, starts no work.

    Until `set_epoch` is called, each pass is a new epoch, as with a shuffling DataLoader. Among several ranks only
    completed passes count, because one rank alone may peek at a batch.

    Args:
        feed: Returns the split's feed, starting it again if the DataModule was torn down.
        locate: Where the pass that begins now stands, if a Trainer decides that.
        count_samples: As `DataKind.count_samples`, for this split.
        time_steps: As `DataKind.time_steps`, likewise.
    """

    def __init__(
        self,
        dataset: Sized,
        plan: Plan,
        feed: Callable[[], Feed],
        locate: Callable[["Loader"], tuple[int, int, float] | None],
        passes: Passes,
        count_samples: Callable[[], int],
        time_steps: Callable[[], Mapping[str, float]] = dict,
    ) -> None:
        self.dataset = dataset
        self.plan = plan
        self.count_samples = count_samples
        self.latest: Delivery | None = None
        self._feed = feed
        self._locate = locate
        self._passes = passes
        self._time_steps = time_steps
        self._epoch = passes.next_epoch
        self._epoch_is_set = False
        self._step = 0
        self._resuming = False
        self._lap: int | None = None
        """How often a Trainer has started the loader over within its epoch. None unless a Trainer set the epoch."""

    @property
    def batch_sampler(self) -> SimpleNamespace:
        """Where Lightning looks for `set_epoch`, and DeepSpeed for the batch size."""
        # A `sampler` attribute would make `overfit_batches` rebuild the loader.
        return SimpleNamespace(
            sampler=SimpleNamespace(set_epoch=self._begin_trainers_epoch), batch_size=self.batch_size
        )

    @property
    def batch_size(self) -> int:
        return self.plan.batcher.batch_size

    @property
    def telemetry(self) -> Telemetry:
        return self._feed().telemetry

    @property
    def filler(self) -> bool:
        """Whether the latest batch only repeats a sample. Our own batch classes say so themselves."""
        return self.latest is not None and self.latest.planned.filler

    @property
    def skipped(self) -> Mapping[str, str]:
        """Path and reason of each file that the latest pass skipped on this rank."""
        return self._feed().skips.skipped

    def time_steps(self) -> Mapping[str, float]:
        """Measures now, on a few samples, the CPU seconds per sample of each step. Empty where that is not possible."""
        with suppress(Exception):  # A user's step may work only in a worker, and a report must not end the run.
            return self._time_steps() if self.telemetry.backend == "cpu" else {}
        return {}

    def __len__(self) -> int:
        return self.plan.steps(self._coming_epoch())

    def set_epoch(self, epoch: int) -> None:
        if check_int("epoch", epoch, 0) != self._epoch:
            self._epoch, self._step, self._lap = epoch, 0, None
        elif not self._resuming:
            self._lap = None
        self._epoch_is_set = True

    def __iter__(self) -> Iterator[Any]:
        # A generator, because Lightning calls iter() early and more than once: the position is read at the first next.
        if located := self._locate(self):
            self._epoch, self._lap = located[0], None
        epoch, start, limit = located or self._own_position()
        self._resuming = False
        self._feed().skips.begin(epoch, -(-self.plan.samples(epoch) // self.plan.deal.world_size))
        for step in range(start, self.plan.steps(epoch)):
            yield self._take(epoch, step, limit if step < limit else math.inf)

    def state_dict(self) -> dict[str, int]:
        """The position after the latest batch. Under a Trainer, the DataModule's state takes precedence."""
        lap = {"lap": self._lap} if self._lap else {}
        return {"version": FORMAT_VERSION, "epoch": self._epoch, "step": self._step} | lap

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass continue where `state_dict` was called."""
        check_state_version(state)
        self._epoch, self._step, self._resuming = state["epoch"], state["step"], True
        self._lap = state.get("lap")

    def _begin_trainers_epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)
        self._lap, self._step = self._lap or 0, self._step if self._resuming else 0

    def _coming_epoch(self) -> int:
        return self._epoch if self._epoch_is_set or self._resuming else self._passes.next_epoch

    def _own_position(self) -> tuple[int, int, float]:
        self._epoch = self._coming_epoch()
        if not self._epoch_is_set:
            self._passes.next_epoch = self._epoch + 1 if self.plan.deal.world_size == 1 else self._epoch
        elif self._lap is not None and not self._resuming and self._step >= self.plan.steps(self._planned_epoch()):
            self._lap += 1  # A CombinedLoader cycles its shorter loaders.
        return self._planned_epoch(), self._step if self._resuming else 0, math.inf

    def _planned_epoch(self) -> int:
        return lap_epoch(self._epoch, self._lap or 0)

    def _take(self, epoch: int, step: int, limit: float) -> Any:
        feed, position = self._feed(), Position(self.plan, self.plan.canonical_epoch(epoch), step, limit)
        stop = min(limit, steps := self.plan.steps(epoch))
        batch, self.latest = feed.take(position, stop)
        self._step = step + 1
        # Lightning never asks for the batch after the last, so a pass ends here and not after the loop.
        if self._step == stop:
            feed.skips.report()
        if self._step == steps and not self._epoch_is_set:
            self._epoch, self._step, self._passes.next_epoch = epoch + 1, 0, epoch + 1
        return batch
