"""`datasets` writes the files, and says what they hold."""

import json
import pickle

import pytest

from lightning_fastload import ImageDataModule, Manifest
from lightning_fastload.cache import blocks
from lightning_fastload.core.errors import BadFileError, ConfigError, DataError, FastloadWarning
from lightning_fastload.sources.containers import parquet, streaming
from lightning_fastload.sources.containers.members import Members
from lightning_fastload.sources.formats.hugging_face import parquet_index
from tests.sources.helpers import catalog_of, fields_of, no_warnings, parquet_bytes, picture, put, samples, shard_bytes

pytestmark = no_warnings

NAMES = ["zebra", "ant", "unused", "moose"]
LABEL = {"label": {"_type": "ClassLabel", "names": NAMES}}
VERBATIM = {"compression": "none", "use_dictionary": False}


def made_by(datasets, count=7):
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=NAMES), "text": datasets.Value("string")}
    features |= {"tags": datasets.List(datasets.ClassLabel(names=["b", "a"])), "score": datasets.Value("float32")}
    rows = {
        "image": [{"bytes": picture(10 * n), "path": f"{n}.png"} for n in range(count)],
        "label": [(3, 0, 1)[n % 3] for n in range(count)],
        "text": [f" é {n}" for n in range(count)],
        "tags": [[0, 1][: n % 3] for n in range(count)],
        "score": [n / 10 for n in range(count)],
    }
    return datasets.Dataset.from_dict(rows, datasets.Features(features))


def assert_same(catalog, split, dataset, datasets):
    rows, ours = dataset.cast_column("image", datasets.Image(decode=False))[:], catalog.splits[split]
    assert list(ours.files.read_many(range(len(ours)))) == [image["bytes"] for image in rows["image"]]
    assert (catalog.classes, ours.targets.tolist()) == (dataset.features["label"].names, rows["label"])
    assert fields_of(catalog, split) == {name: rows[name] for name in ours.fields}


@pytest.fixture
def unpacked(monkeypatch):
    groups, unpack = [], parquet._unpack
    monkeypatch.setattr(
        parquet, "_unpack", lambda file, group, *rest: groups.append(group) or unpack(file, group, *rest)
    )
    return groups


def test_a_repository_has_its_splits_classes_and_fields(datasets, tmp_path, unpacked):
    whole = made_by(datasets)
    put(tmp_path, {"README.md": "", "preview.png": "", "data/.keep": ""})
    pieces = {"train-00000-of-00002": [0, 1], "train-00001-of-00002": [2, 3, 4], "dev-00000-of-00001": [5, 6]}
    for name, rows in (pieces | {"eval-00000-of-00001": [1]}).items():
        whole.select(rows).to_parquet(tmp_path / f"data/{name}.parquet")
    for source in (tmp_path, tmp_path / "data/*.parquet", sorted(tmp_path.glob("data/*.parquet"))):
        catalog = catalog_of(source, fields=["text", "tags", "score"])
        for split, rows in {"train": range(5), "val": [5, 6], "test": [1]}.items():
            assert_same(catalog, split, whole.select(rows), datasets)
    assert catalog.splits["val"].files.path(0) == f"{tmp_path}/data/dev-00000-of-00001.parquet/5.png"
    assert unpacked == []
    several = catalog_of(Manifest(tmp_path, label_columns="tags"))
    assert (several.classes, several.splits["train"].targets[:3].tolist()) == (["b", "a"], [[0, 0], [1, 0], [1, 1]])
    assert catalog_of(Manifest(tmp_path, label_columns="score")).target_kind == "regression"
    assert catalog_of(tmp_path, classes=sorted(NAMES)).splits["train"].targets.tolist() == [1, 3, 0, 1, 3]


@pytest.mark.real_data
@pytest.mark.parametrize(("writer", "groups"), [("datasets-3.6", [0, 1]), ("datasets-5.2", [])])
def test_published_files(datasets, real_data, writer, groups, unpacked):
    folder = real_data / "hugging-face" / writer
    assert_same(catalog_of(folder), "train", datasets.Dataset.from_parquet(str(folder / "data/*")), datasets)
    assert unpacked == groups


@pytest.mark.parametrize(
    ("options", "is_verbatim"),
    [
        (VERBATIM, True),
        (VERBATIM | {"data_page_version": "2.0", "write_page_checksum": True}, True),
        (VERBATIM | {"data_page_size": 100, "write_batch_size": 1}, True),
        (VERBATIM | {"column_encoding": {"image.bytes": "DELTA_LENGTH_BYTE_ARRAY"}}, False),
        ({"compression": "none"}, False),
        ({"compression": "zstd", "use_dictionary": False}, False),
        ({}, False),
    ],
)
def test_each_row_group_is_read_in_place_or_unpacked_once(tmp_path, unpacked, options, is_verbatim):
    contents = ["a" * 300, "b", "a" * 300, "c" * 50, "d"]
    put(tmp_path, {"x.parquet": parquet_bytes(contents, row_group_size=3, **options)})
    for _ in range(2):
        files = pickle.loads(pickle.dumps(catalog_of(tmp_path).splits["train"].files))
        assert [files.read(row).decode() for row in (4, 0, 3, 2, 1)] == [contents[row] for row in (4, 0, 3, 2, 1)]
    assert unpacked == ([] if is_verbatim else [1, 0])


@pytest.mark.parametrize("kind", ["binary", "large_binary", "binary_view"])
def test_a_column_of_plain_bytes(datasets, tmp_path, kind):
    import pyarrow as pa
    import pyarrow.parquet

    table = pa.table({"jpg": pa.array([b"a" * 20, b"b"], getattr(pa, kind)()), "label": ["y", "x"]})
    pyarrow.parquet.write_table(table, tmp_path / "x.parquet")
    for source in (tmp_path / "x.parquet", datasets.Dataset(table)):
        assert samples(catalog_of(source)) == [("a" * 20, 1), ("b", 0)]


def test_a_row_without_bytes_shifts_no_other(tmp_path):
    put(tmp_path, {"x.parquet": parquet_bytes(["a", None, "c", "d"], row_group_size=2, **VERBATIM)})
    assert [content for content, _ in samples(catalog_of(tmp_path))] == ["a", "", "c", "d"]


def test_unpacked_row_groups_keep_to_the_budget(tmp_path, cache, monkeypatch, unpacked):
    contents = [f"{row:04}" * 1000 for row in range(40)]
    put(tmp_path, {"x.parquet": parquet_bytes(contents, row_group_size=4)})
    for budget in ("0", "0.00005"):
        monkeypatch.setenv("FASTLOAD_REMOTE_CACHE_GB", budget)
        files, order = catalog_of(tmp_path).splits["train"].files, [row * 7 % 40 for row in range(80)]
        assert [files.read(row).decode() for row in order] == [contents[row] for row in order]
        assert sum(path.stat().st_size for path in cache.glob("objects-*/??/*")) <= float(budget) * 1e9
    assert sorted(unpacked) == sorted([*range(10)] * 2)
    monkeypatch.setattr(streaming, "MOST_BYTES_IN_MEMORY", 0)
    with pytest.raises(ConfigError, match=r'x\.parquet .* unpack to .* Pass shuffle="shards"'):
        ImageDataModule(tmp_path, num_workers=0).setup("fit")


def test_a_damaged_block_is_unpacked_again(tmp_path, cache, unpacked):
    files = catalog_of(put(tmp_path, {"x.parquet": parquet_bytes(["one", "two"])})).splits["train"].files
    files.read(0)
    (path,) = (path for path in cache.glob("objects-*/??/*") if not path.suffix)
    content = path.read_bytes()
    for damaged in (content.replace(b"two", b"owt"), content[:30], b"\xff" * len(content)):
        path.write_bytes(damaged)
        assert files.read(1) == b"two"
    assert (len(unpacked), blocks.FORMAT_VERSION) == (4, 1)


def test_splits_and_configurations_by_name(tmp_path):
    def found(*names):
        root = put(tmp_path / str(len(list(tmp_path.iterdir()))), {name: parquet_bytes([name]) for name in names})
        catalog = catalog_of(root)
        return {split: samples(catalog, split)[0][0] for split in catalog.splits}

    for names in (["train/0.parquet", "dev/0.parquet"], ["mnist/mnist-train.parquet", "mnist/mnist-valid.parquet"]):
        assert found(*names) == dict(zip(["train", "val"], names, strict=True))
    assert list(found("test-00000-of-00001.parquet", "test_hard-00000-of-00001.parquet")) == ["test", "test_hard"]
    with pytest.warns(FastloadWarning, match="extra-00000-of-00001.parquet is of no split"):
        assert list(found("train-00000-of-00001.parquet", "extra-00000-of-00001.parquet")) == ["train"]
    with pytest.raises(DataError, match=r"several configurations: \['cropped', 'full'\]"):
        found("full/train-0.parquet", "cropped/train-0.parquet")
    put(tmp_path, {"all.parquet": parquet_bytes("ab", {"split": ["test", "train"]})})
    assert samples(catalog_of(tmp_path / "all.parquet"), "test") == [("a", -1)]


@pytest.mark.parametrize(
    ("suffix", "content"), [("parquet", parquet_bytes("a")), ("tar", shard_bytes(a=0))], ids=["parquet", "tar"]
)
def test_an_unfinished_download_is_named(tmp_path, suffix, content):
    put(tmp_path, {f"data/train-0000{n}-of-00003.{suffix}": content for n in (0, 2)})
    with pytest.warns(FastloadWarning, match=r"only 2 of the 3 files train-\*-of-00003"):
        catalog_of(tmp_path)
    assert len(samples(catalog_of(tmp_path / f"data/*.{suffix}"))) == 2
    put(tmp_path, {f"data/train-00001-of-00003.{suffix}": "version https://git-lfs.github.com/spec/v1\nsize 9\n"})
    with pytest.raises(DataError, match=r"train-00001-.* pointer of Git LFS"):
        catalog_of(tmp_path)


def test_unknown_labels_twin_names_and_unused_columns(tmp_path):
    files = {"train.parquet": [1, 2], "test.parquet": [-1, -1]}
    cranes = {"label": {"_type": "ClassLabel", "names": ["a", "crane", "crane"]}}
    catalog = catalog_of(
        put(tmp_path, {name: parquet_bytes("ab", {"label": each}, cranes) for name, each in files.items()})
    )
    assert (catalog.classes, samples(catalog, "test")) == (["a", "crane", "crane (2)"], [("a", -1), ("b", -1)])
    put(tmp_path, {"train.parquet": parquet_bytes("a", {"caption": ["x"]})})
    with pytest.warns(FastloadWarning, match="unlabelled.*caption"):
        catalog_of(tmp_path / "train.parquet")


def test_bad_files_are_named(tmp_path, monkeypatch):
    import pandas as pd

    good, two = parquet_bytes("ab", {"label": [0, 1]}, LABEL), {"fine": LABEL["label"], "coarse": LABEL["label"]}
    for content, options, message in [
        (good[:-20], {}, "truncated"),
        (pd.DataFrame({"text": ["a"], "label": [0]}).to_parquet(), {}, r"no column of images.*\['text', 'label'\]"),
        (parquet_bytes("a", {"fine": [0], "coarse": [1]}, two), {}, r"\['fine', 'coarse'\], and each could be"),
        (parquet_bytes("a", {"label": [4]}, LABEL), {}, "row 1: the label 4 is none of 4 classes"),
        (good, {"fields": ["txt"]}, r"no column 'txt' \(fields\)"),
    ]:
        with pytest.raises(DataError, match=f"x.parquet.*{message}"):
            catalog_of(put(tmp_path, {"x.parquet": content}) / "x.parquet", **options)
    reordered = {"label": {"_type": "ClassLabel", "names": NAMES[::-1]}}
    with pytest.raises(DataError, match=r"y\.parquet states other classes"):
        catalog_of(put(tmp_path, {"x.parquet": good, "y.parquet": parquet_bytes("a", {"label": [0]}, reordered)}))
    for module in (parquet, parquet_index):
        monkeypatch.setattr(module, "LARGEST_FILE_BYTES", 5000)
    for contents in (["a" * 6000], ["a" * 1000] * 100):  # The second is small until its dictionary is applied.
        with pytest.raises(DataError, match=r"row group 0 of .*z\.parquet unpacks to more than"):
            samples(catalog_of(put(tmp_path, {"z.parquet": parquet_bytes(contents)}) / "z.parquet"))


def test_dataset_objects(datasets, tmp_path):
    held = made_by(datasets)
    datasets.DatasetDict(train=held, validation=held.select([2, 0])).save_to_disk(tmp_path, num_shards={"train": 2})
    mapped = datasets.load_from_disk(tmp_path)
    catalog = catalog_of(mapped, fields=["text"])
    assert_same(catalog, "train", held, datasets)
    assert_same(catalog, "val", mapped["validation"], datasets)
    assert isinstance(catalog.splits["train"].files.members()[0], Members)
    assert picture(0) not in pickle.dumps(catalog.splits["train"])
    shuffled = mapped["train"].shuffle(seed=0).filter(lambda label: label != 1, input_columns="label")
    for dataset in (held, shuffled, datasets.concatenate_datasets([mapped["train"], held]), held.select(range(2, 5))):
        assert_same(catalog_of({"test": dataset}, fields=["tags"]), "test", dataset, datasets)
    assert catalog_of(Manifest(held, label_columns="tags")).classes == ["b", "a"]
    with pytest.raises(ConfigError, match="streaming dataset"):
        catalog_of(held.to_iterable_dataset())
    with pytest.warns(FastloadWarning, match="has a transform"):
        catalog_of(held.with_transform(dict))
    with pytest.raises(DataError, match="load_from_disk"):
        catalog_of(tmp_path)
    with pytest.raises(DataError, match="from_file"):
        catalog_of(next(tmp_path.glob("*/*.arrow")))


ROWS = [
    {"file_name": "b.png", "label": "dog", "text": "A, b", "n": 7},
    {"file_name": "deep/a.png", "label": "cat", "text": "007", "n": 8},
]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_folders_with_metadata(datasets, tmp_path, suffix):
    import pandas as pd

    frame = pd.DataFrame(ROWS)
    table = {"csv": frame.to_csv(index=False), "jsonl": "\n".join(map(json.dumps, ROWS)), "parquet": frame.to_parquet()}
    for split in ("train", "test"):
        put(
            tmp_path / "data" / split,
            {"b.png": picture(1), "deep/a.png": picture(2), f"metadata.{suffix}": table[suffix]},
        )
    theirs = datasets.load_dataset("imagefolder", data_dir=tmp_path)
    for catalog in (catalog_of(source, fields=["text", "n"]) for source in (tmp_path, theirs)):
        for split in ("train", "test"):
            rows, ours = theirs[split].cast_column("image", datasets.Image(decode=False))[:], catalog.splits[split]
            assert [ours.files.path(row) for row in (0, 1)] == [image["path"] for image in rows["image"]]
            assert [catalog.classes[target] for target in ours.targets] == rows["label"]
            assert fields_of(catalog, split) == {"text": rows["text"], "n": rows["n"]}


def test_metadata_above_the_splits_or_within_the_classes(tmp_path):
    files = {"train/1.jpg": "1", "val/2.jpg": "2", "train/3.jpg": "3"}
    root = put(tmp_path / "a", files | {"metadata.csv": "file_name,label\ntrain/3.jpg,y\nval/2.jpg,y\ntrain/1.jpg,x\n"})
    assert [samples(catalog_of(root), split) for split in ("train", "val")] == [[("3", 1), ("1", 0)], [("2", 1)]]
    with pytest.warns(FastloadWarning, match="lists 2 of the 3 files"):
        catalog_of(put(root, {"train/4.jpg": ""}))
    root = put(tmp_path / "b", {f"{name}/1.jpg": name for name in "xy"})
    plain = catalog_of(root).splits["train"].fingerprint
    put(root, {f"{name}/metadata.jsonl": json.dumps({"file_name": "1.jpg", "box": {"w": 1.5}}) for name in "xy"})
    catalog = catalog_of(root, fields=["box"])
    assert (samples(catalog), fields_of(catalog)) == ([("x", 0), ("y", 1)], {"box": [{"w": 1.5}] * 2})
    with pytest.warns(FastloadWarning, match=r"\['box'\] are not used"):
        assert catalog_of(root).splits["train"].fingerprint == plain
    root = put(
        tmp_path / "c", {"x/1.jpg": "", "y/1.jpg": "", "metadata.csv": "file_name,label\ny/1.jpg,y\nx/1.jpg,x\n"}
    )
    assert catalog_of(root).splits["train"].fingerprint == plain


def test_the_hub_is_read_in_small_ranges(web):
    contents = [f"{row:04}" * 5000 for row in range(60)]
    columns = {"label": [3] * 60}
    web.put({"data/train-00000-of-00001.parquet": parquet_bytes(contents, columns, LABEL, **VERBATIM), "README.md": ""})
    web.put({"data/test-00000-of-00001.parquet": parquet_bytes(contents, columns, LABEL)})
    catalog = catalog_of("hf://datasets/owner/set")
    assert (catalog.classes, samples(catalog, "test")) == (NAMES, [(each, 3) for each in contents])
    files, web.sent, web.requests = catalog.splits["train"].files, 0, []
    assert (files.read(7).decode(), web.sent, len(web.requests)) == (contents[7], 20_000, 2)
    web.put({"data/train-00000-of-00001.parquet": parquet_bytes(contents[::-1], columns, LABEL, **VERBATIM)})
    with pytest.raises(DataError, match=r"hf://datasets/owner/set/data/train-.* has changed") as caught:
        files.read(8)
    assert not isinstance(caught.value, BadFileError)
    for url, message in (("owner/private", "was refused"), ("owner/set/nothing", "does not exist")):
        with pytest.raises(DataError, match=message):
            catalog_of(f"hf://datasets/{url}")


def test_a_fold_divides_the_rows_or_is_refused(datasets, tmp_path):
    files = {"x/1.jpg": "1", "x/2.jpg": "2", "y/3.jpg": "3", "y/4.jpg": "4"}
    rows = "".join(f"{name},{number % 2}\n" for number, name in enumerate(files))
    root = put(tmp_path / "described", files | {"metadata.csv": f"file_name,fold\n{rows}"})
    assert samples(catalog_of(Manifest(root, fold=1)), "val") == [("2", 0), ("4", 1)]

    whole = made_by(datasets)
    with pytest.raises(DataError, match="no column 'fold'"):
        catalog_of(Manifest(whole, fold=1))
    whole = whole.add_column("fold", [0, 1, 0, 0, 1, 0, 0])
    assert len(catalog_of(Manifest(whole, fold=1)).splits["val"]) == 2
    for split in ("train", "test"):
        whole.to_parquet(tmp_path / f"files/{split}.parquet")
    for source in (datasets.DatasetDict(train=whole, test=whole), tmp_path / "files"):
        with pytest.raises(ConfigError, match="divide one table"):
            catalog_of(Manifest(source, fold=1))


def test_a_folder_without_a_table_refuses_the_options_for_one(tmp_path):
    root = put(tmp_path / "ages", {"20/1.jpg": "", "30/2.jpg": ""})
    for name, value in {"target_kind": "regression", "split_column": "a", "label_separator": ";", "fold": 0}.items():
        with pytest.raises(ConfigError, match=f"{name} is for the columns of a table"):
            catalog_of(Manifest(root, **{name: value}))
    assert catalog_of(Manifest(root, target_kind="class")).classes == ["20", "30"]
    with pytest.raises(DataError, match="no column 'file_name'"):
        catalog_of(Manifest(put(root, {"metadata.csv": "picture,age\n20/1.jpg,21\n"}), label_columns="age"))
