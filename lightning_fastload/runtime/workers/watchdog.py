"""The one meaning of `worker_timeout`, for processes and threads."""

from lightning_fastload.core.errors import WorkerError
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.runtime.job import Producer, describe_work

TICK_S = 0.25
# Before its first sign of life a worker starts Python and imports, which can be slow on a shared file system.
START_UP_GRACE_S = 120.0


class Watchdog:
    """Watches one wait. Whoever waits wakes up every `TICK_S` to ask it."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._heartbeat: int | None = None
        self._silent_s = 0.0

    def has_stalled(self, heartbeat: int) -> bool:
        """`heartbeat` is 0 until the worker has begun, and changes whenever it makes progress."""
        # Ticks are counted instead of clock time, so that a suspended job does not time out when it wakes.
        self._silent_s = self._silent_s + TICK_S if heartbeat == self._heartbeat else 0.0
        self._heartbeat = heartbeat
        return self._timeout is not None and self._silent_s >= self._timeout + (0 if heartbeat else START_UP_GRACE_S)

    def error(self, producer: Producer, planned: PlannedBatch, sample_id: int) -> WorkerError:
        return WorkerError(
            f"A worker made no progress for {self._timeout:g} s while loading "
            f"{describe_work(producer, planned, sample_id)}. Its storage may have stalled. If the work can really "
            f"take that long, allow more than worker_timeout={self._timeout:g}."
        )
