"""What another package needs to add a backend, a source format or a kind of data. docs/extending.md shows how."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_fastload.core.errors import (
    BackendUnavailableError,
    BadFileError,
    ConfigError,
    DataError,
    FastloadError,
    FastloadWarning,
)
from lightning_fastload.core.keys import normals, uniforms
from lightning_fastload.core.kind import BackendEntry, CheckResult, Kind
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.core.spans import MAIN_LANE
from lightning_fastload.runtime.job import Job, Producer, produce

if TYPE_CHECKING:
    from lightning_fastload.runtime.backend import Backend, Produced
    from lightning_fastload.runtime.batch import Batch
    from lightning_fastload.runtime.executors.once import produce_all
    from lightning_fastload.runtime.executors.processes import in_processes
    from lightning_fastload.runtime.executors.stage import Stage
    from lightning_fastload.runtime.executors.threads import in_threads
    from lightning_fastload.runtime.lightning.datamodule import BaseDataModule
    from lightning_fastload.runtime.settings import Settings
    from lightning_fastload.sources.files import Files
    from lightning_fastload.sources.formats.base import Source, SourceFormat
    from lightning_fastload.sources.open import open_catalog
    from lightning_fastload.sources.part import Part
    from lightning_fastload.tables.labels import Labels

# Resolved on first use: every worker process imports a package's producer, and must not pay for torch.
_MODULES = {
    "Backend": "runtime.backend",
    "BaseDataModule": "runtime.lightning.datamodule",
    "Batch": "runtime.batch",
    "Files": "sources.files",
    "Labels": "tables.labels",
    "Part": "sources.part",
    "Produced": "runtime.backend",
    "Settings": "runtime.settings",
    "Source": "sources.formats.base",
    "SourceFormat": "sources.formats.base",
    "Stage": "runtime.executors.stage",
    "in_processes": "runtime.executors.processes",
    "in_threads": "runtime.executors.threads",
    "open_catalog": "sources.open",
    "produce_all": "runtime.executors.once",
}

__all__ = [
    "MAIN_LANE",
    "Backend",
    "BackendEntry",
    "BackendUnavailableError",
    "BadFileError",
    "BaseDataModule",
    "Batch",
    "CheckResult",
    "ConfigError",
    "DataError",
    "FastloadError",
    "FastloadWarning",
    "Files",
    "Job",
    "Kind",
    "Labels",
    "Part",
    "PlannedBatch",
    "Produced",
    "Producer",
    "Settings",
    "Source",
    "SourceFormat",
    "Stage",
    "in_processes",
    "in_threads",
    "normals",
    "open_catalog",
    "produce",
    "produce_all",
    "uniforms",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__package__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
