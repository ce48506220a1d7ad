"""What passes between the trainer and a worker.

The pipes carry only small messages of fixed size, so neither side can block on a write. Everything else lies in the
arena: each job has a slot there, which holds its request, its reply and the batch itself.
"""

import struct

REQUEST = struct.Struct("5q")
"""Slot offset, request bytes; the producer's offset, its bytes, and the bytes of its table of contents."""
REPLY = struct.Struct("q")
"""Reply bytes; 0 for a job that was cancelled. Replies come in the order of the requests."""

# Offsets within a slot. The file is sparse, so room that is not used costs nothing.
CANCEL_FLAG = 0
REQUEST_AT = 1
REPLY_AT = 1 << 29
BATCH_AT = 1 << 31
SLOT_BYTES = 1 << 34

BUFFER_ALIGNMENT = 64
MOST_JOBS_PER_WORKER = 64

# Columns of the int64 status table at the start of the arena. A row fills a cache line and belongs to one worker.
HEARTBEAT = 0
SAMPLE_ID = 1
STATUS_ROW_BYTES = 64
