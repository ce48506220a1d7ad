"""The trainer's hold on the template and on each worker that is forked from it."""

import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from lightning_fastload.core.log import log
from lightning_fastload.runtime.user_code.surroundings import worker_environment
from lightning_fastload.runtime.workers import protocol
from lightning_fastload.runtime.workers.forking import JOB_SIGNALS
from lightning_fastload.runtime.workers.memory.arena import Arena
from lightning_fastload.runtime.workers.protocol import NUMBER, Drop, Fork, Layout, Load, Shared

_PATIENCE_S = 3.0

_BOOTSTRAP = """\
import signal, sys
for name in {signals!r}:
    signal.signal(getattr(signal, name), signal.SIG_IGN)
sys.path[:] = {path!r}
from lightning_fastload.runtime.workers.template import main
main{arguments!r}
"""


class WorkerProcess:
    """It exists once the template gets to it. Requests that come earlier wait in the pipe."""

    def __init__(self, template: "subprocess.Popen[bytes]", requests: int, replies: int, news: int) -> None:
        self.replies = replies
        self._template = template
        self._requests = requests
        self._news = news
        self._heard: list[int] = []
        """Its pid, and then its exit code."""
        self._silenced = False
        """Whether the template has no more to say of it, which means that one of the two has ended."""
        os.set_blocking(replies, False)

    @property
    def pid(self) -> int | None:
        if not self._heard:
            self._listen(0)
        return self._heard[0] if self._heard else None

    @property
    def name(self) -> str:
        if self.lost_its_template():
            return f"Process {self._template.pid}, from which the workers are forked,"
        return f"Worker process {self.pid}"

    def send(self, message: bytes) -> None:
        # A dead worker is noticed, and its jobs are sent again, when its reply is awaited.
        with suppress(BrokenPipeError):
            os.write(self._requests, message)

    def has_exited(self) -> bool:
        while self._listen(0):
            pass
        return self._silenced

    def kill(self) -> None:
        if not self.has_exited():
            if self.pid is None:
                self._template.kill()  # It is stuck, or would yet fork this worker.
            else:
                with suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGKILL)

    def wait(self, deadline: float | None = None) -> int | None:
        """The exit code of the worker, or of the template if that went first. None if it does not come in time."""
        deadline = deadline or time.monotonic() + _PATIENCE_S
        while self._listen(max(0, deadline - time.monotonic())):
            pass
        if self.lost_its_template():
            return _wait(self._template)
        return self._heard[1] if self._silenced else None

    def close(self) -> None:
        for descriptor in (self._requests, self.replies, self._news):
            os.close(descriptor)

    def lost_its_template(self) -> bool:
        return self._silenced and len(self._heard) < 2

    def _listen(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._news, select.POLLIN)
        if self._silenced or not poll.poll(seconds * 1000):
            return False
        message = os.read(self._news, NUMBER.size)
        self._heard += NUMBER.unpack(message) if message else ()
        self._silenced = not message or len(self._heard) == 2
        return True


class Template:
    """A fresh interpreter, not a fork: it inherits no CUDA context or locked mutex, and never runs `__main__`.

    Orders do not wait for it. If it has ended, the next fork starts another, which loads all producers again.
    """

    def __init__(self, arena: int) -> None:
        self._arena = arena
        self._shared = Shared.PRODUCERS
        self._loads: dict[int, tuple[Load, Arena]] = {}
        self._start()

    def load(self, number: int, file: Arena, layout: Layout) -> None:
        self._loads[number] = (load := Load(number, layout)), file
        self._order(load, [file.descriptor])

    def drop(self, number: int) -> None:
        """Forget a producer. Its parcel goes with the last of the workers that were forked with it."""
        os.close(self._loads.pop(number)[1].descriptor)
        self._order(Drop(number))

    def fork(self, order: Fork) -> WorkerProcess:
        if (code := self._process.poll()) is not None:
            if was_unfit_to_fork(code):
                self._shared = Shared(code - protocol.UNFIT_TO_FORK)
                log.info(_UNFIT[self._shared])
            self._orders.close()
            self._start()
        (their_requests, requests), (replies, their_replies), (news, their_news) = os.pipe(), os.pipe(), os.pipe()
        self._order(order, theirs := (their_requests, their_replies, their_news))
        for descriptor in theirs:
            os.close(descriptor)
        return WorkerProcess(self._process, requests, replies, news)

    def stop(self, workers: Sequence[WorkerProcess]) -> None:
        """The workers go first, so that their parent is there to reap them."""
        forked, deadline = [worker for worker in workers if worker.pid], time.monotonic() + _PATIENCE_S
        for worker in forked:
            worker.kill()
        for worker in forked:
            worker.wait(deadline)
        self._process.kill()
        for worker in workers:
            worker.close()
        self._orders.close()
        _wait(self._process)
        while self._loads:
            self._loads.popitem()[1][1].close()

    def _start(self) -> None:
        self._orders, theirs = socket.socketpair()
        self._orders.setblocking(True)  # The script may have set a default timeout.
        theirs.setblocking(True)
        on_main_thread = threading.current_thread() is threading.main_thread()
        arguments = (self._arena, theirs.fileno(), int(self._shared), os.getpid(), on_main_thread)
        bootstrap = _BOOTSTRAP.format(signals=JOB_SIGNALS, path=list(map(str, sys.path)), arguments=arguments)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", bootstrap],
                stdin=subprocess.DEVNULL,
                pass_fds=(self._arena, theirs.fileno()),
                env=worker_environment(),
            )
        for load, file in self._loads.values():
            self._order(load, [file.descriptor])

    def _order(self, order: Load | Drop | Fork, descriptors: Sequence[int] = ()) -> None:
        encoded = pickle.dumps(order)
        with suppress(ConnectionError):  # Its end is noticed when a worker's reply is awaited.
            socket.send_fds(self._orders, [NUMBER.pack(len(encoded))], descriptors)
            self._orders.sendall(encoded)


_UNFIT = {
    Shared.IMPORTS: "Unpickling the dataset or transform starts a thread, uses CUDA, or opens a connection or a file "
    "for writing, so each worker unpickles its own",
    Shared.NOTHING: "A module of the dataset or transform starts a thread, uses CUDA, or opens a connection or a file "
    "for writing when it is imported, so each worker imports its own, which takes more time and memory",
}


def was_unfit_to_fork(code: int | None) -> bool:
    return code is not None and code - protocol.UNFIT_TO_FORK in _UNFIT


def describe_end(code: int | None) -> str:
    if code is None:
        return "is blocked in the kernel"
    return f"was killed ({signal.strsignal(-code)}, signal {-code})" if code < 0 else f"exited with status {code}"


def _wait(process: "subprocess.Popen[bytes]") -> int | None:
    with suppress(subprocess.TimeoutExpired):
        return process.wait(_PATIENCE_S)
    return None
