"""The callbacks' figures for a plain `for` loop."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sized
from time import perf_counter
from typing import Any, Generic, TypeVar

import torch

from lightning_fastload.core.checks import check_flag
from lightning_fastload.core.errors import ConfigError
from lightning_fastload.monitor.capture.pass_timer import AcrossPasses, PassTimer
from lightning_fastload.monitor.diagnose.summary import summarise
from lightning_fastload.monitor.history import PassHistory
from lightning_fastload.monitor.measure.events import TIMELINE_STEPS
from lightning_fastload.monitor.measure.figures import ALL_GROUPS
from lightning_fastload.monitor.measure.stats import PassStats
from lightning_fastload.monitor.output.terminal import print_summaries
from lightning_fastload.runtime.device import placement
from lightning_fastload.runtime.lightning.ranks import find_ranks, gather

T = TypeVar("T")


class LoaderMonitor(PassHistory):
    """Measures loops without a Trainer: `for batch in monitor.watch(loader)`. The loop's body is the step.

    Args:
        report_dir: A folder for a JSON record, which `fastload report` reads, and a trace for Perfetto.
        verbose: Whether a table and the verdict are printed after each pass.
        device: Where the steps run. By default the current GPU if this process has begun to use CUDA, else the CPU.
        gather_ranks: Whether, in a process group, the ranks exchange their figures at the end of each complete pass.
            Turn it off for a loop that not every rank runs.

    Raises:
        ConfigError: If `report_dir` cannot be written to.
    """

    def __init__(
        self,
        report_dir: str | os.PathLike[str] | None = None,
        *,
        verbose: bool = True,
        device: str | torch.device | None = None,
        gather_ranks: bool = True,
    ) -> None:
        super().__init__(report_dir, verbose)
        self._device = None if device is None else placement.find_device(device, None, None)
        self._gather_ranks = check_flag("gather_ranks", gather_ranks)
        self._shared = AcrossPasses(timeline_steps=0 if self._writer is None else TIMELINE_STEPS)
        self._passes_so_far: Counter[str] = Counter()
        self._open_timers: list[PassTimer] = []
        if self._writer is not None and (problem := self._writer.problem()):
            raise ConfigError(problem)

    def watch(self, loader: Iterable[T], *, stage: str = "train") -> Iterable[T]:
        """The loader's batches, unchanged. Each iteration is one pass, also if it is left early or nested in another.

        Args:
            stage: The name of the pass in the keys.
        """
        if not isinstance(stage, str) or not re.fullmatch(r"[\w.-]+", stage):
            raise ConfigError(f"stage must be a name of letters, digits, '_', '.' and '-', not {stage!r}.")
        if not isinstance(loader, Iterable) and not hasattr(loader, "__getitem__"):
            raise ConfigError(f"watch() needs something to iterate over, not {type(loader).__name__}.")
        return (_SizedWatched if isinstance(loader, Sized) else _Watched)(self, loader, stage)

    def _timed_pass(self, loader: Iterable[T], stage: str) -> Iterator[T]:
        ranks = find_ranks(None)
        self._shared.rank, self._shared.local_ranks = ranks.rank, ranks.local_ranks
        # A pass that is waiting for its batch, and not in its step, is being fed by this one.
        outer = next((each for each in reversed(self._open_timers) if each.stopwatch.turn.start), None)
        if outer is not None:
            outer.stopwatch.end()
            outer.begin_nested_pass(perf_counter())
        timer = PassTimer(stage, [loader], self._device or _device_in_use(), self._shared)
        self._open_timers.append(timer)
        stopwatch, complete, failed = timer.stopwatch, False, False
        try:
            stopwatch.ask()
            for batch in loader:
                stopwatch.receive()
                timer.inspect(batch)
                stopwatch.start()
                try:
                    yield batch
                finally:
                    stopwatch.end()
                    timer.commit_turn()
                del batch  # So that its buffer is free for the next one.
                stopwatch.ask()
            complete = True
        except Exception:
            failed = True
            raise
        finally:
            self._open_timers.remove(timer)
            # After an early exit the other ranks may be anywhere.
            gathers = complete and self._gather_ranks and ranks.world_size > 1
            stats = timer.finish(wait=not failed)
            self._publish(stage, gather(stats) if gathers else [stats])
            if outer is not None:
                outer.end_nested_pass()

    def _publish(self, stage: str, by_rank: list[list[PassStats]]) -> None:
        summaries = summarise(by_rank, epoch=self._passes_so_far[stage])
        self._passes_so_far[stage] += 1
        speaks = self._shared.rank == 0 or not self._gather_ranks
        self._keep(summaries, ALL_GROUPS, writes=speaks)
        if self._writer is not None:
            self._writer.flush()  # Nothing tells a monitor which pass is the last.
        if self.verbose and speaks:
            print_summaries(summaries, ALL_GROUPS)


def _device_in_use() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_initialized() else torch.device("cpu")


class _Watched(Generic[T]):
    def __init__(self, monitor: LoaderMonitor, loader: Any, stage: str) -> None:
        self._monitor, self._loader, self._stage = monitor, loader, stage

    def __iter__(self) -> Iterator[T]:
        return self._monitor._timed_pass(self._loader, self._stage)


class _SizedWatched(_Watched[T]):
    def __len__(self) -> int:
        return len(self._loader)
