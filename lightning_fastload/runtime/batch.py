"""What the batch classes have in common."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar

import torch
from lightning.fabric.utilities import move_data_to_device
from torch.utils import _pytree as pytree

BatchT = TypeVar("BatchT", bound="Batch")


@dataclass(eq=False)
class Batch:
    """A batch that unpacks, indexes and maps like the list of a plain loader, and carries more by name.

    Subclasses are dataclasses that are not frozen: no other type passes unharmed through Lightning's precision
    plugins, DDP and `self.log`. Lightning walks every `init` field, so fields without tensors are `init=False`.
    """

    unpacks_as: ClassVar[tuple[str, ...]] = ()

    filler: bool = field(default=False, init=False)
    """True if this rank had no sample left to evaluate. The batch repeats one, and has weight 0 in `self.log`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.unpacks_as:
            Sequence.register(cls)
            # torchvision's transforms and `tree_map` reach the members this way.
            pytree.register_pytree_node(cls, _flatten, _unflatten, flatten_with_keys_fn=_flatten_with_keys)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self.unpacks_as)

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def __len__(self) -> int:
        return len(self.unpacks_as)

    def __setitem__(self, index: int | slice, value: Any) -> None:
        members = list(self)
        members[index] = value
        if len(members) != len(self.unpacks_as):
            raise ValueError(f"A {type(self).__name__} always has {len(self)} members. Change list(batch) instead.")
        for name, member in zip(self.unpacks_as, members, strict=True):
            setattr(self, name, member)

    def __add__(self, other: Iterable[Any]) -> list[Any]:
        return [*self, *other] if isinstance(other, list | tuple | Batch) else NotImplemented

    def __radd__(self, other: Iterable[Any]) -> list[Any]:
        return [*other, *self] if isinstance(other, list | tuple) else NotImplemented

    def copy(self: BatchT) -> BatchT:
        """Another batch with the same members, which are not copied."""
        return copy.copy(self)

    def to(self: BatchT, device: torch.device | str, non_blocking: bool = False) -> BatchT:
        """A batch with its tensors on `device`. Copies to a GPU never block, as in Lightning."""
        moved = copy.copy(self)
        for each in fields(self):
            if each.init:
                setattr(moved, each.name, move_data_to_device(getattr(self, each.name), device))
        return moved


@dataclass(frozen=True)
class _Rest:
    """What a batch carries beside its members. Batches of one class have one structure, whatever that is."""

    kind: type[Batch]
    attributes: dict[str, Any] = field(compare=False, repr=False)


def _flatten(batch: Batch) -> tuple[list[Any], _Rest]:
    rest = {name: value for name, value in vars(batch).items() if name not in batch.unpacks_as}
    return list(batch), _Rest(type(batch), rest)


def _flatten_with_keys(batch: Batch) -> tuple[list[Any], _Rest]:
    members, rest = _flatten(batch)
    return [(pytree.SequenceKey(index), member) for index, member in enumerate(members)], rest


def _unflatten(members: Iterable[Any], rest: _Rest) -> Batch:
    batch = object.__new__(rest.kind)
    vars(batch).update(rest.attributes, **dict(zip(batch.unpacks_as, members, strict=True)))
    return batch
