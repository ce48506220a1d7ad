"""What slows or endangers a run on any backend. Pure functions of a described machine."""

from collections.abc import Iterator
from dataclasses import dataclass

from lightning_fastload.doctor.machine import Machine
from lightning_fastload.doctor.rules.advice import Advice, major, other_torch
from lightning_fastload.doctor.rules.gpu import device_problem, gpu_problem
from lightning_fastload.doctor.rules.libraries import is_vendor_dali

FEWEST_CORES_PER_GPU = 4
SLOWEST_PINNED_GB_PER_S = 5.0
"""A third of what sixteen lanes of PCIe 3 carry."""
LEAST_SHM_BYTES = 1 << 30
FEWEST_OPEN_FILES = 1024

_MORE_SHM = {
    "docker": "docker run --shm-size=8g IMAGE",
    "podman": "podman run --shm-size=8g IMAGE",
    None: "sudo mount -o remount,size=8G /dev/shm",
}


@dataclass(frozen=True)
class Finding:
    topic: str
    reason: str
    fix: str | None = None


def findings(machine: Machine) -> list[Finding]:
    found = (*_of_gpus(machine), *_of_libraries(machine), *_of_host(machine))
    return [Finding(topic, advice.reason, advice.fix) for topic, advice in found]


def _of_gpus(machine: Machine) -> Iterator[tuple[str, Advice]]:
    if problem := gpu_problem(machine):
        yield "gpu", problem
        return
    working = machine.working_gpus
    for gpu in machine.gpus:
        if gpu.error:
            yield "gpu", device_problem(machine, gpu)
        elif gpu.pinned_gb_per_s is not None and gpu.pinned_gb_per_s < SLOWEST_PINNED_GB_PER_S:
            reason = f"Pinned copies to GPU {gpu.index} reach only {gpu.pinned_gb_per_s:g} GB/s: a slow or busy link."
            yield (
                "copy_rate",
                Advice(reason, "nvidia-smi --query-gpu=pcie.link.gen.max,pcie.link.width.current --format=csv"),
            )
    pairs = [(one, other.index) for one in working for other in working if one.index < other.index]
    if apart := [f"{one.index} and {other}" for one, other in pairs if other not in (one.peers or ())]:
        reason = f"No peer access in {len(apart)} of {len(pairs)} pairs of GPUs, such as {apart[0]}."
        yield "peer_access", Advice(f"{reason} Their gradients pass through host memory.", "nvidia-smi topo -m")


def _of_libraries(machine: Machine) -> Iterator[tuple[str, Advice]]:
    torch, dali, toolkit = machine.torch, machine.dali, machine.toolkit
    if torch.cudnn_error:
        problem = f"cuDNN does not work: {torch.cudnn_error}."
        shadowed = "LD_LIBRARY_PATH" in torch.cudnn_error
        yield "cudnn", Advice(problem, "unset LD_LIBRARY_PATH") if shadowed else other_torch(machine, problem)
    if len(machine.working_gpus) > 1 and not torch.nccl:
        yield "nccl", Advice("This torch has no NCCL, so training on several GPUs needs the slower gloo.")
    if toolkit.version and torch.cuda and major(toolkit.version) != major(torch.cuda):
        reason = f"The toolkit is CUDA {toolkit.version}, and torch is built for {torch.cuda}."
        yield "toolkit", Advice(f"{reason} torch brings its own libraries, but extensions will not compile.")
    if len(dali.packages) > 1:
        yield "dali", Advice(f"{' and '.join(dali.packages)} overwrite each other's files. Keep one, and reinstall it.")
    mixed = dali.cuda_major and torch.cuda and dali.cuda_major != major(torch.cuda)
    if mixed and machine.working_gpus and not dali.gpu_error and not is_vendor_dali(machine):
        reason = f"DALI is built for CUDA {dali.cuda_major}, and torch for {torch.cuda}."
        yield "dali", Advice(f"{reason} They work together here, but load two sets of CUDA libraries.")


def _of_host(machine: Machine) -> Iterator[tuple[str, Advice]]:
    host, gpus = machine.host, len(machine.working_gpus)
    if host.usable_cores < FEWEST_CORES_PER_GPU * gpus:
        reason = f"Usable cores: {host.usable_cores} of {host.cores}, for {gpus} GPU(s). Loading on the CPU will lag."
        if host.slurm_job:
            yield "cores", Advice(reason, f"srun --gpus={gpus} --cpus-per-task={8 * gpus} fastload doctor")
        else:
            yield "cores", Advice(f"{reason} Allow more cores, or use a GPU backend.")
    if far := [gpu for gpu in machine.working_gpus if gpu.numa_node not in (None, *host.numa_nodes)]:
        reason = f"GPU {far[0].index} is on NUMA node {far[0].numa_node}, where this process has no core."
        yield "numa", Advice(f"{reason} Its batches cross between nodes.", "nvidia-smi topo -m")
    if host.shm_free_bytes is not None and host.shm_free_bytes < LEAST_SHM_BYTES:
        reason = f"/dev/shm has {host.shm_free_bytes >> 20} MiB free. The 'pytorch' backends and NCCL need more."
        if host.container == "kubernetes":
            reason += " Mount an emptyDir with medium Memory there."
        yield "shared_memory", Advice(reason, _MORE_SHM.get(host.container))
    if host.open_files is not None and host.open_files < FEWEST_OPEN_FILES:
        reason = f"Only {host.open_files} files may be open. The 'pytorch' backends take one per tensor in flight."
        most = min(host.open_files_hard or 65536, 65536)
        if most > host.open_files:
            yield "open_files", Advice(reason, f"ulimit -n {most}")
        else:
            yield "open_files", Advice(f"{reason} That is the hard limit, which the job's or container's set-up sets.")
