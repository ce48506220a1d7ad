"""A region that was cut out before decoding must equal the same region of the whole decode, bit for bit."""

import io
from functools import cache

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_fastload.image.decoding.jpeg import region
from lightning_fastload.image.decoding.jpeg.header import parse_jpeg_header
from lightning_fastload.image.decoding.jpeg.region import mark, region_of
from tests.support.images import photo

WIDTH, HEIGHT = 411, 347
CODINGS = {
    "4:4:4": {"subsampling": 0},
    "4:2:2": {"subsampling": 1, "optimize": True},
    "4:2:0": {"subsampling": 2},
    "4:2:0, optimised": {"subsampling": 2, "optimize": True, "quality": 100},
    "4:4:0": None,
    "grey": {"optimize": True},
}
seeded = settings(max_examples=120, deadline=None, derandomize=True, database=None)


@cache
def jpeg(coding, **options):
    image, file = photo(WIDTH, HEIGHT), io.BytesIO()
    if coding == "4:4:0":
        return simplejpeg.encode_jpeg(np.asarray(image), 92, colorsubsampling="440")
    (image.convert("L") if coding == "grey" else image).save(
        file, "JPEG", **{"quality": 92} | CODINGS[coding] | options
    )
    return file.getvalue()


def cut_out(data, window, marked, reduction=1):
    header = parse_jpeg_header(data)
    data, marks = (marked and mark(data, header)) or (data, None)
    smaller, box = region_of(data, header, window, reduction, marks)
    return bytes(smaller), box


@st.composite
def windows(draw):
    left, top = draw(st.integers(0, WIDTH - 1)), draw(st.integers(0, HEIGHT - 1))
    return left, top, draw(st.integers(left + 1, WIDTH)), draw(st.integers(top + 1, HEIGHT))


def decoded_window(data, box, window, reduction):
    height, width = -(-(box[3] - box[1]) // reduction), -(-(box[2] - box[0]) // reduction)
    least = {"min_height": height, "min_width": width} if reduction > 1 else {}
    pixels = simplejpeg.decode_jpeg(data, strict=False, **least)
    left, top, right, bottom = (edge - corner for edge, corner in zip(window, box[:2] * 2, strict=True))
    return pixels[top // reduction : -(-bottom // reduction), left // reduction : -(-right // reduction)]


@pytest.mark.parametrize("coding", CODINGS)
@seeded
@given(windows(), st.sampled_from([1, 1, 2, 4]), st.booleans())
def test_a_region_equals_the_whole_decode(coding, window, reduction, marked):
    if max(window[2] - window[0], window[3] - window[1]) < 8 * reduction:
        reduction = 1  # The loader reduces only crops that are far larger than their output.
    data = jpeg(coding)
    smaller, box = cut_out(data, window, marked, reduction)
    ours = decoded_window(smaller, box, window, reduction)
    np.testing.assert_array_equal(ours, decoded_window(data, (0, 0, WIDTH, HEIGHT), window, reduction))


@pytest.mark.parametrize("coding", CODINGS)
def test_a_small_window_gives_a_small_file_and_marks_stay_under_a_tenth(coding):
    data = jpeg(coding)
    header = parse_jpeg_header(data)
    marked, marks = mark(data, header)
    assert len(marked) < 1.09 * len(data)
    assert marks.unmark(marked) == data
    (walked, _), (sought, _) = (cut_out(data, (200, 150, 260, 210), each) for each in (False, True))
    assert walked == sought
    assert len(walked) < len(data) / 5


@pytest.mark.parametrize("options", [{"progressive": True}, {"restart_marker_blocks": 3}])
def test_files_that_do_not_fit_the_scheme_are_decoded_as_they_are(options):
    data, window = jpeg("4:2:0", **options), (200, 150, 260, 210)
    header = parse_jpeg_header(data)
    smaller, box = region_of(data, header, window, 1, None)
    assert (mark(data, header), len(smaller)) == (None, len(data))
    expected = decoded_window(data, (0, 0, WIDTH, HEIGHT), window, 1)
    np.testing.assert_array_equal(decoded_window(smaller, box, window, 1), expected)


@settings(seeded, max_examples=600)
@given(
    st.sampled_from(list(CODINGS)),
    st.lists(st.tuples(st.integers(2, 700) | st.integers(700, 12_000), st.integers(0, 255)), min_size=1, max_size=4),
    st.none() | st.integers(0, 12_000),
    windows(),
)
def test_a_mutated_file_is_cut_alike_with_and_without_marks_or_not_at_all(coding, changes, lost, window):
    data = bytearray(jpeg(coding))
    for offset, value in changes:
        data[offset] = value
    data = bytes(data if lost is None else data[: -lost - 2] + data[-2:])
    header = parse_jpeg_header(data)
    if header is None or (header.width, header.height) != (WIDTH, HEIGHT):
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(region, "_WALK_COST", 0)
        (walked, box), (sought, sought_box) = (cut_out(data, window, each) for each in (False, True))
    if box == sought_box != (0, 0, WIDTH, box[3]):
        assert walked == sought
    for smaller, (left, _, right, _) in ((walked, box), (sought, sought_box)):
        assert (parse_jpeg_header(smaller) or header).width == right - left
