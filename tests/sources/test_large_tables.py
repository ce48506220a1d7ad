"""A manifest that is read in pieces gives what it gives whole."""

import gzip
import json

import pytest

from lightning_fastload import Manifest
from lightning_fastload.core.errors import DataError
from lightning_fastload.sources import strings, table_file
from lightning_fastload.sources.formats.manifests import lists
from lightning_fastload.tables import text
from tests.sources.helpers import catalog_of, fields_of, make_files, no_warnings, put, samples

pytestmark = no_warnings

ROWS = [
    (f"é/{n}.jpg", f"c{n % 3}", "val" if n > 33 else "train", f'a, "b"\n{n}' if n % 4 else f"{n} in") for n in range(40)
]
CSV = "Title\npath,label,split,note\n" + "".join(
    f'{path},{label},{split},"{note.replace(chr(34), 2 * chr(34))}"\n' for path, label, split, note in ROWS
)
FORMS = {
    "m.csv": CSV,
    "excel.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "wide.csv": CSV.encode("utf-16"),
    "m.csv.gz": gzip.compress(CSV.encode()),
    "m.jsonl": "".join(
        json.dumps(dict(zip(["path", "label", "split", "note"], row, strict=True))) + "\n" for row in ROWS
    ),
    "m.txt": "".join(" ".join(row[:3]) + "\n" for row in ROWS),
}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for module, name in ((text, "PIECE_BYTES"), (table_file, "PIECE_BYTES")):
        monkeypatch.setattr(module, name, 301)
    monkeypatch.setattr(lists, "_ROWS_AT_ONCE", 7)
    monkeypatch.setattr(strings, "_AT_ONCE", 7)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_in_pieces(tmp_path, name):
    put(make_files(tmp_path, *(row[0] for row in ROWS)), {name: FORMS[name]})
    catalog = catalog_of(tmp_path / name, fields=[] if name == "m.txt" else ["note"])
    assert samples(catalog) + samples(catalog, "val") == [(row[0], int(row[1][1])) for row in ROWS]
    assert fields_of(catalog) in ({}, {"note": [row[3] for row in ROWS[:34]]})


def test_absolute_paths_stray_quotes_and_late_faults(tmp_path):
    names = [row[0] for row in ROWS]
    rows = [f'{tmp_path}/{name},{n / 2},5" disk\n' for n, name in enumerate(names)]
    table = put(make_files(tmp_path, *names), {"m.csv": "path,label,note\n" + "".join(rows)}) / "m.csv"
    assert samples(catalog_of(table)) == [(name, [n / 2]) for n, name in enumerate(names)]
    for late, message in (
        ("x.jpg,1,a,b", "4 cells"),
        ("x.jpg,tall,a", "'tall' is not a number"),
        ("x\0", "a zero byte"),
    ):
        put(tmp_path, {"m.csv": "path,label,note\n" + "".join(rows) + late})
        with pytest.raises(DataError, match=f"line 42.*{message}"):
            catalog_of(Manifest(table))


def test_a_key_that_first_shows_late(tmp_path):
    rows = [{"path": row[0], "split": "test"} for row in ROWS[1:]] + [
        {"path": ROWS[0][0], "split": "train", "label": "a"}
    ]
    put(make_files(tmp_path, *(row[0] for row in ROWS)), {"m.jsonl": "\n".join(map(json.dumps, rows))})
    assert samples(catalog_of(tmp_path / "m.jsonl")) == [(ROWS[0][0], 0)]
