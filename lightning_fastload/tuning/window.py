"""Which batches of a run are measured."""

from collections.abc import Callable

_WARM_UP_SHARE = 0.2
_FEWEST_BATCHES = 3


class Window:
    """Is told of each finished step: through `has_opened` until that is true, and then through `has_closed`.

    Workers deliver in waves of one batch each. So the window opens once every worker has delivered, and it holds
    whole waves: a part of one would look faster or slower than the loader is.

    Args:
        seconds: How long warm-up and measurement should take together, from the first batch on.
        threads_cpu_s: Reads the CPU time of the loader's threads in this process.
        note_batch: Is called after each step, and may raise to give the run up.
    """

    def __init__(
        self,
        seconds: float,
        workers: int,
        clock: Callable[[], float],
        threads_cpu_s: Callable[[], float],
        note_batch: Callable[[], object] = lambda: None,
    ) -> None:
        self._note_batch = note_batch
        self.thread_cores = 0.0
        """How many cores the loader's threads used, once the window has closed."""
        self._threads_cpu_s, self._threads_before_s = threads_cpu_s, 0.0
        self._seconds, self._wave, self._clock = seconds, max(workers, 1), clock
        self._batches = 0
        self._since = 0.0
        self._asked, self._opened_at = 0.0, 0
        self.start_s = 0.0
        """From `begin` to the end of the first step."""

    def begin(self) -> None:
        """Just before the loader's iterator is made."""
        self._asked = self._clock()

    def saw_epoch_end(self, batches_per_epoch: int) -> bool:
        """Once it has closed: whether a measured batch was the first of an epoch."""
        return self._opened_at // batches_per_epoch != (self._opened_at + self._batches - 1) // batches_per_epoch

    def has_opened(self) -> bool:
        if self._count() < _WARM_UP_SHARE * self._seconds or self._batches < self._wave:
            return False
        self._opened_at, self._batches = self._batches, 0
        return True

    def has_closed(self) -> bool:
        elapsed = self._count()
        measured = self._batches - 1  # The end of the first starts the clock.
        if measured == 0:
            self._threads_before_s = self._threads_cpu_s()
        if elapsed < (1 - _WARM_UP_SHARE) * self._seconds or measured < _FEWEST_BATCHES or measured % self._wave:
            return False
        self.thread_cores = (self._threads_cpu_s() - self._threads_before_s) / elapsed
        return True

    def _count(self) -> float:
        self._note_batch()
        now = self._clock()
        if self._batches == 0:
            self._since, self.start_s = now, self.start_s or now - self._asked
        self._batches += 1
        return now - self._since
