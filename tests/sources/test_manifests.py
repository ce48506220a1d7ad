import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lightning_fastload import Manifest
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.sources.formats.manifests import format as manifest_format
from lightning_fastload.sources.formats.manifests import rows as manifest_rows
from tests.sources.helpers import catalog_of, make_files, output_of, samples, start_python

pytestmark = pytest.mark.filterwarnings("error::lightning_fastload.core.errors.FastloadWarning")

A, B, C = "img/z 1.jpg", "img/é.JPG", "img/a.png"
FRAME = pd.DataFrame({"path": [A, B, C], "label": ["hot dog", "NA", "hot dog"], "split": ["train", "Train", "valid"]})
CLEAN = FRAME.to_csv(index=False)


@pytest.fixture
def root(tmp_path):
    return make_files(tmp_path / "data", A, B, C)


@pytest.fixture
def write(root):
    def write(content, name="m.csv"):
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return root / name

    return write


@pytest.fixture
def labelled(write):
    """A manifest with these cells after each of the three paths."""

    def labelled(*cells, header="label", **options):
        rows = "".join(f"{path},{cell}\n" for path, cell in zip((A, B, C), cells, strict=True))
        return Manifest(write(f"path,{header}\n{rows}"), **options)

    return labelled


def assert_clean(catalog):
    assert catalog.classes == ["NA", "hot dog"]
    assert (samples(catalog), samples(catalog, "val")) == ([(A, 1), (B, 0)], [(C, 1)])


FORMS = {
    "m.csv": CLEAN,
    "m.tsv": FRAME.to_csv(index=False, sep="\t"),
    "m.jsonl": FRAME.to_json(orient="records", lines=True),
    "m.json": FRAME.to_json(orient="records", indent=2),
    "m.parquet": FRAME.to_parquet(),
    "m.txt": "My list\n\n" + "".join(" ".join(row) + "\r\n" for row in FRAME.to_numpy()),
    "csv.txt": CLEAN,
    "with-index.csv": FRAME.to_csv(),
    "no-header.csv": FRAME.to_csv(index=False, header=False),
    "other-names.csv": CLEAN.replace("path,label,split", "File Name,Class,Subset"),
    "unusual-split-column.csv": CLEAN.replace("split", "usage"),
    "from-a-mac.csv": unicodedata.normalize("NFD", CLEAN),
    "file-records.parquet": FRAME.assign(path=[{"bytes": None, "path": path} for path in (A, B, C)]).to_parquet(),
    "excel.csv": ("Photos;;\n;;\n" + CLEAN.replace(",", " ; ").replace("/", "\\").replace("path", "PATH") + ";;\n")
    .replace("\n", "\r\n")
    .encode("utf-16"),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_samples(write, name):
    assert_clean(catalog_of(write(FORMS[name], name)))


def test_frames_roots_and_column_names(root, tmp_path, monkeypatch):
    renamed = FRAME.set_axis(["f", "y", "part"], axis=1).set_index("f")
    assert_clean(catalog_of(Manifest(renamed, root, path_column="F", label_columns="y", split_column="part")))
    assert_clean(catalog_of(FRAME.assign(path=[root / name for name in FRAME["path"]])))
    (tmp_path / "m.csv").write_text(CLEAN)
    assert_clean(catalog_of(Manifest(tmp_path / "m.csv", root="data")))
    assert_clean(catalog_of({"path": tmp_path / "m.csv", "root": root}))
    monkeypatch.chdir(root)
    assert_clean(catalog_of(FRAME.astype({"label": "category"})))


def test_splits_can_be_separate_files_or_one_file_twice(write):
    train, val = write(f"{A} hot dog\n{B} NA\n", "train.txt"), write(f"path,label\n{C},hot dog\n")
    assert_clean(catalog_of({"train": train, "validation": val}))
    both = write(CLEAN)
    assert_clean(catalog_of({"train": both, "val": both}))
    assert samples(catalog_of({"predict": both}), "predict") == [(A, -1), (B, -1), (C, -1)]
    with pytest.raises(DataError, match="no row is in the test split"):
        catalog_of({"test": both})


@pytest.mark.parametrize(("name", "gap"), [("m.txt", " "), ("m.csv", ",")])
def test_splits_without_a_header_are_no_classes(write, name, gap):
    catalog = catalog_of(write(f"{A}{gap}train\n{C}{gap}val\n", name))
    assert (samples(catalog), samples(catalog, "val")) == ([(A, -1)], [(C, -1)])


def test_folds(labelled):
    assert_clean(catalog_of(labelled("hot dog,0", "NA,1", "hot dog,2.0", header="label,Fold", fold=2)))
    assert_clean(catalog_of(labelled("hot dog,0", "NA,1", "hot dog,2", header="label,split", fold=2)))


@pytest.mark.parametrize(("column", "no_fold"), [("split", ""), ("subset", "-1"), ("usage", "-1")])
def test_test_rows_stay_out_of_the_folds(labelled, column, no_fold):
    cells = ("a,0,train", "a,1,train", f"a,{no_fold},test")
    catalog = catalog_of(labelled(*cells, header=f"label,k,{column}", split_column="k", fold=0))
    assert [samples(catalog, split) for split in ("train", "val", "test")] == [[(B, 0)], [(A, 0)], [(C, 0)]]


def test_absolute_paths_have_the_fingerprint_of_anywhere(root, tmp_path):
    def fingerprint(folder):
        return catalog_of(FRAME.assign(path=f"{folder}/" + FRAME["path"])).splits["train"].fingerprint

    assert fingerprint(root) == fingerprint(shutil.copytree(root, tmp_path / "copy"))


TWO_COLUMNS = {"header": "y,x", "label_columns": ["y", "x"]}
MULTILABEL = {"target_kind": "multilabel"}
SETS = [[1, 1], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("cells", "options", "kind", "classes", "targets"),
    [
        (["10", "2", "0"], {}, "class", list(map(str, range(11))), [10, 2, 0]),
        (["\uff12", "2", "0"], {}, "class", ["0", "1", "2"], [2, 2, 0]),
        (["train", "train", "train"], {}, "class", ["train"], [0, 0, 0]),
        (["a,test", "b,test", "a,test"], {"header": "label,origin"}, "class", ["a", "b"], [0, 1, 0]),
        (["red fox", "red wolf", "fox"], {}, "class", ["fox", "red fox", "red wolf"], [1, 2, 0]),
        (["a|b", "a|c", "d"], {"target_kind": "class"}, "class", ["a|b", "a|c", "d"], [0, 1, 2]),
        (["010", "002", "010"], {}, "class", ["002", "010"], [1, 0, 1]),
        (["1.0", "0.0", "1"], {"target_kind": "class"}, "class", ["0", "1"], [1, 0, 1]),
        (["\u00e9", "e\u0301", "a"], {}, "class", ["a", "é"], [1, 1, 0]),
        (['"1\u00a0234,5"', "2", "3"], {}, "regression", ["label"], [[1234.5], [2], [3]]),
        (["-1", "-1", "-1"], {}, "class", [], [-1, -1, -1]),
        (["a", "b", "c"], {"label_columns": []}, "class", [], [-1, -1, -1]),
        (["0.5", "2", "-1e1"], {}, "regression", ["label"], [[0.5], [2], [-10]]),
        (['"0,5"', "2", "3"], {}, "regression", ["label"], [[0.5], [2], [3]]),
        (["31", "2", "7"], {"target_kind": "regression"}, "regression", ["label"], [[31], [2], [7]]),
        (["b; a", "b", ""], {"label_separator": ";"}, "multilabel", ["a", "b"], SETS),
        (["1 0", "1", ""], {"label_separator": " "}, "multilabel", ["0", "1"], SETS),
        (["\"['b', 'a']\"", "['b']", "[]"], {}, "multilabel", ["a", "b"], SETS),
        (["[1 1]", "[0 1]", "[0 0]"], {}, "multilabel", ["0", "1"], SETS),
        (["[1 0]", "[0 1]", "[0 1]"], MULTILABEL, "multilabel", ["0", "1"], [[1, 0], [0, 1], [0, 1]]),
        (["[1 2]", "[2 2]", "[0 1]"], MULTILABEL, "multilabel", ["0", "1", "2"], [[0, 1, 1], [0, 0, 1], [1, 1, 0]]),
        (
            ["[1 2]", "[2 2]", "[0 1]"],
            {"target_kind": "regression"},
            "regression",
            ["0", "1"],
            [[1, 2], [2, 2], [0, 1]],
        ),
        (["a", "b", ""], MULTILABEL, "multilabel", ["a", "b"], [[1, 0], [0, 1], [0, 0]]),
        (["1,1", "0,TRUE", "0,false"], TWO_COLUMNS, "multilabel", ["y", "x"], SETS),
        (["1,1", "0,2.5", "0,0"], TWO_COLUMNS, "regression", ["y", "x"], [[1, 1], [0, 2.5], [0, 0]]),
    ],
)
def test_targets(labelled, cells, options, kind, classes, targets):
    catalog = catalog_of(labelled(*cells, **options))
    found = catalog.splits["train"].targets
    assert (catalog.target_kind, catalog.classes, found.tolist()) == (kind, classes, targets)
    assert found.dtype == (np.int64 if kind == "class" else np.float32)
    # A checkpoint hands the classes back like this.
    assert catalog_of(labelled(*cells, **options), classes=classes).splits["train"].targets.tolist() == targets


def test_typed_targets(write, root):
    lines = [json.dumps({"path": path, "labels": tags}) for path, tags in ((A, ["b", "a"]), (B, ["b"]), (C, []))]
    assert catalog_of(write("\n".join(lines), "m.jsonl")).splits["train"].targets.tolist() == SETS
    for labels, targets in (([1.0, 2.0], [[1], [2]]), ([[0.5, 1], [2, 3]], [[0.5, 1], [2, 3]])):
        catalog = catalog_of(write(pd.DataFrame({"path": [A, B], "label": labels}).to_parquet(), "m.parquet"))
        assert (catalog.target_kind, catalog.splits["train"].targets.tolist()) == ("regression", targets)


def test_classes_name_integers_or_are_matched_by_them(labelled):
    def targets(cells, classes):
        return catalog_of(labelled(*cells), classes=classes).splits["train"].targets.tolist()

    assert targets("201", ["x", "y", "z"]) == [2, 0, 1]
    assert targets(["-1", "1", "1"], [-1, 1]) == [0, 1, 1]
    with pytest.raises(DataError, match=r"line 3: .* '3'"):
        targets("231", ["x", "y", "z"])


def test_an_unlabelled_test_split_shares_the_table(labelled):
    catalog = catalog_of(labelled("0.5,train", "1,train", ",test", header="label,split"))
    assert (samples(catalog), samples(catalog, "test")) == ([(A, [0.5]), (B, [1])], [(C, -1)])


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["a", "", "b"], {}, "line 3 has no label"),
        (["1", "-1", "0"], {}, "line 3: the label -1 is no class index"),
        (["1", "99999999999", "0"], {}, "line 3: the label 99999999999 is no class index"),
        (["1", "N/A", "0"], {}, "line 3, column 'label': 'N/A' stands among numbers"),
        (["1", "#REF!", "0"], {}, "line 3, column 'label': '#REF!' stands among numbers"),
        (["1.5", "2.5", "tall"], {}, "line 4, column 'label': 'tall' is not a number"),
        (["1", "2.0", "3.0"], {}, "line 3, column 'label': '2.0' could be a class or a quantity"),
        (["1", '"2,345"', "3"], {}, "line 3, column 'label': '2,345' could have a decimal mark"),
        (["1.5", "1e99", "3"], {}, "line 3: .* not a finite float32"),
        (["a", "a;b", "b"], {}, "line 3, column 'label': 'a;b' looks like several labels"),
        (["a", "a;b", "b"], MULTILABEL, "line 3, column 'label': 'a;b' looks like several labels"),
        (["[120 3]", "[95 0]", "[70 1]"], {}, "line 2, column 'label': .* could be 2 classes or 2 quantities"),
        (["a|b", "a|c", "d"], {}, "line 2, column 'label': .* looks like several labels"),
        (["{'id': 1}", "{'id': 2}", "{}"], {}, "line 2, column 'label': .* is a record"),
        (["1,1", "0,", "0,0"], TWO_COLUMNS, "line 3: the target 'x' .* is missing"),
        (["a,train", "a,dev", "a,val"], {"header": "label,split"}, "line 3, column 'split': 'dev' is none of"),
        (["a,train", "a,train", "b,val"], {"header": "label,split"}, "line 4: the val split has classes .* 'b'"),
        (["a,0", "a,1", "a,1"], {"header": "label,fold", "fold": 5}, r"no fold '5'.*\['0', '1'\]"),
        (["a", "b", "c"], {"header": "breed"}, r"no column called 'label'. Choose among \['breed'\]"),
        (["a", "b", "c"], {"label_columns": "bread"}, "no column 'bread'"),
        (["a", "b", "c"], {"root": "/no/such/place"}, "line 2: /no/such/place/img/z 1.jpg does not exist.*root="),
        (["1", "2", "3\nTotal,6"], {}, "line 5: .*Total is not a file"),
        (["1", "2", "3\n,6"], {}, "line 5: the column 'path' holds no path"),
    ],
)
def test_doubtful_tables_stop_with_the_line(labelled, cells, options, message):
    with pytest.raises(DataError, match=f"m.csv.*{message}"):
        catalog_of(labelled(*cells, **options))


def test_likely_mistakes_warn(labelled, write):
    for cells, message in (
        (("cat", "Cat", "dog"), "'cat' and 'Cat' are taken as two classes"),
        (("cat", "cat.", "dog"), "are taken as two classes"),
        (("1", "2", "O"), "line 4, column 'label': 'O' is no integer"),
        (("a", "b", f"a\n{A},b"), "line 5: .* is listed before with another label"),
        (("", "", ""), "is empty, so training has no labels"),
    ):
        with pytest.warns(FastloadWarning, match=message):
            catalog_of(labelled(*cells))
    with pytest.warns(FastloadWarning, match="line 5: .*a.png is in both the train and the val split"):
        catalog_of(write(CLEAN.replace("valid", "train") + f"{C},hot dog,val\n"))


def test_a_column_of_flags_is_pointed_out_and_can_split(labelled):
    cells, header = ("hot dog,False", "NA,False", "hot dog,True"), "label,is_valid"
    with pytest.warns(FastloadWarning, match="split_column='is_valid', fold="):
        catalog_of(labelled(*cells, header=header))
    assert_clean(catalog_of(labelled(*cells, header=header, split_column="is_valid", fold="True")))


def test_what_is_no_list_of_samples_is_named(write):
    with pytest.raises(DataError, match=r"line 1: 'b.heic 3' is not a path that ends in"):
        catalog_of(write(f"b.heic 3\n{C} 1\n", "m.txt"))


def test_val_split_of_other_targets(root):
    paths = [str(make_files(root, f"{number}.jpg") / f"{number}.jpg") for number in range(200)]
    tags = [["common", "rare"] if number < 2 else ["common"] for number in range(200)]
    val = catalog_of(pd.DataFrame({"path": paths, "label": tags}), val_split=0.1).splits["val"]
    assert val.targets.sum(axis=0).tolist() == [21, 1]
    val = catalog_of(pd.DataFrame({"path": paths, "label": np.arange(200.0)}), val_split=0.1).splits["val"]
    assert np.bincount(val.targets[:, 0].astype(int) // 50).tolist() == [5] * 4
    twice = catalog_of(pd.DataFrame({"path": paths * 2}), val_split=0.25)
    assert len(twice.splits["val"]) == 100
    assert not set(samples(twice)) & set(samples(twice, "val"))


def test_a_large_manifest_is_parsed_once_per_content_and_options(write, monkeypatch):
    monkeypatch.setattr(manifest_format, "SMALLEST_CACHED_BYTES", 0)
    reads, read_rows = [], manifest_rows.read_rows
    monkeypatch.setattr(manifest_rows, "read_rows", lambda *given: reads.append(1) or read_rows(*given))
    path = write(CLEAN)
    for _ in range(2):
        assert_clean(catalog_of(path))
    assert len(reads) == 1
    assert catalog_of(Manifest(path, label_columns=[])).classes == []
    assert catalog_of(write(CLEAN.replace("NA", "cat"))).classes == ["cat", "hot dog"]


def test_manifest_from_yaml(write):
    from jsonargparse import ArgumentParser

    parser, one = ArgumentParser(exit_on_error=False), str | Path | Manifest | list[str]
    parser.add_argument("--source", type=one | dict[str, one])
    arguments = {"path": str(write(CLEAN.replace("label", "y"))), "label_columns": "y"}
    spelled_out = {"class_path": "lightning_fastload.Manifest", "init_args": arguments}
    for source in (arguments, spelled_out, {"train": arguments, "val": spelled_out}):
        parsed = parser.parse_string(json.dumps({"source": source}))
        assert_clean(catalog_of(parser.instantiate(parsed).source))


def test_manifest_checks_its_options_and_imports_cheaply():
    for arguments in ({"path": 3}, {"path": "a", "label_separator": ""}, {"path": "a", "target_kind": "classes"}):
        with pytest.raises(ConfigError):
            Manifest(**arguments)
    code = "import sys; from lightning_fastload import Manifest; print({'pandas', 'numpy'} & set(sys.modules))"
    assert output_of(start_python(code)) == "set()"
