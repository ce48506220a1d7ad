"""A producer on its way to the workers, with all that it needs to behave there as it does here."""

import gc
import os
import pickle
import sys
import traceback
import warnings
from dataclasses import replace
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

from lightning_fastload.core.errors import FastloadError, FastloadWarning, WorkerError
from lightning_fastload.runtime.job import Producer, user_objects_of
from lightning_fastload.runtime.user_code import first_use, handles, reach
from lightning_fastload.runtime.user_code.definitions import Definitions
from lightning_fastload.runtime.user_code.surroundings import Surroundings
from lightning_fastload.runtime.user_code.switches import Switches
from lightning_fastload.runtime.workers.memory.arena import Arena, round_up
from lightning_fastload.runtime.workers.packing import pickling
from lightning_fastload.runtime.workers.packing.variables import packed_variables, pickled
from lightning_fastload.runtime.workers.packing.views import Views
from lightning_fastload.runtime.workers.protocol import BUFFER_ALIGNMENT, Layout


class _Packer(pickling.Pickler):
    def __init__(self, views: Views, left_out: first_use.LeftOut) -> None:
        super().__init__(views)
        self.modules: dict[str, None] = {}
        self.handles = handles.Handles(self.views.shared)
        self.definitions = Definitions(self.globals_ref)
        self.latest: Any = None
        """After a failure, the object at fault."""
        self._left_out = left_out

    def reducer_override(self, value: Any) -> Any:
        self.latest = value
        if isinstance(value, type | FunctionType):
            if reach.is_importable(value):
                self.modules[value.__module__] = None
            else:
                self.definitions.note(value)
        elif isinstance(value, ModuleType):
            if sys.modules.get(value.__name__) is value:
                self.modules[value.__name__] = None
        elif reduced := self._left_out.reduce(value) or self.handles.reduce(value) or self.definitions.reduce(value):
            return reduced
        return super().reducer_override(value)


class Parcel:
    """Raises `ConfigError`, which names the attribute at fault, if the producer cannot be pickled."""

    def __init__(self, producer: Producer) -> None:
        roots, views, left_out = user_objects_of(producer), Views(), first_use.LeftOut()
        cargo = _switches() if roots else None, packed_variables(roots, views), producer  # Unpickled in this order.
        while True:
            packer = _Packer(views, left_out)
            try:
                stream, buffers = packer.dumps((*cargo, packer.definitions))
                break
            except Exception as error:
                left_out.add_or_refuse(roots, packer.latest, error)
        notes = [*left_out.notes(), *packer.handles.notes(roots, views.unshared)]
        for note in notes:
            warnings.warn(note, FastloadWarning, stacklevel=2)
        self.files = views.files
        self.shares_state = self.files.can_change() or packer.handles.share_state
        """Whether the workers see what this process writes from now on."""
        self._holders = views.holders, packer.definitions
        preface = pickle.dumps((Surroundings.here(), [name for name in packer.modules if name != "__main__"]))
        self._parts: list[bytes | memoryview] = [preface, stream, *buffers]

    def write(self) -> tuple[Arena, Layout]:
        """To a file of its own, which lasts while anything maps it: splits can share a global that lies in it."""
        parts, self._parts = self._parts, []
        places, end = [], 0
        for part in parts:
            places.append((end, len(part)))
            end = round_up(end + len(part), BUFFER_ALIGNMENT)
        contents = pickle.dumps(places)
        file = Arena()
        try:
            file.reserve(end + len(contents))
            file.use_huge_pages(0, end)
            file.commit(0, end + len(contents))
            for (start, _), part in zip(places, parts, strict=True):
                file.write(start, part)
            file.write(end, contents)
        except BaseException:
            file.close()
            raise
        return file, Layout(end + len(contents), len(contents))


class Arrival:
    """A parcel at its destination. Each step is done once, by the template or else by the worker that needs it."""

    def __init__(self, descriptor: int, layout: Layout) -> None:
        parcel = Arena(descriptor).map(0, layout.nbytes, private=True).bytes()
        os.close(descriptor)
        places = pickle.loads(parcel[-layout.contents_bytes :].data)
        self._preface, self._stream, *self._buffers = (parcel[start : start + size].data for start, size in places)
        self._imported = False
        self._content: Producer | FastloadError | None = None

    def import_modules(self) -> None:
        if not self._imported:
            self._imported = True
            try:
                surroundings, modules = pickle.loads(self._preface)
                surroundings.adopt()
                for name in modules:
                    import_module(name)
            except (Exception, SystemExit):
                self._content = _failure()

    def unpack(self) -> None:
        self.import_modules()
        if self._content is None:
            try:
                *_, self._content, _ = pickle.loads(self._stream, buffers=self._buffers)
            except FastloadError as error:
                self._content = error
            except (Exception, SystemExit):
                self._content = _failure()

    def producer(self) -> Producer:
        self.unpack()
        if isinstance(self._content, FastloadError):
            raise self._content
        assert self._content is not None
        return self._content

    def discard(self) -> None:
        """Without the user's `__del__`, which may delete files that the original object still needs."""
        roots = {} if isinstance(self._content, FastloadError | None) else user_objects_of(self._content)
        kinds = {base for found in reach.walk(roots) for base in type(found.value).__mro__ if "__del__" in vars(base)}
        finalisers = {kind: vars(kind)["__del__"] for kind in kinds if reach.is_users(kind.__module__)}
        for kind in finalisers:
            del kind.__del__  # type: ignore[attr-defined]
        roots, self._content = {}, None
        gc.collect()
        for kind, finaliser in finalisers.items():
            kind.__del__ = finaliser  # type: ignore[attr-defined]


def _switches() -> Switches:
    switches = Switches.here()
    return switches if pickled(switches.plugins) else replace(switches, plugins={})


def _failure() -> WorkerError:
    return WorkerError(
        "A worker process could not unpickle the dataset or transform. Make it importable, or use "
        f"num_workers=0.\n\n{traceback.format_exc()}"
    )
