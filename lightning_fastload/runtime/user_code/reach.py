"""Walking over what a user's objects hold, and over what the user's own code names."""

import dis
import os
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from itertools import islice
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

Roots = Mapping[str, Any]
"""The user's objects, by the names that the user knows them by."""

_ATOMS = {type(None), bool, int, float, complex, str, bytes, range}
# Longer containers hold samples, which are all alike, unless they hold Datasets.
_MOST_ITEMS = 64
# Their objects lead to all of a run, and hold nothing of a Dataset's.
_OPAQUE = ("lightning_fastload.", "lightning.", "pytorch_lightning.", "logging.", "threading.", "pandas.", "pyarrow.")


class Found(NamedTuple):
    value: Any
    step: str
    """How its parent leads to it, as in source code."""
    parent: "Found | None"

    @property
    def path(self) -> str:
        return self.step if self.parent is None or self.step[0] not in ".[" else self.parent.path + self.step


class Variable(NamedTuple):
    holder: Any
    """A module or a class, which another process would import."""
    name: str
    value: Any


def walk(roots: Roots, opaque: tuple[str, ...] = ()) -> Iterator[Found]:
    """Each object once, nearest first. Code is followed only if it is the user's own, and not a library's.

    Args:
        opaque: Further packages whose objects are not looked into.
    """
    queue, opaque = deque(Found(value, name, None) for name, value in roots.items()), _OPAQUE + opaque
    seen: dict[int, Any] = {}
    while queue:
        found = queue.popleft()
        if type(found.value) not in _ATOMS and id(found.value) not in seen:
            seen[id(found.value)] = found.value
            yield found
            if not f"{type(found.value).__module__}.".startswith(opaque):
                queue += (Found(value, step, found) for step, value in _parts(found.value))


def variables(roots: Roots) -> list[Variable]:
    """The variables of the user's modules and classes that the code of these objects names.

    Not those that a function both reads and assigns: they record what it has set up in this process.
    """
    found, self_managed = {}, set()
    for each in walk(roots):
        for variable in _variables_of(code := each.value):
            key, at_home = (id(variable.holder), variable.name), _is_home(variable.holder, code)
            if at_home and variable.name in _names_in(code.__code__).assigned:
                self_managed.add(key)
            # A function that is pickled whole brings its own copy of its module's variables.
            if is_importable(variable.holder) and (is_importable(code) or not at_home):
                found[key] = variable
    return [each for key, each in found.items() if key not in self_managed and not isinstance(each.value, ModuleType)]


def named_values(roots: Roots) -> list[Any]:
    """The values of all such variables, those of `__main__` included."""
    return [variable.value for each in walk(roots) for variable in _variables_of(each.value)]


def is_importable(value: Any) -> bool:
    """Whether a pickle has only the name of this module, class or function."""
    if isinstance(value, ModuleType):
        return value.__name__ != "__main__" and sys.modules.get(value.__name__) is value
    holder = None if value.__module__ == "__main__" else sys.modules.get(value.__module__)
    if holder is None:
        return False
    for name in value.__qualname__.split("."):
        holder = getattr(holder, name, None)
    while holder is not value and holder is not None:
        holder = _wrapped(holder)
    return holder is value


def is_users(module_name: str | None) -> bool:
    if module_name == "__main__":
        return True
    file = _attributes(sys.modules.get(module_name or "")).get("__file__")
    outside = isinstance(file, str) and os.path.isabs(file) and not file.startswith(_libraries())
    return outside and not f"{module_name}.".startswith(_OPAQUE)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """With those of its comprehensions and inner functions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def function_of(member: Any) -> FunctionType | None:
    """What runs when a member of a class is used."""
    while member is not None and (wrapped := _wrapped(member)) is not None:
        member = wrapped
    return member if isinstance(member, FunctionType) else None


def _wrapped(member: Any) -> Any:
    if isinstance(member, property):
        return member.fget
    if isinstance(member, cached_property):
        return member.func
    if isinstance(member, staticmethod | classmethod | MethodType):
        return member.__func__
    return _attributes(member).get("__wrapped__")


def _is_home(holder: Any, code: Any) -> bool:
    return isinstance(code, FunctionType) and vars(holder) is code.__globals__


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, ModuleType):
        return
    if issubclass(kind, type | FunctionType):
        if is_users(value.__module__):
            yield from ((variable.name, variable.value) for variable in _variables_of(value))
            yield from _code_of(value)
        if kind is FunctionType:  # A library's wrapper may hold the user's function.
            yield from _closure(value)
        return
    if issubclass(kind, dict):
        pairs = dict.items(value)
        yield from ((f"[{key!r:.40}]", item) for key, item in islice(pairs, _enough(dict.values(value))))
    elif (plain := next((each for each in (list, tuple, deque) if issubclass(kind, each)), None)) is not None:
        items = partial(plain.__iter__, value)  # type: ignore[attr-defined]
        yield from ((f"[{index}]", item) for index, item in enumerate(islice(items(), _enough(items()))))
    elif kind is MethodType:
        yield from ((".__self__", value.__self__), (".__func__", value.__func__))
    elif issubclass(kind, partial):
        yield from ((".func", value.func), (".args", value.args), (".keywords", value.keywords))
    yield from ((f".{name}", item) for name, item in list(_attributes(value).items()))
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if isinstance(slot, MemberDescriptorType):
                    with suppress(AttributeError):
                        yield f".{name}", slot.__get__(value)
    yield kind.__name__, kind


def _enough(items: Any) -> int | None:
    datasets, kind = sys.modules.get("torch.utils.data"), type(next(iter(items), None))
    is_own_dataset = is_users(kind.__module__) and isinstance(getattr(kind, "__getitem__", None), FunctionType)
    return None if is_own_dataset or (datasets and issubclass(kind, datasets.Dataset)) else _MOST_ITEMS


def _attributes(value: Any) -> Mapping[str, Any]:
    """Without running the object's own `__getattr__`."""
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


def _closure(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            yield name, cell.cell_contents


def _code_of(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, type):
        yield from ((base.__name__, base) for base in value.__bases__)
        # The constructor has run already, and what it names may be large.
        yield from ((name, function_of(member)) for name, member in vars(value).items() if name != "__init__")
    else:
        yield from ((".__defaults__", value.__defaults__), (".__kwdefaults__", value.__kwdefaults__))


def _variables_of(value: Any) -> Iterator[Variable]:
    if not issubclass(type(value), type | FunctionType) or not is_users(value.__module__):
        return
    if isinstance(value, type):
        for name, member in vars(value).items():
            if not (name.startswith(("__", "_abc_")) or hasattr(type(member), "__get__")):
                yield Variable(value, name, member)
        return
    loaded, _, imported, named = _names_in(value.__code__)
    home = sys.modules.get(value.__globals__.get("__name__", "")) or ModuleType("__main__")
    own = [Variable(home, name, value.__globals__[name]) for name in loaded if name in value.__globals__]
    yield from (variable for variable in own if not variable.name.startswith("__"))
    modules = [variable.value for variable in own] + [sys.modules.get(name) for name in imported]
    for module in modules:  # Which grows, by the submodules that are named.
        if issubclass(type(module), ModuleType) and is_users(module.__name__):
            for name in named:
                if name in vars(module) and not name.startswith("__"):
                    yield Variable(module, name, member := vars(module)[name])
                    if isinstance(member, ModuleType) and not any(member is each for each in modules):
                        modules.append(member)


class _Names(NamedTuple):
    """Those in a function's code."""

    loaded: list[str]
    assigned: list[str]
    """Global variables."""
    imported: list[str]
    all: list[str]


@lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> _Names:
    codes = list(codes_in(code))
    steps = [step for each in codes for step in dis.get_instructions(each)]
    loaded, assigned, imported = (
        list(dict.fromkeys(step.argval for step in steps if step.opname == opname))
        for opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "IMPORT_NAME")
    )
    return _Names(loaded, assigned, imported, list(dict.fromkeys(name for each in codes for name in each.co_names)))


@cache
def _libraries() -> tuple[str, ...]:
    folders = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
    return (*folders, *(str(each) for each in sys.path if str(each).endswith(("site-packages", "dist-packages"))))
