"""Backend names, per kind of data, and the classes behind them.

Another package adds a backend with an entry point in the group `lightning_fastload.<kind>_backends`.
"""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from lightning_fastload.core.errors import BackendUnavailableError, ConfigError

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
    return list(_entries(kind))


def check_backend_name(kind: str, name: object) -> None:
    valid = ["auto", *backend_names(kind)]
    if name not in valid:
        raise ConfigError(f"Unknown {kind} backend {name!r}. Valid backends: {', '.join(valid)}.")


def load_backend(kind: str, name: str) -> Any:
    """Import the class that is registered under `name`."""
    check_backend_name(kind, name)
    entry = _entries(kind)[name]
    try:
        return entry.load()
    except ImportError as error:
        raise BackendUnavailableError(f"Backend {name!r} ({entry.value}) cannot be imported: {error}") from error


def _entries(kind: str) -> dict[str, EntryPoint]:
    group = f"lightning_fastload.{kind}_backends"
    entries = {
        name: EntryPoint(name, f"lightning_fastload.{kind}.backends.{target}", group)
        for name, target in _BUILT_IN[kind].items()
    }
    for entry in entry_points(group=group):
        entries.setdefault(entry.name, entry)
    return entries
