"""The header parser and the fast decoder on mutated files: they agree with Pillow or step aside, and never crash."""

import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.image.decoding.crop import decode_windows
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.decoding.jpeg.header import exif_orientation, parse_jpeg_header
from lightning_fastload.vision.geometry import Geometry
from tests.support.images import photo

seeded = settings(deadline=None, derandomize=True, max_examples=600)
EXIF = Image.Exif()
EXIF.update({0x010F: "maker", 0x0112: 6})


def encode(**options):
    file = io.BytesIO()
    photo(50, 40).save(file, "JPEG", exif=EXIF, **options)
    return file.getvalue()


ORIGINALS = [encode(), encode(progressive=True), encode(subsampling=0, optimize=True), encode(restart_marker_blocks=2)]


@st.composite
def mutated(draw, originals, span=None):
    data = bytearray(draw(st.sampled_from(originals)))
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    for _ in range(draw(st.integers(1, 3))):
        start = generator.integers(min(len(data), span or len(data)))
        removed, added = draw(st.sampled_from([(1, 1), (1, 1), (1, 1), (2, 2), (0, 3), (4, 0)]))
        data[start : start + removed] = generator.choice([0, 1, 255, *generator.integers(0, 256, 3)], added).tolist()
    return bytes(data)


def test_ordinary_files_take_the_fast_path():
    headers = [parse_jpeg_header(data) for data in ORIGINALS]
    assert [(header.width, header.height, header.orientation) for header in headers] == [(50, 40, 6)] * 4
    assert [header.progressive for header in headers] == [False, True, False, False]


def test_no_truncated_file_does():
    assert not any(parse_jpeg_header(data[:end]) for data in ORIGINALS for end in range(len(data)))


@seeded
@given(mutated([EXIF.tobytes()]))
def test_any_exif_block_gives_an_orientation(exif):
    assert exif_orientation(exif) in range(1, 9)


@seeded
@given(st.one_of(mutated(ORIGINALS, span=700), mutated(ORIGINALS)))
def test_a_mutated_file_gives_pillows_pixels_or_a_named_error(data):
    crop = Geometry((8, 9, 28, 25), (0, 0, 20, 16), (20, 16), (20, 16))
    try:
        image = EncodedImage.inspect("x.jpg", data)
        if not (28 <= image.stored_size[0] < 150 and 25 <= image.stored_size[1] < 150):
            return
        ((pixels, _),) = decode_windows(image, [crop])
        expected = np.asarray(image.stored_pixels().crop(crop.window))
    except BadFileError as error:
        assert error.path == "x.jpg"  # noqa: PT017
    else:
        np.testing.assert_array_equal(pixels, expected)
