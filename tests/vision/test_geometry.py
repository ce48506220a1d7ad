"""Folded moves against the same moves made one by one with Pillow."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_fastload.vision.geometry import Cut, Flip, Scale, as_table, fold
from lightning_fastload.vision.kernels.numba.steps import framed
from lightning_fastload.vision.kernels.pillow import apply_move
from tests.support.images import photo

PHOTO = photo(90, 70).point(lambda level: 64 + level // 2)  # No overshoot, which Pillow clips after its first pass.
FILL = (9, 80, 200)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high)).map(lambda pair: np.array([pair]))


flips = pairs(0, 1).map(lambda pair: Flip(pair > 0))
inner_cuts = st.builds(Cut, pairs(0, 10), pairs(30, 50))
any_cuts = st.builds(Cut, pairs(-12, 12), pairs(15, 60))
scales = st.builds(Scale, pairs(15, 120), st.booleans().map(lambda bicubic: np.array([bicubic])))


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.lists(flips),
    st.lists(inner_cuts, max_size=1),
    st.lists(scales, max_size=1),
    st.lists(any_cuts | flips, max_size=4),
)
def test_one_geometry_gives_the_pixels_of_its_moves(flipped, cut, scaled, rest):
    moves, expected = [*flipped, *cut, *scaled, *rest], PHOTO
    (geometry,) = fold(np.array([PHOTO.size]), moves)
    for move in moves:
        expected = apply_move(expected, move, 0, FILL)
    left, top, right, bottom = geometry.window
    ours = framed(np.asarray(PHOTO)[top:bottom, left:right], geometry.region, geometry, FILL)
    assert np.abs(ours.astype(int) - np.asarray(expected)).max() <= 1


def test_only_what_shows_is_read():
    moves = [Scale(np.array([[500, 250]]), np.array([False])), Cut(np.array([[200, 100]]), np.array([[50, 50]]))]
    (row,) = as_table(fold(np.array([[1000, 500]]), moves))
    assert (row["window"].tolist(), row["region"].tolist()) == ([396, 196, 504, 304], [4, 4, 104, 104])


def test_a_resize_after_padding_is_not_folded():
    padded = Cut(np.array([[-2, 0]]), np.array([[9, 9]]))
    with pytest.raises(ValueError, match="after padding"):
        fold(np.array([[9, 9]]), [padded, Scale(np.array([[4, 4]]), np.array([False]))])
