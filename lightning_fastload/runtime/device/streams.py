"""Working on a CUDA stream from any thread."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def current_stream(device: torch.device) -> torch.cuda.Stream | None:
    return torch.cuda.current_stream(device) if device.type == "cuda" else None


@contextmanager
def on_stream(stream: torch.cuda.Stream | None) -> Iterator[None]:
    if stream is None:
        yield
        return
    # Leaving `torch.cuda.stream` alone would select the thread's earlier device, and so open a context on GPU 0.
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        yield


def wait_for(stream: torch.cuda.Stream | None) -> None:
    """Let this thread sleep until the stream has done what it has been given so far."""
    if stream is not None:
        done = torch.cuda.Event(blocking=True)
        done.record(stream)
        done.synchronize()
