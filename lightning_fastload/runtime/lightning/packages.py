"""Lightning is published twice, as `lightning.pytorch` and `pytorch_lightning`, and neither takes the other's objects.

Whatever inherits from the classes here belongs to both.
"""

import logging
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

import lightning.pytorch as current
import pytorch_lightning as older
from lightning_utilities.core import rank_zero

# Each import sends the messages of both packages to its own logger. Users configure that of the one that they imported.
_FIRST = next(name for name in list(sys.modules) if name in (current.__name__, older.__name__))
rank_zero.log = logging.getLogger(f"{_FIRST}.utilities.rank_zero")

if TYPE_CHECKING:  # To a type checker the twins' methods would conflict.

    class _OlderDataModule: ...

    class _OlderCallback: ...
else:
    _OlderDataModule, _OlderCallback = older.LightningDataModule, older.Callback

TRAINERS = (current.Trainer, older.Trainer)
MODULES = (current.LightningModule, older.LightningModule)
IDLE_PROFILERS = (current.profilers.PassThroughProfiler, older.profilers.PassThroughProfiler)
DATAMODULES = (current.LightningDataModule, older.LightningDataModule)


def package_of(value: object) -> ModuleType:
    """Of a Trainer or a LightningModule. `lightning.pytorch` for anything else."""
    return older if isinstance(value, older.Trainer | older.LightningModule) else current


class _Untouched:
    """A hook as the Trainer's own package has it.

    Lightning compares code to learn whether a hook is overridden, and then passes over the LightningModule's. The
    code of the two packages differs wherever their versions do.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        package = package_of(getattr(instance, "trainer", None))
        return getattr(package.LightningDataModule, self._name).__get__(instance, owner)


class DataModule(current.LightningDataModule, _OlderDataModule):
    on_before_batch_transfer = _Untouched()
    transfer_batch_to_device = _Untouched()
    on_after_batch_transfer = _Untouched()


class Callback(current.Callback, _OlderCallback):
    pass
