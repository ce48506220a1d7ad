"""Described machines. All figures here are made up."""

from dataclasses import replace

from lightning_fastload.core.registry import KINDS
from lightning_fastload.doctor.machine import (
    Dali,
    Dgl,
    Driver,
    Gpu,
    Host,
    Library,
    Machine,
    Toolkit,
    Torch,
)
from lightning_fastload.doctor.probes.backends import declared_backends
from lightning_fastload.doctor.rules.backends import judge_backends

GIB = 1 << 30
A100 = Gpu(0, "A100", (8, 0), 80 * GIB, numa_node=0, peers=[1], pinned_gb_per_s=24.0, pageable_gb_per_s=9.5)
SERVER = Machine(
    host=Host("ubuntu", "x86_64", "3.12.3", 64, 64, {0: 32, 1: 32}, 512 * GIB, 256 * GIB, 256 * GIB, 4096, 524288),
    driver=Driver("550.90.07", "12.4", 0, video_decoder=True),
    toolkit=Toolkit("12.4", "/usr/local/cuda"),
    gpus=[A100, replace(A100, index=1, numa_node=1, peers=[0])],
    torch=Torch(True, "2.6.0+cu124", cuda="12.4", architectures=["sm_80"], cudnn="9.1.0", nccl="2.21.5", gpu_count=2),
    torchvision=Library(True, "0.21.0+cu124"),
    dali=Dali(True, "2.4.0", cuda_major=12, packages={"nvidia-dali-cuda120": "2.4.0"}),
    dgl=Dgl(True, "2.5.0+cu124", has_cuda=True, tensor_adapter=True),
    pyav=Library(True, "18.1.1"),
    modules=[module for kind in KINDS.built_in for module in declared_backends(kind)],
)


def changed(machine, **parts):
    """A dict changes some fields of a part; anything else replaces it."""
    for name, value in parts.items():
        value = replace(getattr(machine, name), **value) if isinstance(value, dict) else value
        machine = replace(machine, **{name: value})
    return machine


def verdicts(machine):
    return {f"{verdict.kind}/{verdict.name}": verdict for verdict in judge_backends(machine)}


def of_images(*backends):
    """Masks and boxes have the backends of images."""
    return {f"{kind}/{name}" for kind in ("image", "segmentation", "detection") for name in backends}


def unusable(machine):
    return {name for name, verdict in verdicts(machine).items() if not verdict.usable}


LAPTOP = changed(SERVER, gpus=[], driver=Driver(), toolkit=Toolkit(), torch={"gpu_count": 0})
SHORT_OF_FILES = changed(SERVER, host={"open_files": 256})


def probe_here(probe, *arguments):
    """For probes that cannot crash. A process of their own would only import torch once more."""
    return {name: fact for facts in probe(*arguments) for name, fact in facts.items()}
