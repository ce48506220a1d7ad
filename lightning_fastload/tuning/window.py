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
    """

    def __init__(self, seconds: float, workers: int, clock: Callable[[], float]) -> None:
        self._seconds, self._wave, self._clock = seconds, max(workers, 1), clock
        self._batches = 0
        self._since = 0.0

    def has_opened(self) -> bool:
        if self._count() < _WARM_UP_SHARE * self._seconds or self._batches < self._wave:
            return False
        self._batches = 0
        return True

    def has_closed(self) -> bool:
        long_enough = self._count() >= (1 - _WARM_UP_SHARE) * self._seconds
        measured = self._batches - 1  # The end of the first starts the clock.
        return long_enough and measured >= _FEWEST_BATCHES and measured % self._wave == 0

    def _count(self) -> float:
        now = self._clock()
        if self._batches == 0:
            self._since = now
        self._batches += 1
        return now - self._since
