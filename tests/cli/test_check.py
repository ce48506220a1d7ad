import re
import shutil

from lightning_fastload.cli.main import main
from tests.video.samples import scramble, write_video, write_videos


def test_a_clean_dataset_is_counted_by_class_and_split(photos, capsys):
    assert main(["check", str(photos)]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[:5] == [
        ["class", "train", "val"],
        ["cat", "8", "5"],
        ["dog", "7", "5"],
        ["owl", "7", "4"],
        ["(all)", "22", "14"],
    ]
    _, least, median, most = next(line for line in lines if line[:1] == ["width"])
    assert 60 <= int(least) < int(median) < int(most) < 260


def test_every_bad_file_is_listed_and_the_status_says_so(photos, tmp_path, capsys):
    root = shutil.copytree(photos, tmp_path / "data")
    (root / "val" / "cat" / "\x1b[2Jempty.jpg").touch()
    cut = root / "train" / "dog" / "001.jpg"
    cut.write_bytes(cut.read_bytes()[:1000])
    assert main(["check", str(root), "-j", "0"]) == 1
    output = capsys.readouterr().out
    assert "2 of 37 files are bad" in output
    assert f"{cut}: image file is truncated" in output
    assert r"\x1b[2Jempty.jpg: the file is empty" in output


def test_videos_are_recognised_decoded_to_the_end_and_described(tmp_path, capsys):
    write_videos(tmp_path, 3)
    write_video(tmp_path / "cat" / "long.mp4", "h264", 30, (64, 48))
    (tmp_path / "cat" / "thumbnail.jpg").touch()
    assert main(["check", str(tmp_path), "-j", "0"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    for row in (["cat", "2"], ["width", "64", "160", "160"], ["frames", "6", "10", "30"], ["vp9", "3"], ["h264", "1"]):
        assert row in lines

    scramble(tmp_path / "cat" / "long.mp4", 25)
    assert main(["check", str(tmp_path), "-j", "1"]) == 1
    assert re.search(r"1 of 4 files are bad:\s+\S+/long\.mp4: .*corrupt", capsys.readouterr().out)
    assert main(["check", str(tmp_path / "cat"), "-j", "0", "--kind", "image"]) == 1
    assert "thumbnail.jpg: the file is empty" in capsys.readouterr().out


def test_options_for_images_are_refused_by_name(photos, capsys):
    assert main(["check", str(photos), "--data.val_split=0.1"]) == 1
    assert "applies only to: segmentation, detection, graph" in capsys.readouterr().err
