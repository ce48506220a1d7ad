"""`tune`: measure a loader's settings, say why more workers do not help, and name the slow lines."""

import copy
import logging
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pkgutil import resolve_name
from time import perf_counter
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils.data import DataLoader
from tqdm import tqdm

from lightning_fastload.core import registry
from lightning_fastload.core.checks import check_flag, check_int, check_number
from lightning_fastload.core.errors import ConfigError
from lightning_fastload.monitor.output.record_writer import RecordWriter
from lightning_fastload.runtime.device import placement
from lightning_fastload.runtime.host import limits, topology
from lightning_fastload.runtime.lightning.datamodule import BaseDataModule
from lightning_fastload.runtime.lightning.packages import DATAMODULES, MODULES, TRAINERS
from lightning_fastload.runtime.lightning.ranks import is_distributed
from lightning_fastload.tuning.bench import Bench
from lightning_fastload.tuning.cpu_use import OtherPrograms
from lightning_fastload.tuning.detect import detect_data
from lightning_fastload.tuning.findings.result import MachineShare, Tuning
from lightning_fastload.tuning.foreign.subject import ForeignSubject
from lightning_fastload.tuning.guard import Guard
from lightning_fastload.tuning.loops import Loop, PlainLoop, TrainerLoop
from lightning_fastload.tuning.own import OwnSubject, borrowed
from lightning_fastload.tuning.search import Search
from lightning_fastload.tuning.subject import Subject

BUDGET_S = 120.0


def tune(
    data: LightningDataModule | DataLoader | str | os.PathLike[str],
    model: LightningModule | Callable[[Any], Any] | None = None,
    *,
    trainer: Trainer | None = None,
    budget_s: float = BUDGET_S,
    backends: Sequence[str] | None = None,
    num_workers: Sequence[int] | None = None,
    verbose: bool = True,
    report_dir: str | os.PathLike[str] | None = None,
) -> Tuning:
    """Sweep a loader's settings, alone and with the training step, and find its costliest steps and lines.

    Args:
        data: A DataLoader or any LightningDataModule, which stays as it is. Or the path of images, videos or a graph.
        model: A LightningModule, of which a copy is trained. Or a function that does one step on a batch. Without
            either, only the loader is measured.
        trainer: For a LightningModule: where the device, the number of ranks, the precision, and the accumulation
            and clipping of gradients are taken from. It is not run.
        budget_s: The seconds to spend, once the data is indexed and the model has taken a step.
        backends: For this package's DataModules, those to compare. By default all that can run here.
        num_workers: The numbers of workers to try. By default from 0 to one per core, and on while that helps.
        verbose: Whether a progress bar and the result are printed.
        report_dir: A folder for a record of the result, which `fastload report` shows.

    Raises:
        FastloadError: If an argument is invalid, if a DataModule of this package cannot run as it is, or if another
            loader gives no batch at all. Its later errors and hangs are listed in the result.
    """
    if isinstance(model, MODULES):
        try:
            model = copy.deepcopy(model, {id(data): data})
        except Exception as error:
            raise ConfigError(f"tune() trains a copy of the model, and cannot make one: {error}") from error
    return tune_in_place(data, model, trainer, budget_s, backends, num_workers, verbose, report_dir)


def tune_in_place(
    data: Any,
    model: Any,
    trainer: Trainer | None,
    budget_s: float,
    backends: Sequence[str] | None,
    num_workers: Sequence[int] | None,
    verbose: bool,
    report_dir: str | os.PathLike[str] | None = None,
) -> Tuning:
    """`tune`, but it trains `model` itself."""
    check_number("budget_s", budget_s, 0, exclusive=True)
    check_flag("verbose", verbose)
    if num_workers is not None:
        num_workers = [check_int("Each of num_workers", count, 0) for count in _listed("num_workers", num_workers)]
    backends = None if backends is None else _listed("backends", backends)
    if is_distributed():
        raise ConfigError("tune() runs in one process. Call it outside the process group, with trainer= for the ranks.")
    if isinstance(data, str | os.PathLike):
        class_path, arguments = detect_data(data)
        data = resolve_name(class_path)(**arguments)
    if not isinstance(data, (DataLoader, *DATAMODULES)):
        raise ConfigError(
            f"tune needs a DataLoader, a LightningDataModule or a path, not a {type(data).__name__}. For a Dataset, "
            "pass the DataLoader that you train with."
        )
    writer = None if report_dir is None else RecordWriter(report_dir)
    if writer is not None and (problem := writer.problem()):
        raise ConfigError(problem)

    with _quiet_lightning(), isolate_rng(include_cuda=torch.cuda.is_initialized()), ExitStack() as undo:
        if isinstance(data, BaseDataModule):
            undo.enter_context(borrowed(data))
        loop = _loop_for(data, model, trainer)
        undo.enter_context(_one_ranks_cores(loop.ranks))
        subject = OwnSubject(data, loop) if isinstance(data, BaseDataModule) else ForeignSubject(data, loop, undo)
        result = _sweep(subject, undo.enter_context(Guard(budget_s)), budget_s, backends, num_workers, verbose)
    if writer is not None:
        writer.add_tuning(result.recorded())
    if verbose:
        print(result)
    return result


def _sweep(
    subject: Subject,
    guard: Guard,
    budget_s: float,
    backends: Sequence[str] | None,
    num_workers: Sequence[int] | None,
    verbose: bool,
) -> Tuning:
    space = replace(subject.prepare(guard, backends, budget_s), workers=num_workers)
    others, left_s = OtherPrograms(), max(budget_s - guard.lost_s, math.ulp(1.0))
    form = "{desc} {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s"
    with tqdm(total=left_s, bar_format=form, leave=False, disable=not verbose) as progress:
        guard.deadline = perf_counter() + left_s
        bench = Bench(subject, guard, progress)
        hot_spots = bench.find_hot_spots(left_s)
        search = Search(space, bench.measure, guard.deadline - perf_counter(), perf_counter, subject.failed)
        search.run()
    machine = MachineShare(str(subject.loop.device), space.cores, subject.loop.ranks, others.cores_taken(space.cores))
    trials = list(search.trials.values())
    lines = {each.options: text for each in trials if (text := subject.lines_to_paste(each.options))}
    return Tuning(space.given, trials, search.failed, search.untried, machine, hot_spots, subject.notes, lines)


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise ConfigError(f"{name} must be a list with at least one entry, not {values!r}.")
    return list(dict.fromkeys(values))


def _loop_for(data: Any, model: Any, trainer: Trainer | None) -> Loop:
    if isinstance(model, MODULES):
        if trainer is not None and not isinstance(trainer, TRAINERS):
            raise ConfigError(f"trainer must be a Trainer, not a {type(trainer).__name__}.")
        return TrainerLoop(model, trainer)
    if trainer is not None:
        raise ConfigError("trainer= needs a LightningModule as the model.")
    if model is not None and (not callable(model) or isinstance(model, torch.nn.Module)):
        raise ConfigError(
            f"model must be a LightningModule or a function that steps on a batch, not a {type(model).__name__}."
        )
    if not isinstance(data, BaseDataModule):
        return PlainLoop(model, torch.device("cpu"))
    # A step expects its batches where the DataModule puts them. Without one, a GPU lets its backends compete.
    needs_gpu = data.backend != "auto" and registry.load_backend(data.kind, data.backend).needs_gpu
    if data.device is None and torch.cuda.is_available() and (model is None or needs_gpu):
        data.device = torch.device("cuda")
    return PlainLoop(model, placement.find_device(data.device, None, None))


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
        warnings.filterwarnings("ignore", module=r"(pytorch_)?lightning(_fabric)?\.")
        warnings.filterwarnings("ignore", "This DataLoader will create")
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric", "pytorch_lightning")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        yield
