import pytest

from lightning_fastload.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::lightning_fastload.FastloadWarning")


def checked(capsys, *arguments):
    status = main(["check", *map(str, arguments)])
    return status, [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_degrees_splits_and_links_that_leak(tmp_path, capsys):
    (tmp_path / "nodes.csv").write_text("id,label,split\na,x,train\nb,y,train\nc,x,val\nd,,\n")
    edges = "src,dst,split\na,b,train\na,b,train\nc,b,train\nc,c,train\na,c,val\n"
    (tmp_path / "edges.csv").write_text(edges)
    status, lines = checked(capsys, tmp_path)
    assert status == 0
    assert {"(all) 4 0 2 1", "(all) 5 1 1 4 1 3 1 3", "train 2", "train 4", "train and val 0"} <= set(lines)
    (tmp_path / "edges.csv").write_text(edges + "b,c,test\n")
    status, lines = checked(capsys, tmp_path)
    assert (status, lines[-1]) == (1, f"{tmp_path}: 1 links of train are also in test")


def test_types_and_times_with_the_datamodules_options(tmp_path, capsys):
    (path := tmp_path / "ratings.csv").write_text("user,movie,day\n1,1,2020-01-01\n1,2,2020-06-01\n2,1,2021-03-01\n")
    options = "node_types=[user, movie]", "time_attr=day", "task=link", "split={val: 2021-01-01}"
    status, lines = checked(capsys, path, *(f"--data.{each}" for each in options))
    assert status == 0
    assert {"user 2 0 0 0", "train user to movie 2 2020-01-01 2020-06-01"} <= set(lines)
    with pytest.raises(SystemExit):
        main(["check", str(path), "--kind", "image", "--data.task=link"])
