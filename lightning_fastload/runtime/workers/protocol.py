"""What passes between the trainer, the template and the workers.

A worker's pipes carry only small messages of fixed size, so neither side can block on a write. Everything else lies in
the arena: each job has a slot there, which holds its request, its reply and the batch itself.
"""

import struct
from enum import IntEnum
from typing import NamedTuple

REQUEST = struct.Struct("4q")
"""The slot's offset and serial number, the request's bytes, and the number of the producer."""
REPLY = struct.Struct("q")
"""Reply bytes; 0 for a job that was cancelled, or `OUTDATED`. Replies come in the order of the requests."""
OUTDATED = -1
"""The worker was forked before this producer came. It ends, and a new fork takes over its jobs."""
NUMBER = struct.Struct("q")
"""Before each order to the template, its bytes. From the template, a worker's pid and later its exit code."""

# Offsets within a slot. The file is sparse, so room that is not used costs nothing.
CANCEL_FLAG = 0
REQUEST_AT = 1
REPLY_AT = 1 << 29
BATCH_AT = 1 << 31
SLOT_BYTES = 1 << 34

BUFFER_ALIGNMENT = 64
MOST_JOBS_PER_WORKER = 64

# A worker's status, as int64 values in a region of its own.
HEARTBEAT = 0
SAMPLE_ID = 1
STATUS_BYTES = 16


class Shared(IntEnum):
    """How much the template does for its workers. They do the rest, each for itself."""

    NOTHING = 0
    IMPORTS = 1
    PRODUCERS = 2


UNFIT_TO_FORK = 90
"""The template's exit code if loading left something that a fork breaks, plus the `Shared` that avoids it."""


class Layout(NamedTuple):
    """Of a parcel's file. Its table of contents lies at its end."""

    nbytes: int
    contents_bytes: int


class Load(NamedTuple):
    """It comes with the descriptor of the parcel's file."""

    number: int
    layout: Layout


class Drop(NamedTuple):
    number: int


class Fork(NamedTuple):
    """It comes with three descriptors: for requests, for replies, and for news of the process."""

    worker: int
    workers: int
    status_at: int
    cpus: tuple[tuple[int, ...], ...]
