"""Probes of the driver, of torch and of the GPUs. They run in child processes."""

import ctypes
import statistics
import sys
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from lightning_fastload.doctor.probes.isolation import Facts, describe
from lightning_fastload.doctor.probes.libraries import locate
from lightning_fastload.runtime.host.topology import node_of_pci_device

_CAPABILITY_ATTRIBUTES = (75, 76)
_COPY_BYTES = 64 << 20
_COPIES = 7


def driver() -> Iterator[Facts]:
    """Asks libcuda itself, which also answers where torch has no CUDA or one that is too new."""
    cuda = _load("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    if cuda is None:
        return
    version = _integer(cuda.cuDriverGetVersion)
    yield {"cuda": f"{version // 1000}.{version % 1000 // 10}" if version else None}
    yield {"status": (status := cuda.cuInit(0))}
    if status == 0:
        yield {"gpus": [_gpu_of_driver(cuda, index) for index in range(_integer(cuda.cuDeviceGetCount))]}
    yield {"video_decoder": _load("libnvcuvid.so.1") is not None}


def torch_build() -> Iterator[Facts]:
    yield (found := locate("torch"))
    if not found["installed"]:
        return
    import torch

    yield {"version": str(torch.__version__), "cuda": torch.version.cuda, "hip": torch.version.hip}
    if torch.distributed.is_available() and torch.distributed.is_nccl_available():
        yield {"nccl": ".".join(map(str, torch.cuda.nccl.version()))}


def cudnn_release(number: int | None) -> str | None:
    if not number:
        return None
    major, rest = divmod(number, 10_000 if number >= 90_000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def torch_cuda() -> Iterator[Facts]:
    """Apart from `torch_build`, so that a driver which hangs does not count against torch."""
    import torch

    if torch.version.cuda:
        yield {"architectures": torch.cuda.get_arch_list()}
        try:
            yield {"cudnn": cudnn_release(torch.backends.cudnn.version())}
        except RuntimeError as error:
            yield {"cudnn_error": describe(error)}
    if torch.cuda.is_available():
        yield {"gpus": [_gpu_of_torch(torch, index) for index in range(torch.cuda.device_count())]}


def copy_rate(source: Any, device: Any) -> float:
    """Gigabytes per second from a host tensor to `device`: the median of several copies, after one to warm up."""
    import torch

    target, seconds = torch.empty_like(source, device=device), []
    for _ in range(_COPIES + 1):
        start = perf_counter()
        target.copy_(source)  # Without non_blocking, this returns when the copy has finished.
        seconds.append(perf_counter() - start)
    return round(source.nbytes / statistics.median(seconds[1:]) / 1e9, 2)


def _gpu_of_torch(torch: Any, index: int) -> Facts:
    found, device = torch.cuda.get_device_properties(index), torch.device("cuda", index)
    others = (other for other in range(torch.cuda.device_count()) if other != index)
    gpu = {"index": index, "name": found.name, "capability": (found.major, found.minor)}
    gpu["memory_bytes"] = found.total_memory
    try:
        gpu["peers"] = [other for other in others if torch.cuda.can_device_access_peer(index, other)]
        torch.ones(8, device=device).sum().item()
        pageable = torch.ones(_COPY_BYTES, dtype=torch.uint8)
        with torch.cuda.device(device):
            gpu["pageable_gb_per_s"] = copy_rate(pageable, device)
            gpu["pinned_gb_per_s"] = copy_rate(pageable.pin_memory(), device)
    except RuntimeError as error:
        gpu["error"] = describe(error)
    return gpu


def _gpu_of_driver(cuda: ctypes.CDLL, index: int) -> Facts:
    device, memory = _integer(cuda.cuDeviceGet, index), ctypes.c_size_t()
    cuda.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    return {
        "index": index,
        "name": _string(cuda.cuDeviceGetName, device),
        "capability": [_integer(cuda.cuDeviceGetAttribute, which, device) for which in _CAPABILITY_ATTRIBUTES],
        "memory_bytes": memory.value,
        "numa_node": node_of_pci_device(_string(cuda.cuDeviceGetPCIBusId, device).lower()),
    }


def _load(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def _integer(function: Any, *arguments: int) -> int:
    result = ctypes.c_int()
    function(ctypes.byref(result), *arguments)
    return result.value


def _string(function: Any, device: int) -> str:
    result = ctypes.create_string_buffer(256)
    function(result, len(result), device)
    return result.value.decode(errors="replace")
