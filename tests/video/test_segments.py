"""Rows of a manifest that are parts of longer videos."""

import warnings
from fractions import Fraction

import pandas as pd
import pytest

from lightning_fastload import FastloadError, FastloadWarning, ImageDataModule, Manifest
from lightning_fastload.cli.main import main
from lightning_fastload.video import scan
from lightning_fastload.video.decoding import probe
from tests.support.images import joined
from tests.video.loading import every_backend, load_all, videos
from tests.video.samples import numbers_in, write_video


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Videos of 4 seconds. One has 25 frames a second, and one holds its frame 10 from 0.4 to 3 s."""
    folder = tmp_path_factory.mktemp("long")
    write_video(folder / "a.webm", "vp9", 100)
    write_video(folder / "held.webm", "vp9", times=[*range(1000, 1011), *range(1075, 1100)])
    return folder


@pytest.fixture
def segments(folder, tmp_path):
    def segments(*rows, header="path,label,start,end"):
        (tmp_path / "list.csv").write_text("\n".join([header, *rows]))
        return Manifest(tmp_path / "list.csv", folder, start_column="start", end_column="end")

    return segments


def frames_of(batches):
    assert numbers_in(joined(batches, "clips")) == joined(batches, "frame_indices").tolist()
    return joined(batches, "frame_indices").tolist()


@every_backend
def test_clips_reach_from_a_segments_start_to_its_end(segments, backend):
    source = segments("a.webm,x,1,2", "a.webm,y,2.5,2.7", "held.webm,x,2,3.2", "a.webm,x,3.5,", "a.webm,x,,0.4")
    with warnings.catch_warnings():
        warnings.simplefilter("error", FastloadWarning)
        batches = load_all(source, backend=backend, frames=2, stride=3, eval_clips=2)
    ends = [(25, 49), (62, 67), (10, 15), (87, 99), (0, 9)]
    assert frames_of(batches) == [clip for first, last in ends for clip in ([first, first + 3], [last - 3, last])]
    assert joined(batches, "targets").tolist() == [0, 0, 1, 1] + [0] * 6


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sampling": "segments"}, [[28, 34, 40, 46], [10, 12, 13, 15]]),
        ({"fps": 2}, [[25, 37, 49, 49], [10, 10, 11, 15]]),
        ({"stride": 10}, [[25, 35, 45, 49], [10, 15, 15, 15]]),
    ],
)
def test_each_protocol_takes_the_segment_for_the_video(segments, options, expected):
    assert frames_of(load_all(segments("a.webm,x,1,2", "held.webm,x,2,3.2"), **options)) == expected


def test_training_draws_all_of_a_segment_and_probes_its_file_once(segments, monkeypatch, tmp_path):
    monkeypatch.setenv("FASTLOAD_CACHE_DIR", str(tmp_path / "cache"))
    probed, real = [], probe.probe
    monkeypatch.setattr(probe, "probe", lambda track, job: probed.append(track.path) or real(track, job))
    clips = frames_of(load_all(segments(*["a.webm,x,1,1.2"] * 30), "train", frames=2))
    assert ({tuple(clip) for clip in clips}, len(probed)) == ({(25, 27), (26, 28), (27, 29)}, 1)


def test_seconds_at_29_97_frames_a_second(tmp_path):
    path = write_video(tmp_path / "a.mp4", length=390, size=(32, 32), rate=Fraction(30000, 1001))
    table = pd.DataFrame({"path": [str(path)], "label": ["a"], "time_start": [10], "time_end": [12]})
    (batch,) = load_all(Manifest(table, start_column="time_start", end_column="time_end"), eval_clips=2)
    assert batch.frame_indices.tolist() == [[299, 301, 303, 305], [353, 355, 357, 359]]


def test_check_decodes_a_file_once_however_many_rows_it_has(folder, tmp_path, monkeypatch):
    (tmp_path / "list.csv").write_text("path,label\n" + f"{folder}/held.webm,x\n" * 5)
    probed, real = [], scan.probe
    monkeypatch.setattr(scan, "probe", lambda track, job: probed.append(track.path) or real(track, job))
    assert (main(["check", str(tmp_path / "list.csv"), "-j", "0"]), len(probed)) == (0, 1)


def test_times_as_people_write_them(segments, folder):
    clocks = segments("a.webm,x,00:00:01.20,0:02")
    assert frames_of(load_all(clocks, frames=1, eval_clips=2)) == [[30], [49]]
    commas = segments("a.webm;x;1,2;2", header="Path;Label;Start;End")
    assert frames_of(load_all(commas, frames=1, eval_clips=2)) == [[30], [49]]
    table = pd.DataFrame({"path": ["a.webm"], "start": pd.to_timedelta([1.2], "s")})
    assert frames_of(load_all(Manifest(table, folder, start_column="start"), frames=1, eval_clips=2)) == [[30], [99]]
    with pytest.raises(FastloadError, match=r"list\.csv, line 3, column 'end': 'soon' is not a number"):
        load_all(segments("a.webm,x,1,2", "a.webm,x,1,soon"))


@pytest.mark.parametrize("columns", ["start,end", "time_start,time_end", "startTime,endTime", "onset,stop_timestamp"])
def test_unused_times_are_mentioned(segments, folder, columns):
    with pytest.warns(FastloadWarning, match=f"{columns.partition(',')[0]}.* are not used.*start_column"):
        load_all(Manifest(segments("a.webm,x,1,2", header=f"path,label,{columns}").path, folder))


@pytest.mark.parametrize(("times", "reason"), [("2,2", "empty"), ("3,1", "empty"), ("4,6", "past"), ("-1,2", "before")])
def test_a_bad_segment_names_its_row_and_file(segments, times, reason):
    with pytest.raises(FastloadError, match=rf"a\.webm#t={times}: .*{reason}.*list\.csv, line 3"):
        load_all(segments("a.webm,x,1,2", f"a.webm,x,{times}"))


@pytest.mark.parametrize("split", ["train", "val"])
def test_each_bad_segment_is_a_skip_of_its_own(segments, folder, split):
    data = videos({split: segments("a.webm,x,5,6", "a.webm,x,1,2", "a.webm,x,2,2", "no.webm,x,0,1")}, on_error="skip")
    loader = getattr(data, f"{split}_dataloader")()
    assert joined(loader, "ids").tolist() == [1] * (4 if split == "train" else 1)
    assert {f"{folder}/{name}" for name in ("a.webm#t=5,6", "a.webm#t=2,2", "no.webm#t=0,1")} == set(loader.skipped)
    data.teardown()


def test_a_segment_that_outlasts_its_video_stops_there_with_a_warning(segments):
    with pytest.warns(FastloadWarning, match=r"1 segment.*a\.webm#t=3,9 \(.*line 3\), of a video of 4 s"):
        assert frames_of(load_all(segments("a.webm,x,3,4.1", "a.webm,x,3,9"), frames=1)) == [[87], [87]]


def test_segments_are_samples_of_their_own(segments, folder):
    rows = [f"{name}.webm,x,{start},{start + 1}" for name in ("a", "held") for start in range(3)]
    data = videos(segments(*rows), val_split=0.5)
    with pytest.warns(FastloadWarning, match="on both sides.*val_groups"):
        data.setup("fit")
    for batch in data.val_dataloader():
        for name, frames in zip(data.sample_names("val", batch.ids), batch.frame_indices, strict=True):
            assert (
                name.startswith(f"{folder}/held")
                or name == f"{folder}/a.webm#t={frames[0] // 25},{frames[0] // 25 + 1}"
            )
    data.teardown()
    grouped = videos(segments(*rows), val_split=0.5, val_groups="path")
    assert len({path for batch in grouped.val_dataloader() for path in batch.paths}) == 1
    grouped.teardown()
    assert len({videos(segments(f"a.webm,x,1,{end}")).fingerprint_of("train") for end in (2, 3)}) == 2


def test_images_have_no_segments(segments):
    with pytest.raises(FastloadError, match=r"start_column .* VideoDataModule"):
        ImageDataModule(segments("a.jpg,x,1,2"), num_workers=0).setup("fit")
