"""Fetches the blocks that a rank's next batches need, and lets go of those that it is done with."""

import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.cache.blocks import LEASE_S, MOST_BYTES_IN_MEMORY
from lightning_fastload.core.errors import BadFileError, ConfigError, FastloadWarning
from lightning_fastload.core.planning.orders import Ids
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.core.planning.shard_order import ShardOrder
from lightning_fastload.sources.containers.members import Members
from lightning_fastload.sources.files import Files

T = TypeVar("T")

_BUDGET = "FASTLOAD_REMOTE_CACHE_GB"
_CONCURRENT_FETCHES = 8
_MOST_BYTES_AHEAD = 256 << 20
_MOST_BATCHES_AHEAD = 256
_USABLE_SHARE = 0.8
_WINDOWS_BEFORE_EPOCH = 2.5


@dataclass(frozen=True, eq=False)
class Spread:
    """How a split's files lie among the blocks of their containers."""

    members: Members
    indices: NDArray[np.int64] | None
    """Of the files among `members`, unless they are all of them."""

    @classmethod
    def of(cls, files: Files) -> "Spread | None":
        return None if (found := files.members()) is None else cls(*found)

    def blocks_of(self, ids: Ids) -> Ids:
        return self.members.block_of(ids if self.indices is None else self.indices[ids])

    def order(self) -> ShardOrder:
        blocks = self.blocks_of(np.arange(len(self.members if self.indices is None else self.indices)))
        return ShardOrder.of(blocks, self.members.block_weights())

    def nbytes(self) -> int:
        blocks = self.members.blocks
        return int(blocks.sizes.sum() * (1 if self.indices is None else len(self.indices) / len(self.members)))

    def is_dense(self) -> bool:
        """Whether most of each block is wanted, unlike in the tenth of a shard that `val_split` takes."""
        if self.indices is None:
            return True
        counts = np.diff(self.members.blocks.starts)[np.unique(self.members.block_of(self.indices))]
        return 2 * len(self.indices) >= counts.sum()

    def check_random_order(self) -> None:
        """For training that reads anywhere at any time."""
        budget, name = self.members.cache.budget, self.members.containers.paths[0]
        if (unpacked := self.members.unpacked_bytes) > max(budget, MOST_BYTES_IN_MEMORY):
            raise ConfigError(
                f"{name} and the files beside it unpack to {unpacked / 1e9:.3g} GB, and the cache holds "
                f"{budget / 1e9:.3g} GB. In a random order nearly every sample would unpack its neighbours again. "
                f'Pass shuffle="shards", or raise {_BUDGET}.'
            )
        if self.members.is_remote and (nbytes := self.nbytes()) > budget:
            message = (
                f"{name} and the files beside it hold {nbytes / 1e9:.3g} GB, and the cache {budget / 1e9:.3g} GB "
                f'({_BUDGET}), so most samples cost a request in every epoch. shuffle="shards" reads them in large '
                "pieces."
            )
            warnings.warn(message, FastloadWarning, stacklevel=2)


@dataclass(frozen=True, eq=False)
class Stream:
    """A split whose order keeps to a window of blocks."""

    spread: Spread
    window_bytes: int

    @classmethod
    def of(cls, spread: Spread, order: ShardOrder | None) -> "Stream | None":
        """None where fetching ahead gains nothing. Without an `order`, the files are read one after another."""
        members = spread.members
        if not members.uses_blocks or not (members.unpacked_bytes or spread.is_dense()):
            return None
        window = int(members.blocks.sizes.mean() * (1 if order is None else order.lanes))
        if window <= members.cache.budget:
            return cls(spread, window)
        problem = (
            f'shuffle="shards" reads {window / 1e9:.3g} GB of {members.containers.paths[0]} and the files beside it at '
            f"a time, but the cache holds {members.cache.budget / 1e9:.3g} GB. Raise {_BUDGET}."
        )
        if not members.unpacked_bytes:
            warnings.warn(f"{problem} Until then each sample is a request.", FastloadWarning, stacklevel=2)
        elif order is not None and window > MOST_BYTES_IN_MEMORY:
            raise ConfigError(problem)
        return None

    def around(
        self,
        run: Callable[[Iterator[PlannedBatch]], Generator[T, None, None]],
        batches: Iterator[PlannedBatch],
        files_of: Callable[[Ids], Ids],
        local_ranks: int,
    ) -> Generator[T, None, None]:
        """The results of `run`, which gets each batch once its blocks are in the cache."""
        with closing(_Window(self, batches, files_of, local_ranks)) as window, closing(run(window)) as results:
            while True:
                try:
                    yield window.done(next(results))  # Not through a variable, which would hold the batch's buffer.
                except StopIteration:
                    return


class _Window(Iterator[PlannedBatch]):
    def __init__(
        self, stream: Stream, batches: Iterator[PlannedBatch], files_of: Callable[[Ids], Ids], local_ranks: int
    ) -> None:
        self._members = members = stream.spread.members
        self._batches = (
            (planned, list(dict.fromkeys(stream.spread.blocks_of(files_of(planned.ids)).tolist())))
            for planned in batches
        )
        budget = members.cache.budget
        self._room = min(_USABLE_SHARE * budget / local_ranks, stream.window_bytes + _MOST_BYTES_AHEAD)
        self._room_before_epoch = min(self._room, _WINDOWS_BEFORE_EPOCH * stream.window_bytes)
        self._drops = stream.spread.nbytes() > budget
        self._pool = ThreadPoolExecutor(_CONCURRENT_FETCHES, "fastload-fetch")
        self._fetches: dict[int, Future[None]] = {}
        self._uses = Counter[int]()
        self._held_bytes, self._runs_ahead, self._leased_at = 0, False, time.monotonic()
        self._next = next(self._batches, None)
        self._epoch = None if self._next is None else self._next[0].epoch
        self._ahead: deque[tuple[PlannedBatch, list[int]]] = deque()
        self._running: deque[tuple[PlannedBatch, list[int]]] = deque()

    def __next__(self) -> PlannedBatch:
        self._runs_ahead |= bool(self._running)
        self._renew_leases()
        self._look_ahead(at_least=1)
        if not self._ahead:
            raise StopIteration
        self._running.append(self._ahead.popleft())
        planned, blocks = self._running[-1]
        for block in blocks:
            with suppress(BadFileError):  # The worker meets it again, and may skip the sample.
                self._fetches[block].result()
        return planned

    def done(self, result: T) -> T:
        planned, blocks = self._running.popleft()
        self._epoch = planned.epoch
        self._uses.subtract(blocks)
        for block in blocks:
            if not self._uses[block]:
                del self._uses[block], self._fetches[block]
                self._held_bytes -= self._members.blocks.sizes[block]
                self._members.release(block, self._drops)
        self._look_ahead()
        return result

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        for block in self._fetches:
            self._members.release(block, drop=False)

    def _look_ahead(self, at_least: int = 0) -> None:
        while self._next is not None and len(self._ahead) < _MOST_BATCHES_AHEAD:
            planned, blocks = self._next
            new = [block for block in blocks if block not in self._fetches]
            nbytes = int(self._members.blocks.sizes[new].sum())
            if len(self._ahead) >= at_least and self._held_bytes + nbytes > self._room_for(planned.epoch):
                return
            self._fetches.update((block, self._pool.submit(self._members.lease, block)) for block in new)
            self._uses.update(blocks)
            self._held_bytes += nbytes
            self._ahead.append(self._next)
            self._next = next(self._batches, None)

    def _room_for(self, epoch: int) -> float:
        """The next epoch may never come. It gets a little where workers will begin it early, lest they run dry."""
        if epoch == self._epoch:
            return self._room
        return self._room_before_epoch if self._runs_ahead else -1

    def _renew_leases(self) -> None:
        """They are short, so that a killed run soon frees its part of the cache."""
        if time.monotonic() > self._leased_at + LEASE_S / 5:
            self._leased_at = time.monotonic()
            for block in [block for block, fetch in self._fetches.items() if fetch.done()]:
                self._fetches[block] = self._pool.submit(self._members.lease, block)
