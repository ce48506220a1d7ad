"""Which device this rank feeds, and where its workers run."""

import os
from typing import Any, Protocol

import torch
from lightning.pytorch import Trainer

from lightning_fastload.core.errors import BackendUnavailableError, ConfigError
from lightning_fastload.runtime.host import limits, topology


class LocalRanks(Protocol):
    """A rank's place on its node."""

    @property
    def local_rank(self) -> int: ...

    @property
    def local_ranks(self) -> int: ...


def parse_device(device: str | torch.device) -> torch.device:
    try:
        return torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ConfigError(f"device={device!r} is not a device: {error}") from error


def find_device(requested: str | torch.device | None, trainer: Trainer | None, gpu_backend: str | None) -> torch.device:
    """The device for batches. `gpu_backend` names the chosen backend if that works only on a GPU."""
    if requested is not None:
        device, origin = parse_device(requested), f"device={str(requested)!r} was given"
    elif trainer is not None:
        device = trainer.strategy.root_device
        origin = f"the Trainer runs on {device}"
    else:
        device, origin = torch.device("cuda" if gpu_backend else "cpu"), ""
    if (gpu_backend or device.type == "cuda") and not torch.cuda.is_available():
        subject = f"Backend {gpu_backend!r}" if gpu_backend else f"device={str(device)!r}"
        fix = "Backend 'cpu' needs none." if gpu_backend else "Leave device unset."
        raise BackendUnavailableError(f"{subject} needs a CUDA GPU, and torch finds none on this machine. {fix}")
    if gpu_backend and device.type != "cuda":
        raise ConfigError(f"Backend {gpu_backend!r} needs a CUDA device, but {origin}. Use a GPU, or backend 'cpu'.")
    if device.type == "cuda" and device.index is None:
        own = None if trainer is None else trainer.strategy.root_device
        return own if own is not None and own.type == "cuda" else torch.device("cuda", torch.cuda.current_device())
    return device


def find_worker_cpus(
    workers: int, ranks: LocalRanks, device: torch.device, trainer: Trainer | None
) -> list[tuple[int, ...]]:
    """The CPUs to pin each of this rank's workers to."""
    if not hasattr(os, "sched_setaffinity"):
        raise ConfigError("pin_workers=True needs Linux. Leave it unset on this system.")
    cores = topology.read_cores()
    tasks = limits.tasks_per_node(os.environ)
    # Tasks that a scheduler has bound to cores of their own need not share them with each other.
    bound = tasks > 1 and tasks * sum(len(core.cpus) for core in cores) <= (os.cpu_count() or 1)
    sharing = max(1, ranks.local_ranks // tasks) if bound else ranks.local_ranks
    own = ranks.local_rank % sharing
    nodes: list[int | None] = [None] * sharing
    if device.type == "cuda" and sharing == 1:
        nodes = [_node_of_gpu(device.index)]
    elif device.type == "cuda" and trainer is not None and len(trainer.device_ids) == sharing:
        nodes = [_node_of_gpu(index) for index in trainer.device_ids]
    return topology.place_workers(topology.share_cores(cores, nodes)[own], workers)


def pci_address(index: int) -> str | None:
    """Of a GPU, as sysfs spells it. Older releases of torch do not tell."""
    gpu: Any = torch.cuda.get_device_properties(index)
    if not hasattr(gpu, "pci_bus_id"):
        return None
    return f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"


def _node_of_gpu(index: int) -> int | None:
    address = pci_address(index)
    return None if address is None else topology.node_of_pci_device(address)
