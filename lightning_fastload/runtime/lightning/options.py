"""The options that every DataModule has, and what they come to in a run."""

import os
import warnings
from typing import ClassVar, Literal

import torch
from lightning.pytorch import Trainer

from lightning_fastload.core.checks import check_flag, check_int, check_number
from lightning_fastload.core.errors import FastloadWarning
from lightning_fastload.runtime.device import placement
from lightning_fastload.runtime.host import limits
from lightning_fastload.runtime.host.growth import Allowance
from lightning_fastload.runtime.host.load import Host
from lightning_fastload.runtime.lightning.hyperparameters import Hyperparameters
from lightning_fastload.runtime.lightning.ranks import find_ranks
from lightning_fastload.runtime.settings import WORKER_TIMEOUT_S, Settings


class CommonOptions(Hyperparameters):
    """The keywords of every DataModule.

    Args:
        backend: What makes the batches. It changes speed, not the experiment.
        batch_size: Samples per step on each rank.
        eval_batch_size: The same for validation, test and prediction. By default `batch_size`.
        num_workers: Workers per rank. "auto" begins with this rank's share of the usable cores, and adds more while
            they mostly wait. 0 loads in this process.
        seed: Decides order and augmentation. By default Lightning's global seed, else 0.
        shuffle: Whether training visits the samples in a new order each epoch.
        drop_last: Whether training leaves out the samples that do not fill a last global batch.
        device: Where batches arrive. By default the Trainer's device; without a Trainer the CPU, or the current GPU
            for a GPU backend.
        prefetch_batches: How many batches are prepared ahead. By default two per worker, as far as memory allows.
        pin_memory: Whether batches for a CUDA device are copied from page-locked memory.
        side_stream: Whether copies and loading kernels run on a CUDA stream of their own, beside the step.
        pin_workers: Whether each worker stays on one CPU: physical cores first, near this rank's GPU, and not the
            trainer's core while there are others. Linux only.
        worker_timeout: Seconds that a worker may spend on one sample before the run stops. None waits forever.
    """

    shuffles: ClassVar[tuple[str, ...]] = ()
    """Named orders that `shuffle` may be beside True and False."""

    def __init__(
        self,
        *,
        backend: str = "auto",
        batch_size: int = 32,
        eval_batch_size: int | None = None,
        num_workers: int | Literal["auto"] = "auto",
        seed: int | None = None,
        shuffle: bool | str = True,
        drop_last: bool = False,
        device: str | torch.device | None = None,
        prefetch_batches: int | None = None,
        pin_memory: bool = True,
        side_stream: bool = True,
        pin_workers: bool = False,
        worker_timeout: float | None = WORKER_TIMEOUT_S,
    ) -> None:
        super().__init__()
        self.backend = backend
        self.batch_size = check_int("batch_size", batch_size, 1)
        self.eval_batch_size = None if eval_batch_size is None else check_int("eval_batch_size", eval_batch_size, 1)
        self.num_workers = None if num_workers == "auto" else check_int('num_workers, unless "auto",', num_workers, 0)
        self.seed = None if seed is None else check_int("seed", seed, 0)
        named = isinstance(shuffle, str) and shuffle in self.shuffles
        self.shuffle = shuffle if named else check_flag("shuffle", shuffle)
        self.drop_last = check_flag("drop_last", drop_last)
        self.device = None if device is None else placement.parse_device(device)
        self.prefetch_batches = None if prefetch_batches is None else check_int("prefetch_batches", prefetch_batches, 1)
        self.pin_memory = check_flag("pin_memory", pin_memory)
        self.side_stream = check_flag("side_stream", side_stream)
        self.pin_workers = check_flag("pin_workers", pin_workers)
        if pin_workers and self.num_workers == 0:
            warnings.warn("pin_workers has no effect with num_workers=0.", FastloadWarning, stacklevel=2)
        if worker_timeout is not None:
            check_number("worker_timeout", worker_timeout, 0, exclusive=True)
        self.worker_timeout = worker_timeout

    def _running_trainer(self) -> Trainer | None:
        return self.trainer if self.trainer is not None and self.trainer.state.status == "running" else None

    def _resolved_seed(self) -> int:
        return int(os.environ.get("PL_GLOBAL_SEED", 0)) if self.seed is None else self.seed

    def _find_device(self, gpu_backend: str | None = None) -> torch.device:
        return placement.find_device(self.device, self._running_trainer(), gpu_backend)

    def _make_settings(self, device: torch.device, pins_in_place: bool) -> Settings:
        trainer = self._running_trainer()
        ranks, workers = find_ranks(trainer), self.num_workers
        growth = None
        if workers is None:
            workers = limits.auto_workers(cores := limits.usable_cores(ranks.local_ranks))
            if not self.pin_workers:  # Pinning gives each worker a core.
                most = limits.most_workers(cores)
                growth = Allowance(min(most, self.prefetch_batches or most), Host(ranks.local_ranks))
        return Settings(
            device=device,
            workers=workers,
            prefetch_batches=self.prefetch_batches or max(2, 2 * workers),
            buffer_bytes=limits.buffer_budget(ranks.local_ranks),
            pin_memory=self.pin_memory and device.type == "cuda",
            side_stream=self.side_stream,
            worker_timeout=self.worker_timeout,
            local_rank=ranks.local_rank,
            local_ranks=ranks.local_ranks,
            pins_in_place=pins_in_place,
            growth=growth,
            keeps_prefetch=self.prefetch_batches is not None,
            worker_cpus=placement.find_worker_cpus(workers, ranks, device, trainer) if self.pin_workers else [],
        )
