"""What makes a process safe to fork, and a fork as good as a fresh process."""

import ctypes
import os
import signal
import stat
import sys
import threading
from contextlib import suppress
from pathlib import Path

from lightning_fastload.runtime.host.mappings import is_only_mapped

JOB_SIGNALS = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")
"""Terminals and schedulers signal the whole job. The trainer needs its workers until it has saved a checkpoint."""

_PR_SET_PDEATHSIG = 1

Traces = frozenset[object]


def traces() -> Traces:
    """What this process has that its forks would lose, or would use all at once: threads, CUDA, connections."""
    found: set[object] = {*threading.enumerate(), *_native_threads()}
    if (torch := sys.modules.get("torch")) is not None and torch.cuda.is_initialized():
        found.add("CUDA")
    for descriptor, status, access in _descriptors():
        # Readers get a position of their own after the fork, and logs can share theirs.
        harmless = stat.S_ISREG(status.st_mode) and (access == os.O_WRONLY or _can_be_reopened(access))
        if not (harmless or stat.S_ISCHR(status.st_mode) or stat.S_ISDIR(status.st_mode) or is_only_mapped(status)):
            found.add((descriptor, status.st_ino))
    return frozenset(found)


def part_from_siblings() -> None:
    """Give a new fork its own position in the files that it reads, and its own unseeded draws."""
    for descriptor, status, access in _descriptors():
        if stat.S_ISREG(status.st_mode) and _can_be_reopened(access):
            with suppress(OSError):
                own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
                os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, descriptor, os.get_inheritable(descriptor))
                os.close(own)
    if (generators := sys.modules.get("numpy.random")) is not None:
        generators.seed()
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.seed()
        if torch.get_num_threads() > 1:  # A module of the user's has asked for more, with the trainer in mind.
            torch.set_num_threads(1)


def exit_with(parent: int, started_by_main_thread: bool = True) -> None:
    # The kernel's signal also ends a process that is stuck holding the GIL, but it follows the starting *thread*.
    def check(*_: object) -> None:
        if os.getppid() != parent:
            os._exit(1)

    if sys.platform == "linux" and started_by_main_thread:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    else:  # A timer, because a thread would make this process unfit to fork.
        signal.signal(signal.SIGALRM, check)
        signal.siginterrupt(signal.SIGALRM, False)
        signal.setitimer(signal.ITIMER_REAL, 1, 1)
    check()


def outlast_job_signals() -> None:
    """With a handler that does nothing, since programs that this process starts would inherit SIG_IGN."""
    for number in _job_signals():
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)


def let_forks_be_signalled() -> None:
    """Give the processes that the user's code forks from here the usual response to signals."""
    numbers = _job_signals()

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)

    def restore() -> None:
        for number in numbers:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        unblock()

    # Blocked meanwhile, so that a signal which comes right after the fork is not lost.
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, numbers),
        after_in_parent=unblock,
        after_in_child=restore,
    )


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _job_signals() -> list[int]:
    return [getattr(signal, name) for name in JOB_SIGNALS]


def _native_threads() -> list[str]:
    """Without those of the allocator that comes with Arrow, which looks after its own forks."""
    found = []
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            if not (task / "comm").read_text().startswith("jemalloc"):
                found.append(task.name)
    return found


def _can_be_reopened(access: int) -> bool:
    return access == os.O_RDONLY and sys.platform == "linux"


def _descriptors() -> list[tuple[int, os.stat_result, int]]:
    import fcntl  # The trainer imports this module on every system.

    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # The listing's own is closed by now.
            found.append((descriptor, os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE))
    return found
