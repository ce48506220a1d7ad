"""Each protocol gives the frames and crops of its definition, which is worked out here in exact fractions."""

import csv
import shutil
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from lightning_fastload import EmbeddingWriter, FastloadError, FastloadWarning, ImageRecipe, PredictionWriter
from lightning_fastload.core.planning.batchers import Deal
from lightning_fastload.core.planning.orders import Sequential
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.models.video import VideoAccuracy
from lightning_fastload.video.backends import cpu_renderer, dali_packer
from lightning_fastload.video.crops import WholeClips
from tests.support.images import joined
from tests.support.trainers import Recorder, quiet_trainer
from tests.video.loading import every_backend, load_all, videos
from tests.video.samples import numbers_in, plain_frames, write_video

UNEVEN = np.cumsum([0, *np.random.default_rng(0).choice([1, 1, 1, 2, 9], 49)]).tolist()
# Each video's ticks per second, and its frames' ticks. WebM rounds 30ths of a second to milliseconds.
TIMES = {
    "25": (25, range(53)),
    "30": (30, range(70)),
    "8": (8, range(20)),
    "short": (25, range(3)),
    "uneven": (25, UNEVEN),
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    for name, (rate, times) in TIMES.items():
        write_video(folder / f"{name}.webm", "vp9", times=times, rate=rate)
    return folder


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for seed, size in enumerate([(96, 48), (48, 80), (48, 48)]):
        write_video(folder / "ab"[seed % 2] / f"{seed}.webm", "vp9", 9, size, seed)
    return folder


def shown(batches):
    """By video, the numbers in the pixels of each clip."""
    clips = {name: [] for name in TIMES}
    for batch in batches:
        assert numbers_in(batch.clips) == batch.frame_indices.tolist()
        for path, frames in zip(batch.paths, batch.frame_indices.tolist(), strict=True):
            clips[path.split("/")[-1].removesuffix(".webm")].append(frames)
    return clips.items()


@every_backend
@pytest.mark.parametrize("count", [1, 2])
def test_segments_are_evaluated_at_their_middles(mixed, backend, count):
    for name, clips in shown(load_all(mixed, backend=backend, sampling="segments", eval_clips=count)):
        part = Fraction(len(TIMES[name][1]), 4)
        offsets = [Fraction(1, 2)] if count == 1 else [Fraction(1, 4), Fraction(3, 4)]
        assert clips == [[int(part * (segment + offset)) for segment in range(4)] for offset in offsets]


@every_backend
def test_training_draws_from_each_segment_on_its_own(mixed, backend):
    epochs = 30 if backend == "cpu" else 2
    for name, clips in shown(load_all(mixed, "train", epochs, backend=backend, sampling="segments")):
        edges = [len(TIMES[name][1]) * segment // 4 for segment in range(5)]
        for drawn, (first, stop) in zip(np.transpose(clips), pairwise(edges), strict=True):
            part = set(range(first, max(stop, first + 1)))
            assert set(drawn) == part if name == "8" and epochs == 30 else set(drawn) <= part
        assert name == "short" or len({clip[1] - clip[0] for clip in clips}) > epochs // 10


def clips_in_time(name, fps):
    """The frames' times, and the clip of 4 that begins at each frame where one may."""
    rate, ticks = TIMES[name]
    times = [Fraction(tick, rate) for tick in ticks]
    starts = [time for time in times if time + 3 / fps < times[-1] + Fraction(1, rate)] or [0]
    return times, [[on_display(times, start + step / fps) for step in range(4)] for start in starts]


def on_display(times, moment):
    return sum(time <= moment for time in times) - 1


@every_backend
@pytest.mark.parametrize("fps", [Fraction(15, 2), Fraction(10)])
def test_fps_takes_the_frames_on_display_at_equal_steps_of_time(mixed, backend, fps):
    for name, clips in shown(load_all(mixed, backend=backend, fps=float(fps), eval_clips=3)):
        times, possible = clips_in_time(name, fps)
        assert clips == [possible[on_display(times, times[len(possible) - 1] * half / 2)] for half in range(3)]
    for name, clips in shown(load_all(mixed, "train", 4, backend=backend, fps=float(fps))):
        assert all(clip in clips_in_time(name, fps)[1] for clip in clips)
        assert name == "short" or len({clip[0] for clip in clips}) > 1


def test_at_a_constant_rate_fps_trains_on_the_clips_of_the_equal_stride(mixed):
    by_time, by_count = (dict(shown(load_all(mixed, "train", 3, **each))) for each in ({"fps": 10}, {"stride": 3}))
    assert by_time["30"] == by_count["30"]


def test_a_stride_that_has_no_effect_is_mentioned(mixed):
    with pytest.warns(FastloadWarning, match="stride=2 has no effect with fps"):
        videos(mixed, fps=5, stride=2)


def uniform_crops(path, frames, short, side):
    clip = v2.functional.resize(torch.from_numpy(plain_frames(path)[frames]).permute(0, 3, 1, 2), [short])
    height, width = clip.shape[2:]
    top, left = round((height - side) / 2), round((width - side) / 2)
    if height > width:
        corners = [(0, left), (top, left), (height - side, left)]
    else:
        corners = [(top, 0), (top, left), (top, width - side)]
    return [v2.functional.crop(clip, *corner, side, side).transpose(0, 1) for corner in corners]


@every_backend
@pytest.mark.parametrize("batch_size", [2, 10])
def test_three_crops_lie_along_the_longer_side(shapes, backend, batch_size):
    compose = v2.Compose([v2.Resize(40), v2.CenterCrop(32), v2.ToImage()])
    recipe, sides = (
        [ImageRecipe(24, crop_pct=1, interpolation="bilinear", dtype="uint8"), compose],
        [(24, 24), (40, 32)],
    )
    batches = load_all(shapes, backend=backend, eval_recipe=recipe, eval_clips=2, eval_crops=3, batch_size=batch_size)
    assert [len(batch.ids) for batch in batches] == ([2] * 9 if batch_size == 2 else [9, 9])
    assert joined(batches, "ids").tolist() == [0] * 6 + [1] * 6 + [2] * 6
    frames, paths = joined(batches, "frame_indices").tolist(), [path for batch in batches for path in batch.paths]
    assert frames == ([[0, 2, 4, 6]] * 3 + [[2, 4, 6, 8]] * 3) * 3
    for view, (short, side) in enumerate(sides):
        for row, clip in enumerate(torch.cat([batch.clips[view].cpu() for batch in batches])):
            assert (clip.float() - uniform_crops(paths[row], frames[row], short, side)[row % 3]).abs().mean() < 1


@every_backend
def test_the_crops_of_a_clip_share_one_decode_and_training_has_one_crop(shapes, backend, monkeypatch):
    module, name = (cpu_renderer, "decode_frames") if backend == "cpu" else (dali_packer, "cut_clip")
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or real(*given))
    options = {"backend": backend, "recipe": ImageRecipe(16), "batch_size": 4}
    three = joined(load_all(shapes, eval_crops=3, **options), "clips")
    assert len(calls) == 3
    assert torch.equal(three[1::3], joined(load_all(shapes, **options), "clips"))
    assert len(joined(load_all(shapes, "train", eval_crops=3, **options), "ids")) == 3


def test_three_crops_need_a_centre_crop(shapes):
    with pytest.raises(FastloadError, match=r"eval_crops=3 .* centre crop"):
        load_all(shapes, eval_crops=3, eval_recipe=v2.Compose([v2.Resize((16, 16)), v2.ToImage()]))


@pytest.mark.parametrize("ranks", [1, 2, 3, 7])
def test_on_any_number_of_ranks_each_view_counts_once(ranks):
    generator = torch.Generator().manual_seed(0)
    for clips, per_batch in [(2, 1), (10, 1), (10, 3), (22, 4)]:
        logits, ids = 3 * torch.randn(3 * clips, 4, generator=generator), torch.arange(3 * clips) // 6
        targets = logits.softmax(1).unflatten(0, (-1, 6)).mean(1).argmax(1)[ids]
        plans = [Plan(Sequential(3 * clips), WholeClips(per_batch, 3), Deal(ranks), rank) for rank in range(ranks)]
        metric, batches = VideoAccuracy(), [batch for plan in plans for batch in plan.batches(0)]
        for batch in batches:
            assert 0 == batch.ids[0] % 3 == len(batch) % 3 < len(batch) <= 3 * per_batch
            metric.update(logits[batch.ids], targets[batch.ids], ids[batch.ids], batch.filler)
        assert sorted(row for batch in batches if not batch.filler for row in batch.ids) == list(range(3 * clips))
        assert (sum(map(len, metric.ids)), metric.compute()) == (3 * clips, 1)


def test_predictions_average_all_crops(shapes, tmp_path):
    class Colours(Recorder):
        def predict_step(self, batch, batch_idx):
            return 9 * batch.clips[:, :2].mean((2, 3, 4))

    options = {"recipe": ImageRecipe(16), "eval_crops": 3}
    trainer = quiet_trainer(callbacks=[PredictionWriter(tmp_path / "out.csv")])
    logits = torch.cat(trainer.predict(Colours(len), datamodule=videos(shapes, **options)))
    scores = [float(row["score"]) for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())]
    assert scores == pytest.approx(logits.softmax(1).unflatten(0, (3, 3)).mean(1).amax(1).tolist())


def test_embeddings_have_one_row_for_each_video(shapes, tmp_path):
    class Colours(Recorder):
        def predict_step(self, batch, batch_idx):
            return batch.clips.mean((2, 3, 4))

    folder = shutil.copytree(shapes, tmp_path / "videos")
    (folder / "0 empty.mp4").touch()
    data = videos(folder, recipe=ImageRecipe(16), eval_crops=3, on_error="skip")
    with pytest.warns(FastloadWarning, match="1 of 4 samples were not predicted"):
        views = quiet_trainer(callbacks=[EmbeddingWriter(tmp_path / "rows.npy")]).predict(Colours(len), datamodule=data)
    rows = np.load(tmp_path / "rows.npy")
    assert np.isnan(rows[0]).all()
    np.testing.assert_allclose(rows[1:], torch.cat(views).unflatten(0, (3, 3)).mean(1), atol=1e-6)
