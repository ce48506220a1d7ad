"""What cannot be pickled: leaving it out if the Dataset opens it on first use, and otherwise naming it."""

import dis
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from types import CodeType
from typing import Any

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.runtime.user_code.reach import Found, Roots, codes_in, function_of, walk

_ENTRANCES = ("__getitem__", "__getitems__", "__call__")
_ABSENT = object()


class LeftOut:
    """Attributes that go back to what they were before a look at one sample opened something."""

    def __init__(self) -> None:
        self._unopened: dict[int, dict[str, Any]] = {}
        self._paths: list[tuple[str, str]] = []

    def add_or_refuse(self, roots: Roots, culprit: Any, error: Exception) -> None:
        """Leave out each object of the culprit's type that is opened on first use. The culprit must be among them."""
        path, mended = None, False
        for found in walk(roots):
            if type(found.value) is type(culprit):
                is_new = self._add(found)
                if found.value is culprit:
                    path, mended = found.path, is_new
        if not mended:
            subject = f"`{path}`" if path else "The dataset or transform"
            raise ConfigError(
                f"{subject} cannot be sent to worker processes: {error}. Open it on first use instead of in __init__, "
                'or leave it out in __getstate__. backend="pytorch" forks this process as it is, and num_workers=0 '
                "needs no other."
            ) from error

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        if (unopened := self._unopened.get(id(value))) is None:
            return None
        rebuild, arguments, state, *rest = value.__reduce_ex__(5)
        if not isinstance(state, dict):
            return None
        state = {name: item for name, old in state.items() if (item := unopened.get(name, old)) is not _ABSENT}
        return rebuild, arguments, state, *rest

    def notes(self) -> Iterator[str]:
        for path, kind in self._paths[:1]:
            others = f" and {len(self._paths) - 1} more like it" if len(self._paths) > 1 else ""
            yield (
                f"`{path}`{others}: this process has opened a {kind} there, which cannot be sent to workers. They get "
                "the attribute as it was before its first use, and open their own. To decide this yourself, leave it "
                "out in __getstate__."
            )

    def _add(self, culprit: Found) -> bool:
        found = culprit
        while found.parent is not None:
            owner, name = found.parent.value, found.step[1:]
            if found.step[0] == "." and (unopened := _before_first_use(type(owner), name, found.value)):
                if name in self._unopened.setdefault(id(owner), {}):
                    return False
                self._unopened[id(owner)][name] = unopened[0]
                self._paths.append((found.path, type(culprit.value).__name__))
                return True
            found = found.parent
        return False


def _before_first_use(kind: type, name: str, value: Any) -> list[Any]:
    """The attribute's earlier value, in a list. That is empty unless loading a sample is what sets the attribute."""
    if isinstance(getattr(kind, name, None), cached_property):
        return [_ABSENT]
    loading = [list(dis.get_instructions(code)) for code in _reachable(kind, _ENTRANCES)]
    starting = [list(dis.get_instructions(code)) for code in _reachable(kind, ("__init__", "__post_init__"))]
    first_values = [each for steps in starting for each in _assignments(steps, name)]
    if any(_assignments(steps, name) for steps in loading):
        return [None if "None" in first_values else _ABSENT] if "None" in first_values or not first_values else []
    fills_it = any(
        any(step.argval == name for step in steps) and any(step.opname == "STORE_SUBSCR" for step in steps)
        for steps in loading
    )
    return [{}] if type(value) is dict and fills_it and first_values == ["{}"] else []


def _assignments(steps: list[dis.Instruction], name: str) -> list[str]:
    """For each assignment to the attribute, "None", "{}" or "other"."""
    # Without the loads of `self` and the steps of `self.a = self.b = None`, a value is next to its assignment.
    kept = [step for step in steps if not step.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "COPY", "DUP_TOP"))]
    found, value = [], "other"
    for before, step in pairwise(kept):
        if before.opname != "STORE_ATTR":
            value = {("LOAD_CONST", None): "None", ("BUILD_MAP", 0): "{}"}.get(_plain(before), "other")
        if step.opname == "STORE_ATTR" and step.argval == name:
            found.append(value)
    return found


def _plain(step: dis.Instruction) -> tuple[str, Any]:
    return step.opname, step.argval if step.argval is None or isinstance(step.argval, int) else ""


def _reachable(kind: type, entrances: tuple[str, ...]) -> list[CodeType]:
    """The code of these methods, and of those that they name."""
    names, codes = list(entrances), []
    for name in names:
        for base in kind.__mro__:
            if (function := function_of(vars(base).get(name))) is not None:
                for code in codes_in(function.__code__):
                    codes.append(code)
                    names += [each for each in code.co_names if each not in names]
    return codes
