"""What a fork would inherit from the training process, and a fresh interpreter has to be told."""

import multiprocessing
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pkgutil import resolve_name
from types import ModuleType
from typing import NamedTuple

from lightning_fastload.runtime.user_code.reach import is_users

_ONE_THREAD = ("OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR", "RAYON")
_FORCED = {f"{library}_NUM_THREADS": "1" for library in _ONE_THREAD} | {"OPENCV_FOR_THREADS_NUM": "1"}
_DEFAULTS = {
    # By default glibc hands each image's memory back to the kernel, and faults it in again for the next image.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    # Otherwise `torch.cuda.is_available()` in a module of the user's would keep its forks from using CUDA.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    # The workers of all stages of a run then agree on hashes and on the order of sets.
    "PYTHONHASHSEED": str(hash("lightning_fastload") % (1 << 32)),
}


def worker_environment() -> dict[str, str]:
    return _DEFAULTS | dict(os.environ) | _FORCED


class Surroundings(NamedTuple):
    environment: dict[str, str]
    folder: str | None
    path: list[str]
    argv: list[str]
    authkey: bytes
    """Lets the proxies of a `multiprocessing.Manager` connect."""
    files: dict[str, str]
    """Of the user's modules. Some were loaded by their file, and cannot be found by their name."""
    importers: dict[str, str]
    """For modules that a plain import cannot load, the function that has."""

    @classmethod
    def here(cls) -> "Surroundings":
        folder = None
        with suppress(FileNotFoundError):
            folder = os.getcwd()
        names = [name for name in list(sys.modules) if name != "__main__" and is_users(name)]
        repaired = type(sys.modules.get("dgl.graphbolt")).__module__.startswith("lightning_fastload.")
        return cls(
            worker_environment(),
            folder,
            list(map(str, sys.path)),
            list(map(str, sys.argv)),
            bytes(multiprocessing.current_process().authkey),
            {name: str(sys.modules[name].__file__) for name in names},
            {"dgl": "lightning_fastload:import_dgl"} if repaired else {},
        )

    def adopt(self) -> None:
        for name in _adopted_names - self.environment.keys():
            os.environ.pop(name, None)
        os.environ.update(self.environment)
        _adopted_names.update(self.environment)
        with suppress(OSError, TypeError):
            os.chdir(self.folder)  # type: ignore[arg-type]
        sys.path[:] = dict.fromkeys([*self.path, *sys.path])
        sys.argv[:] = self.argv
        multiprocessing.current_process().authkey = self.authkey
        _by_file.files |= self.files
        _by_function.importers |= {name: each for name, each in self.importers.items() if name not in sys.modules}
        if _by_file not in sys.meta_path:
            sys.meta_path[:] = [_by_function, *sys.meta_path, _by_file]


class _ByFile(MetaPathFinder):
    def __init__(self) -> None:
        self.files: dict[str, str] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self.files[name]) if name in self.files else None


class _ByFunction(MetaPathFinder, Loader):
    """Waits for the first import, so that only those pay for the library who use it."""

    def __init__(self) -> None:
        self.importers: dict[str, str] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self.importers else None

    def exec_module(self, module: ModuleType) -> None:
        del sys.modules[module.__name__]  # The import system returns whatever is there afterwards.
        resolve_name(self.importers.pop(module.__name__))()


_adopted_names: set[str] = set()
_by_file, _by_function = _ByFile(), _ByFunction()
