"""Which CPUs belong together, and which of them each worker is pinned to."""

import os
from collections.abc import Collection, Sequence
from itertools import cycle, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from lightning_fastload.runtime.host.limits import allowed_cpus


class Core(NamedTuple):
    """A physical core."""

    node: int
    """Its NUMA node."""
    cpus: tuple[int, ...]
    """Its hardware threads."""


def read_cores(allowed: Collection[int] | None = None, root: Path = Path("/")) -> list[Core]:
    """The cores behind the `allowed` CPUs, by default those of this process, sorted by node."""
    threads: dict[tuple[int, str], list[int]] = {}
    for cpu in sorted(allowed_cpus() if allowed is None else allowed):
        folder = root / f"sys/devices/system/cpu/cpu{cpu}"
        node = next((int(link.name[4:]) for link in folder.glob("node[0-9]*")), 0)
        siblings = _text(folder / "topology/thread_siblings_list") or str(cpu)
        threads.setdefault((node, siblings), []).append(cpu)
    return sorted(Core(node, tuple(cpus)) for (node, _), cpus in threads.items())


def node_of_pci_device(address: str, root: Path = Path("/")) -> int | None:
    text = _text(root / "sys/bus/pci/devices" / address / "numa_node")
    return int(text) if text.isdigit() else None


def share_cores(cores: Sequence[Core], device_nodes: Sequence[int | None]) -> list[list[Core]]:
    """An equal share per rank, nearest to its device first. `device_nodes` has each rank's node, where known."""
    if len(cores) < len(device_nodes):
        return [[core] for core in islice(cycle(cores), len(device_nodes))]
    size, left = len(cores) // len(device_nodes), list(cores)
    shares = []
    for rank, node in enumerate(device_nodes):
        near = [core for core in left if core.node == node]
        shares.append(near[: min(size, -(-len(near) // device_nodes[rank:].count(node)))])
        left = [core for core in left if core not in shares[-1]]
    for share in shares:
        missing = size - len(share)
        share += left[:missing]
        del left[:missing]
    return shares


def place_workers(share: Sequence[Core], workers: int) -> list[tuple[int, ...]]:
    """Each worker's CPUs: a core each while they last, then second threads. The trainer's core is taken last."""
    trainer, *others = share
    by_thread = [cpu for layer in zip_longest(*(core.cpus for core in others)) for cpu in layer if cpu is not None]
    return [(cpu,) for cpu in islice(cycle([*by_thread, *reversed(trainer.cpus)]), workers)]


def pin_worker(cpus: Sequence[tuple[int, ...]], worker: int, workers: int) -> None:
    """Keep the calling thread, and those that it starts, on its share of the workers' CPUs."""
    if cpus:
        first = worker % len(cpus)  # A stage may have more threads than `num_workers`.
        os.sched_setaffinity(0, {cpu for place in cpus[first::workers] for cpu in place})


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
