"""What the operating system tells about this machine, without loading any library."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from lightning_fastload.doctor.machine import Host, Toolkit
from lightning_fastload.runtime.host import limits, topology

_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
# In this order, because Apptainer and Kubernetes run images that were made by Docker.
_CONTAINER_VARIABLES = {
    "APPTAINER_CONTAINER": "apptainer",
    "SINGULARITY_CONTAINER": "apptainer",
    "KUBERNETES_SERVICE_HOST": "kubernetes",
}
_CONTAINER_FILES = {"run/.containerenv": "podman", ".dockerenv": "docker"}


def read_host(root: Path = Path("/"), environ: Mapping[str, str] = os.environ) -> Host:
    nodes = Counter(core.node for core in topology.read_cores(root=root) for _ in core.cpus)
    distribution = re.search(r'^ID="?(\w+)', _text(root / "etc/os-release"), re.MULTILINE)
    shm = shutil.disk_usage(root / "dev/shm") if (root / "dev/shm").is_dir() else None
    open_files, open_files_hard = _open_file_limits()
    return Host(
        system=distribution[1] if distribution else platform.system().lower(),
        architecture=platform.machine(),
        python=platform.python_version(),
        cores=os.cpu_count() or 1,
        usable_cores=limits.usable_cores(),
        numa_nodes=dict(nodes),
        memory_bytes=int(min(psutil.virtual_memory().total, limits.cgroup_memory(root))),
        shm_bytes=shm.total if shm else None,
        shm_free_bytes=shm.free if shm else None,
        open_files=open_files,
        open_files_hard=open_files_hard,
        container=_container(root, environ),
        slurm_job="SLURM_JOB_ID" in environ,
        nvidia_pci_devices=sum(
            _text(device / "vendor").strip() == _NVIDIA_VENDOR and _text(device / "class").startswith(_DISPLAY_CLASS)
            for device in root.glob("sys/bus/pci/devices/*")
        ),
        visible_devices=environ.get("CUDA_VISIBLE_DEVICES"),
    )


def read_driver_version(root: Path = Path("/")) -> str | None:
    match = re.search(r"^NVRM.*? (\d+\.\d+(\.\d+)?) ", _text(root / "proc/driver/nvidia/version"))
    return match[1] if match else None


def read_toolkit(root: Path = Path("/"), environ: Mapping[str, str] = os.environ) -> Toolkit:
    """The toolkit that building an extension would use."""
    nvcc = shutil.which("nvcc", path=environ.get("PATH", ""))
    homes = [environ.get("CUDA_HOME"), environ.get("CUDA_PATH"), nvcc and Path(nvcc).resolve().parent.parent]
    for home in map(Path, filter(None, [*homes, root / "usr/local/cuda"])):
        with suppress(OSError, subprocess.SubprocessError):
            banner = subprocess.run([home / "bin/nvcc", "--version"], capture_output=True, timeout=20).stdout
            if match := re.search(rb"release (\d+\.\d+)", banner):
                return Toolkit(match[1].decode(), str(home))
        with suppress(ValueError, LookupError, TypeError):
            return Toolkit(str(json.loads(_text(home / "version.json"))["cuda"]["version"]), str(home))
    # NVIDIA's runtime images have the libraries, but neither the compiler nor that file.
    return Toolkit(environ.get("CUDA_VERSION"))


def _container(root: Path, environ: Mapping[str, str]) -> str | None:
    kinds = [kind for name, kind in _CONTAINER_VARIABLES.items() if name in environ]
    kinds += [kind for name, kind in _CONTAINER_FILES.items() if os.path.exists(root / name)]
    return kinds[0] if kinds else environ.get("container")


def _open_file_limits() -> tuple[int | None, int | None]:
    if sys.platform == "win32":
        return None, None
    import resource

    soft, hard = (
        None if most == resource.RLIM_INFINITY else most for most in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    return soft, hard


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
