"""Settings that a script makes once in a library, and that decide what its Dataset returns."""

import enum
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from operator import attrgetter
from typing import Any, NamedTuple

from lightning_fastload.runtime.user_code.reach import is_importable


class _Switch(NamedTuple):
    module: str
    get: Callable[[Any], Any]
    set: Callable[[Any, Any], object]
    default: Any = None
    """At this value, a worker need not import the module."""


def _functions(module: str, getter: str, setter: str, default: Any = None) -> _Switch:
    return _Switch(module, lambda m: attrgetter(getter)(m)(), lambda m, value: attrgetter(setter)(m)(value), default)


def _variable(module: str, name: str) -> _Switch:
    return _Switch(module, attrgetter(name), lambda m, value: setattr(m, name, value))


def _set_deterministic(torch: Any, modes: tuple[bool, bool]) -> None:
    torch._C._set_deterministic_algorithms(modes[0], warn_only=modes[1])  # The public function imports the compiler.


_SWITCHES = (
    _functions("torch", "get_default_dtype", "set_default_dtype"),
    _Switch(
        "torch",
        lambda torch: (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        _set_deterministic,
    ),
    _Switch(
        "torch.serialization",
        lambda m: [each for each in m.get_safe_globals() if _is_loaded_by_name(each)],
        lambda m, names: m.add_safe_globals(names),
    ),
    _functions("torchvision", "get_image_backend", "set_image_backend", "PIL"),
    _Switch(
        "torchvision.tv_tensors._torch_function_helpers",
        attrgetter("_TORCHFUNCTION_SUBCLASS"),
        lambda m, subclass: m.set_return_type("TVTensor" if subclass else "Tensor"),
        False,
    ),
    _Switch("numpy", lambda m: m.geterr(), lambda m, modes: m.seterr(**modes)),
    _functions("csv", "field_size_limit", "field_size_limit", 131072),
    _functions("sys", "getrecursionlimit", "setrecursionlimit"),
    _functions("socket", "getdefaulttimeout", "setdefaulttimeout"),
    _variable("tempfile", "tempdir"),
    _functions("datasets", "is_caching_enabled", "is_caching_enabled", True)._replace(
        set=lambda m, enabled: m.enable_caching() if enabled else m.disable_caching()
    ),
)
_PILLOW_REGISTRIES = ("OPEN", "SAVE", "SAVE_ALL", "EXTENSION", "MIME", "DECODERS", "ENCODERS")


@dataclass(frozen=True)
class Switches:
    """Unpickling them sets them."""

    values: dict[int, Any]
    """By position in `_SWITCHES`."""
    pillow: dict[str, dict[str, Any]]
    """Pillow's switches are variables with names in capitals, all over its modules."""
    plugins: dict[str, dict[str, Any]]
    """What other packages have registered with Pillow, such as a reader of HEIF."""
    warning_filters: list[Any]

    @classmethod
    def here(cls) -> "Switches":
        values = {}
        for position, switch in enumerate(_SWITCHES):
            with suppress(KeyError, AttributeError):  # It is not imported, or is another module of that name.
                values[position] = switch.get(sys.modules[switch.module])
        pillow = {
            name: {key: value for key, value in vars(module).items() if key.isupper() and _is_switch(value)}
            for name, module in list(sys.modules.items())
            if name in ("PIL.Image", "PIL.ImageFile") or (name.startswith("PIL.") and name.endswith("ImagePlugin"))
        }
        filters = [each for each in warnings.filters if each[2].__module__.startswith(("builtins", "PIL.", "numpy"))]
        return cls(values, {name: each for name, each in pillow.items() if each}, _pillow_plugins(), filters)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for position, value in self.values.items():
            switch = _SWITCHES[position]
            if switch.module in sys.modules or value != switch.default:
                switch.set(import_module(switch.module), value)
        for name, variables in self.pillow.items():
            vars(import_module(name)).update(variables)
        for registry, entries in self.plugins.items():
            image = import_module("PIL.Image")
            image.init()  # Its own plugins first, or they would later replace these.
            getattr(image, registry).update(entries)
            image.ID.extend(name for name in image.OPEN if name not in image.ID)
        own = [each for each in warnings.filters if each not in self.warning_filters]
        warnings.resetwarnings()
        warnings.filters.extend([*self.warning_filters, *own])  # type: ignore[attr-defined]


def _is_switch(value: Any) -> bool:
    return value is None or isinstance(value, bool | int | float | enum.Enum)


def _is_loaded_by_name(allowed: Any) -> bool:
    """torch allows many of its own classes by itself, and naming them would import their modules."""
    return callable(allowed) and not allowed.__module__.startswith("torch") and is_importable(allowed)


def _pillow_plugins() -> dict[str, dict[str, Any]]:
    def is_foreign(entry: Any) -> bool:
        code = entry[0] if isinstance(entry, tuple) else entry
        return callable(code) and not str(getattr(code, "__module__", "")).startswith("PIL.")

    registries = {name: getattr(sys.modules.get("PIL.Image"), name, {}) for name in _PILLOW_REGISTRIES}
    formats = {key for entries in registries.values() for key, entry in entries.items() if is_foreign(entry)}
    foreign = {
        name: {key: entry for key, entry in entries.items() if (entry if name == "EXTENSION" else key) in formats}
        for name, entries in registries.items()
    }
    return {name: entries for name, entries in foreign.items() if entries}
