"""Every name, argument, default, flag, log key and import path of a release is still there.

Never rewrite a stored sample: `python -m tests.release.test_surface`, run on a new release, adds its own.
"""

import contextlib
import inspect
import io
import json
import pickle
import re
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

import pytest

import lightning_fastload
from lightning_fastload import DatasetDataModule, DeviceOverlap, ImageCache, ImageRecipe, LoaderLatency, Manifest
from lightning_fastload.cli.main import main
from tests.support.datasets import Noisy
from tests.support.trainers import Recorder, quiet_trainer

STORED = Path(__file__).parent / "stored"
RELEASES = sorted(folder.name for folder in STORED.glob("*"))
COMMANDS = ("demo", "tune", "check", "preview", "cache", "report", "doctor")
# What the manual, the examples and the YAML files import from below the top.
DEEPER = (
    "models.classifier.ImageClassifier",
    "models.dense.Detector",
    "models.dense.Segmenter",
    "models.graph.GraphSage",
    "models.graph.LinkSage",
    "models.graph_data.generate_graph",
    "models.graph_data.generate_purchases",
    "models.video.VideoAccuracy",
    "models.video.VideoClassifier",
    "models.video_data.write_motions",
    "runtime.backend.Produced",
)
# `save_hyperparameters` pickles such options into checkpoints.
OPTIONS = [ImageRecipe(96, color_jitter=0.4), ImageCache("raw", short_side=128), Manifest("table.csv")]


def is_ours(value):
    return getattr(value, "__module__", "").startswith("lightning_fastload")


def parameters(function):
    """Each parameter's position, or "keyword", and its default."""
    described = {}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = position if each.kind == each.POSITIONAL_OR_KEYWORD else "keyword"
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            described[each.name] = [place, None if each.default is each.empty else repr(each.default)]
    return described


def describe(value):
    """The parameters of a function, or of a class and each of its public members."""
    if not inspect.isclass(value):
        return {"__call__": parameters(value)}
    members = {each.name: {} for each in fields(value)} if is_dataclass(value) else {}
    for base in filter(is_ours, reversed(value.__mro__)):
        for name in vars(base):
            member = getattr(value, name)
            if name == "__init__":  # A DataModule passes further keywords on to its bases.
                inherited = {key: ["keyword", default] for key, (_, default) in members.get(name, {}).items()}
                members[name] = inherited | parameters(vars(base)[name])
            elif not name.startswith("_"):
                members[name] = parameters(member) if inspect.isroutine(member) and callable(member) else {}
    return members


def flags_of(command):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main([command, "--help"])
    return sorted(set(re.findall(r"(?<=[\[ ])--?[a-z][a-z_-]*(?=[ ,\]\n])", printed.getvalue())))


def log_keys():
    trainer = quiet_trainer(max_epochs=1, callbacks=[LoaderLatency(), DeviceOverlap()])
    data = DatasetDataModule({"train": Noisy(40), "val": Noisy(40)}, batch_size=2, num_workers=0)
    trainer.fit(Recorder(len), datamodule=data)
    return sorted(trainer.callback_metrics)


@pytest.fixture(params=RELEASES)
def release(request):
    return STORED / request.param


def stored(release, part):
    return json.loads((release / "surface.json").read_text())[part]


def test_released_names_take_the_same_arguments(release):
    for path, released in stored(release, "names").items():
        current = describe(resolve_name(path))
        assert released.keys() <= current.keys(), path
        for member, arguments in released.items():
            now = current[member]
            assert {name: now.get(name) for name in arguments} == arguments, f"{path}.{member}"
            assert all(default is not None for name, (_, default) in now.items() if name not in arguments), path


def test_the_modules_that_defined_public_names_still_give_them(release):
    for name, module in stored(release, "modules").items():
        assert resolve_name(f"{module}:{name}") is getattr(lightning_fastload, name)


def test_pickled_options_load_and_keep_the_name_that_safe_globals_must_allow(release):
    loaded = pickle.loads((release / "options.pickle").read_bytes())
    assert [(type(each), repr(each)) for each in loaded] == [(type(each), repr(each)) for each in OPTIONS]
    modules = stored(release, "modules")
    assert [type(each).__module__ for each in OPTIONS] == [modules[type(each).__name__] for each in OPTIONS]


def test_commands_keep_their_flags(release):
    for command, flags in stored(release, "flags").items():
        assert set(flags) <= set(flags_of(command)), command


def test_the_callbacks_log_the_same_keys(release):
    assert set(stored(release, "log keys")) <= set(log_keys())


def write_sample():
    (target := STORED / version("lightning-fastload")).mkdir(parents=True, exist_ok=True)
    paths = [f"lightning_fastload.{name}" for name in (*lightning_fastload.__all__, *DEEPER)]
    surface = {
        "names": {path: describe(resolve_name(path)) for path in paths},
        "modules": {name: getattr(lightning_fastload, name).__module__ for name in lightning_fastload.__all__},
        "flags": {command: flags_of(command) for command in COMMANDS},
        "log keys": log_keys(),
    }
    with open(target / "surface.json", "x") as file:
        file.write(re.sub(r"\n {3,}", "", json.dumps(surface, indent=1)) + "\n")
    (target / "options.pickle").write_bytes(pickle.dumps(OPTIONS))


if __name__ == "__main__":
    write_sample()
