import shutil

from lightning_fastload.cli.main import main


def test_a_clean_dataset_is_counted_by_class_and_split(photos, capsys):
    assert main(["check", str(photos)]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[:5] == [["class", "train", "val"], ["cat", "8", "5"], ["dog", "7", "5"], ["owl", "7", "4"], ["(all)", "22", "14"]]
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
