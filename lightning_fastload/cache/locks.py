"""File locks. An exclusive one lets one process write, and a shared one marks a file as in use.

The system releases both when a process dies, so a killed job leaves nothing to clean up.
"""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

HAS_FLOCK = os.name == "posix"
if HAS_FLOCK:
    import fcntl

FOREVER = -1


@contextmanager
def locked(path: Path, patience_s: float = FOREVER) -> Iterator[None]:
    """Hold the lock file at `path`. Raises OSError, which is a TimeoutError once the patience is spent."""
    with ExitStack() as stack:
        if (file := _lock_directly(path, wait=patience_s == FOREVER)) is not None:
            stack.callback(os.close, file)
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # Closing would leave it to a child forked meanwhile.
        else:
            from filelock import FileLock  # It can time out and needs no flock, but it polls and is slow to import.

            try:
                stack.enter_context(FileLock(path).acquire(patience_s, poll_interval=0.002))
            except NotImplementedError as error:
                raise OSError(errno.ENOSYS, "the file system has no locks") from error
        yield


def hold(path: Path, flags: int = os.O_RDONLY) -> int:
    """Open a file, which counts as in use until the descriptor is closed."""
    while True:
        file = os.open(path, flags, 0o666)
        with suppress(OSError):
            if HAS_FLOCK:
                fcntl.flock(file, fcntl.LOCK_SH)
        if is_at(os.fstat(file), path):
            return file
        os.close(file)  # It was removed while we waited for it.


def remove_if_unused(paths: Iterable[Path]) -> bool:
    """Remove the files, unless any of them is held or locked. Returns whether they are gone."""
    try:
        with ExitStack() as stack:
            for path in [path for path in paths if _claim(path, stack)]:
                path.unlink(missing_ok=True)
    except OSError:
        return False
    return True


def is_at(status: os.stat_result, path: str | Path) -> bool:
    """Whether `path` still leads to the file of `status`."""
    try:
        return os.path.samestat(status, os.stat(path))
    except FileNotFoundError:
        return False


def _lock_directly(path: Path, wait: bool) -> int | None:
    """A locked descriptor. None if that takes a wait that is not wanted, or if there is no flock."""
    while HAS_FLOCK:
        with ExitStack() as stack:
            file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            stack.callback(os.close, file)
            try:
                fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                return None
            if is_at(os.fstat(file), path):  # Otherwise it was cleared away while we waited.
                stack.pop_all()
                return file
    return None


def _claim(path: Path, stack: ExitStack) -> bool:
    """Keep others from the file while `stack` lasts. False if it is gone. Raises BlockingIOError if it is in use."""
    if not HAS_FLOCK:
        return True  # Windows itself refuses to remove an open file.
    try:
        file = os.open(path, os.O_RDWR)
    except FileNotFoundError:
        return False
    stack.callback(os.close, file)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        pass  # A file system without locks must not fill up for good.
    return is_at(os.fstat(file), path)
