"""One setting of a loader, and what was measured with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any, NamedTuple

from lightning_fastload.monitor.measure.stats import PassStats

FREE_BACKEND = "synthetic"

PREFETCH_FACTOR = 2


class Options(NamedTuple):
    """The arguments of this package's DataModules that are swept."""

    backend: str
    num_workers: int
    prefetch_batches: int | None = None
    pin_workers: bool = False

    def __str__(self) -> str:
        return ", ".join(
            f"{name}={value}" for name, value in self._asdict().items() if value or name not in self._field_defaults
        )

    def plain(self, backend: str, workers: int) -> "Options":
        """A point on the curve of workers."""
        return Options(backend, workers)

    def with_depth(self, batches_per_worker: int) -> "Options":
        return self._replace(prefetch_batches=batches_per_worker * self.num_workers)

    def switches(self, can_pin: bool) -> list[str]:
        return ["pin_workers"] if can_pin else []

    def oddness(self, given: Any) -> tuple[int, ...]:
        """Among equally fast settings, the lowest is chosen."""
        return self.pin_workers, self.prefetch_batches is not None, self.num_workers


class LoaderOptions(NamedTuple):
    """A DataLoader's arguments that are swept. Its methods are those of `Options`."""

    num_workers: int
    prefetch_factor: int | None = None
    pin_memory: bool = False
    persistent_workers: bool = False

    @property
    def backend(self) -> str:
        return "DataLoader"

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._asdict().items() if value is not None)

    def plain(self, backend: str, workers: int) -> "LoaderOptions":
        return LoaderOptions(workers, PREFETCH_FACTOR if workers else None, self.pin_memory, workers > 0)

    def with_depth(self, batches_per_worker: int) -> "LoaderOptions":
        return self._replace(prefetch_factor=batches_per_worker)

    def switches(self, can_pin: bool) -> list[str]:
        return ["persistent_workers", *(["pin_memory"] if can_pin else [])]

    def oddness(self, given: Any) -> tuple[int, ...]:
        is_usual_depth = self.prefetch_factor in (None, PREFETCH_FACTOR, given.prefetch_factor)
        return (
            self.pin_memory != given.pin_memory,
            not is_usual_depth,
            self.num_workers,
            self != given,
            not self.persistent_workers,
        )


Setting = Options | LoaderOptions


@dataclass(frozen=True)
class Measurement:
    """A steady stretch of batches."""

    samples_per_s: float
    """Over the whole time, with Lightning's loop."""
    starved_fraction: float
    trainer_cpu_percent: float
    worker_cpu_percent: float
    stats: PassStats = field(repr=False, compare=False)

    @classmethod
    def of(cls, stats: PassStats, thread_cores: float = 0.0) -> "Measurement":
        """`thread_cores` is what the loader's threads used within the training process."""
        return cls(
            samples_per_s=(stats.samples or 0) / stats.device.elapsed,
            starved_fraction=stats.starved_fraction,
            trainer_cpu_percent=100 * max((stats.usage.main or 0.0) - thread_cores, 0.0),
            worker_cpu_percent=100 * ((stats.usage.workers or 0.0) + thread_cores),
            stats=replace(stats, repeated=False),  # It began in mid-pass, so it had no start-up.
        )


class TrialRun(NamedTuple):
    """One start of the loader."""

    alone: Measurement | None
    with_step: Measurement | None


@dataclass
class Trial:
    options: Setting
    runs: list[TrialRun]
    """The settings that decide the choice are run more than once."""

    @property
    def alone(self) -> Measurement | None:
        """None for the free loader."""
        return _typical([run.alone for run in self.runs if run.alone])

    @property
    def with_step(self) -> Measurement | None:
        """None without a model."""
        return _typical([run.with_step for run in self.runs if run.with_step])

    @property
    def samples_per_s(self) -> float:
        """What settings are ranked by: the speed with the step, if there is one."""
        measurement = self.with_step or self.alone
        return measurement.samples_per_s if measurement else 0.0


def _typical(measurements: Sequence[Measurement]) -> Measurement | None:
    if not measurements:
        return None
    rate = median(each.samples_per_s for each in measurements)
    return replace(min(measurements, key=lambda each: abs(each.samples_per_s - rate)), samples_per_s=rate)
