"""Page-locking memory that workers already write to, so that batches need no staging copy."""

import torch

from lightning_fastload.core.errors import BackendUnavailableError
from lightning_fastload.runtime.workers.memory.arena import Memory


def pin_in_place(memory: Memory, device: torch.device) -> None:
    """Register `memory` with CUDA for as long as it lives."""
    runtime = torch.cuda.cudart()
    with torch.cuda.device(device):
        status = runtime.cudaHostRegister(memory.address, memory.nbytes, 0)
    if int(status) != 0:
        raise BackendUnavailableError(
            f"CUDA could not pin a batch buffer of {memory.nbytes:,} bytes: {runtime.cudaGetErrorString(status)}. "
            "Lower prefetch_batches, or set pin_memory=False."
        )
    memory.on_release(_unpin, memory.address, device)


def _unpin(address: int, device: torch.device) -> None:
    with torch.cuda.device(device):
        torch.cuda.cudart().cudaHostUnregister(address)
