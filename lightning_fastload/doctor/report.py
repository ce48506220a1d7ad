"""A machine and what the rules make of it, as text or as JSON."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import groupby

from lightning_fastload.doctor.machine import Gpu, Library, Machine
from lightning_fastload.doctor.rules.backends import BackendVerdict, judge_backends
from lightning_fastload.doctor.rules.findings import findings

FORMAT_VERSION = 1
"""Goes up when a key is removed or changes its meaning."""


def as_json(machine: Machine) -> str:
    facts = asdict(machine)
    del facts["modules"]  # The backends' verdicts say the same.
    backends, found = map(asdict, judge_backends(machine)), map(asdict, findings(machine))
    report = {"version": FORMAT_VERSION, "machine": facts, "backends": list(backends), "findings": list(found)}
    return json.dumps(report, indent=2)


def as_text(machine: Machine, width: int = 120) -> str:
    lines = ["Machine"]
    for title, text in (*_host_rows(machine), *_cuda_rows(machine)):
        lines += _entry(f"  {title:15}", text, None, width)
    explained: dict[str, str] = {}
    for verdicts, (kind, *alike) in _kinds_by_verdicts(machine).items():
        names = f"{', '.join([kind, *alike[:-1]])} and {alike[-1]}" if alike else kind
        lines += ["", f"{names.capitalize()} backends"]
        for each in verdicts:
            title, this = f"  {each.name:10} {'yes' if each.usable else 'no':4}", f"{kind} backend {each.name}"
            if not each.usable and (first := explained.setdefault(each.reason, this)) != this:
                lines.append(f"{title}As for {first}.")
            else:
                lines += _entry(title, each.reason, each.fix, width)
    if found := findings(machine):
        lines += ["", "Findings"]
        for finding in found:
            lines += _entry(f"  {finding.topic.replace('_', ' '):15}", finding.reason, finding.fix, width)
    return "\n".join(lines)


def _kinds_by_verdicts(machine: Machine) -> dict[tuple[BackendVerdict, ...], list[str]]:
    """Kinds that have the same backends share one list."""
    kinds: dict[tuple[BackendVerdict, ...], list[str]] = {}
    for kind, verdicts in groupby(judge_backends(machine), lambda verdict: verdict.kind):
        kinds.setdefault(tuple(replace(each, kind="") for each in verdicts), []).append(kind)
    return kinds


def _entry(title: str, text: str, fix: str | None, width: int) -> list[str]:
    indent = " " * len(title)
    lines = textwrap.wrap(text, max(width, 60), initial_indent=title, subsequent_indent=indent, break_on_hyphens=False)
    return [*lines, f"{indent}$ {fix}"] if fix else lines  # A command stays on one line, to be copied.


def _host_rows(machine: Machine) -> Iterator[tuple[str, str]]:
    host = machine.host
    within = [f"in a {host.container} container"] if host.container else []
    if host.slurm_job:
        within.append("in a SLURM job")
    yield "System", ", ".join([f"{host.system} on {host.architecture}", f"Python {host.python}", *within])
    yield "Cores", f"{host.usable_cores} usable of {host.cores}"
    yield "NUMA nodes", ", ".join(f"node {node} with {cpus} CPUs" for node, cpus in host.numa_nodes.items())
    yield "Memory", _size(host.memory_bytes)
    shm = f"{_size(host.shm_free_bytes or 0)} free of {_size(host.shm_bytes)}" if host.shm_bytes else "no /dev/shm"
    yield "Shared memory", shm
    yield "Open files", f"{host.open_files or 'unlimited'}, hard limit {host.open_files_hard or 'none'}"


def _cuda_rows(machine: Machine) -> Iterator[tuple[str, str]]:
    driver, toolkit, torch, dali, dgl = machine.driver, machine.toolkit, machine.torch, machine.dali, machine.dgl
    if driver.cuda:
        yield "Driver", f"{driver.version or 'version unknown'}, supports CUDA {driver.cuda}"
    else:
        yield "Driver", f"{driver.version}, but no usable libcuda" if driver.version else "not found"
    yield "Toolkit", " in ".join(filter(None, [toolkit.version, toolkit.path])) or "not found"
    built_for = f"CUDA {torch.cuda}" if torch.cuda else f"ROCm {torch.hip}" if torch.hip else "the CPU"
    yield "torch", _library(torch, built_for)
    yield "cuDNN", torch.cudnn or ("broken" if torch.cudnn_error else "not found")
    yield "NCCL", torch.nccl or "not found"
    yield "torchvision", _library(machine.torchvision)
    yield "DALI", _library(dali, f"CUDA {dali.cuda_major}" if dali.cuda_major else None)
    yield "DGL", _library(dgl, "CUDA" if dgl.has_cuda else "the CPU")
    yield "PyAV", _library(machine.pyav)
    if not machine.gpus:
        yield "GPUs", "none"
    for gpu in machine.gpus:
        yield f"GPU {gpu.index}", "; ".join(_gpu_facts(gpu, len(machine.gpus) > 1))


def _library(library: Library, built_for: str | None = None) -> str:
    if library.error:
        return f"{library.version or 'version unknown'}, broken"
    if not library.installed:
        return "not installed"
    return f"{library.version}, built for {built_for}" if built_for else str(library.version)


def _gpu_facts(gpu: Gpu, is_one_of_several: bool) -> Iterator[str]:
    yield f"{gpu.name}, {_size(gpu.memory_bytes)}, compute capability {gpu.capability[0]}.{gpu.capability[1]}"
    if gpu.numa_node is not None:
        yield f"NUMA node {gpu.numa_node}"
    if gpu.peers is not None and is_one_of_several:
        yield f"peer access to {', '.join(map(str, gpu.peers)) or 'none'}"
    if gpu.pinned_gb_per_s is not None:
        yield f"copies at {gpu.pinned_gb_per_s:.1f} GB/s pinned, {gpu.pageable_gb_per_s:.1f} GB/s pageable"


def _size(nbytes: int) -> str:
    return f"{nbytes / (1 << 30):.1f} GiB" if nbytes >= 1 << 30 else f"{nbytes >> 20} MiB"
