"""The one place where `tune` asks for batches, by which its stacks tell the loader from the step."""

from collections.abc import Generator
from itertools import count
from typing import Any

from lightning_fastload.core.errors import DataError
from lightning_fastload.runtime.lightning.datamodule import BaseDataModule
from lightning_fastload.runtime.loader import Loader


def parts_of(loader: Any) -> list[Any]:
    """Those of a CombinedLoader, or the loader itself."""
    return list(getattr(loader, "flattened", [loader]))


def step_times_of(data: BaseDataModule) -> dict[str, float]:
    """It loads samples too, so a user's step may hang in it."""
    return data.time_steps()


def endless(loader: Any) -> Generator[Any, None, None]:
    for epoch in count(loader.state_dict()["epoch"] if isinstance(loader, Loader) else 0):
        if isinstance(loader, Loader):
            loader.set_epoch(epoch)
        is_empty = True
        for batch in loader:
            is_empty, held = False, [batch[0] if hasattr(loader, "flattened") else batch]
            del batch
            yield held.pop()  # Not through a variable, which would hold its buffer while the next one is made.
        if is_empty:
            raise DataError(f"The loader yields no batch{' in its second pass' if epoch else ''}.")
