"""What other packages add, really installed, keeps the same promises and is known to the commands."""

import ast
import csv
import json
import shutil
import subprocess
import sys
import wave
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
import yaml

from lightning_fastload import ImageDataModule, ImageRecipe, PredictionWriter
from lightning_fastload.cli.main import main
from lightning_fastload.doctor.probes.backends import survey_backends
from lightning_fastload.testing import LoaderContract, Recorder, quiet_trainer
from lightning_fastload.tuning.detect import detect_data
from tests.contract.test_dataset import DatasetContract
from tests.doctor.machines import LAPTOP, changed, probe_here
from tests.support.images import joined, load_all
from tests.support.programs import run
from tests.test_docs import ROOT, blocks

PACKAGES = [Path(__file__).with_name(name) for name in ("plugin", "released_plugin")]


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    sources = [shutil.copytree(package, folder / package.name) for package in PACKAGES]
    install = [
        "pip",
        "install",
        "--quiet",
        "--no-index",
        "--no-build-isolation",
        "--no-compile",
        "--target",
        folder / "site",
    ]
    subprocess.run([sys.executable, "-m", *install, *sources], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "site")
        yield


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    root, generator = tmp_path_factory.mktemp("sounds"), np.random.default_rng(0)
    for split, count in {"train": 22, "val": 14}.items():
        for index in range(count):
            (folder := root / split / ("high", "low")[index % 2]).mkdir(parents=True, exist_ok=True)
            with wave.open(str(folder / f"{index:02}.wav"), "wb") as sound:
                sound.setparams((1, 2, 8000, 0, "NONE", ""))
                sound.writeframes(generator.bytes(2 * 6000))
    return root


def write_album(folder, path):
    index = {}
    with open(f"{path}.data", "wb") as data:
        for file in sorted(folder.glob("*/*/*")):
            split, label, name = file.relative_to(folder).parts
            place = {"start": data.tell(), "size": data.write(file.read_bytes())}
            index.setdefault(split, []).append({"name": f"{label}/{name}", "label": label} | place)
    path.write_text(json.dumps(index))
    return path


def sound_data(source, **options):
    return resolve_name("fastload_extras.sound.datamodule:SoundDataModule")(source, **options)


def test_the_package_imports_only_from_extend():
    imported = set()
    for path in PACKAGES[0].rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported |= {node.module} if isinstance(node, ast.ImportFrom) else {each.name for each in node.names}
    assert {module for module in imported if module.startswith("lightning_fastload")} == {"lightning_fastload.extend"}


class TestThirdPartyBackend(DatasetContract):
    @pytest.fixture(params=["eager", "inline"], ids=["from extend", "written for release 0.1"])
    def backend(self, request):
        return request.param


class TestThirdPartySourceFormat(LoaderContract):
    reference_backend = "pytorch"

    @pytest.fixture
    def backend(self):
        return "cpu"

    @pytest.fixture
    def album(self, photos, tmp_path):
        return write_album(photos, tmp_path / "photos.album")

    @pytest.fixture
    def build(self, album):
        return lambda **options: ImageDataModule(album, recipe=ImageRecipe(96), **options)

    def ids(self, batch):
        return batch.ids.tolist()

    def tensors(self, batch):
        return [batch.images, batch.targets]

    def test_it_gives_the_batches_of_the_folder_that_it_was_made_from(self, album, photos):
        ours, theirs = (load_all(source, "train", recipe=ImageRecipe(32)) for source in (photos, album))
        assert torch.equal(joined(theirs), joined(ours))
        assert torch.equal(joined(theirs, "targets"), joined(ours, "targets"))


class TestThirdPartyKind(LoaderContract):
    @pytest.fixture(params=["cpu", "threads"])
    def backend(self, request):
        return request.param

    @pytest.fixture
    def build(self, sounds):
        return lambda **options: sound_data(sounds, length=5000, **options)

    def ids(self, batch):
        return batch.ids.tolist()

    def tensors(self, batch):
        return [batch.waves, batch.targets]


def test_the_manual_shows_this_package_and_its_test_passes(tmp_path):
    manual = ROOT / "docs" / "extending.md"
    *modules, test = blocks(manual, "python")
    assert set(modules) <= {path.read_text() for path in PACKAGES[0].rglob("*.py")}
    (tmp_path / "test_eager.py").write_text(test)
    code, output = run("pytest", "-p", "no:cacheprovider", tmp_path)
    assert code == 0, output


def test_tune_recognises_the_kind_and_leaves_ours_their_own(sounds, photos, tmp_path, capsys):
    output = tmp_path / "tuned.yaml"
    assert main(["tune", str(sounds), "--data.length=50", "--budget=0.001", "-j", "0", "-o", str(output)]) == 0
    assert "with SoundDataModule" in capsys.readouterr().out
    data = yaml.safe_load(output.read_text())["data"]
    assert data["class_path"] == "fastload_extras.sound.datamodule.SoundDataModule"
    assert data["init_args"].items() >= {"source": str(sounds), "length": 50, "backend": "cpu"}.items()
    assert detect_data(photos)[0] == "lightning_fastload.ImageDataModule"


def test_check_recognises_the_kind_and_reads_the_format(sounds, tmp_path, capsys):
    root = shutil.copytree(sounds, tmp_path / "sounds")
    (bad := root / "val" / "low" / "01.wav").write_bytes(b"noise")
    assert main(["check", str(root), "-j", "1"]) == 1
    output = capsys.readouterr().out
    assert output.split()[:6] == ["split", "sounds", "train", "22", "val", "14"]
    assert output.endswith(f"1 of 36 files are bad:\n  {bad}: it is no WAV file\n")
    assert main(["check", str(write_album(root, tmp_path / "a.album")), "--kind", "sound", "-j", "0"]) == 1
    assert "a.album/low/01.wav: it is no WAV file" in capsys.readouterr().out


def test_doctor_lists_the_kind_and_the_backends(capsys, monkeypatch):
    machine = changed(LAPTOP, modules=survey_backends(probe_here))
    monkeypatch.setattr("lightning_fastload.cli.doctor.survey", lambda timeout_s: machine)
    assert main(["doctor", "--json"]) == 0
    backends = {(each["kind"], each["name"]): each for each in json.loads(capsys.readouterr().out)["backends"]}
    assert all(backends[name]["usable"] for name in [("sound", "cpu"), ("dataset", "eager"), ("dataset", "inline")])
    assert backends["sound", "cpu"]["reason"] == "For 16-bit WAV files only."


def test_the_kinds_predictions_are_written(sounds, tmp_path):
    class Low(Recorder):
        def predict_step(self, batch, batch_idx):
            return torch.tensor([[0.0, 1.0]] * len(batch.waves))

    data = sound_data({"train": sounds / "train", "predict": sounds / "val"}, num_workers=0)
    quiet_trainer(callbacks=[PredictionWriter(tmp_path / "out.csv")]).predict(Low(len), datamodule=data)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [(row["path"], row["label"]) for row in rows] == [(str(p), "low") for p in sorted(sounds.glob("val/*/*"))]
