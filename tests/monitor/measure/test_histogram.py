import numpy as np
import pytest

from lightning_fastload.monitor.measure.histogram import Histogram


@pytest.mark.parametrize("count", [1, 7, 5000])
def test_percentiles_are_within_one_percent(count):
    waits = np.random.default_rng(0).lognormal(-6, 2, count)
    histogram = Histogram()
    for wait in waits:
        histogram.add(wait)
    for percent in (50, 90, 99):
        assert histogram.percentile(percent) == pytest.approx(
            np.percentile(waits, percent, method="inverted_cdf"), 0.01
        )
    assert histogram.longest == waits.max()
    assert [n for _, _, n in histogram.coarse()] == [
        ((low <= waits) & (waits < high)).sum() for low, high, _ in histogram.coarse()
    ]
