"""Listening in on one Trainer for the length of a run.

Callback hooks cannot tell waiting from logging, but Lightning reports every part of its loops to `trainer.profiler`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from lightning.pytorch.profilers import PassThroughProfiler


class Listener(Protocol):
    def started(self, action: str) -> None: ...

    def stopped(self, action: str) -> None: ...


class ProfilerTap:
    """Stands in for a profiler, which goes on receiving everything. Its own time falls outside the listener's."""

    def __init__(self, profiler: Any, listener: Listener) -> None:
        self.profiler = profiler
        self._listener = listener
        self._is_idle = type(profiler) is PassThroughProfiler

    def start(self, action_name: str) -> None:
        self.profiler.start(action_name)
        self._listener.started(action_name)

    def stop(self, action_name: str) -> None:
        self._listener.stopped(action_name)
        self.profiler.stop(action_name)

    def profile(self, action_name: str) -> AbstractContextManager[Any]:
        return _Action(action_name, self._listener, None if self._is_idle else self.profiler.profile(action_name))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.profiler, name)

    def __reduce__(self) -> tuple[Any, ...]:
        # A dataset that refers to its DataModule takes the whole Trainer along into spawned workers.
        return _itself, (self.profiler,)


class _Action:
    __slots__ = ("_inner", "_listener", "_name")

    def __init__(self, name: str, listener: Listener, inner: AbstractContextManager[Any] | None) -> None:
        self._name, self._listener, self._inner = name, listener, inner

    def __enter__(self) -> Any:
        result = self._name if self._inner is None else self._inner.__enter__()
        self._listener.started(self._name)
        return result

    def __exit__(self, *exception: Any) -> bool | None:
        self._listener.stopped(self._name)
        return None if self._inner is None else self._inner.__exit__(*exception)


class MethodTap:
    """Routes the calls of one object's method through `around(method, *args, **kwargs)` until it is removed."""

    def __init__(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        self._owner, self._name, self._around = owner, name, around
        self._method = getattr(owner, name)
        self._was_own = name in vars(owner)
        setattr(owner, name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._around(self._method, *args, **kwargs)

    def remove(self) -> None:
        if vars(self._owner).get(self._name) is self:
            delattr(self._owner, self._name)
            if self._was_own:
                setattr(self._owner, self._name, self._method)

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self._method,)


def _itself(value: Any) -> Any:
    return value
