"""A module or a script run as a fork of one clean interpreter, since importing Lightning takes most of its time."""

import atexit
import gc
import multiprocessing
import os
import runpy
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch


def preload():
    multiprocessing.set_forkserver_preload(["lightning.pytorch", "numba", "pandas", "timm"])


@contextmanager
def program(module, *arguments, **variables):
    """Gives the process, which leads a session of its own, and its output."""
    preload()
    context = multiprocessing.get_context("forkserver")
    ours, theirs = context.Pipe(duplex=False)
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    process = context.Process(target=_run, args=(module, list(map(str, arguments)), environment, theirs))
    with ours, open(ours.fileno(), closefd=False) as output:
        with theirs:
            process.start()
        try:
            yield process, output
        finally:
            process.kill()
            process.join()


def run(module, *arguments):
    """The exit code and the output."""
    with program(module, *arguments) as (process, output):
        text = output.read()
        process.join()
        return process.exitcode, text


def _run(module, arguments, environment, output):
    gc.freeze()
    os.setsid()
    os.dup2(output.fileno(), sys.stdout.fileno())
    os.environ.clear()
    os.environ.update(environment)
    np.random.seed()
    torch.seed()
    multiprocessing.set_start_method(None, force=True)
    sys.argv[1:] = arguments
    try:
        if isinstance(module, Path):
            sys.path.insert(0, str(module.parent))
            runpy.run_path(str(module), run_name="__main__")
        else:
            runpy.run_module(module, run_name="__main__", alter_sys=True)
    finally:
        atexit._run_exitfuncs()
