"""What other programs rely on: the logged keys, the record and the trace."""

import json
from pathlib import Path

import pytest

from lightning_fastload.core.spans import PHASES, Span
from lightning_fastload.monitor.diagnose.hot_spots import HotSpot
from lightning_fastload.monitor.diagnose.summary import summarise
from lightning_fastload.monitor.measure.figures import ALL_GROUPS
from lightning_fastload.monitor.measure.stats import CpuUsage
from lightning_fastload.monitor.measure.timeline import Copy
from lightning_fastload.monitor.output.record import RecordedTuning, read_records
from lightning_fastload.monitor.output.record_writer import RecordWriter
from tests.monitor.runs import accumulated, on_cpu

STORED = Path(__file__).parents[1] / "stored"
FREE_TO_CHANGE = ("created", "summary", "evidence", "advice")
FIGURES = {
    "loader/train/setup_s": 1.5,
    "loader/train/first_batch_s": 0.08,
    "loader/train/wait_ms_mean": 80,
    "loader/train/wait_ms_p50": 80,
    "loader/train/wait_ms_p90": 80,
    "loader/train/wait_ms_p99": 80,
    "loader/train/wait_ms_max": 80,
    "loader/train/wait_fraction": 0.8,
    "loader/train/samples_per_s": 200,
    "loader/train/read_ms": 1,
    "loader/train/decode_ms": 94,
    "loader/train/augment_ms": 1,
    "loader/train/sample_ms": 1,
    "loader/train/gather_ms": 1,
    "loader/train/collate_ms": 1,
    "loader/train/copy_ms": 1,
    "loader/train/main_cpu_percent": 25,
    "loader/train/worker_cpu_percent": 100,
    "overlap/train/device_busy_fraction": 0.2,
    "overlap/train/device_starved_fraction": 0.8,
    "overlap/train/load_overlap": 0.2,
    "overlap/train/copy_overlap": 0,
    "overlap/train/copy_gb_per_s": 10,
    "overlap/train/pinned_fraction": 1,
}
TUNING = RecordedTuning(
    "2 core(s), with batches on cpu",
    [["loader", "num_workers", "samples/s", "trainer", "workers", ""], ["DataLoader", "2", "90.0", "1%", "9%", "best"]],
    ["Best: num_workers=2."],
    [HotSpot("Photos.__getitem__", "train.py:12", 0.75, 30.0, 1.0, "data = fetch(url)")],
    [("DataLoader: 90.0 samples/s", "train_loader = DataLoader(..., num_workers=2)")],
)


def scripted_pass():
    """Three batches on two ranks, with every figure. Rank 1 waits longer."""
    by_rank = []
    for rank, wait in enumerate([0.02, 0.08]):
        steps = []
        for step in on_cpu(3, wait=wait, step=0.1 - wait):
            received = step.host.received
            span = Span("worker 0", received - 0.1, received, dict.fromkeys(PHASES, 0.001) | {"decode": 0.094}, 0.1)
            copy = Copy(received - 0.002, received, 20_000_000, 20_000_000)
            steps.append(step._replace(device=step.host._replace(), spans=[span], copies=[copy]))
        stats = accumulated(steps, rank, loader="backend cpu", ours=True, workers=1, device="cuda", cores=4)
        stats.setup_s, stats.usage, stats.began = 1.5, CpuUsage(main=0.25, workers=1.0), 1_800_000_000.0
        by_rank.append([stats])
    return summarise(by_rank, epoch=7)


def write_sample(folder):
    RecordWriter(folder).add(scripted_pass(), ALL_GROUPS)


def fixed_part(path):
    return json.loads(
        path.read_bytes(),
        parse_float=lambda text: round(float(text), 6),
        object_hook=lambda entry: {key: None if key in FREE_TO_CHANGE else value for key, value in entry.items()},
    )


def test_the_logged_keys():
    assert scripted_pass()[0].figures == pytest.approx(FIGURES, rel=0.01)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_record_is_read(version):
    ((only,),) = (record.passes for record in read_records(STORED / version))
    assert (only.stage, only.epoch) == ("train", 7)
    assert only.figures == pytest.approx({key.rpartition("/")[2]: value for key, value in FIGURES.items()}, rel=0.01)
    findings = [(each.code, each.phase, each.rank) for each in only.verdict.findings]
    assert findings == [("slow_rank", None, 1), ("workers_saturated", "decode", None)]
    assert (only.verdict.max_speedup, only.verdict.speedup_is_floor) == (pytest.approx(5), False)
    assert [(rank.rank, rank.batches, rank.setting["cores"]) for rank in only.ranks] == [(0, 3, 4), (1, 3, 4)]
    seconds = {"setup": 1.5, "first_batch": 0.08, "wait": 0.16, "transfer": 0, "step": 0.06, "other": 0}
    assert only.slowest.seconds == pytest.approx(seconds)
    assert only.slowest.waits == [(0.07499, 0.1, 2)]
    assert only.timelines[1][-5:] == [
        ("loop", "wait", 0.2, 0.28, 2),
        ("loop", "step", 0.28, 0.3, 2),
        ("device", "step", 0.28, 0.3, 2),
        ("copies", "copy", 0.278, 0.28, 2),
        ("worker 0", "decode", 0.18, 0.28, 2),
    ]


@pytest.mark.parametrize("sample", ["v2/record.json", "v1/trace.json"])
def test_the_current_versions_are_written(sample, tmp_path):
    write_sample(tmp_path)
    assert fixed_part(tmp_path / Path(sample).name) == fixed_part(STORED / sample)


def test_version_2_adds_causes_hot_spots_and_tunings(tmp_path):
    (only,) = read_records(STORED / "v2")[0].passes
    assert [each.cause for each in only.verdict.findings] == [None, "work"]
    assert (only.hot_spots[0].name, only.hot_spots[0].share) == ("decode", pytest.approx(0.94))
    RecordWriter(tmp_path).add_tuning(TUNING)
    assert fixed_part(tmp_path / "record.json") == fixed_part(STORED / "v2" / "tuning.json")
    assert read_records(STORED / "v2" / "tuning.json")[0].tuning == TUNING
