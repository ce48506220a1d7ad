"""Why torch cannot use a GPU. Pure functions of a described machine."""

import re

from lightning_fastload.doctor.machine import Gpu, Machine
from lightning_fastload.doctor.rules.advice import Advice, major, newer_driver, other_torch

_NO_DEVICE = 100
_DRIVER_FAULTS = {
    34: Advice("libcuda is the toolkit's stub, which hides the driver's own.", "unset LD_LIBRARY_PATH"),
    802: Advice("The GPUs are waiting for their NVSwitch fabric.", "sudo systemctl start nvidia-fabricmanager"),
    803: Advice("libcuda does not match the kernel module, as after a driver update.", "sudo reboot"),
    804: Advice("This GPU cannot use CUDA's forward-compatibility libraries. Update the driver, or remove them."),
}
_CONTAINER_ACCESS = {
    "docker": Advice("Start it with GPUs; the host needs the NVIDIA Container Toolkit.", "docker run --gpus all IMAGE"),
    "podman": Advice("Start it with GPUs.", "podman run --device nvidia.com/gpu=all IMAGE"),
    "apptainer": Advice("Start it with --nv.", "apptainer exec --nv IMAGE fastload doctor"),
    "kubernetes": Advice("Request nvidia.com/gpu in the pod's resource limits."),
}


def torch_problem(machine: Machine) -> Advice | None:
    torch = machine.torch
    if torch.error:
        return other_torch(machine, f"torch does not work: {torch.error}.")
    return None if torch.installed else other_torch(machine, "torch is not installed.")


def gpu_problem(machine: Machine) -> Advice | None:
    """None if torch has computed on a GPU. That outranks any rule about versions."""
    if machine.working_gpus:
        return None
    if problem := torch_problem(machine):
        return problem
    if not machine.gpus:
        return _why_none_is_seen(machine)
    torch, driver = machine.torch, machine.driver
    if torch.gpu_count:
        return device_problem(machine, machine.gpus[0])
    if not torch.cuda:
        return other_torch(machine, f"torch {torch.version} was built without CUDA.")
    if major(torch.cuda) > major(driver.cuda):
        return other_torch(machine, f"torch is built for CUDA {torch.cuda}, but the driver supports {driver.cuda}.")
    return Advice(f"The driver sees a GPU, but torch cannot start CUDA: {torch.gpu_error or 'it gives no reason'}.")


def device_problem(machine: Machine, gpu: Gpu) -> Advice:
    """For a GPU on which torch failed."""
    if not has_kernels(machine.torch.architectures, gpu.capability):
        capability = ".".join(map(str, gpu.capability))
        return other_torch(machine, f"This torch has no kernels for the {gpu.name} (compute capability {capability}).")
    return Advice(f"torch fails on GPU {gpu.index}: {gpu.error}. See what else is using it.", "nvidia-smi")


def has_kernels(architectures: list[str], capability: tuple[int, int]) -> bool:
    """Machine code runs on later GPUs of the same major version, and PTX on all later ones."""
    found = [match for name in architectures if (match := re.match(r"(sm|compute)_(\d+)(\d)", name))]
    builds = [(match[1] == "compute", (int(match[2]), int(match[3]))) for match in found]
    return not builds or any(built <= capability and (is_ptx or built[0] == capability[0]) for is_ptx, built in builds)


def _why_none_is_seen(machine: Machine) -> Advice:
    host, driver = machine.host, machine.driver
    if driver.error:
        return Advice(f"The NVIDIA driver does not work: {driver.error}.", "nvidia-smi")
    if driver.status in _DRIVER_FAULTS:
        fault = _DRIVER_FAULTS[driver.status]
        if (host.container or host.slurm_job) and (fault.fix or "").startswith("sudo"):
            return Advice(f"{fault.reason} That needs mending on the host, by whoever runs it.")
        return fault
    if driver.status not in (None, 0, _NO_DEVICE):
        return Advice(f"The NVIDIA driver fails to start, with CUDA error {driver.status}.", "nvidia-smi")
    has_hardware = bool(host.nvidia_pci_devices or driver.version)
    if host.container and driver.cuda is None:
        access = _CONTAINER_ACCESS.get(host.container, Advice("Start it with GPUs."))
        seen = "though its host has one" if has_hardware else "and its host may have none"
        return Advice(f"This container has no access to a GPU, {seen}. {access.reason}", access.fix)
    if host.slurm_job:
        return Advice("This SLURM job has no GPU.", "srun --gpus=1 fastload doctor")
    if driver.status == _NO_DEVICE and host.visible_devices is not None:
        return Advice(f"CUDA_VISIBLE_DEVICES={host.visible_devices!r} hides every GPU.", "unset CUDA_VISIBLE_DEVICES")
    if host.container:
        return Advice("This container has the driver but no GPU, or has lost it. Start the container anew.")
    if has_hardware:
        lack = "its driver is not loaded" if driver.version is None else "libcuda is missing or does not find it"
        return newer_driver(machine, f"There is an NVIDIA GPU, but {lack}.", major(machine.torch.cuda) or 12)
    return Advice("This machine has no NVIDIA GPU.")
