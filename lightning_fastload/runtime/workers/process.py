"""Starting and stopping one worker process."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

_ONE_THREAD = ("OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR", "RAYON")
_ENVIRONMENT = {f"{library}_NUM_THREADS": "1" for library in _ONE_THREAD} | {"OPENCV_FOR_THREADS_NUM": "1"}
# By default glibc hands each image's memory back to the kernel, and faults it in again for the next image.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}

# Terminals and schedulers signal the whole job. The trainer needs its workers until it has saved a checkpoint.
_BOOTSTRAP = """\
import signal, sys
for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
    signal.signal(getattr(signal, name), signal.SIG_IGN)
sys.path[:] = {path!r}
from lightning_fastload.runtime.workers.main import main
main{arguments!r}
"""


class WorkerProcess:
    """A fresh interpreter, not a fork: it inherits no CUDA context or locked mutex, and never runs `__main__`."""

    def __init__(self, index: int, workers: int, arena: int) -> None:
        their_requests, self._requests = os.pipe()
        self.replies, their_replies = os.pipe()
        on_main_thread = threading.current_thread() is threading.main_thread()
        arguments = (index, workers, arena, their_requests, their_replies, os.getpid(), on_main_thread)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP.format(path=list(map(str, sys.path)), arguments=arguments)],
                stdin=subprocess.DEVNULL,
                pass_fds=(arena, their_requests, their_replies),
                env=_KEEP_FREED_MEMORY | dict(os.environ) | _ENVIRONMENT,
            )
        finally:
            os.close(their_requests)
            os.close(their_replies)
        self.pid = self._process.pid

    def send(self, message: bytes) -> None:
        # A dead worker is noticed, and its jobs are sent again, when its reply is awaited.
        with contextlib.suppress(BrokenPipeError):
            os.write(self._requests, message)

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def stop(self) -> str:
        """End the process, and say how it ended."""
        self._process.kill()
        os.close(self._requests)
        os.close(self.replies)
        try:
            code = self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return "is blocked in the kernel"
        return f"was killed ({signal.strsignal(-code)}, signal {-code})" if code < 0 else f"exited with status {code}"
