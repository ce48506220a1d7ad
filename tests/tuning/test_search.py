from pathlib import Path

import pytest
import yaml

from lightning_fastload import FastloadError
from lightning_fastload.tuning.findings.result import write_config
from lightning_fastload.tuning.trial import Options
from tests.tuning.scripted import Scripted, unavailable


def best(result):
    return Options(**result.best)


def test_the_step_moves_the_knee_below_that_of_the_loader_alone():
    machine = Scripted(lambda options: {"load_s": 1.2}, cores=80, step_s=0.1)
    result = machine.sweep(given=Options("cpu", 4))
    assert best(result) == result.knee.options == Options("cpu", 12)
    assert (result.knee.limit.code, result.knee.samples_per_s) == ("step", pytest.approx(100))
    assert (result.knee_alone.options.num_workers, result.knee_alone.limit.code) == (79, "cores")
    assert 100 < machine.now <= 120
    assert result.untried == []
    rows = {line.split()[1]: line for line in str(result).splitlines() if line.split()[:4:2] == ["cpu", "auto"]}
    assert rows["4"].endswith("<- given")
    assert "knee, best" in str(result)
    assert "3.00x the given settings" in str(result)


@pytest.mark.parametrize(
    ("loader", "workers", "code", "phase"),
    [
        ({"load_s": 1.0}, 16, "cores", "decode"),
        ({"load_s": 1.0, "phase": "read", "lanes": 4}, 4, "storage", "storage"),
        ({"load_s": 1.0, "phase": "read"}, 128, "workers", "storage"),
        ({"load_s": 1.0, "phase": "gather", "lanes": 4}, 4, "contention", "gather"),
        ({"load_s": 1.0, "receive_s": 0.25}, 4, "main_process", None),
    ],
)
def test_each_limit_is_named(loader, workers, code, phase):
    counts = [2, 4, 8, 16, 32] if code == "cores" else None
    result = Scripted(lambda options: loader, cores=16, step_s=0.001).sweep(workers=counts)
    for knee in (result.knee, result.knee_alone):
        assert (knee.options.num_workers, knee.limit.code, knee.limit.phase) == (workers, code, phase)
    assert result.knee.limit.summary in " ".join(str(result).split())


def test_workers_that_slow_the_step_are_no_gain():
    def loader(options):
        return {"load_s": 0.1, "step_s": 0.25 if options.num_workers else 0.1}

    knee = Scripted(loader, cores=16, step_s=0.1).sweep().knee
    assert (knee.options.num_workers, knee.limit.code) == (0, "contention")
    assert "250.0 ms instead of 100.0" in knee.limit.evidence


@pytest.mark.parametrize(
    ("gain", "expected"), [(1.03, Options("dali-cpu", 4)), (1.2, Options("dali-cpu", 4, 16, pin_workers=True))]
)
def test_prefetching_and_pinning_are_taken_only_if_they_are_clearly_faster(gain, expected):
    def loader(options):
        speed = (1 + (options.backend == "dali-cpu")) * (gain if options.pin_workers else 1)
        return {"load_s": 1 / speed / (gain**0.5 if options.prefetch_batches == 16 else 1)}

    assert best(Scripted(loader, cores=4).sweep(backends=["cpu", "dali-cpu"], workers=[1, 2, 4])) == expected


def test_where_the_step_hides_every_backend_the_one_with_headroom_is_taken():
    machine = Scripted(lambda options: {"load_s": 0.01 if options.backend == "cpu" else 0.02}, cores=4, step_s=0.1)
    assert best(machine.sweep(Options("pytorch", 4), ["pytorch", "cpu"])) == Options("cpu", 1)


def test_one_lucky_run_does_not_decide():
    def loader(options):
        return {"load_s": 0.8 if options.pin_workers and machine.calls.count(options) == 1 else 1.0}

    machine = Scripted(loader, cores=2)
    assert best(machine.sweep()) == Options("cpu", 2)


def test_the_given_prefetch_depth_does_not_cap_the_curve():
    def loader(options):
        return {"load_s": 1.0, "lanes": min(options.prefetch_batches or 4, 4)}

    assert best(Scripted(loader, cores=4).sweep(Options("cpu", 4, prefetch_batches=1))) == Options("cpu", 4)


@pytest.mark.parametrize("budget_s", [0.001, 9, 20])
def test_a_short_budget_is_kept_and_what_it_left_out_is_said(budget_s):
    machine = Scripted(lambda options: {"load_s": 1.0}, cores=64)
    result = machine.sweep(Options("cpu", 32), budget_s=budget_s)
    assert machine.now <= max(budget_s, 2.5)
    assert machine.calls[0] == Options("cpu", 32)
    assert Options("cpu", 0) in result.untried
    assert "The budget ran out" in str(result)


def test_a_backend_that_fails_is_listed_unless_it_is_the_given_one():
    def loader(options):
        return {"load_s": 1.0} if options.backend == "cpu" else unavailable(options)

    assert "Not run: dali-cpu. dali-cpu is not installed." in str(
        Scripted(loader, cores=2).sweep(backends=["cpu", "dali-cpu"])
    )
    with pytest.raises(FastloadError, match="not installed"):
        Scripted(loader, cores=2).sweep(Options("dali-cpu", 2), ["cpu", "dali-cpu"])


def test_saving_replaces_an_earlier_result_and_nothing_else(tmp_path):
    result, path = Scripted(lambda options: {"load_s": 1.0}, cores=2).sweep(), tmp_path / "new" / "tuned.yaml"
    config = {"trainer": {"max_epochs": 3}, "data": {"init_args": {"source": "no: 日本", "prefetch_batches": 1}}}
    result.save(path)
    assert yaml.safe_load(path.read_bytes()) == {"data": {"init_args": result.best}}
    write_config(path, config, result.best, result.machine)
    assert yaml.safe_load(path.read_bytes()) == config | {"data": {"init_args": {"source": "no: 日本"} | result.best}}
    assert config["data"]["init_args"]["prefetch_batches"] == 1

    path.write_text("mine: 1\n")
    for refused, message in ((path, "exists, and is not a result"), (path / "below", "Cannot write")):
        with pytest.raises(FastloadError, match=message):
            result.save(refused)
    assert path.read_text() == "mine: 1\n"


def test_a_result_of_version_1_is_replaced_by_its_like(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    stored = Path(__file__).parent / "stored" / "v1" / "tuned.yaml"
    (tmp_path / "tuned.yaml").write_text(stored.read_text() + "earlier: true\n")
    Scripted(lambda options: {"load_s": 1.0}, cores=2).sweep().save("~/tuned.yaml")
    assert (tmp_path / "tuned.yaml").read_text() == stored.read_text()
