import gzip
import json

import numpy as np
import pandas as pd
import pytest

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.sources.table_file import read_table
from lightning_fastload.tables import text

CLEAN = "path,label\na b.jpg,007\né.jpg,NA\nc.jpg,cat\n"
ROWS = [["a b.jpg", "007"], ["é.jpg", "NA"], ["c.jpg", "cat"]]
EDGES = [[0, 1], [1, 2], [20, 3]]


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "My photos\n\n" + CLEAN,
    "padded title": "My photos,\n,\n" + CLEAN,
    "comments": "# made by a script, today\n" + CLEAN + "# the end\n",
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,\n  \n"),
    "header case": CLEAN.replace("path,label", " Path , LABEL"),
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "quotes": '"path", "label"\n"a b.jpg", "007" \n"é.jpg","NA"\n"c.jpg","cat"',
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "repeated header": CLEAN.replace("c.jpg", "path,label\nc.jpg"),
    "json lines": "\n\n".join(json.dumps({"path": path, "label": label}) for path, label in ROWS),
}


@pytest.mark.parametrize("expected", [(), ("path", "label")])
@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
@pytest.mark.filterwarnings("ignore:.*taken as the header")
def test_ordinary_variants_read_like_the_clean_file(read, variant, expected):
    table = read(SAME_AS_CLEAN[variant], expected=expected)
    assert table.names == [table.find("path"), table.find("target", "label")]
    assert table.frame.to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "has_header"),
    [
        ("0,1\n1,2\n20,3\n", False),
        ("0 1\n1 2\n20 3", False),
        (" 0   1\n 1\t2 \n20   3\n", False),
        ("# Nodes: 4, edges: 3\n# FromNodeId\tToNodeId\n0\t1\n1\t2\n20\t3\n", False),
        ("A graph\n\n0,1\n1,2\n20,3\n", False),
        ("# src dst\n0 1\n1 2\n20 3\n", True),
        ("from;to\n0; 1\n\n1;2\n;\n20;3\n\n", True),
        ('Exported,today\n"src","dst"\n"0","1"\n1,2\n20,3\n', True),
    ],
)
def test_edge_lists_become_integers(read, content, has_header):
    table = read(content, expected=("src", "dst"), text=False)
    assert table.has_header == has_header
    assert list(table.frame.dtypes) == [np.int64] * 2
    assert table.frame.to_numpy().tolist() == EDGES


def test_parquet_is_text_or_numbers_as_asked(tmp_path):
    big = 2**60 + 1
    columns = {"id": [big, 2], "gap": pd.array([big, None]), "name": [" 007", None], "tags": [["a", "b"], []]}
    pd.DataFrame(columns, index=[5, 3]).to_parquet(tmp_path / "t.parquet")
    rows = read_table(tmp_path / "t.parquet").frame.to_numpy().tolist()
    assert rows == [[str(big), str(big), "007", ["a", "b"]], ["2", "", "", []]]
    assert read_table(tmp_path / "t.parquet", text=False)["id"].cells.tolist() == [big, 2]


@pytest.mark.parametrize("quote", ["", '"'])
def test_rows_know_their_line(read, quote):
    table = read(f"Title\n\npath,label\na.jpg,x\n\n\n{quote}b.jpg{quote},y\n")
    assert table.locate(1).endswith("table.csv, line 7")


def test_a_late_word_or_fraction_changes_the_whole_column(read):
    frame = read("a,b,c\n" + "1,2,3\n" * 500 + f"x,2.5,{2**64}\n", text=False).frame
    assert frame.iloc[[0, -1]].to_numpy().tolist() == [["1", 2.0, "3"], ["x", 2.5, str(2**64)]]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,5", "1.234,5", "1,234"], [1.5, 1234.5, 1.234]),
        (["1.5", "1,234.5", "1,234"], [1.5, 1234.5, 1234]),
        (["1 234", "+7", "\u22123"], [1234, 7, -3]),
        (["1.234", "1E-2", ".5"], [1.234, 0.01, 0.5]),
    ],
)
def test_numbers_follow_the_columns_own_convention(read, cells, numbers):
    assert read("n;x\n" + "".join(f"1;{cell}\n" for cell in cells))["x"].numbers().tolist() == numbers


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("n;x\n1;7\n2;1,234\n", "line 3, column 'x': '1,234' could have a decimal mark or a thousands"),
        ("n;x\n1;7\n2;1.200\n", "line 3, column 'x': '1.200' could have"),
        ("n;x\n1,5;7\n2;1.234\n", "line 3, column 'x': '1.234' could have"),
        ("n;x\n1;1,5\n2;2.5\n", "line 2, column 'x': '1,5' has a decimal comma, but .* line 3"),
        ("n,x\n1,2\n3,4\n5,6,7\n", "line 4: 3 cells where the table has 2"),
        ('n,x\n1,2\n3,"4\n5,6\n', "line 3: a quote is not closed"),
        ('n,x\n1,"a\n3,"b\n5,c\n', "line 2: a quote is not closed"),
        ("x,x\n1,2\n", "several columns called 'x'"),
        ("\n \n", "holds no rows"),
        ("", "holds no rows"),
        ('{"x": 1}\n{"x": }\n', "line 2: invalid JSON"),
        ('{"x": 1}\n[2]\n', "line 2: .* is not a JSON object"),
        (b"n,x\n\xc3\xa9,1\n\xe9,2\n", "line 3: .* is not utf-8"),
        (b"n,x\n1,2\n" + b"3,4\n" * 20 + b"\0", "line 23: a zero byte"),
        (b"PK\x03\x04", "workbook"),
        (b"7z\xbc\xaf\x27\x1c", "Unpack it"),
        (b"PAR1 nothing PAR1", "not a readable Parquet file"),
        (gzip.compress(b"n,x\n1,2\n", mtime=0)[:-6], "damaged gzip"),
    ],
)
def test_errors_name_the_line_and_the_value(read, content, message):
    with pytest.raises(DataError, match=f"table.csv.*{message}"):
        read(content, expected=("n", "x"), text=False)


def test_another_column_settles_a_doubtful_point(read):
    assert read("n;x\n0.5;7\n2;1.200\n", text=False)["x"].cells.tolist() == [7, 1.2]
    assert read("n,x\n1,7\n2,1.200\n", text=False)["x"].cells.tolist() == [7, 1.2]


def test_json_lines_may_have_comments(read):
    assert read('# Exported today\n{"x": 1}\n// {"x": 2}\n', "t.jsonl")["x"].cells.tolist() == ["1"]


def test_guesses_come_with_a_warning(read):
    with pytest.warns(FastloadWarning, match="line 3.*Windows-1252"):
        assert read(CLEAN.encode("cp1252")).frame.to_numpy().tolist() == ROWS
    with pytest.warns(FastloadWarning, match="ann, bob is taken as the header"):
        assert len(read("ann,bob\ncy,di\n")) == 1
    assert len(read("ann,bob\ncy,di\n", header=False)) == len(read("ann,bob\nbob,di\n")) == 2


def test_a_class_called_like_a_column_is_no_header(read):
    assert len(read("a.jpg,text\nb.jpg,image\nc.jpg,text\n", expected=("image", "label"))) == 3


def test_one_column_keeps_its_spaces(read):
    assert read("Photos\npath\na b.jpg\nc d.jpg\n", "t.txt", expected=["path"])["path"].cells.tolist() == [
        "a b.jpg",
        "c d.jpg",
    ]


def test_the_size_limit_also_holds_after_decompression(read, monkeypatch):
    monkeypatch.setattr(text, "LARGEST_TABLE_BYTES", 1000)
    for content in (b"1,2\n" * 500, gzip.compress(b"1,2\n" * 500)):
        with pytest.raises(DataError, match="more than 1,000 bytes"):
            read(content)


@pytest.mark.parametrize(
    "rows",
    [
        ["ann,bob", "bob,u", "u,v", "v,ann"],
        ["a,b", "c,d", "e,f", "u,v", "g,h"],
        ["1,x", "2,y", "u,v", "3,z"],
        ["1,u", "2,v", "3,u"],
        ["u,ann", "ann,u", "bob,ann"],
    ],
)
def test_rows_with_the_names_of_columns_stay_data(read, rows):
    assert read("\n".join(rows), expected=("u", "v"), header=None if rows[0] != "a,b" else False).frame.shape[0] == len(
        rows
    )
