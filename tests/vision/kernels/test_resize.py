import ctypes
import hashlib
import mmap
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lightning_fastload.vision.kernels.numba.resize import resize, resize_into
from tests.support.images import photo

PHOTO = np.asarray(photo(260, 200))
seeded = settings(max_examples=200, deadline=None, derandomize=True, database=None)


def fenced(pixels, at_end):
    """A copy that borders on a page which cannot be read, so that reading past its edge would crash."""
    pages = -(-pixels.nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for page in (0, pages + 1):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE), mmap.PAGESIZE, 0)
            == 0
        )
    inner = memory[mmap.PAGESIZE : -mmap.PAGESIZE]
    copy = (inner[-pixels.nbytes :] if at_end else inner[: pixels.nbytes]).reshape(pixels.shape)
    copy[:] = pixels
    return copy


@seeded
@given(
    st.tuples(st.integers(1, 260), st.integers(1, 200)),
    st.tuples(st.integers(1, 130), st.integers(1, 130)),
    st.tuples(*[st.floats(0, 0.4)] * 4),
    st.booleans(),
    st.booleans(),
)
def test_any_size_and_region_is_within_rounding_of_pillow(source, size, margins, bicubic, at_end):
    width, height = source
    pixels = fenced(PHOTO[:height, :width] // 2 + 64, at_end)  # No overshoot, which Pillow clips after its first pass.
    # Pillow takes the region as float32.
    region = tuple(
        np.float32(
            [width * margins[0], height * margins[1], width * (1 - margins[2]), height * (1 - margins[3])]
        ).tolist()
    )
    expected = np.asarray(Image.fromarray(pixels).resize(size, Image.BICUBIC if bicubic else Image.BILINEAR, region))
    assert np.abs(resize(pixels, region, size, bicubic).astype(int) - expected).max() <= 1


@pytest.mark.parametrize("level", [0, 1, 128, 255])
@pytest.mark.parametrize("size", [9, 40, 300])
def test_a_plain_colour_stays_as_it_is(level, size):
    assert (resize(np.full((200, 260, 3), level, np.uint8), (0, 0, 260, 200), (size, size), True) == level).all()


def test_overshoot_is_clipped_instead_of_wrapping_around():
    stripes = np.tile(np.repeat(np.uint8([0, 255]), 4), (24, 4))[..., None].repeat(3, axis=2)
    for pixels in (stripes, stripes.swapaxes(0, 1)):
        expected = np.asarray(Image.fromarray(pixels).resize((100, 100), Image.Resampling.BICUBIC))
        assert np.abs(resize(pixels, (0, 0, *pixels.shape[1::-1]), (100, 100), True).astype(int) - expected).max() <= 1


@pytest.mark.parametrize("mirrored", [False, True])
def test_every_layout_holds_the_same_pixels(mirrored):
    window, region = PHOTO[10:150, 30:201], (0.5, 0, 170, 139.5)
    expected = resize(window.copy(), region, (37, 21), True)[:, :: -1 if mirrored else 1]
    planar, interleaved = np.empty((3, 21, 37), np.uint8), np.empty((1, 21, 3 * 37), np.float32)
    resize_into(window, region, True, planar, mirrored)
    resize_into(
        window, region, True, interleaved, mirrored, (np.tile(np.float32([1, 2, 4]), 37), np.ones(111, np.float32))
    )
    np.testing.assert_array_equal(planar.transpose(1, 2, 0), expected)
    np.testing.assert_array_equal(interleaved.reshape(21, 37, 3), expected * np.float32([1, 2, 4]) + 1)


def test_a_machine_without_avx2_gets_the_same_pixels(tmp_path):
    np.save(tmp_path / "photo.npy", PHOTO)
    script = (
        "import hashlib, sys, numpy; from lightning_fastload.vision.kernels.numba.resize import resize;"
        "print(hashlib.sha1(resize(numpy.load(sys.argv[1]), (0, 0, 260, 200), (96, 64), True)).hexdigest())"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", script, tmp_path / "photo.npy"]
    printed = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[3], text=True)
    assert printed.strip() == hashlib.sha1(resize(PHOTO, (0, 0, 260, 200), (96, 64), True)).hexdigest()
