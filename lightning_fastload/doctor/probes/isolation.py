"""Runs a probe in a process of its own, where a library may raise, crash or hang without harm."""

import gc
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

Facts = dict[str, Any]
Probe = Callable[..., Iterator[Facts]]
"""Yields facts as it learns them, so that those before a crash are kept."""

_FINISHED = "finished"
_LONGEST_ERROR = 400
_BOOTSTRAP = "import sys; sys.path[:] = {path!r}; from {module} import serve; serve(*{call!r})"


def run_probe(probe: Probe, *arguments: object, timeout_s: float) -> Facts:
    """All that `probe` yielded, and under "error" why it did not finish."""
    call = (probe.__module__, probe.__name__, *arguments)
    code = _BOOTSTRAP.format(path=list(map(str, sys.path)), module=__name__, call=call)
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)
    except OSError as error:
        return {"error": f"the check could not be started ({error})"}
    try:
        output, noise = process.communicate(timeout=timeout_s)
        ending = _ending(process.returncode, noise)
    except subprocess.TimeoutExpired as expired:
        output, ending = expired.stdout or b"", f"it gave no answer within --timeout {timeout_s:g}"
    finally:
        process.kill()
        # A process that is stuck in a broken driver cannot be killed.
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=2)
    facts: Facts = {}
    for line in output.splitlines():
        with suppress(ValueError, TypeError):  # Start-up scripts may print before `serve` takes over.
            facts.update(json.loads(line))
    return facts if facts.pop(_FINISHED, False) else facts | {"error": ending}


def serve(module: str, name: str, *arguments: object) -> None:
    """The child's side. What libraries print goes to standard error, away from the facts."""
    gc.disable()  # Imports make many objects and little garbage.
    sys.stdout.flush()
    channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        for facts in getattr(import_module(module), name)(*arguments):
            print("\n" + json.dumps(facts), file=channel)
    except BaseException as error:
        print("\n" + json.dumps({"error": describe(error)}), file=channel)
    print(json.dumps({_FINISHED: True}), file=channel)
    os._exit(0)  # Libraries hang and crash on their way out too.


def describe(error: BaseException) -> str:
    return _one_line(f"{type(error).__name__}: {error}")


def _ending(status: int, noise: bytes) -> str:
    ending = f"it crashed ({signal.strsignal(-status)})" if status < 0 else f"it ended the process with status {status}"
    last_words = noise.decode(errors="replace").strip().rpartition("\n")[2]
    return _one_line(f"{ending} after printing: {last_words}" if last_words else ending)


def _one_line(text: str) -> str:
    line = " ".join("".join(each if each.isprintable() else " " for each in text).split()).rstrip(".")
    half = _LONGEST_ERROR // 2
    return line if len(line) <= _LONGEST_ERROR else f"{line[:half]} ... {line[-half:]}"
