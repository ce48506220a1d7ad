"""Why DALI, DGL, torchvision or PyAV cannot do its part. Pure functions of a described machine."""

import re

from lightning_fastload.doctor.machine import Machine
from lightning_fastload.doctor.rules.advice import Advice, is_vendor_build, major, newer_driver, other_torch, release
from lightning_fastload.runtime.dali_import import OLDEST_DALI

_DALI_PACKAGES = {12: "nvidia-dali-cuda120", 13: "nvidia-dali-cuda130"}
_NPP_PACKAGES = {12: "nvidia-npp-cu12", 13: "nvidia-npp"}
_NEWEST_DGL_PYTHON = (3, 12)
_DGL_CUDA_BUILDS: dict[tuple[int, ...], str] = {(2, 5): "torch-2.5/cu124", (2, 6): "torch-2.6/cu124"}


def torchvision_problem(machine: Machine) -> Advice | None:
    library = machine.torchvision
    if library.error:
        return other_torch(machine, f"torchvision does not work beside torch {machine.torch.version}: {library.error}.")
    return None if library.installed else other_torch(machine, "torchvision is not installed.")


def nvjpeg_problem(machine: Machine) -> Advice | None:
    error = machine.torchvision.gpu_error
    package = f"nvidia-nvimgcodec-cu{13 if major(machine.torch.cuda) == 13 else 12}[nvjpeg]"
    return Advice(f"No JPEG decoder works on the GPU: {error}.", f'pip install "{package}"') if error else None


def pyav_problem(machine: Machine) -> Advice | None:
    if machine.pyav.error:
        return Advice(f"PyAV does not work: {machine.pyav.error}.", "pip install --upgrade --force-reinstall av")
    return None if machine.pyav.installed else Advice("PyAV is not installed.", "pip install av")


def dali_problem(machine: Machine) -> Advice | None:
    dali = machine.dali
    if not dali.installed and machine.host.system in ("darwin", "windows"):
        return Advice("DALI exists only for Linux.")
    if not dali.installed:
        if is_vendor_build(machine.torch.version):
            return Advice("DALI is not installed. torch is a vendor's build, so take DALI from the same vendor.")
        return Advice("DALI is not installed.", f"pip install {_dali_package(machine)}")
    if dali.version and release(dali.version) < release(OLDEST_DALI):
        return _other_dali(machine, f"DALI {dali.version} is older than {OLDEST_DALI}.")
    return _other_dali(machine, f"DALI does not work: {dali.error}.") if dali.error else None


def dali_gpu_problem(machine: Machine) -> Advice | None:
    dali, driver = machine.dali, machine.driver
    if not dali.gpu_error:
        return None
    if machine.torch.hip:
        return Advice("DALI needs an NVIDIA GPU.")
    if driver.cuda and (dali.cuda_major or 0) > major(driver.cuda):
        problem = f"DALI is built for CUDA {dali.cuda_major}, but the driver supports {driver.cuda}."
        return _other_dali(machine, problem) if major(driver.cuda) >= 12 else newer_driver(machine, problem, 12)
    problem = f"DALI fails on the GPU: {dali.gpu_error}."
    if "libnpp" in dali.gpu_error.lower() and dali.cuda_major in _NPP_PACKAGES and not is_vendor_dali(machine):
        return Advice(problem, f"pip install {_NPP_PACKAGES[dali.cuda_major]}")
    return _other_dali(machine, problem)


def video_decoder_problem(machine: Machine) -> Advice | None:
    # A vendor's DALI brings its own decoder.
    if machine.driver.video_decoder or is_vendor_dali(machine):
        return None
    problem = "The driver's video decoder, libnvcuvid, is missing."
    if not machine.host.container:
        return Advice(f"{problem} Install the decode package of your driver (libnvidia-decode on Ubuntu).")
    setting = "NVIDIA_DRIVER_CAPABILITIES=compute,utility,video"
    fix = f"docker run --gpus all -e {setting} IMAGE" if machine.host.container == "docker" else None
    return Advice(f"{problem} Start the container with {setting}.", fix)


def dgl_problem(machine: Machine) -> Advice | None:
    dgl, host = machine.dgl, machine.host
    if dgl.installed and not dgl.error:
        return None
    problem = f"DGL does not work: {dgl.error}." if dgl.error else "DGL is not installed."
    if "DGLBACKEND" in problem:
        return Advice(problem, "export DGLBACKEND=pytorch")
    if missing := re.search(r"No module named '(pydantic|pandas|scipy|requests|networkx)'", problem):
        return Advice(problem, f"pip install {missing[1]}")
    if is_vendor_build(dgl.version):
        return Advice(f"{problem} It is a vendor's build: get a fitting one from the same vendor.")
    if release(host.python)[:2] > _NEWEST_DGL_PYTHON:
        return Advice(f"{problem} No release of it runs on Python {host.python}.", "python3.12 -m venv .venv")
    removal = "pip uninstall -y dgl && " if dgl.installed else ""
    return Advice(problem, removal + (_dgl_cuda_command(machine) or 'pip install "dgl>=2.1" pydantic'))


def dgl_gpu_problem(machine: Machine) -> Advice | None:
    dgl = machine.dgl
    if dgl.has_cuda and not dgl.gpu_error:
        return None
    problem = f"DGL {dgl.version} " + (f"fails on the GPU: {dgl.gpu_error}." if dgl.has_cuda else "has no CUDA.")
    if is_vendor_build(dgl.version):
        return Advice(f"{problem} It is a vendor's build: get a fitting one from the same vendor.")
    if command := _dgl_cuda_command(machine):
        return Advice(problem, f"pip uninstall -y dgl && {command}")
    return Advice(f"{problem} There is no CUDA build for this torch and GPU; backend 'torch-gpu' needs none.")


def is_vendor_dali(machine: Machine) -> bool:
    """NVIDIA's wheels have no local version. A vendor's may show it in the module or only in the package."""
    return any("+" in (version or "") for version in (machine.dali.version, *machine.dali.packages.values()))


def _other_dali(machine: Machine, problem: str) -> Advice:
    if is_vendor_dali(machine) or is_vendor_build(machine.torch.version):
        return Advice(f"{problem} It belongs to a vendor's build: get a fitting one from the same vendor.")
    # All of DALI's packages own the same files, so one is not installed over another.
    removal = f"pip uninstall -y {' '.join(machine.dali.packages)} && " if machine.dali.packages else ""
    return Advice(problem, f"{removal}pip install {_dali_package(machine)}")


def _dali_package(machine: Machine) -> str:
    """For torch's major version of CUDA, unless the driver cannot run that."""
    known = [version for version in (major(machine.torch.cuda), major(machine.driver.cuda)) if version]
    return _DALI_PACKAGES[13 if min(known, default=12) >= 13 else 12]


def _dgl_cuda_command(machine: Machine) -> str | None:
    build = _DGL_CUDA_BUILDS.get(release(machine.torch.version)[:2])
    fits = major(machine.torch.cuda) == 12 and machine.host.architecture == "x86_64"
    if build and fits and machine.gpus and all(gpu.capability < (10, 0) for gpu in machine.gpus):
        return f"pip install dgl pydantic -f https://data.dgl.ai/wheels/{build}/repo.html"
    return None
