"""Percentiles of any number of durations, in bounded memory."""

import math
from collections import Counter

_SHORTEST_S = 1e-7
_BINS_PER_DECADE = 120
_COARSE_BINS_PER_DECADE = 8


class Histogram:
    """Counts durations in logarithmic bins, so that each is known to within 1%."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self.longest = 0.0

    def add(self, seconds: float) -> None:
        self._counts[math.floor(math.log10(max(seconds, _SHORTEST_S)) * _BINS_PER_DECADE)] += 1
        if seconds > self.longest:
            self.longest = seconds

    def percentile(self, percent: int) -> float:
        """The shortest duration that at least `percent` of all do not exceed."""
        remaining = math.ceil(self._counts.total() * percent / 100)
        for index in sorted(self._counts):
            remaining -= self._counts[index]
            if remaining <= 0:
                return min(10 ** ((index + 0.5) / _BINS_PER_DECADE), self.longest)
        return self.longest

    def coarse(self) -> list[tuple[float, float, int]]:
        """From, to and count of each occupied bin, at a resolution that suits a chart."""
        counts: Counter[int] = Counter()
        for index, count in self._counts.items():
            counts[index * _COARSE_BINS_PER_DECADE // _BINS_PER_DECADE] += count
        return [
            (10 ** (index / _COARSE_BINS_PER_DECADE), 10 ** ((index + 1) / _COARSE_BINS_PER_DECADE), counts[index])
            for index in sorted(counts)
        ]
