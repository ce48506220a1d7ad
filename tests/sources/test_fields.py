"""Captions, records and further targets. `webdataset` says what shards hold."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from lightning_fastload import ImageCache, ImageDataModule, ImageRecipe, Manifest
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from tests.sources.helpers import catalog_of, fields_of, no_warnings, picture, put, samples, tar_bytes
from tests.support.images import IMAGE_BACKENDS, load_all

pytestmark = no_warnings


@pytest.fixture
def shard(tmp_path):
    return lambda members: put(tmp_path, {"a.tar": tar_bytes(members)}) / "a.tar"


def test_shards_hold_what_webdataset_finds(tmp_path):
    import webdataset

    with webdataset.TarWriter(str(tmp_path / "0.tar")) as writer:
        for n in range(3):
            record = {"caption": f"é {n}", "size": [n, 2.5], "exif": None}
            members = {"input.png": picture(n), "output.cls": n, "txt": f" a\n{n} ", "json": record, "depth.png": b"d"}
            writer.write({"__key__": f"part/{n:03}", "npy": np.arange(n + 1), **members})
    put(tmp_path, {"0.parquet": b"img2dataset's list of URLs", "0_stats.json": "{}"})
    theirs = list(webdataset.WebDataset(str(tmp_path / "0.tar"), shardshuffle=False).decode())
    names = ["txt", "json", "output.cls", "depth.png"]
    catalog = catalog_of(tmp_path, fields=[*names, "npy", "caption"])
    ours, fields = catalog.splits["train"], fields_of(catalog)
    assert list(ours.files.read_many(range(3))) == [each["input.png"] for each in theirs]
    assert ours.targets.tolist() == [each["output.cls"] for each in theirs]
    assert [fields[name] for name in names] == [[each[name] for each in theirs] for name in names]
    assert all(map(np.array_equal, fields["npy"], (each["npy"] for each in theirs)))
    assert fields["caption"] == [each["json"]["caption"] for each in theirs]
    with pytest.raises(DataError, match=r"several files to choose from.*path_column='input\.png'"):
        catalog_of(tmp_path)
    assert samples(catalog_of(Manifest(tmp_path, path_column="depth.png"))) == [("d", 0), ("d", 1), ("d", 2)]


def npy(values):
    np.save(buffer := io.BytesIO(), np.array(values))
    return buffer.getvalue()


SETS = [[1, 1], [0, 1]]


@pytest.mark.parametrize(
    ("suffix", "cells", "options", "kind", "targets"),
    [
        ("cls", ["0.5", "2"], {}, "regression", [[0.5], [2]]),
        ("cls", ["31", "2"], {"target_kind": "regression"}, "regression", [[31], [2]]),
        ("cls", ["1 0", "1"], {}, "multilabel", SETS),
        ("cls", ["b\na\n", "b"], {}, "multilabel", SETS),
        ("cls", ["b+a", "b"], {"label_separator": "+"}, "multilabel", SETS),
        ("json", [{"labels": ["b", "a"]}, {"labels": ["b"]}], {}, "multilabel", SETS),
        ("json", [{"label": 1.0}, {"label": 2.0}], {}, "regression", [[1], [2]]),
        ("json", [{"labels": [{"box": 1}]}] * 2, {}, "class", [-1, -1]),
        (
            "json",
            [{"x": 1, "y": 0.5}, {"x": 2, "y": 3}],
            {"label_columns": ["y", "x"]},
            "regression",
            [[0.5, 1], [3, 2]],
        ),
        ("age.txt", ["old", "new"], {"label_columns": "age.txt"}, "class", [1, 0]),
        ("npy", [npy([0.5, 1]), npy([2.5, 3])], {"label_columns": "npy"}, "regression", [[0.5, 1], [2.5, 3]]),
        ("cls", ["a", "b"], {"label_columns": []}, "class", [-1, -1]),
    ],
)
def test_targets_in_shards(shard, suffix, cells, options, kind, targets):
    labels = {f"{n}.{suffix}": json.dumps(cell) if suffix == "json" else cell for n, cell in enumerate(cells)}
    catalog = catalog_of(Manifest(shard({"0.jpg": "", "1.jpg": ""} | labels), **options))
    assert (catalog.target_kind, catalog.splits["train"].targets.tolist()) == (kind, targets)


def test_doubts_and_gaps_are_named(shard, tmp_path):
    for members, options, message in [
        ({"a.jpg": "", "a.txt": "", "b.jpg": ""}, {"fields": ["txt"]}, r"a\.tar/b\.jpg has no field 'txt'"),
        ({"a.jpg": "", "a.json": "{}"}, {"fields": ["caption"]}, r"a\.tar/a\.jpg has no field 'caption'"),
        ({"a.jpg": "", "a.fine.cls": "1", "a.coarse.cls": "2"}, {}, "several labels to choose from"),
        ({"a.jpg": "", "a.txt": b"\xff"}, {"fields": ["txt"]}, r"a\.tar/a\.jpg: its field 'txt' cannot be read"),
    ]:
        with pytest.raises(DataError, match=message):
            fields_of(catalog_of(shard(members), **options))
    with pytest.warns(FastloadWarning, match=r"left out: 1 \.heic"):
        catalog_of(shard({"a.jpg": "", "b.heic": ""}))
    root = put(tmp_path / "set", {"1.jpg": "", "m.csv": "path\n1.jpg\n"})
    for source, message in ((root, r"1\.txt does not exist"), (root / "m.csv", r"no column 'txt' \(fields\)")):
        with pytest.raises(DataError, match=message):
            catalog_of(source, fields=["txt"])
    with pytest.raises(ConfigError, match="fields must be a list"):
        ImageDataModule(root, fields=[3])


def test_columns_keep_their_text_and_their_types(tmp_path):
    put(tmp_path, {"1.jpg": "", "2.jpg": "", "1.txt": "one", "2.txt": "two"})
    assert fields_of(catalog_of(tmp_path, fields=["txt"])) == {"txt": ["one", "two"]}
    put(tmp_path, {"m.csv": 'path,text,code,n,gap\n1.jpg,"a, ""b""",007,1,\n2.jpg,NA,1,2.5,3\n'})
    expected = {"text": ['a, "b"', "NA"], "code": ["007", "1"], "n": [1, 2.5], "gap": [None, 3]}
    assert fields_of(catalog_of(tmp_path / "m.csv", fields=list(expected))) == expected
    rows = [{"path": "1.jpg", "box": {"w": [1, 2]}, "n": "1"}, {"path": "2.jpg", "box": None, "n": "2"}]
    put(tmp_path, {"m.jsonl": "\n".join(map(json.dumps, rows)), "m.parquet": pd.DataFrame(rows).to_parquet()})
    for source in (tmp_path / "m.jsonl", tmp_path / "m.parquet", Manifest(pd.DataFrame(rows), tmp_path)):
        assert fields_of(catalog_of(source, fields=["box", "n"])) == {"box": [{"w": [1, 2]}, None], "n": ["1", "2"]}


@pytest.mark.parametrize("backend", [*IMAGE_BACKENDS, "synthetic"])
def test_each_caption_stays_with_its_image(shard, backend):
    pairs = [{f"{n}.png": picture(n) if n != 3 else b"broken", f"{n}.txt": f"grey {n}"} for n in range(10)]
    source = shard({name: content for pair in pairs for name, content in pair.items()})
    options = {"fields": ["txt"], "val_split": 0.3, "on_error": "skip", "recipe": ImageRecipe(8, dtype="uint8")}
    options |= {"backend": backend, "batch_size": 4, "cache": ImageCache("raw")}
    for batch in load_all(source, **options) + load_all(source, "val", **options):
        assert batch.to("cpu").fields == {"txt": [f"grey {grey}" for grey in batch.images[:, 0, 4, 4].tolist()]}


def test_the_names_of_fields_may_come_from_an_iterator(shard):
    assert fields_of(catalog_of(shard({"a.jpg": "", "a.txt": "hi"}), fields=iter(["txt"]))) == {"txt": ["hi"]}
