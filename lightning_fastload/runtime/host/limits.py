"""How many cores and how much memory this rank may really use."""

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import psutil

MOST_AUTO_WORKERS = 32

_MOST_BLOCKED_WORKERS_PER_CORE, _MOST_BLOCKED_WORKERS = 16, 128


def allowed_cpus() -> Collection[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)


def usable_cores(local_ranks: int = 1) -> int:
    """This rank's share of the cores, given how many ranks run on its node."""
    return share_of_cores(os.cpu_count() or 1, len(allowed_cpus()), cgroup_cores(), os.environ, local_ranks)


def share_of_cores(machine: int, affinity: int, quota: float, environ: Mapping[str, str], local_ranks: int) -> int:
    ranks_per_task = max(1, local_ranks / tasks_per_node(environ))
    per_node = min(machine, quota, _leading_number(environ, "SLURM_CPUS_ON_NODE") or math.inf)
    per_task = min(affinity, _leading_number(environ, "SLURM_CPUS_PER_TASK") or math.inf)
    return max(1, round(min(per_node / local_ranks, per_task / ranks_per_task) - 0.01))


def tasks_per_node(environ: Mapping[str, str]) -> int:
    """A scheduler's task has its own affinity and grant, which the ranks that it starts (as torchrun does) share."""
    return _leading_number(environ, "SLURM_STEP_TASKS_PER_NODE", "OMPI_COMM_WORLD_LOCAL_SIZE") or 1


def auto_workers(cores: int) -> int:
    """One worker per core. The trainer gets a core of its own once that costs at most a fifth of them."""
    return min(cores if cores <= 4 else cores - 1, MOST_AUTO_WORKERS)


def most_workers(cores: int) -> int:
    """Workers that are blocked on storage need no core, but each needs memory and descriptors."""
    return min(_MOST_BLOCKED_WORKERS_PER_CORE * cores, max(cores, _MOST_BLOCKED_WORKERS))


def buffer_budget(local_ranks: int = 1) -> int:
    """The bytes that all loaders of a rank may hold in batches."""
    return int(min(psutil.virtual_memory().total, cgroup_memory()) / 8 / local_ranks)


def cgroup_cores(root: Path = Path("/")) -> float:
    """The tightest CPU quota on this process, in cores; infinite without one."""
    return tightest_cpu_quota(root)[0]


def tightest_cpu_quota(root: Path = Path("/")) -> tuple[float, Path | None]:
    """In cores, and the control group that has it."""
    tightest: tuple[float, Path | None] = math.inf, None
    for folder in _cgroup_folders(root, "cpu"):
        fields = _fields(folder / "cpu.max") or _fields(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
        if len(fields) == 2 and fields[0].isdigit() and (cores := int(fields[0]) / int(fields[1])) < tightest[0]:
            tightest = cores, folder
    return tightest


def cgroup_memory(root: Path = Path("/")) -> float:
    """The tightest memory limit on this process, in bytes; infinite without one."""
    limits = [math.inf]
    for folder in _cgroup_folders(root, "memory"):
        limits += [int(f) for f in _fields(folder / "memory.max", folder / "memory.limit_in_bytes") if f.isdigit()]
    return min(limits)


def free_memory(root: Path = Path("/")) -> int:
    """The bytes that this process can still take, on the machine and under its limits. Cached files give way."""
    free = [psutil.virtual_memory().available]
    for folder in _cgroup_folders(root, "memory"):
        fields = _fields(folder / "memory.max", folder / "memory.current")
        fields = fields or _fields(folder / "memory.limit_in_bytes", folder / "memory.usage_in_bytes")
        if len(fields) == 2 and fields[0].isdigit():
            lines = _fields(folder / "memory.stat")
            counts = dict(zip(lines[::2], lines[1::2], strict=False))
            cached = (counts.get(f"total_{name}", counts.get(name, 0)) for name in ("active_file", "inactive_file"))
            free.append(int(fields[0]) - int(fields[1]) + sum(map(int, cached)))
    return max(min(free), 0)


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """This process's control group and its ancestors, in either version of the hierarchy."""
    for line in _fields(root / "proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / folder


def _fields(*files: Path) -> list[str]:
    fields = []
    for file in files:
        try:
            fields += file.read_text().split()
        except OSError:
            continue
    return fields


def _leading_number(environ: Mapping[str, str], *names: str) -> int | None:
    for name in names:
        if match := re.match(r"\d+", environ.get(name, "")):
            return int(match[0])
    return None
