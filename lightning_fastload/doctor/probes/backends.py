"""Which backends there are, and whether each can be imported. Another package's code runs only in a child process."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace

from lightning_fastload.core import registry
from lightning_fastload.doctor.machine import BackendModule
from lightning_fastload.doctor.probes.isolation import Facts, describe


def survey_backends(run: Callable[..., Facts]) -> list[BackendModule]:
    """`run` takes a probe and its arguments."""
    modules: list[BackendModule] = []
    ours = []
    for kind in registry.KINDS.names():
        if kind in registry.KINDS.built_in:
            modules += declared_backends(kind)
            ours += [(kind, name) for name in registry.load_kind(kind).backends]
        elif "error" in (facts := run(declaration, kind)):
            modules.append(BackendModule(kind, "auto", error=facts["error"]))  # The one name that every kind takes.
        else:
            modules += [BackendModule(**each) for each in facts["backends"]]
    # Ours share one process, to import torch once. Each other has its own, so that its crash takes no other along.
    theirs = [[(each.kind, each.name)] for each in modules if (each.kind, each.name) not in ours and not each.error]
    imported: dict[tuple[str, str], Facts] = {}
    for group in (ours, *theirs):
        facts = run(imports, group)
        imported |= {(kind, name): facts.get(f"{kind}/{name}", {"error": facts.get("error")}) for kind, name in group}
    return [replace(module, **imported.get((module.kind, module.name), {})) for module in modules]


def declared_backends(name: str) -> Iterator[BackendModule]:
    kind = registry.load_kind(name)
    for backend in registry.backend_names(name):
        module = BackendModule(name, backend, makes_dgl_batches=kind.makes_dgl_batches)
        entry = kind.backends.get(backend)
        yield replace(module, needs=list(entry.needs), note=entry.note) if entry else module


def declaration(kind: str) -> Iterator[Facts]:
    try:
        yield {"backends": [asdict(module) for module in declared_backends(kind)]}
    except Exception as error:
        raise error.__cause__ or error from None


def imports(backends: list[tuple[str, str]]) -> Iterator[Facts]:
    """Importing a backend shows whether all that it always needs, such as Lightning and Numba, is sound."""
    for kind, name in backends:
        try:
            yield {f"{kind}/{name}": {"needs_gpu": bool(registry.load_backend(kind, name).needs_gpu)}}
        except Exception as error:
            yield {f"{kind}/{name}": {"error": describe(error.__cause__ or error)}}
