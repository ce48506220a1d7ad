"""What the rules share: their result, versions, and the commands that several of them give."""

import re
from dataclasses import dataclass

from lightning_fastload.doctor.machine import Machine

OLDEST_DRIVER = {12: 525, 13: 580}
"""For each major version of CUDA. Any minor version runs on it."""

_TURING, _BLACKWELL = (7, 5), (10, 0)
_OFFICIAL_BUILD = re.compile(r"cpu|cu\d+|rocm[\d.]+|xpu")


@dataclass(frozen=True)
class Advice:
    reason: str
    fix: str | None = None
    """A shell command, where there is one."""


def release(version: str | None) -> tuple[int, ...]:
    match = re.match(r"\d+(\.\d+)*", version or "")
    return tuple(map(int, match[0].split("."))) if match else ()


def major(version: str | None) -> int:
    return (*release(version), 0)[0]


def is_vendor_build(version: str | None) -> bool:
    """Such a build is made for its vendor's hardware or image, and a public wheel must not replace it."""
    local = (version or "").partition("+")[2]
    return bool(local) and not _OFFICIAL_BUILD.fullmatch(local)


def other_torch(machine: Machine, problem: str) -> Advice:
    """For a torch that does not suit the driver or the GPUs."""
    if is_vendor_build(machine.torch.version) or machine.torch.hip:
        return Advice(f"{problem} It is a vendor's build: get a fitting one from the same vendor.")
    driver, capabilities = release(machine.driver.cuda), [gpu.capability for gpu in machine.gpus]
    if driver and driver[0] < 12:
        return newer_driver(machine, problem, 12)
    if not driver:
        index = ""
    elif driver[0] >= 13 and min(capabilities, default=_TURING) >= _TURING:
        index = "cu130"
    else:
        index = "cu128" if max(capabilities, default=_TURING) >= _BLACKWELL else "cu126"
    source = index and f" --index-url https://download.pytorch.org/whl/{index}"
    return Advice(problem, f"pip uninstall -y torch torchvision && pip install torch torchvision{source}")


def newer_driver(machine: Machine, problem: str, cuda_major: int) -> Advice:
    host = machine.host
    wanted = f"NVIDIA driver {OLDEST_DRIVER[cuda_major]} or newer" if cuda_major in OLDEST_DRIVER else "a newer driver"
    if host.container or host.slurm_job:
        return Advice(f"{problem} The host needs {wanted}.")
    fix = "sudo ubuntu-drivers install" if host.system == "ubuntu" else None
    return Advice(f"{problem} Install {wanted}, and restart the machine.", fix)
