"""Which step or line a stack's time is charged to."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch.utils.data import Dataset

from lightning_fastload.tuning.profile.frames import Line, of_user

_READS = frozenset({"__getitem__", "__getitems__", "__iter__", "__next__"})
_CALLS = frozenset({"__call__", "forward"})


class Place(NamedTuple):
    key: Hashable
    name: str
    line: Line | None
    """None within a library's step."""
    step: Any = None


class Places:
    """Charges the innermost of: a step of a Compose, a line of a Dataset's `__getitem__`, a line of `collate_fn`.

    Where that line is a library's and calls the user's code, as PyG calls `get`, the user's line is charged instead.

    Args:
        datasets: Those that need not inherit from torch's class.
        rest: The name of all other time.
    """

    def __init__(self, datasets: Iterable[Any], collate_fns: Iterable[Callable[..., Any]], rest: str) -> None:
        self._datasets = (Dataset, *map(type, datasets))
        self._collating = set(map(_code_of, collate_fns))
        self._rest = Place(None, rest, None)
        self._owners: dict[CodeType, type] = {}
        self._snapshots: dict[FrameType, dict[str, Any]] = {}

    def of(self, frames: list[FrameType]) -> Place:
        self._snapshots = {frame: self._snapshots[frame] for frame in frames if frame in self._snapshots}
        for depth in reversed(range(len(frames))):
            frame = frames[depth]
            if frame.f_code.co_name in _CALLS and (step := self._current_step(frame)) is not None:
                inside = of_user(frames[depth + 1 :])
                name = step.__name__ if inspect.isroutine(step) else type(step).__name__
                return Place(id(step), name, Line.of(inside[0]) if inside else None, step)
            if frame.f_code in self._collating or self._reads(frame):
                return _line_of(next(iter(of_user(frames[depth:])), frame))
        return next(map(_line_of, of_user(frames)), self._rest)

    def _reads(self, frame: FrameType) -> bool:
        return frame.f_code.co_name in _READS and issubclass(self._owner(frame), self._datasets)

    def _current_step(self, frame: FrameType) -> Any:
        """torchvision's and Albumentations' Composes both go through their `transforms` with a local variable."""
        if not any(each.__name__.endswith("Compose") for each in self._owner(frame).__mro__):
            return None
        values = self._locals(frame)
        steps = set(map(id, getattr(values.get(frame.f_code.co_varnames[0]), "transforms", ())))
        return next((value for value in values.values() if id(value) in steps), None)

    def _owner(self, frame: FrameType) -> type:
        if (code := frame.f_code) not in self._owners:
            self._owners[code] = type(self._locals(frame).get(code.co_varnames[0]) if code.co_argcount else None)
        return self._owners[code]

    def _locals(self, frame: FrameType) -> dict[str, Any]:
        """The copy outlives the next read: freeing a tensor within `f_locals` lets go of the GIL, and can crash."""
        values = self._snapshots[frame] = dict(frame.f_locals)
        return values


def _line_of(frame: FrameType) -> Place:
    line, code = Line.of(frame), frame.f_code
    return Place(line, getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2], line)


def _code_of(function: Any) -> CodeType | None:
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
