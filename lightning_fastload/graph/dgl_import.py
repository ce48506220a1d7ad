"""Importing DGL beside a torch that is newer than it."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

import torch

from lightning_fastload.core.errors import BackendUnavailableError, ConfigError

CUDA_BUILDS = "https://www.dgl.ai/pages/start.html"

_GRAPHBOLT = "dgl.graphbolt"
_WORKING_VERSIONS = (
    "DGL 2.1.0 from PyPI works on the CPU with Python 3.10 to 3.12 and any torch from 2.5 on: pip install "
    f'"lightning-fastload[dgl]". PyPI has none for Python 3.13. CUDA builds come from {CUDA_BUILDS}, each for one '
    'torch version. Backend "cpu" with batch_format="pyg" needs no DGL.'
)


def import_dgl() -> ModuleType:
    """Return the `dgl` module. Afterwards `import dgl` and `import dgl.nn` work too, in this process.

    DGL's GraphBolt part loads only beside the torch that it was built for, and takes the rest of DGL down with it.
    If, and only if, that happens, GraphBolt is left out. No file is changed.

    Raises:
        BackendUnavailableError: DGL is missing, too old or broken. The message says which versions work.
    """
    if sys.modules.get("dgl") is not None:
        return _checked(sys.modules["dgl"])
    if importlib.util.find_spec("dgl") is None:
        raise BackendUnavailableError(f"DGL is not installed. {_WORKING_VERSIONS}")
    # Unless told, DGL writes its choice of framework into the home folder, and fails where it cannot.
    unset = "DGLBACKEND" not in os.environ
    os.environ.setdefault("DGLBACKEND", "pytorch")
    try:
        return _checked(_import())
    finally:
        if unset:
            del os.environ["DGLBACKEND"]


def require_cuda(dgl: ModuleType, backend: str, side_stream: bool) -> None:
    """Refuse a DGL that cannot have graphs on a GPU, or not on the loader's stream."""
    if backend in ("dgl-gpu", "dgl-uva"):
        instead = 'backend="cpu" or "dgl-cpu" with batch_format="pyg"'
    else:
        instead = 'batch_format="pyg"'
    if "device_api.cuda" not in dgl.list_global_func_names():
        raise BackendUnavailableError(
            f"DGL {dgl.__version__} was built without CUDA, so backend {backend!r} cannot put its blocks on a GPU. "
            f"Use {instead}, which sends plain tensors, or install a CUDA build for your torch from {CUDA_BUILDS} "
            "(PyPI has CPU builds only)."
        )
    if side_stream and not dgl._ffi.base.is_tensor_adaptor_enabled():
        raise ConfigError(
            f"DGL {dgl.__version__} has no tensor adapter for torch {torch.__version__}, so it ignores CUDA streams "
            f"and cannot honour side_stream=True. Set side_stream=False, use {instead}, or install the build for "
            f"your torch from {CUDA_BUILDS}."
        )


class DglFirst:
    """Imports DGL when it is unpickled, so that DGL's objects later in the same pickle load in a fresh process."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _imported, ()


def _imported() -> DglFirst:
    import_dgl()
    return DglFirst()


class _LeftOut(ModuleType):
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"{_GRAPHBOLT}.{name} is left out: this DGL's GraphBolt does not load beside torch {torch.__version__}."
        )


class _ForgivingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        try:
            super().exec_module(module)
        except Exception:
            for name in [name for name in sys.modules if name.startswith(f"{_GRAPHBOLT}.")]:
                del sys.modules[name]
            sys.modules[_GRAPHBOLT] = _LeftOut(_GRAPHBOLT)


class _GraphboltFinder(MetaPathFinder):
    """Catches GraphBolt's failure where it happens. DGL cannot be imported twice: its C extension keeps the first."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _GRAPHBOLT else None
        if spec is not None and spec.origin:
            spec.loader = _ForgivingLoader(name, spec.origin)
        return spec


def _import() -> ModuleType:
    sys.meta_path.insert(0, finder := _GraphboltFinder())
    try:
        dgl = importlib.import_module("dgl")
    except Exception as error:
        raise BackendUnavailableError(
            f"DGL cannot be imported beside torch {torch.__version__} on Python {sys.version.split()[0]} "
            f"({type(error).__name__}: {error}). {_WORKING_VERSIONS}"
        ) from error
    finally:
        sys.meta_path.remove(finder)
    # Submodules that an earlier, failed `import dgl` loaded are still bound to the package that it dropped.
    for name, module in list(sys.modules.items()):
        package, _, child = name.rpartition(".")
        if package == "dgl" and not hasattr(dgl, child):
            setattr(dgl, child, module)
    return dgl


def _checked(dgl: Any) -> ModuleType:
    version = getattr(dgl, "__version__", "of an unknown version")
    if not hasattr(dgl, "dataloading") or not hasattr(getattr(dgl, "DGLGraph", None), "adj_tensors"):
        raise BackendUnavailableError(f"DGL {version} ({dgl.__file__}) is too old. {_WORKING_VERSIONS}")
    if dgl.backend.backend_name != "pytorch":
        raise BackendUnavailableError(f"DGL is set up for {dgl.backend.backend_name}. Set DGLBACKEND=pytorch.")
    return dgl
