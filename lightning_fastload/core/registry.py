"""Backend names, per kind of data, and the classes behind them.

Another package adds a backend with an entry point in the group `lightning_fastload.<kind>_backends`.
"""

from typing import Any

from lightning_fastload.core.entries import Entries
from lightning_fastload.core.errors import ConfigError

_BUILT_IN = {
    "image": {
        "cpu": "cpu:CpuBackend",
        "dali-cpu": "dali:DaliCpuBackend",
        "dali-gpu": "dali:DaliGpuBackend",
        "torch-gpu": "torch_gpu:TorchGpuBackend",
        "pytorch": "pytorch:PytorchBackend",
        "synthetic": "synthetic:SyntheticBackend",
    },
    "video": {
        "cpu": "cpu:CpuBackend",
        "dali-cpu": "dali:DaliCpuBackend",
        "dali-gpu": "dali:DaliGpuBackend",
    },
    "graph": {
        "cpu": "cpu:CpuBackend",
        "dgl-cpu": "dgl:DglCpuBackend",
        "dgl-gpu": "dgl:DglGpuBackend",
        "dgl-uva": "dgl:DglUvaBackend",
        "torch-gpu": "torch_gpu:TorchGpuBackend",
    },
    "dataset": {
        "cpu": "cpu:CpuBackend",
        "pytorch": "pytorch:PytorchBackend",
    },
}


def backend_names(kind: str) -> list[str]:
    return _backends(kind).names()


def check_backend_name(kind: str, name: object) -> None:
    valid = ["auto", *backend_names(kind)]
    if name not in valid:
        raise ConfigError(f"Unknown {kind} backend {name!r}. Valid backends: {', '.join(valid)}.")


def load_backend(kind: str, name: str) -> Any:
    """Import the class that is registered under `name`."""
    check_backend_name(kind, name)
    return _backends(kind).load(name)


def _backends(kind: str) -> Entries:
    built_in = {name: f"lightning_fastload.{kind}.backends.{target}" for name, target in _BUILT_IN[kind].items()}
    return Entries(f"{kind}_backends", "Backend", built_in)
