"""The lists of the usual benchmarks in their published forms, and folders of frames."""

import json
import os
import shutil
import time

import fsspec
import pytest
from PIL import Image

from lightning_fastload import FastloadError, FastloadWarning, ImageRecipe, Manifest
from lightning_fastload.cli.main import main
from lightning_fastload.video.source import holds_videos
from tests.support.images import joined
from tests.video.loading import DALI_CPU, every_backend, load_all, videos
from tests.video.samples import numbers_in, write_frames, write_video

pytestmark = pytest.mark.filterwarnings("error::lightning_fastload.FastloadWarning")


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("one") / "a.webm", "vp9", 25).read_bytes()


@pytest.fixture
def put(tmp_path, video):
    def put(*names, texts=()):
        for name, data in (dict.fromkeys(names, video) | {name: texts[name].encode() for name in texts}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(data)

    return put


def samples(data, split):
    """Each sample's file and class."""
    batches = list(getattr(data, f"{split}_dataloader")())
    data.teardown()
    pairs = (pair for batch in batches for pair in zip(batch.paths, batch.targets.tolist(), strict=True))
    return sorted((os.path.basename(path), target) for path, target in pairs)


UCF101 = {
    "ucfTrainTestlist/classInd.txt": "1 Hammering\r\n2 HammerThrow\r\n3 YoYo\r\n",
    "ucfTrainTestlist/trainlist01.txt": "Hammering/v_1.avi 1\r\nHammerThrow/v_2.avi 2\r\n",
    "ucfTrainTestlist/testlist01.txt": "HammerThrow/v_3.avi\r\n",
    "ucfTrainTestlist/trainlist02.txt": "HammerThrow/v_3.avi 2\r\n",
    "ucfTrainTestlist/testlist02.txt": "Hammering/v_1.avi\r\n",
}


def test_ucf101(put, tmp_path):
    put("UCF-101/Hammering/v_1.avi", "UCF-101/HammerThrow/v_2.avi", "UCF-101/HammerThrow/v_3.avi", texts=UCF101)
    lists = tmp_path / "ucfTrainTestlist"
    files = {"train": lists / "trainlist01.txt", "val": lists / "testlist01.txt"}
    for data in (videos(files), videos(files, classes=lists / "classInd.txt"), videos({"train": lists, "val": lists})):
        assert data.classes == ["Hammering", "HammerThrow", "YoYo"]
        assert (samples(data, "train"), samples(data, "val")) == ([("v_1.avi", 0), ("v_2.avi", 1)], [("v_3.avi", 1)])
    second = videos(Manifest(lists, tmp_path / "UCF-101", fold=2))
    assert (samples(second, "train"), samples(second, "test")) == ([("v_3.avi", 1)], [("v_1.avi", 0)])
    assert holds_videos(lists)
    (lists / "classInd.txt").unlink()
    assert videos(files).classes == ["Hammering", "HammerThrow"]


def test_a_list_finds_extracted_frames_and_names_the_row_of_what_is_missing(put, tmp_path):
    put(texts=UCF101)
    source = tmp_path / "ucfTrainTestlist/trainlist01.txt"
    with pytest.raises(FastloadError, match=r"line 1: neither Hammering/v_1\.avi .*root="):
        load_all(source)
    write_frames(tmp_path / "rawframes/v_1", 7)
    with pytest.raises(FastloadError, match=r"HammerThrow/v_2\.avi: No such .*trainlist01\.txt, line 2"):
        load_all(source)
    assert numbers_in(load_all(source, on_error="skip")[0].clips) == [[0, 2, 4, 6]]
    write_frames(tmp_path / "rawframes/small/v_1", 1)
    with pytest.raises(FastloadError, match=r"line 1 could be .*v_1 or small/v_1"):
        load_all(source)


def test_hmdb51(put, tmp_path):
    texts = {"run_test_split1.txt": "a_[1].avi 1 \nb.avi 2 \nc.avi 0 \n", "hug_test_split1.txt": "b.avi 1 \n"}
    texts |= {"run_test_split2.txt": "c.avi 1 \nb.avi 3 \n"}
    put(*(f"hmdb51_org/{name}.avi" for name in ("run/a_[1]", "run/b", "run/c", "hug/b")))
    put(texts={f"testTrainMulti_7030_splits/{name}": text for name, text in texts.items()})
    data = videos(lists := tmp_path / "testTrainMulti_7030_splits")
    assert (data.classes, samples(data, "train")) == (["hug", "run"], [("a_[1].avi", 1), ("b.avi", 0)])
    assert next(iter(data.test_dataloader())).paths == [f"{tmp_path}/hmdb51_org/run/b.avi"]
    data.teardown()
    for fold, message in ((2, r"run_test_split2\.txt, line 2: 'b\.avi 3'"), (3, "no fold 3")):
        with pytest.raises(FastloadError, match=message):
            videos(Manifest(lists, fold=fold)).setup("fit")


def test_kinetics(put, tmp_path):
    header = "label,youtube_id,time_start,time_end,split,is_cc\n"
    texts = {
        "annotations/train.csv": header + '"air drumming",-3B3,59,69,train,0\nzumba,_db,0,10,train,1\n',
        "annotations/validate.csv": header + "zumba,xyz,100,110,validate,0\n",
        "annotations/test.csv": "youtube_id,time_start,time_end,split\nabc,0.2,0.4,test\n",
    }
    put("train/-3B3_000059_000069.mp4", "train/zumba/_db_000000_000010.mkv", "val/xyz_000100_000110.mp4", texts=texts)
    lists = tmp_path / "annotations"
    data = videos({"train": lists / "train.csv", "val": lists / "validate.csv"}, fields=["is_cc"])
    assert samples(data, "train") == [("-3B3_000059_000069.mp4", 0), ("_db_000000_000010.mkv", 1)]
    assert (data.classes, samples(data, "val")) == (["air drumming", "zumba"], [("xyz_000100_000110.mp4", 1)])
    put("test/abc.mp4")
    with pytest.warns(FastloadWarning, match="start_column"):
        assert samples(videos(lists / "test.csv"), "test") == [("abc.mp4", -1)]
    uncut = Manifest(lists / "test.csv", start_column="time_start", end_column="time_end")
    assert numbers_in(load_all(uncut, "test")[0].clips) == [[5, 7, 9, 9]]


@pytest.mark.parametrize("version", [1, 2])
def test_something_something(put, tmp_path, version):
    classes = ["Putting something, something and something on the table", "Holding something", "Unused"]
    if version == 1:
        prefix, suffix = "something-something-v1-", "csv"
        texts = {"labels": "\n".join(classes), "train": f"12;{classes[1]}\n7;{classes[0]}\n", "test": "3\n"}
        for name in ("12", "7", "3"):
            write_frames(tmp_path / "20bn-something-something-v1" / name, 2, "{:05d}.jpg")
    else:
        prefix, suffix = "labels/", "json"
        rows = [
            {"id": id, "label": "a cup", "template": name.replace("something", "[something]"), "placeholders": ["cup"]}
            for id, name in (("12", classes[1]), ("7", classes[0]))
        ]
        values = {"labels": {name: str(at) for at, name in enumerate(classes)}, "train": rows, "test": [{"id": "3"}]}
        texts = {name: json.dumps(value, indent=0) for name, value in values.items()}
        put(*(f"20bn-something-something-v2/{name}.webm" for name in ("12", "7", "3")))
    put(texts={f"{prefix}{name}.{suffix}": text for name, text in texts.items()})
    put(texts={f"{prefix}test-answers.csv": f"3;{classes[1]}\n"})
    names = {"train": f"train.{suffix}", "test": "test-answers.csv", "predict": f"test.{suffix}"}
    data = videos({split: tmp_path / f"{prefix}{name}" for split, name in names.items()})
    found = [[(name.partition(".")[0], target) for name, target in samples(data, split)] for split in names]
    assert (data.classes, found) == (classes, [[("12", 1), ("7", 0)], [("3", 1)], [("3", -1)]])


@pytest.fixture(scope="module")
def extracted(tmp_path_factory):
    root = tmp_path_factory.mktemp("extracted") / "frames"
    write_frames(root / "cat" / "a", 12)
    for axis in "xy":
        write_frames(root / "cat" / "a", 13, f"flow_{axis}_{{:05d}}.jpg", (8, 8))
    write_frames(root / "cat" / "b", 3, "v2-{}.jpg")
    write_frames(root / "dog" / "c", 16, "{}.png")
    Image.new("RGB", (8, 8)).save(root / "dog" / "c" / "thumbnail.png")
    return root


MIDDLES = [[1, 4, 7, 10], [0, 1, 1, 2], [2, 6, 10, 14]]


@every_backend
def test_folders_of_frames_are_videos(extracted, backend):
    (batch,) = load_all(extracted, backend=backend, sampling="segments")
    assert (numbers_in(batch.clips), batch.frame_indices.tolist()) == (MIDDLES, MIDDLES)
    assert (batch.targets.tolist(), batch.paths[2]) == ([0, 0, 1], f"{extracted}/dog/c")
    for split in ("train", "val"):
        options = {"recipe": ImageRecipe(32, dtype="uint8"), "eval_crops": 3, "batch_size": 9}
        ours, cpu = (joined(load_all(extracted, split, backend=name, **options), "clips") for name in (backend, "cpu"))
        assert (ours.cpu().float() - cpu).abs().mean() < 1


def test_frames_from_tables_archives_and_object_storage(extracted, tmp_path):
    (tmp_path / "list.csv").write_text("path,label\ncat/a,cat\ncat/b,cat\ndog/c,dog\n")
    (tmp_path / "tsn.txt").write_text("cat/a 12 0\ncat/b 3 0\ndog/c 16 1\n")
    archive = shutil.make_archive(tmp_path / "frames", "zip", extracted)
    fsspec.filesystem("memory").put(f"{extracted}/", remote := f"memory://{tmp_path.name}", recursive=True)
    for source in (
        Manifest(tmp_path / "list.csv", extracted),
        Manifest(tmp_path / "tsn.txt", extracted),
        archive,
        remote,
    ):
        (batch,) = load_all(source, sampling="segments")
        assert (numbers_in(batch.clips), batch.targets.tolist()) == (MIDDLES, [0, 0, 1])


@every_backend
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda folder: [path.unlink() for path in folder.iterdir()], "holds no frames"),
        (lambda folder: write_frames(folder, 2, "left{}.jpg"), "several series"),
        (lambda folder: (folder / "img_00003.jpg").write_bytes(b"text"), r"img_00003\.jpg: it is not an image"),
        (lambda folder: Image.new("RGB", (8, 8)).save(folder / "img_00003.jpg"), "differ in size"),
    ],
)
def test_a_bad_folder_names_its_row_or_is_skipped(tmp_path, backend, spoil, reason):
    write_frames(tmp_path / "good", 3)
    spoil(write_frames(tmp_path / "bad", 3))
    (source := tmp_path / "list.csv").write_text("path,label\ngood,a\nbad,a\n")
    with pytest.raises(FastloadError, match=rf"/bad: .*{reason}.*list\.csv, line 3"):
        load_all(source, backend=backend)
    loader = (data := videos({"val": source}, backend, on_error="skip")).val_dataloader()
    assert (joined(loader, "ids").tolist(), list(loader.skipped)) == ([0], [f"{tmp_path}/bad"])
    data.teardown()


def test_frames_that_are_extracted_anew_stop_the_run_and_serve_the_next(tmp_path):
    write_frames(tmp_path / "a", 3)
    loader = (data := videos({"val": tmp_path})).val_dataloader()
    time.sleep(0.02)
    write_frames(tmp_path / "a", 3, size=(320, 288))
    with pytest.raises(FastloadError, match=r"img_00001\.jpg has changed"):
        list(loader)
    data.teardown()
    assert numbers_in(load_all(tmp_path)[0].clips) == [[0, 2, 2, 2]]


def test_frames_have_no_times(extracted):
    with pytest.raises(FastloadError, match="cat/a is a folder of frames, which have no times"):
        load_all(extracted, fps=5)


@pytest.mark.parametrize("backend", [DALI_CPU])
def test_dali_refuses_files_beside_folders(put, tmp_path, backend):
    put("a.webm", texts={"list.csv": "path\na.webm\nb\n"})
    write_frames(tmp_path / "b", 7)
    assert len(load_all(tmp_path / "list.csv")[0].ids) == 2
    with pytest.raises(FastloadError, match=r"both video files and folders of frames\. Use backend 'cpu'"):
        load_all(tmp_path / "list.csv", backend=backend)


def test_check_reads_every_frame(extracted, tmp_path, capsys):
    root = shutil.copytree(extracted, tmp_path / "frames")
    (root / "dog" / "c" / "16.png").write_bytes(b"")
    (root / "dog" / "empty").mkdir()
    assert main(["check", str(root), "--kind", "video", "-j", "0"]) == 1
    report = capsys.readouterr().out
    assert all(text in report for text in ("2 of 4 files are bad", "16.png: the file is empty", "holds no frames"))
