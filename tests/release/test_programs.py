"""A program and the YAML files that were written for a release run unchanged."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import yaml

from lightning_fastload.cli.main import main
from lightning_fastload.models.graph_data import generate_graph, write_graph
from lightning_fastload.models.video_data import write_motions

STORED = Path(__file__).parent / "stored"
SMALLER = ["--model.model=test_resnet", "--model.pretrained=false", "--data.recipe.size=32"]


def name_of(path):
    return str(path.relative_to(STORED))


def needs(config):
    backend = yaml.safe_load(config.read_text())["data"]["init_args"]["backend"]
    words = {"dali": "dali", "dgl": "dgl", "gpu": "gpu", "uva": "gpu"}
    return [getattr(pytest.mark, mark) for word, mark in words.items() if word in backend]


@pytest.mark.parametrize("program", sorted(STORED.glob("*/program.py")), ids=name_of)
def test_a_releases_program_gives_what_it_gave(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(program), "output.json"])
    runpy.run_path(str(program), run_name="__main__")
    assert json.loads(Path("output.json").read_text()) == json.loads(program.with_suffix(".json").read_text())


@pytest.mark.parametrize(
    "config", [pytest.param(each, id=name_of(each), marks=needs(each)) for each in sorted(STORED.glob("*/configs/*"))]
)
def test_a_releases_config_trains(config, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind = config.stem.partition("_")[0]
    if kind == "graph":
        write_graph(generate_graph(200), Path("cora"))
    elif kind == "video":
        write_motions("videos", train=1, val=1)
    else:
        Path("flowers").symlink_to(photos)
    brief = ["--trainer.max_epochs=1", "--data.num_workers=0", *(SMALLER if kind != "graph" else [])]
    assert main(["fit", "--config", str(config), *brief]) == 0
    assert len(list(Path("lightning_logs").rglob("*.ckpt"))) == 1
