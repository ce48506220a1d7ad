import subprocess
import sys

import pytest

from lightning_fastload.cache.rules import EVERY_CACHE, IMAGES
from lightning_fastload.cli.main import main
from tests.cache.samples import add, graph_name, open_graph


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTLOAD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def filled(root):
    for rules in EVERY_CACHE:
        add(rules, "a")


@pytest.fixture
def run(capsys):
    def run(*flags):
        assert main(["cache", *map(str, flags)]) == 0
        return capsys.readouterr().out

    return run


def test_it_lists_every_cache(filled, root, run, monkeypatch):
    add(IMAGES, "b")
    monkeypatch.setenv("FASTLOAD_GRAPH_CACHE_GB", "50")
    assert run().splitlines() == [
        f"{root}/images holds 0.0 MB of images (2 entries)",
        f"{root}/index holds 0.0 MB of indexes (1 entry, budget 2.15 GB)",
        f"{root}/objects-v1 holds 0.0 MB of remote objects (1 entry, budget 10 GB)",
        f"{root}/graphs holds 0.0 MB of graphs (1 entry, budget 50 GB)",
    ]


def test_listing_and_clearing_create_nothing_and_need_no_torch(root):
    code = "import sys; from lightning_fastload.cli.main import main; main(['cache']); main(['cache', '--clear'])"
    printed = subprocess.check_output([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], text=True)
    assert (printed.count("(0 entries"), root.exists()) == (8, False)


def test_it_clears_every_cache_but_for_what_is_in_use(filled, run):
    in_use = open_graph("b")
    printed = run("--clear")
    assert [line for line in printed.splitlines() if "(0 entries" not in line] == [
        f"Kept {graph_name('b')}: it is in use, or not yours to remove",
        run().splitlines()[-1],
    ]
    del in_use
    assert run("--clear").count("(0 entries") == 4


def test_with_a_dir_it_clears_only_that_image_cache(filled, root, run):
    assert run("--clear", "--dir", root / "images") == f"{root}/images holds 0.0 MB of images (0 entries)\n"
    assert run().count("(1 entry") == 3


def test_it_does_not_fill_and_clear_at_once(filled, run, capsys):
    with pytest.raises(SystemExit):
        run("flowers/", "--clear")
    assert "give either PATH or --clear" in capsys.readouterr().err
    assert run().count("(1 entry") == 4


def test_an_option_for_filling_is_mentioned_without_a_path(capsys):
    assert main(["cache", "--short-side", "128"]) == 0
    assert capsys.readouterr().err == "--short-side has no effect without PATH.\n"
