"""What loaders tell about themselves."""

import multiprocessing
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader

from lightning_fastload.core.spans import Telemetry
from lightning_fastload.monitor.capture.batches import SampleCounter
from lightning_fastload.monitor.capture.pcie import bus_gb_per_s
from lightning_fastload.monitor.measure.stats import Setting
from lightning_fastload.runtime.host import limits


class LoaderGroup:
    """The loaders that together make each step's batch. Usually there is one."""

    def __init__(self, loaders: Sequence[Any]) -> None:
        telemetries = [_telemetry(loader) for loader in loaders]
        self.telemetries = list({id(each): each for each in telemetries if each is not None}.values())
        self.ours = bool(telemetries) and None not in telemetries
        self.advice = {cause: text for each in self.telemetries for cause, text in each.advice.items()}
        self._foreign = [loader for loader in loaders if _telemetry(loader) is None]
        self._loaders = loaders
        self._counters = [SampleCounter(_batch_size(loader)) for loader in loaders]
        # Our loaders of one DataModule share their workers, whose number may have changed since they began.
        our_workers = max(
            (each.workers and (len(each.worker_pids()) or each.workers) for each in self.telemetries), default=0
        )
        foreign_workers = [_workers(loader) for loader in self._foreign]
        self.workers = None if None in foreign_workers else our_workers + sum(filter(None, foreign_workers))
        """None if a loader does not tell."""
        self.loads_while_waiting = self.workers == 0 and not self.telemetries
        self.any_loads_while_waiting = 0 in foreign_workers

    def setting(self, device: torch.device, local_ranks: int) -> Setting:
        names = [f"backend {each.backend}" for each in self.telemetries] + [_name(each) for each in self._foreign]
        return Setting(
            loader=" + ".join(dict.fromkeys(names)),
            ours=self.ours,
            workers=self.workers,
            device=device.type,
            cores=limits.usable_cores(local_ranks),
            compute_threads=torch.get_num_threads() if device.type == "cpu" else 1,
            bus_gb_per_s=bus_gb_per_s(device),
        )

    def worker_pids(self) -> list[int]:
        pids = {pid for each in self.telemetries for pid in each.worker_pids()}
        if any(isinstance(loader, DataLoader) and loader.num_workers for loader in self._foreign):
            # A DataLoader does not say which children are its own. Those of idle loaders add no CPU time.
            pids |= {child.pid for child in multiprocessing.active_children() if child.daemon and child.pid}
        return list(pids)

    def time_steps(self) -> dict[str, float]:
        return dict(self._loaders[0].time_steps()) if self.ours and len(self._loaders) == 1 else {}

    def count_samples(self, batch: Any) -> int | None:
        """The batch of several loaders has one part from each."""
        if len(self._counters) > 1 and isinstance(batch, Mapping | list | tuple) and len(batch) == len(self._counters):
            parts = batch.values() if isinstance(batch, Mapping) else batch
            counts = [counter.count(part) for counter, part in zip(self._counters, parts, strict=True)]
            return sum(count or 0 for count in counts) or None
        return self._counters[0].count(batch) if self._counters else None


def _telemetry(loader: Any) -> Telemetry | None:
    telemetry = getattr(loader, "telemetry", None)
    return telemetry if isinstance(telemetry, Telemetry) else None


def _batch_size(loader: Any) -> int | None:
    sizes = (getattr(owner, "batch_size", None) for owner in (loader, getattr(loader, "batch_sampler", None)))
    return next((size for size in sizes if isinstance(size, int)), None)


def _workers(loader: Any) -> int | None:
    if not isinstance(loader, DataLoader):
        return None
    if loader.num_workers == 0 and getattr(loader, "use_prefetch_thread", False):
        return None  # DGL's loader then samples in a thread of its own.
    return int(loader.num_workers)  # The record cannot hold a NumPy integer.


def _name(loader: Any) -> str:
    """DGL's loader has the same name as torch's."""
    name = type(loader).__name__
    return f"dgl.{name}" if type(loader).__module__.startswith("dgl.") else name
