import shutil

import av
import numpy as np
import pytest
from PIL import Image

from lightning_fastload import FastloadError, ImageRecipe
from lightning_fastload.sources.files import LocalFiles
from tests.support.images import joined
from tests.video.loading import every_backend, load_all, videos
from tests.video.samples import numbers_in, scramble, write_video, write_videos

pytestmark = pytest.mark.timeout(120)


def truncated(suffix, encoder="h264", **options):
    def make(folder):
        path = write_video(folder / f"bad{suffix}", encoder, 32, **options)
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])

    return make


def sound_only(folder, cover=False):
    with av.open(str(folder / "bad.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        if cover:
            art = container.add_stream("mjpeg", width=16, height=16, pix_fmt="yuvj420p")
            art.disposition = av.stream.Disposition.attached_pic.value
            container.mux(art.encode(av.VideoFrame.from_image(Image.new("RGB", (16, 16)))))
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])


def playlist(folder):
    write_video(folder / "other.hidden.mp4", length=8).rename(folder / "other.bin")
    (folder / "bad.avi").write_text("ffconcat version 1.0\nfile other.bin\n")


UNREADABLE = {
    "empty": (lambda folder: (folder / "bad.mp4").touch(), "empty"),
    "text": (lambda folder: (folder / "bad.mp4").write_text("<html>404</html>"), "not in a known video format"),
    "playlist": (playlist, "not in a known video format"),
    "sound": (sound_only, "no video track"),
    "sound with cover art": (lambda folder: sound_only(folder, cover=True), "no video track"),
    "mp4 without its index": (truncated(".mp4"), "truncated"),
    "mp4": (truncated(".mp4", movflags="faststart"), "truncated"),
    "mkv": (truncated(".mkv"), "truncated"),
    "avi": (truncated(".avi", "mpeg4"), "truncated"),
}


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return write_videos(tmp_path_factory.mktemp("good"), 6)


@pytest.fixture
def folder(good, tmp_path):
    return shutil.copytree(good, tmp_path / "videos")


def corrupt(path):
    """It passes the probe, which decodes only the first frame."""
    scramble(write_video(path, "vp9", 7), 1)


@pytest.mark.parametrize("case", UNREADABLE)
def test_an_unreadable_file_is_named_at_setup(folder, case):
    make, reason = UNREADABLE[case]
    make(folder / "dog")
    with pytest.raises(FastloadError, match=rf"dog/bad\.\w+: .*{reason}.* 1 of the train split's 7 videos"):
        videos(folder).setup("fit")


@pytest.mark.parametrize("encoder", ["h264", "hevc, open GOP", "mpeg4", "mjpeg"])
def test_damage_that_a_decoder_would_conceal_is_reported(tmp_path, encoder):
    scramble(write_video(tmp_path / "bad.mp4", encoder, 14), 1)
    with pytest.raises(FastloadError, match=r"bad\.mp4: .*corrupt"):
        load_all(tmp_path, frames=14, stride=1)


def test_damage_elsewhere_in_a_video_does_not_spoil_a_clip(tmp_path):
    scramble(write_video(tmp_path / "a.mp4", "h264", 48), 5)
    assert numbers_in(load_all(tmp_path)[0].clips) == [[20, 22, 24, 26]]


@every_backend
def test_a_corrupt_stream_is_named_from_a_worker_and_the_data_is_not_written_to(folder, backend):
    corrupt(folder / "dog" / "bad.webm")
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    with pytest.raises(FastloadError, match=r"dog/bad\.webm: .*corrupt"):
        load_all(folder, backend=backend, num_workers=1)
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


@every_backend
def test_a_seek_that_finds_no_frame(tmp_path, backend, monkeypatch):
    monkeypatch.setattr(LocalFiles, "has_changed", lambda *_: False)  # As on storage that shows no change.
    write_video(tmp_path / "a.webm", "vp9", 120)
    loader = (data := videos({"val": tmp_path}, backend)).val_dataloader()
    write_video(tmp_path / "a.webm", "vp9", 20)
    with pytest.raises(FastloadError, match=r"a\.webm: frame \d+ cannot be found"):
        list(loader)
    data.teardown()


@every_backend
def test_skipped_videos_are_counted_replaced_in_training_and_left_out_of_evaluation(folder, backend):
    corrupt(folder / "dog" / "corrupt.webm")
    for name in ("cat/0.mp4", "cat/00.mp4", "owl/z.mp4"):
        (folder / name).touch()
    paths = sorted(map(str, folder.rglob("*.*")))
    bad = {paths[index] for index in (0, 1, 6, 9)}
    data = videos({"train": folder, "val": folder}, backend, on_error="skip", batch_size=5, eval_clips=3)
    train, val = data.train_dataloader(), data.val_dataloader()
    trained, evaluated = list(train), list(val)
    assert set(train.skipped) == set(val.skipped) == bad
    assert [len(batch.ids) for batch in trained] == [5, 5]
    assert joined(evaluated, "ids").tolist() == np.repeat([2, 3, 4, 5, 7, 8], 3).tolist()
    for batch in trained + evaluated:
        assert batch.paths == [paths[index] for index in batch.ids]
        assert batch.targets.tolist() == [data.classes.index(path.split("/")[-2]) for path in batch.paths]
        assert numbers_in(batch.clips) == batch.frame_indices.tolist()
    data.teardown()


def test_skips_are_bounded_by_a_share_of_the_videos_however_many_clips_each_has(folder):
    for name in "xy":
        (folder / "cat" / f"{name}.mp4").touch()
    options = {"on_error": "skip", "eval_clips": 5, "recipe": ImageRecipe(8)}
    assert len(joined(load_all(folder, max_skip_fraction=0.25, **options), "ids")) == 30
    with pytest.raises(FastloadError, match="2 files of the val split are unreadable"):
        load_all(folder, max_skip_fraction=0.2, **options)


def test_a_substitute_never_has_weight_zero(folder):
    (folder / "cat" / "0.mp4").touch()
    batches = load_all(folder, "train", epochs=3, on_error="skip", sample_weights=[5, 0, 0, 1, 0, 0, 0])
    assert set(joined(batches, "ids").tolist()) == {3}


def test_nothing_but_bad_videos_is_an_error_even_when_skipping(tmp_path):
    (tmp_path / "empty.mp4").touch()
    with pytest.raises(FastloadError, match=r"No video of the train split is readable.*empty\.mp4"):
        load_all(tmp_path, "train", on_error="skip")
    corrupt(tmp_path / "corrupt.webm")
    with pytest.raises(FastloadError, match=r"in a row were unreadable.*(corrupt\.webm|empty\.mp4)"):
        load_all(tmp_path, "train", on_error="skip")


def test_random_damage_gives_a_batch_or_an_error_that_names_the_file(tmp_path):
    generator, refusals = np.random.default_rng(0), []
    for name, encoder in (("a.mp4", "h264"), ("b.ts", "hevc, open GOP"), ("c.avi", "mpeg4"), ("d.webm", "vp9")):
        path = write_video(tmp_path / name[0] / name, encoder, 20, (64, 48))
        original = np.fromfile(path, np.uint8)
        for _ in range(25):
            damaged = original.copy()
            damaged[generator.integers(0, len(damaged), 6)] = generator.integers(0, 256, 6)
            damaged.tofile(path)
            try:
                assert load_all(path.parent, eval_clips=3, recipe=ImageRecipe(8))[0].clips.shape == (3, 3, 4, 8, 8)
            except FastloadError as error:
                refusals.append(f"Cannot load {path}" in str(error))
    assert len(refusals) > 20
    assert all(refusals)
