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
from lightning_fastload.monitor.capture.pass_timer import Meter, Run
from lightning_fastload.monitor.diagnose.summary import summarise
from lightning_fastload.monitor.history import BOTH, Journal
from lightning_fastload.monitor.measure.accumulator import TIMELINE_STEPS
from lightning_fastload.monitor.output.terminal import print_table
from lightning_fastload.runtime.device import placement
from lightning_fastload.runtime.lightning.ranks import find_ranks

T = TypeVar("T")


class LoaderMonitor(Journal):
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
        self._run = Run(timeline_steps=0 if self._writer is None else TIMELINE_STEPS)
        self._passes: Counter[str] = Counter()
        self._open: list[Meter] = []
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

    def _pass(self, loader: Iterable[T], stage: str) -> Iterator[T]:
        ranks = find_ranks(None)
        self._run.rank, self._run.local_ranks = ranks.rank, ranks.local_ranks
        in_use = torch.cuda.is_initialized()
        device = self._device or (torch.device("cuda", torch.cuda.current_device()) if in_use else torch.device("cpu"))
        # A pass that is waiting for its batch, and not in its step, is being fed by this one.
        outer = next((each for each in reversed(self._open) if each.stopwatch.reading.start), None)
        if outer is not None:
            outer.stopwatch.end()
            outer.leave(perf_counter())
        meter = Meter(stage, [loader], device, self._run)
        self._open.append(meter)
        stopwatch, complete, failed = meter.stopwatch, False, False
        try:
            stopwatch.ask()
            for batch in loader:
                stopwatch.receive()
                meter.see(batch)
                stopwatch.start()
                try:
                    yield batch
                finally:
                    stopwatch.end()
                    meter.commit()
                del batch  # So that its buffer is free for the next one.
                stopwatch.ask()
            complete = True
        except Exception:
            failed = True
            raise
        finally:
            self._open.remove(meter)
            # After an early exit the other ranks may be anywhere.
            self._finish(meter, stage, wait=not failed, gather=complete and self._gather_ranks and ranks.world_size > 1)
            if outer is not None:
                outer.come_back()

    def _finish(self, meter: Meter, stage: str, wait: bool, gather: bool) -> None:
        summaries = summarise(meter.finish(wait), self._passes[stage], gather)
        self._passes[stage] += 1
        speaks = self._run.rank == 0 or not self._gather_ranks
        self._keep(summaries, BOTH, writes=speaks)
        if self._writer is not None:
            self._writer.flush()  # Nothing tells a monitor which pass is the last.
        if self.verbose and speaks:
            print_table(summaries, BOTH)


class _Watched(Generic[T]):
    def __init__(self, monitor: LoaderMonitor, loader: Any, stage: str) -> None:
        self._monitor, self._loader, self._stage = monitor, loader, stage

    def __iter__(self) -> Iterator[T]:
        return self._monitor._pass(self._loader, self._stage)


class _SizedWatched(_Watched[T]):
    def __len__(self) -> int:
        return len(self._loader)
