"""Seeded properties of the parsers: valid input comes back exactly, and mutated input never crashes or misleads."""

import csv
import io
import tarfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.core.errors import DataError, FastloadError
from lightning_fastload.sources.formats.tar_samples import Wanted, index_tar
from lightning_fastload.sources.storage import LOCAL
from lightning_fastload.sources.table_file import read_table
from lightning_fastload.tables import delimited
from lightning_fastload.tables.numbers import parse_numbers
from tests.sources.helpers import SUFFIXES, catalog_of, make_files, tar_bytes

pytestmark = pytest.mark.filterwarnings("ignore::lightning_fastload.core.errors.FastloadWarning")
seeded = settings(
    max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

PIECES = st.sampled_from([bytes([byte]) for byte in b'\0\xff\n\r\t ",;#-.07[]{}\\'] + [b""]) | st.binary(max_size=3)


@st.composite
def mutated(draw, *originals):
    data = bytearray(draw(st.sampled_from(originals)))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 3))] = draw(PIECES)
    return bytes(data[: draw(st.none() | st.integers(0, len(data)))])


MEMBERS = {"a.jpg": "A" * 600, "a.cls": "1", "é" * 60 + ".png": "B", "é" * 60 + ".json": '{"cls": 0}', "c.jpg": ""}
ARCHIVES = [
    tar_bytes(MEMBERS, format).rstrip(b"\0") + bytes(1200) for format in (tarfile.PAX_FORMAT, tarfile.GNU_FORMAT)
]


def places_in(tmp_path, archive):
    (tmp_path / "a.tar").write_bytes(archive)
    path, wanted = str(tmp_path / "a.tar"), Wanted(SUFFIXES, None, None, ())
    return index_tar(LOCAL, path, LOCAL.stat(path), wanted).arrays["places"][:, 1:].tolist()


@seeded
@given(mutated(*ARCHIVES))
def test_a_damaged_tar_loses_no_sample_silently(tmp_path, archive):
    try:
        places = places_in(tmp_path, archive)
    except DataError:
        return
    assert [size for _, size in places] == [600, 1, 0]


@seeded
@given(st.data())
def test_a_forged_tar_header_points_nowhere_outside(tmp_path, data):
    archive = bytearray(data.draw(st.sampled_from(ARCHIVES)))
    start = data.draw(
        st.sampled_from([at for at in range(0, len(archive), 512) if archive[at + 257 :][:5] == b"ustar"])
    )
    sizes = st.sampled_from(
        [b"\xff" * 12, b"\xff" * 10 + b"\xfc\0", b"\x80" + b"\x7f" * 11, b"-0000002000\0", b"0" * 12]
    )
    archive[start + 124 : start + 136] = data.draw(sizes | st.integers(0, 9000).map(lambda size: b"%011o\0" % size))
    archive[start + 156] = data.draw(st.sampled_from(b"0012357LKSxg"))
    archive[start + 148 : start + 156] = b" " * 8
    archive[start + 148 : start + 155] = b"%06o\0" % sum(archive[start : start + 512])
    try:
        places = places_in(tmp_path, bytes(archive))
    except DataError:
        return
    assert all(offset >= 512 and 0 <= size <= len(archive) - offset for offset, size in places)


@seeded
@given(st.data())
def test_a_damaged_index_is_never_loaded(data):
    cache = IndexCache("test")
    cache.store(Entry({"note": 1}, {"a": np.arange(5, dtype=np.uint8), "b": np.ones((2, 3))}))
    assert cache.load().arrays["b"].tolist() == [[1] * 3] * 2
    original = cache.path.read_bytes()
    cache.path.write_bytes(damaged := data.draw(mutated(original)))
    assert (cache.load() is None) == (damaged != original)


CELLS = st.text('ab7é,;|\t"\n .', max_size=6).map(lambda text: f"x{text}y")


@seeded
@given(
    st.lists(st.tuples(CELLS, CELLS | st.just("")), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", "A title\r\n\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_written_table_reads_back(tmp_path, rows, delimiter, encoding, title, quoting):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerows([("path", "label"), *rows])
    (tmp_path / "t.csv").write_bytes((title + buffer.getvalue()).encode(encoding))
    assert list(read_table(tmp_path / "t.csv", expected=["path", "label"]).frame.itertuples(index=False)) == rows


@seeded
@given(
    mutated(
        b"src,dst\n0,1\n10,2\n\n3,40\n5,6\n",
        b"# c\n0 1\n10 2\n3 40\n",
        b'src,w\n"a", "1"\n"b",2\n',
        b"src;w\na;1,5\nb;2\nc;3\n",
    ),
    st.booleans(),
)
def test_the_fast_and_the_careful_reader_agree(tmp_path, content, text):
    def outcome():
        try:
            frame = read_table(tmp_path / "t.csv", expected=["src"], text=text).frame
            return frame.astype(str).fillna("").to_dict("split")
        except DataError as error:
            return str(error)

    (tmp_path / "t.csv").write_bytes(content)
    fast = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_read_regular", lambda *_, **__: None)
        assert outcome() == fast


MANIFESTS = [
    b"Title\npath,label,split\na.jpg,x,train\nb.jpg,y,train\nc.jpg,x,val\n",
    b'path;label\na.jpg;"[1.5, 2]"\nb.jpg;"[3, 4]"\n',
    b'{"path": "a.jpg", "label": ["x", "y"]}\n{"path": "b.jpg", "label": []}\n',
    b"a.jpg 0\nb.jpg 1\nc.jpg 1\n",
]


@seeded
@given(mutated(*MANIFESTS), st.sampled_from(["m.csv", "m.txt"]))
def test_a_damaged_manifest_gives_a_sound_catalog_or_our_error(tmp_path, content, name):
    (make_files(tmp_path, "a.jpg", "b.jpg", "c.jpg") / name).write_bytes(content)
    try:
        catalog = catalog_of(tmp_path / name)
    except FastloadError:
        return
    for split in catalog.splits.values():
        assert len(list(split.files.read_many(range(len(split))))) == len(split.targets) > 0
        assert np.isfinite(split.targets).all()
        assert split.targets.ndim == 2 or -1 <= split.targets.min() <= split.targets.max() < len(catalog.classes)


@seeded
@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_of_any_locale_read_back(cents, marks):
    cells = [f"{value / 100:,.2f}".translate(str.maketrans(",.", marks)) for value in cents]
    assert parse_numbers(pd.Series(cells), str).tolist() == [value / 100 for value in cents]
