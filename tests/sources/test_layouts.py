"""Layouts of well-known datasets, and files that plainly mean something."""

import pytest

from lightning_fastload import Manifest
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from tests.sources.helpers import catalog_of, make_files, no_warnings, put, samples

pytestmark = no_warnings


def test_a_table_of_ids(tmp_path):
    make_files(tmp_path, "train/007.jpg", "train/12.jpg", "x/000007.png", "y/000012.png", "test/1.jpg")
    table = put(tmp_path, {"train.csv": "Id,label\n007,x\n12,y\n"}) / "train.csv"
    assert samples(catalog_of(Manifest(table, path_template="train/{id}.jpg"))) == [
        ("train/007.jpg", 0),
        ("train/12.jpg", 1),
    ]
    assert samples(catalog_of({"path": table, "path_template": "{label}/{Id:06d}.png"}))[1] == ("y/000012.png", 1)
    for source, message in ((table, "path_template="), (Manifest(table, path_template="{name}"), "no column 'name'")):
        with pytest.raises(DataError, match=message):
            catalog_of(source)
    for template in ("train/id.jpg", "{id"):
        with pytest.raises(ConfigError, match="path_template"):
            Manifest(table, path_template=template)
    with pytest.warns(FastloadWarning, match=r"is read without .*train\.csv.*path_template="):
        catalog_of(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("attr.txt", "2\r\nBald Young Smiling \r\n1.jpg -1  1  1\r\n2.jpg  1 -1  1\r\n"),
        ("attr.txt", "2\nimage_id Bald Young Smiling\n1.jpg -1  1  1\n2.jpg  1 -1  1\n"),
        ("attr.csv", "image_id,Bald,Young,Smiling\n1.jpg,-1,1,1\n2.jpg,1,-1,1\n"),
    ],
)
def test_attributes_of_either_sign(tmp_path, name, text):
    table = put(tmp_path, {name: text, "1.jpg": "1", "2.jpg": "2"}) / name
    catalog = catalog_of(Manifest(table, target_kind="multilabel"))
    assert (catalog.classes, samples(catalog)) == (["Bald", "Young", "Smiling"], [("1", [0, 1, 1]), ("2", [1, 0, 1])])
    assert samples(catalog_of(Manifest(table, label_columns="Young", target_kind="multilabel"))) == [
        ("1", [1]),
        ("2", [0]),
    ]
    with pytest.warns(FastloadWarning, match="all -1 or 1"):
        catalog_of(Manifest(table, label_columns=["Bald", "Young"]))
    with pytest.raises(DataError, match=r"Choose among.*Bald"):
        catalog_of(table)


def test_numbered_lists(tmp_path):
    paths = "1 002.Tern/a.jpg\n2 001.Gull/b.jpg\n3 001.Gull/c.jpg\n"
    make_files(tmp_path / "images", "002.Tern/a.jpg", "001.Gull/b.jpg", "001.Gull/c.jpg")
    put(tmp_path, {"images.txt": paths, "list.txt": paths, "parts/parts.txt": "", "classes.txt": "1 Gull\n2 Tern\n"})
    put(tmp_path, {"image_class_labels.txt": "3 1\n1 2\n2 1\n", "train_test_split.txt": "1 1\n2 0\n3 1\n"})
    for catalog in map(catalog_of, (tmp_path, tmp_path / "images.txt")):
        assert (catalog.classes, samples(catalog)) == (["Gull", "Tern"], [("002.Tern/a.jpg", 1), ("001.Gull/c.jpg", 0)])
        assert samples(catalog, "test") == [("001.Gull/b.jpg", 0)]
    assert samples(catalog_of(Manifest(tmp_path / "list.txt", "images")))[2] == ("001.Gull/c.jpg", -1)
    with pytest.raises(DataError, match=r"train_test_split\.txt has nothing for the image 3"):
        catalog_of(put(tmp_path, {"train_test_split.txt": "1 1\n2 0\n"}))
    put(make_files(tmp_path, "1 cat.jpg"), {"own.txt": "1 cat.jpg 0\n"})
    assert samples(catalog_of(tmp_path / "own.txt")) == [("1 cat.jpg", 0)]


@pytest.mark.parametrize(
    ("name", "text", "first"),
    [
        ("c.txt", "\ufeffhot dog\r\n\r\ncat \r\n", 0),
        ("c.txt", "1 hot dog\n2 cat\n", 1),
        ("c.txt", "2: cat\n1: hot dog", 1),
        ("c.txt", "hot dog 0\ncat 1\n", 0),
        ("c.csv", 'id,name\n0,"hot dog"\n1,cat\n', 0),
        ("c.csv", "1;hot dog;\n2;cat;\n".encode("utf-16"), 1),
        ("c.csv", "sep=;\nOur classes\n\nName;Remarks;Class ID\ncat;;2.0\nhot dog;a, b;1.0\n", 1),
        ("c.csv", "name\nhot dog\ncat\n", 0),
        ("c.csv", "hot dog\ncat\n", 0),
        ("c.json", '["hot dog", "cat"]', 0),
        ("c.json", '{"cat": "1", "hot dog": "0"}', 0),
    ],
)
def test_class_files(tmp_path, name, text, first):
    put(make_files(tmp_path / "set", "cat/1.jpg", "hot dog/1.jpg").parent, {name: text})
    put(tmp_path, {"m.txt": f"set/cat/1.jpg {first + 1}\nset/hot dog/1.jpg {first}\n"})
    for source in ("set", "m.txt"):
        catalog = catalog_of(tmp_path / source, classes=tmp_path / name)
        assert (catalog.classes, samples(catalog)) == (["hot dog", "cat"], [("cat/1.jpg", 1), ("hot dog/1.jpg", 0)])


def test_class_files_with_codes_or_faults(tmp_path):
    root = make_files(tmp_path / "set", "n01/1.jpg", "n02/1.jpg")
    catalog = catalog_of(root, classes=str(put(tmp_path, {"c.txt": "n02 tench, Tinca\nn01 crane\n"}) / "c.txt"))
    assert (catalog.classes[0], catalog.splits["train"].targets.tolist()) == ("n02 tench, Tinca", [1, 0])
    keras = put(tmp_path, {"c.json": '{"0": ["n02", "tench"], "1": ["n01", "crane"]}'}) / "c.json"
    assert samples(catalog_of(root, classes=keras)) == [("n01/1.jpg", 1), ("n02/1.jpg", 0)]
    for text, message in (
        ("a\nb\na\n", "'a' more than once"),
        ("0 a\n0 b\n", "number 0 to several"),
        ("\n", "no class"),
    ):
        with pytest.raises(DataError, match=f"c.txt.*{message}"):
            catalog_of(root, classes=put(tmp_path, {"c.txt": text}) / "c.txt")
    with pytest.raises(ConfigError, match="classes must be a list of names, or a file"):
        catalog_of(root, classes="cat")


def test_numbered_shards_can_be_read_without_labels(tmp_path):
    make_files(tmp_path, "00000/1.jpg", "00001/2.jpg", "00000_stats.json")
    assert samples(catalog_of(Manifest(tmp_path, label_columns=[]))) == [("00000/1.jpg", -1), ("00001/2.jpg", -1)]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/1.jpg", "a/2.HEIC", "b/1.jpg", "b/2.heic", "b/3.dcm"], r"2 \.heic \(such as a/2\.HEIC\); 1 \.dcm"),
        (["a/1.jpg", "b/1.jpg", "b/more.zip", "all.zip"], r"1 archive\(s\).*b/more\.zip"),
        (["00000/1.jpg", "00001/2.jpg", "00000_stats.json"], r"img2dataset.*label_columns=\[\]"),
        (["images/1.jpg", "masks/1.png"], "SegmentationDataModule"),
        (["1.jpg", "1.txt", "2.jpg", "2.txt"], r"fields=\['txt'\]"),
        (["1.jpg", "labels.csv"], r"read without .*labels\.csv"),
    ],
)
def test_what_is_left_out_is_mentioned_at_every_start(tmp_path, settled, names, message):
    make_files(tmp_path, *names, "LICENSE", "README.md")
    for _ in range(2):
        with pytest.warns(FastloadWarning, match=message):
            catalog_of(tmp_path)


def test_classes_about_masks_are_classes(tmp_path):
    assert catalog_of(make_files(tmp_path, "with_mask/1.jpg", "no_mask/1.jpg")).classes == ["no_mask", "with_mask"]


@pytest.mark.parametrize(
    ("labels", "sign"),
    [
        *((["cat", "dog", f"cat{sign}dog"], sign.strip()) for sign in ("+", "/", " & ", "_", "::", "\u3001")),
        (["a+b", "b+c", "c+d"], "+"),
        (["clear road", "haze road", "road water", "clear road water", "haze water"], " "),
        (["tomato/blight", "tomato/rust", "potato/blight", "potato/rust"], None),
        (["red_fox", "fox", "red_wolf", "t-shirt", "shirt", "St. Bernard"], None),
    ],
)
def test_labels_that_are_joined_by_any_sign(tmp_path, labels, sign):
    make_files(tmp_path, *(f"{n}.jpg" for n in range(len(labels))))
    put(tmp_path, {"m.csv": "path,label\n" + "".join(f"{n}.jpg,{label}\n" for n, label in enumerate(labels))})
    if sign is not None:
        with pytest.warns(FastloadWarning) as caught:
            catalog_of(tmp_path / "m.csv")
        assert f"label_separator={sign!r}" in str(caught[0].message)
    assert catalog_of(Manifest(tmp_path / "m.csv", target_kind=sign and "class")).classes == sorted(labels)


FRAMES = [f"{'ab'[video % 2]}/video{video}/{frame:03}.jpg" for video in range(10) for frame in range(4 + video % 3)]


def test_groups_stay_on_one_side(tmp_path):
    rows = "".join(f"set/{name},{name[0]},{name.split('/')[1]}\n" for name in FRAMES)
    put(make_files(tmp_path / "set", *FRAMES).parent, {"m.csv": "path,label,video_id\n" + rows})
    make_files(tmp_path / "copy", *FRAMES)
    held = []
    for source, groups in (("set", "folder"), ("copy", "folder"), ("m.csv", "video_id")):
        catalog = catalog_of(tmp_path / source, val_split=0.2, val_groups=groups)
        train, val = ({name.rpartition("/")[0] for name, _ in samples(catalog, side)} for side in ("train", "val"))
        assert (len(train), sorted(name[0] for name in val), catalog.splits["val"].fields) == (8, ["a", "b"], {})
        held.append(val)
        with pytest.warns(FastloadWarning, match=f"val_split .* val_groups=.{groups}"):
            catalog_of(tmp_path / source, val_split=0.2)
    assert held[0] == held[1]
    with pytest.raises(DataError, match="at least two groups"):
        catalog_of(tmp_path / "set/a", val_split=0.2, val_groups="folder")
    with pytest.raises(ConfigError, match="no effect without val_split"):
        catalog_of(tmp_path / "set", val_groups="folder")


def test_further_evaluation_sets(tmp_path):
    make_files(tmp_path, "1.jpg", "2.jpg", "3.jpg")
    put(tmp_path, {"m.csv": "path,label,split\n1.jpg,a,train\n2.jpg,a,val_ood\n"})
    assert samples(catalog_of(tmp_path / "m.csv"), "val_ood") == [("2.jpg", 0)]
    put(tmp_path, {"other.csv": "path,label,split\n1.jpg,a,train\n3.jpg,a,val\n"})
    catalog = catalog_of({"val_far": tmp_path / "other.csv", "train": tmp_path / "m.csv"})
    assert (list(catalog.splits), samples(catalog, "val_far")) == (["train", "val_far"], [("3.jpg", 0)])
