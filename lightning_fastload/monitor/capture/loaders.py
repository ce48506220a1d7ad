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


class Subject:
    """The loaders that together make each step's batch. Usually there is one."""

    def __init__(self, loaders: Sequence[Any]) -> None:
        found = [_telemetry(loader) for loader in loaders]
        self.telemetries = list({id(each): each for each in found if each is not None}.values())
        self.ours = bool(found) and None not in found
        self._foreign = [loader for loader, telemetry in zip(loaders, found, strict=True) if telemetry is None]
        self._counters = [SampleCounter(_batch_size(loader)) for loader in loaders]
        # Our loaders of one DataModule share their workers.
        counts = [max((each.workers for each in self.telemetries), default=0), *map(_workers, self._foreign)]
        self.workers = None if None in counts else sum(count or 0 for count in counts)
        self.loads_while_waiting = self.workers == 0 and not self.telemetries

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

    def count_samples(self, batch: Any) -> int | None:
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
    if isinstance(loader, DataLoader):
        # The record cannot hold a NumPy integer. DGL's loader can sample in a thread of its own.
        return int(loader.num_workers) or (None if getattr(loader, "use_prefetch_thread", False) else 0)
    return None


def _name(loader: Any) -> str:
    kind = type(loader)
    return f"dgl.{kind.__name__}" if kind.__module__.startswith("dgl.") else kind.__name__
