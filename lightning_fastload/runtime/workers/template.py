"""The main loop of the template: a fresh interpreter that loads each producer once, and forks the workers."""

import gc
import os
import pickle
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from lightning_fastload.runtime.host.topology import pin_worker
from lightning_fastload.runtime.workers import forking, protocol
from lightning_fastload.runtime.workers.main import serve
from lightning_fastload.runtime.workers.memory.arena import Arena
from lightning_fastload.runtime.workers.packing.parcel import Arrival
from lightning_fastload.runtime.workers.protocol import NUMBER, Drop, Fork, Load, Shared


class _Template:
    def __init__(self, arena: Arena, orders: socket.socket, shared: Shared) -> None:
        self._arena = arena
        self._orders = orders
        self._shared = shared
        self._arrivals: dict[int, Arrival] = {}
        self._news: dict[int, int] = {}
        """By each worker's pid, the pipe on which the trainer hears of it."""
        self._signalled, self._wake = os.pipe()

    def run(self) -> None:
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        poll = select.poll()
        poll.register(self._orders, select.POLLIN)
        poll.register(self._signalled, select.POLLIN)
        while True:
            ready = dict(poll.poll())
            if self._signalled in ready:
                os.read(self._signalled, 4096)
                self._reap()
            if self._orders.fileno() in ready:
                header, descriptors, _, _ = socket.recv_fds(self._orders, NUMBER.size, 3)
                if not header:
                    return
                (nbytes,) = NUMBER.unpack(header)
                self._obey(pickle.loads(self._orders.recv(nbytes, socket.MSG_WAITALL)), descriptors)

    def _obey(self, order: Load | Drop | Fork, descriptors: list[int]) -> None:
        if isinstance(order, Load):
            self._load(order, *descriptors)
        elif isinstance(order, Drop):
            self._arrivals.pop(order.number).discard()
        else:
            self._fork(order, *descriptors)

    def _load(self, order: Load, descriptor: int) -> None:
        arrival = self._arrivals[order.number] = Arrival(descriptor, order.layout)
        before = forking.traces()
        for shared, step in ((Shared.IMPORTS, arrival.import_modules), (Shared.PRODUCERS, arrival.unpack)):
            if self._shared >= shared:
                step()
                _prepare_numba()
                if forking.traces() - before:
                    gc.collect()  # A file may only be waiting to be collected.
                if forking.traces() - before:
                    _leave(protocol.UNFIT_TO_FORK + shared - 1)
                if shared == Shared.IMPORTS and len(self._arrivals) == 1:
                    gc.freeze()  # There is no producer yet, and dropping one need not go through the libraries.

    def _fork(self, order: Fork, requests: int, replies: int, news: int) -> None:
        for descriptor in (requests, replies, news):
            os.set_inheritable(descriptor, False)
        forking.flush_output()
        template = os.getpid()
        if (pid := os.fork()) == 0:
            try:
                os.close(news)
                self._become_worker(template)
                pin_worker(order.cpus, order.worker, order.workers)
                serve(order, self._arena, self._arrivals, requests, replies)
                _leave(0)
            except SystemExit as error:
                _leave(error.code if isinstance(error.code, int) else 1)
            except BaseException:
                traceback.print_exc()
            _leave(1)
        self._news[pid] = news
        _tell(news, pid)
        os.close(requests)
        os.close(replies)

    def _become_worker(self, template: int) -> None:
        gc.freeze()  # A collection writes to every object that it visits, which would copy the template's pages.
        gc.enable()
        forking.exit_with(template)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._orders.close()
        for descriptor in (self._signalled, self._wake, *self._news.values()):
            os.close(descriptor)
        forking.part_from_siblings()
        forking.let_forks_be_signalled()

    def _reap(self) -> None:
        for pid in list(self._news):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                news = self._news.pop(pid)
                _tell(news, os.waitstatus_to_exitcode(status))
                os.close(news)


def main(arena: int, orders: int, shared: int, parent: int, on_main_thread: bool) -> NoReturn:
    gc.disable()  # Imports and unpickling make many objects and little garbage.
    forking.outlast_job_signals()
    forking.exit_with(parent, on_main_thread)
    for descriptor in (arena, orders):
        os.set_inheritable(descriptor, False)
    _Template(Arena(arena), socket.socket(fileno=orders), Shared(shared)).run()
    _leave(0)


def _prepare_numba() -> None:
    """The first call of a kernel sets up the compiler, also for cached code. That is most of a worker's start."""
    if "lightning_fastload.core.jit" in sys.modules:
        sys.modules["numba.core.registry"].cpu_target.target_context.refresh()


def _tell(news: int, number: int) -> None:
    with suppress(BrokenPipeError):
        os.write(news, NUMBER.pack(number))


def _leave(code: int) -> NoReturn:
    forking.flush_output()
    os._exit(code)
