"""A broken package takes nothing with it but what it adds itself."""

import pytest

from lightning_fastload import DatasetDataModule, FastloadError, FastloadWarning, tune
from lightning_fastload.cli.main import main
from lightning_fastload.doctor.probes.backends import survey_backends
from lightning_fastload.doctor.probes.isolation import run_probe
from lightning_fastload.tuning.detect import detect_data
from tests.doctor.machines import SERVER, changed, probe_here, unusable, verdicts
from tests.support.datasets import Noisy

RAISES = "raise OSError('libsound.so is missing')"
CRASHES = "import ctypes; ctypes.string_at(0)"
DECLARES = "from lightning_fastload.extend import BackendEntry, DataError, Kind\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(group, name, code):
        """A package with one entry point, which names the `ENTRY` of `code`."""
        module = f"{name}_{tmp_path.name}"
        (site := tmp_path / name).mkdir()
        (site / f"{module}.py").write_text(code)
        (info := site / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[lightning_fastload.{group}]\n{name} = {module}:ENTRY\n")
        monkeypatch.syspath_prepend(site)

    return install


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (RAISES, "cannot be imported: libsound.so is missing"),
        ("ENTRY = (", "cannot be imported: .*never closed"),
        ("", "cannot be imported: .*no attribute 'ENTRY'"),
        ("ENTRY = 7", "names 7, which is not a Kind"),
        (DECLARES + "ENTRY = Kind('a.B', {'cpu': BackendEntry('a:C', ['cuda'])})", "one of 'gpu', .* not 'cuda'"),
        (DECLARES + "ENTRY = Kind('a.B', {}, lambda source: 1 / 0, print)", "fails on .*ZeroDivisionError"),
        (DECLARES + "ENTRY = Kind('a.B', {}, lambda source: False, print)", "fails on .*a mapping or None, not False"),
    ],
)
def test_a_broken_kind_is_mentioned_and_passed_over(install, photos, code, cause):
    install("kinds", "sound", code)
    with pytest.warns(FastloadWarning, match=f"'sound'.*{cause}"):
        assert detect_data(photos)[0] == "lightning_fastload.ImageDataModule"
    with pytest.warns(FastloadWarning, match=cause):
        assert main(["check", str(photos), "-j", "0"]) == 0


def test_a_kind_may_refuse_its_own_data(install, photos):
    install("kinds", "sound", DECLARES + "def no(source): raise DataError('too loud')\nENTRY = Kind('a.B', {}, no)")
    with pytest.raises(FastloadError, match="too loud"):
        detect_data(photos)


def test_our_kinds_cannot_be_replaced(install, photos):
    install("kinds", "image", RAISES)
    assert detect_data(photos)[0] == "lightning_fastload.ImageDataModule"


def test_a_datamodule_of_an_undeclared_kind_is_told_how_to_declare_it():
    class Smells(DatasetDataModule):
        kind = "smell"

    with pytest.raises(FastloadError, match=r"'smell' is unknown.* group lightning_fastload\.kinds"):
        Smells(Noisy(4))


def test_tune_goes_on_without_a_broken_backend(install):
    install("dataset_backends", "odd", RAISES)
    result = tune(DatasetDataModule(Noisy(40), num_workers=0), budget_s=0.001, num_workers=[0], verbose=False)
    assert result.best["backend"] == "cpu"
    assert [options.backend for options, why in result.failed.items() if "libsound.so is missing" in why] == ["odd"]


def test_doctor_outlives_packages_that_crash(install):
    install("image_backends", "crashing", CRASHES)
    install("kinds", "smell", CRASHES)
    install("kinds", "sound", RAISES)
    install("kinds", "taste", DECLARES + "ENTRY = Kind('a.B', {'cpu': BackendEntry('absent:C', ['gpu', 'dali'])})")

    def run(probe, subject):
        is_ours = isinstance(subject, list) and ("image", "cpu") in subject
        return probe_here(probe, subject) if is_ours else run_probe(probe, subject, timeout_s=300)

    machine = changed(SERVER, modules=survey_backends(run))
    assert unusable(machine) == {"image/crashing", "smell/auto", "sound/auto", "taste/cpu"}
    found = verdicts(machine)
    assert all("it crashed (Segmentation fault" in found[name].reason for name in ("image/crashing", "smell/auto"))
    assert "OSError: libsound.so is missing" in found["sound/auto"].reason
    assert "No module named 'absent'" in found["taste/cpu"].reason
    assert "DALI does not work" in verdicts(changed(machine, dali={"error": "it hangs"}))["taste/cpu"].reason
