"""Intercepting calls to a Trainer's profiler and strategy, for the length of a run.

Callback hooks cannot tell waiting from logging, but Lightning reports every part of its loops to `trainer.profiler`.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from lightning_fastload.runtime.lightning.packages import IDLE_PROFILERS

Handler = Callable[[], None]

_MOST_NAMES = 1000
_NO_CONTEXT = nullcontext()
_UNSEEN = object()


class ProfilerListener:
    """Passes every action on to a profiler, whose own time falls outside the handlers'.

    Args:
        on_start: Handlers by the last part of an action's name. Those of callbacks are never handled.
        on_stop: The same for the action's end.
    """

    def __init__(self, profiler: Any, on_start: Mapping[str, Handler], on_stop: Mapping[str, Handler]) -> None:
        self.profiler = profiler
        self.on_next_action: Handler | None = None
        """Called before the next action of any kind begins, until it is cleared."""
        self._on_start, self._on_stop = on_start, on_stop
        self._is_idle = type(profiler) in IDLE_PROFILERS
        # A step has some thirty actions, of which a few matter. This table keeps the others cheap.
        self._actions: dict[str, _Action | None] = {}

    def start(self, action_name: str) -> None:
        action = self._begin(action_name)
        self.profiler.start(action_name)
        if action is not None:
            action.on_start()

    def stop(self, action_name: str) -> None:
        if (action := self._actions.get(action_name)) is not None:
            action.on_stop()
        self.profiler.stop(action_name)

    def profile(self, action_name: str) -> AbstractContextManager[Any]:
        action: Any = self._actions.get(action_name, _UNSEEN)
        if action is _UNSEEN or self.on_next_action is not None:
            action = self._begin(action_name)
        if self._is_idle:
            return action or _NO_CONTEXT
        profiling = self.profiler.profile(action_name)
        return profiling if action is None else _ProfiledAction(profiling, action)

    def _begin(self, name: str) -> "_Action | None":
        if self.on_next_action is not None:
            self.on_next_action()
        if name in self._actions:
            return self._actions[name]
        key = "" if name.startswith("[Callback]") else name.rpartition(".")[2]
        if key in self._on_start or key in self._on_stop:
            self._actions[name] = _Action(self._on_start.get(key, _do_nothing), self._on_stop.get(key, _do_nothing))
        elif len(self._actions) < _MOST_NAMES:  # A user's own actions may have a new name each time.
            self._actions[name] = None
        return self._actions.get(name)


class ProfilerStandIn:
    """What the Trainer holds as its profiler. It is a class apart because `__getattr__` slows all of one's lookups."""

    def __init__(self, listener: ProfilerListener) -> None:
        self.original = listener.profiler
        self.start, self.stop, self.profile = listener.start, listener.stop, listener.profile

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def __reduce__(self) -> tuple[Any, ...]:
        # A dataset that refers to its DataModule takes the whole Trainer along into spawned workers.
        return _itself, (self.original,)


class _Action:
    """The handlers of one action. A class, because `contextmanager` would cost every step microseconds."""

    def __init__(self, on_start: Handler, on_stop: Handler) -> None:
        self.on_start, self.on_stop = on_start, on_stop

    def __enter__(self) -> None:
        self.on_start()

    def __exit__(self, *exception: Any) -> None:
        self.on_stop()


class _ProfiledAction:
    """An action's handlers within the context of the user's profiler."""

    def __init__(self, profiling: AbstractContextManager[Any], action: _Action) -> None:
        self._profiling, self._action = profiling, action

    def __enter__(self) -> Any:
        result = self._profiling.__enter__()
        self._action.on_start()
        return result

    def __exit__(self, *exception: Any) -> bool | None:
        self._action.on_stop()
        return self._profiling.__exit__(*exception)


class MethodWrapper:
    """Routes the calls of one object's method through `around(method, *args, **kwargs)` until it is removed."""

    def __init__(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        self._owner, self._name, self._around = owner, name, around
        self._method = getattr(owner, name)
        self._was_instance_attribute = name in vars(owner)
        setattr(owner, name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._around(self._method, *args, **kwargs)

    def remove(self) -> None:
        if vars(self._owner).get(self._name) is self:
            delattr(self._owner, self._name)
            if self._was_instance_attribute:
                setattr(self._owner, self._name, self._method)

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self._method,)


def _itself(value: Any) -> Any:
    return value


def _do_nothing() -> None:
    pass
