"""`tune`: measure a DataModule's settings, and say why more workers do not help."""

import copy
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pkgutil import resolve_name
from time import perf_counter
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from tqdm import tqdm

from lightning_fastload.core import registry
from lightning_fastload.core.checks import check_flag, check_int, check_number
from lightning_fastload.core.errors import BackendUnavailableError, ConfigError
from lightning_fastload.runtime.device import placement
from lightning_fastload.runtime.host import limits, topology
from lightning_fastload.runtime.lightning.datamodule import BaseDataModule
from lightning_fastload.runtime.lightning.ranks import is_distributed
from lightning_fastload.tuning.cpu_use import LoaderThreads, OtherPrograms
from lightning_fastload.tuning.detect import detect_data
from lightning_fastload.tuning.loops import PlainLoop, TrainerLoop
from lightning_fastload.tuning.result import MachineShare, Tuning
from lightning_fastload.tuning.search import OutOfTime, Search, Space
from lightning_fastload.tuning.trial import FREE_BACKEND, Options, TrialRun
from lightning_fastload.tuning.window import Window

BUDGET_S = 120.0

_SHARE_OF_LOADER_ALONE = 0.4
_BORROWED = (*Options._fields, "seed", "device", "trainer", "resolved_backend")


def tune(
    data: BaseDataModule | str | os.PathLike[str],
    model: LightningModule | Callable[[Any], Any] | None = None,
    *,
    trainer: Trainer | None = None,
    budget_s: float = BUDGET_S,
    backends: Sequence[str] | None = None,
    num_workers: Sequence[int] | None = None,
    verbose: bool = True,
) -> Tuning:
    """Sweep backend, workers, prefetch depth and pinning, with the loader alone and with the training step.

    Args:
        data: A DataModule of this package, which keeps its settings. Or the path of images, videos or a graph.
        model: A LightningModule, of which a copy is trained. Or a function that does one step on a batch. Without
            either, only the loader is measured.
        trainer: For a LightningModule: where the device, the number of ranks, the precision, and the accumulation
            and clipping of gradients are taken from. It is not run.
        budget_s: The seconds to spend, once the data is indexed and the model has taken a step.
        backends: Those to compare. By default all that can run here.
        num_workers: The numbers of workers to try. By default from 0 to one per core, and on while that helps.
        verbose: Whether a progress bar and the result are printed.

    Raises:
        FastloadError: If an argument is invalid, or the DataModule cannot run as it is.
    """
    if isinstance(model, LightningModule):
        try:
            model = copy.deepcopy(model, {id(data): data})
        except Exception as error:
            raise ConfigError(f"tune() trains a copy of the model, and cannot make one: {error}") from error
    return tune_in_place(data, model, trainer, budget_s, backends, num_workers, verbose)


def tune_in_place(
    data: Any,
    model: Any,
    trainer: Trainer | None,
    budget_s: float,
    backends: Sequence[str] | None,
    num_workers: Sequence[int] | None,
    verbose: bool,
) -> Tuning:
    """`tune`, but it trains `model` itself."""
    check_number("budget_s", budget_s, 0, exclusive=True)
    check_flag("verbose", verbose)
    if num_workers is not None:
        num_workers = [check_int("Each of num_workers", count, 0) for count in _listed("num_workers", num_workers)]
    if is_distributed():
        raise ConfigError("tune() runs in one process. Call it outside the process group, with trainer= for the ranks.")
    if isinstance(data, str | os.PathLike):
        class_path, arguments = detect_data(data)
        data = resolve_name(class_path)(**arguments)
    if not isinstance(data, BaseDataModule):
        raise ConfigError(
            f"tune needs a DataModule of lightning_fastload or a path, not a {type(data).__name__}. DatasetDataModule "
            "takes any map-style Dataset."
        )
    backends = None if backends is None else _checked_backends(data.kind, backends)

    with _quiet_lightning(), isolate_rng(include_cuda=torch.cuda.is_initialized()), _borrowed(data):
        loop = _loop_for(data, model, trainer)
        with _one_ranks_cores(loop.ranks):
            space, ruled_out = _prepare(data, loop, backends, model is not None)
            others = OtherPrograms()
            form = "{desc} {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s"
            with tqdm(total=budget_s, bar_format=form, leave=False, disable=not verbose) as progress:
                measure = _Bench(data, loop, model is not None, progress).measure
                search = Search(replace(space, workers=num_workers), measure, budget_s, perf_counter)
                search.run()
    trials, failed = list(search.trials.values()), search.failed | ruled_out
    machine = MachineShare(str(loop.device), space.cores, loop.ranks, others.cores_taken(space.cores))
    result = Tuning(space.given, trials, failed, search.untried, machine)
    if verbose:
        print(result)
    return result


class _Bench:
    def __init__(self, data: BaseDataModule, loop: PlainLoop | TrainerLoop, has_step: bool, progress: tqdm) -> None:
        self._data, self._loop, self._has_step, self._progress = data, loop, has_step, progress
        self._started, self._threads = perf_counter(), LoaderThreads()

    def measure(self, options: Options, seconds: float, deadline: float) -> TrialRun:
        def clock() -> float:
            if (now := perf_counter()) > deadline:
                raise OutOfTime
            if not self._progress.disable and now - self._started >= self._progress.n + 0.5:
                self._progress.update(min(now - self._started, self._progress.total) - self._progress.n)
            return now

        def window(share: float) -> Window | None:
            return Window(share * seconds, options.num_workers, clock, self._threads.cpu_s) if share else None

        self._progress.set_description_str(str(options))
        vars(self._data).update(options._asdict())
        # Other samples for each trial, or the first would read from the disk and the others from the page cache.
        self._data.seed = (self._data.seed or 0) + 1
        alone = 0.0 if options.backend == FREE_BACKEND else _SHARE_OF_LOADER_ALONE if self._has_step else 1.0
        return self._loop.run(self._data, window(alone), window(1 - alone))


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise ConfigError(f"{name} must be a list with at least one entry, not {values!r}.")
    return list(dict.fromkeys(values))


def _checked_backends(kind: str, backends: Sequence[str]) -> list[str]:
    valid = [name for name in registry.backend_names(kind) if name != FREE_BACKEND]
    for name in _listed("backends", backends):
        if name not in valid:
            raise ConfigError(f"{name!r} is not a backend to compare. For {kind} data they are: {', '.join(valid)}.")
    return _listed("backends", backends)


def _loop_for(data: BaseDataModule, model: Any, trainer: Trainer | None) -> PlainLoop | TrainerLoop:
    if isinstance(model, LightningModule):
        if trainer is not None and not isinstance(trainer, Trainer):
            raise ConfigError(f"trainer must be a Trainer, not a {type(trainer).__name__}.")
        return TrainerLoop(model, trainer)
    if trainer is not None:
        raise ConfigError("trainer= needs a LightningModule as the model.")
    if model is not None and (not callable(model) or isinstance(model, torch.nn.Module)):
        raise ConfigError(
            f"model must be a LightningModule or a function that steps on a batch, not a {type(model).__name__}."
        )
    # A step expects its batches where the DataModule puts them. Without one, a GPU lets its backends compete.
    needs_gpu = data.backend != "auto" and registry.load_backend(data.kind, data.backend).needs_gpu
    if data.device is None and torch.cuda.is_available() and (model is None or needs_gpu):
        data.device = torch.device("cuda")
    return PlainLoop(model, placement.find_device(data.device, None, None))


def _prepare(
    data: BaseDataModule, loop: PlainLoop | TrainerLoop, backends: list[str] | None, has_step: bool
) -> tuple[Space, dict[Options, str]]:
    """Pay the one-off costs, such as indexing and compiling. Returns what to search, and the backends ruled out."""
    cores, workers = limits.usable_cores(), data.num_workers
    if data.backend == FREE_BACKEND:
        data.backend = "auto"
    own = data.backend
    if backends and own not in ("auto", *backends):
        data.backend = backends[0]
    data.num_workers = 0
    loop.warm_up(data)
    own = str(data.resolved_backend) if own == "auto" else own
    given = Options(
        own, limits.auto_workers(cores) if workers is None else workers, data.prefetch_batches, data.pin_workers
    )

    names, ruled_out = registry.backend_names(data.kind), {}
    if backends is None:
        others = [name for name in names if name not in (own, FREE_BACKEND)]
        reasons = {name: reason for name in others if (reason := _obstacle(data.kind, name, loop.device))}
        backends = [own, *(name for name in others if name not in reasons)]
        ruled_out = {Options(name, 0): reason for name, reason in reasons.items()}
    can_pin = hasattr(os, "sched_setaffinity")
    return Space(given, backends, None, cores, can_pin, has_step and FREE_BACKEND in names), ruled_out


def _obstacle(kind: str, backend: str, device: torch.device) -> str | None:
    try:
        needs_gpu = registry.load_backend(kind, backend).needs_gpu
    except BackendUnavailableError as error:
        return str(error)
    return "A CUDA device is needed." if needs_gpu and device.type != "cuda" else None


@contextmanager
def _borrowed(data: BaseDataModule) -> Iterator[None]:
    """The DataModule itself is used, so that its index is built once and a subclass's hooks apply."""
    before = {name: getattr(data, name) for name in _BORROWED}
    BaseDataModule.teardown(data)  # Not a subclass's, which may count on its own setup.
    try:
        yield
    finally:
        BaseDataModule.teardown(data)
        vars(data).update(before)


@contextmanager
def _one_ranks_cores(ranks: int) -> Iterator[None]:
    with ExitStack() as undo:
        if ranks > 1 and hasattr(os, "sched_setaffinity"):
            count = limits.usable_cores(ranks)
            share = topology.share_cores(topology.read_cores(), [None] * ranks)[0]
            undo.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            os.sched_setaffinity(0, [cpu for core in share for cpu in core.cpus][:count])
            torch.set_num_threads(min(torch.get_num_threads(), count))
        yield


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Each trial would repeat Lightning's start-up lines, and torch's advice on the number of workers."""
    with ExitStack() as undo, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.")
        warnings.filterwarnings("ignore", "This DataLoader will create")
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        yield
