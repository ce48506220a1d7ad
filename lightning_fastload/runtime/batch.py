"""What the batch classes have in common."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar

import torch
from lightning.fabric.utilities import move_data_to_device

BatchT = TypeVar("BatchT", bound="Batch")


@dataclass(eq=False)
class Batch:
    """A batch that unpacks and indexes like the tuple of a plain loader, and carries more by name.

    Subclasses are dataclasses that are not frozen: no other type passes unharmed through Lightning's precision
    plugins, DDP and `self.log`. Lightning walks every `init` field, so fields without tensors are `init=False`.
    """

    unpacks_as: ClassVar[tuple[str, ...]] = ()

    filler: bool = field(default=False, init=False)
    """True if this rank had no sample left to evaluate. The batch repeats one, and has weight 0 in `self.log`."""

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self.unpacks_as)

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def __len__(self) -> int:
        return len(self.unpacks_as)

    def to(self: BatchT, device: torch.device | str, non_blocking: bool = False) -> BatchT:
        """A batch with its tensors on `device`. Copies to a GPU never block, as in Lightning."""
        moved = copy.copy(self)
        for each in fields(self):
            if each.init:
                setattr(moved, each.name, move_data_to_device(getattr(self, each.name), device))
        return moved
