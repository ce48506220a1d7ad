"""A DataModule's arguments: taken in any container, and kept for `load_from_checkpoint`."""

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from typing import Any, ClassVar, get_args

import torch

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.runtime.lightning.packages import DataModule
from lightning_fastload.runtime.lightning.plain import NotPlainError, Vocabulary, builtin_containers

FORMAT_VERSION = 1

_VERSION, _NOT_STORED = "_version", "not_stored"
_OWN_MODULES = f"{__name__.partition('.')[0]}."


class Hyperparameters(DataModule):
    """Wraps the constructors of this package's DataModules, so that no option needs code of its own for this.

    A user's constructor gets its arguments untouched, and saves them or not as Lightning lets it.
    """

    data_options: ClassVar[tuple[str, ...]] = ("sampler", "batch_sampler")
    """Options that hold the user's own data or objects. They are never copied, and never stored."""
    option_libraries: ClassVar[tuple[str, ...]] = ()
    """The modules of other packages whose objects may be stored as options."""
    _option_classes: ClassVar[dict[str, tuple[type, ...]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith(_OWN_MODULES) and (constructor := vars(cls).get("__init__")):
            classes = {name: tuple(_own_dataclasses(hint)) for name, hint in constructor.__annotations__.items()}
            cls._option_classes = cls._option_classes | {name: found for name, found in classes.items() if found}
            # Users' own modules pickle these with `save_hyperparameters`.
            torch.serialization.add_safe_globals([each for found in classes.values() for each in found])
            cls.__init__ = _taking_plain_options(constructor)  # type: ignore[method-assign]

    def _vocabulary(self, name: str) -> Vocabulary:
        return Vocabulary(self._option_classes.get(name, ()), self.option_libraries)

    def _option_from(self, name: str, value: Any) -> Any:
        if type(value) is dict and value.keys() == {_NOT_STORED}:
            raise ConfigError(
                f"The checkpoint does not hold {name}, which was {value[_NOT_STORED]}. Give it again, as in "
                f"{type(self).__name__}.load_from_checkpoint(path, {name}=...)."
            )
        if name in self.data_options:
            return builtin_containers(value) if type(value).__module__.startswith("omegaconf") else value
        return self._vocabulary(name).from_plain(builtin_containers(value))

    def _stored(self, name: str, value: Any) -> Any:
        if name in self.data_options and value is not None:
            return {_NOT_STORED: f"a {type(value).__name__}"}
        try:
            return self._vocabulary(name).to_plain(value)
        except NotPlainError as error:
            return {_NOT_STORED: str(error)}


def _taking_plain_options(constructor: Callable[..., None]) -> Callable[..., None]:
    parameters = list(inspect.signature(constructor).parameters.values())[1:]
    positional = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]

    @functools.wraps(constructor)
    def wrapper(self: Hyperparameters, *args: Any, **kwargs: Any) -> None:
        if len(args) > len(positional) or kwargs.keys() & positional[: len(args)]:
            return constructor(self, *args, **kwargs)  # For Python's own error.
        if (version := kwargs.pop(_VERSION, FORMAT_VERSION)) != FORMAT_VERSION:
            raise ConfigError(
                f"The checkpoint's data options have format version {version!r}, and this release of "
                f"lightning_fastload reads version {FORMAT_VERSION}. Upgrade lightning_fastload."
            )
        given = dict(zip(positional, args, strict=False)) | kwargs
        given = {name: self._option_from(name, value) for name, value in given.items()}
        constructor(self, **given)
        if type(self).__init__ is wrapper:
            # Not `save_hyperparameters`, which would also log them, and refuse a model that has one of their names.
            stored = {name: self._stored(name, value) for name, value in given.items()}
            self.hparams.update(stored | {_VERSION: FORMAT_VERSION})
        return None

    return wrapper


def _own_dataclasses(hint: Any) -> Iterator[type]:
    if inspect.isclass(hint) and is_dataclass(hint) and hint.__module__.startswith(_OWN_MODULES):
        yield hint
    for part in get_args(hint):
        yield from _own_dataclasses(part)
