"""The loader says what helps with its kind of data."""

import re
from pathlib import Path

import pytest

from lightning_fastload import DatasetDataModule, GraphDataModule, ImageDataModule, LoaderMonitor, VideoDataModule
from lightning_fastload.core.spans import PHASES
from lightning_fastload.monitor.diagnose import diagnosis
from lightning_fastload.monitor.output.record import read_records
from lightning_fastload.tuning.curves import find_knee
from lightning_fastload.tuning.trial import Options
from tests.monitor.delays import Delayed, burn
from tests.tuning.scripted import measured

KINDS = [DatasetDataModule, GraphDataModule, ImageDataModule, VideoDataModule]


def saturated(kind, phase, workers=2, backend="cpu"):
    """Workers fill two cores. Their reads block."""
    measurement = measured(workers, cores=2, load_s=0.1, phase=phase)
    measurement.stats.advice, measurement.stats.setting.loader = dict(kind.advice), f"backend {backend}"
    return measurement


def advice_of(measurement):
    return diagnosis.diagnose([measurement.stats], 0).findings[0].advice


@pytest.mark.parametrize(
    ("kind", "phase", "words"),
    [
        (ImageDataModule, "decode", "cache=ImageCache"),
        (ImageDataModule, "augment", "cheaper augmentations"),
        (VideoDataModule, "decode", "keyframes"),
        (GraphDataModule, "sample", "Lower the fanouts"),
        (GraphDataModule, "gather", "half precision"),
        (DatasetDataModule, "collate", "collate_fn"),
    ],
)
def test_the_monitor_and_tune_give_the_kinds_advice(kind, phase, words):
    assert words in advice_of(saturated(kind, phase))
    assert words in find_knee({n: saturated(kind, phase, n) for n in (1, 2, 4)}, Options("cpu", 1)).limit.advice


@pytest.mark.parametrize("kind", [DatasetDataModule, ImageDataModule])
def test_a_faster_backend_is_offered_first_unless_the_storage_is_the_limit(kind):
    assert advice_of(saturated(kind, "decode", backend="pytorch")).startswith('Try backend="cpu". ')
    assert "backend" not in advice_of(saturated(kind, "decode", backend="cpu"))
    assert advice_of(saturated(kind, "read", backend="pytorch")).startswith("Move the data to a local disk")


def test_a_phase_without_advice_still_has_a_next_step():
    assert advice_of(saturated(DatasetDataModule, "tokenise")) == "Add cores."


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_name_only_causes_that_the_monitor_asks_for(kind):
    assert kind.advice.keys() <= {*PHASES, "storage", "backend pytorch"}


def test_a_datamodules_own_advice_reaches_the_verdict_and_the_record(tmp_path):
    class Advising(DatasetDataModule):
        advice = DatasetDataModule.advice | {"read": "Tokenise ahead.", "backend pytorch": "Ask for more."}

    data = Advising(Delayed(6, 0.05, burn), backend="pytorch", batch_size=1, num_workers=1)
    monitor = LoaderMonitor(tmp_path)
    try:
        list(monitor.watch(data.train_dataloader()))
    finally:
        data.teardown()
    assert re.match(r"Ask for more\..* Tokenise ahead\.", monitor.verdicts[0].findings[0].advice)
    assert read_records(tmp_path)[0].passes[0].verdict == monitor.verdicts[0]


def test_the_monitor_names_no_option_of_a_kind():
    source = "".join(path.read_text() for path in Path(diagnosis.__file__).parents[1].rglob("*.py"))
    assert not re.findall(r'fanouts|recipe|ImageCache|collate_fn|backend="|backend pytorch', source)
