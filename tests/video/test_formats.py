"""Colour, orientation, tracks and metadata."""

import struct
import unicodedata
from functools import partial

import av
import numpy as np
import pytest
import torch

from lightning_fastload import ImageRecipe
from lightning_fastload.video.decoding.colour import Converter
from lightning_fastload.video.decoding.pyav import LENIENT_METADATA
from tests.video.loading import DALI_CPU, every_backend, load_all, untouched
from tests.video.samples import SIZE, as_we_convert, by_swscale, numbers_in, plain_frames, write_video

pytestmark = pytest.mark.filterwarnings("error::lightning_fastload.FastloadWarning")


def alone(path, folder):
    (folder / path.name).symlink_to(path)
    return folder


@pytest.mark.real_data
def test_every_real_video_matches_a_plain_decode(real_data, tmp_path):
    paths = sorted((real_data / "videos").glob("*.*"))
    assert len(paths) >= 19
    for path in paths:
        with av.open(str(path)) as container:
            turns = round(next(container.decode(video=0)).rotation / 90)
        plain = np.rot90(plain_frames(path, as_we_convert), turns, axes=(1, 2))
        (folder := tmp_path / path.stem).mkdir()
        batches = load_all(alone(path, folder), recipe=untouched(plain.shape[2:0:-1]), eval_clips=3, batch_size=2)
        assert batches[-1].frame_indices.max() == len(plain) - 1, path.name
        for batch in batches:
            assert np.array_equal(batch.clips.movedim(1, 4), plain[batch.frame_indices]), path.name


@pytest.mark.real_data
@pytest.mark.parametrize("backend", ["cpu", DALI_CPU])
@pytest.mark.parametrize("name", ["testsrc2_vp8.webm", "testsrc2_vp9.webm", "testsrc2_odd_height_and_width_vp9.mp4"])
def test_real_videos_have_the_colours_of_an_accurate_conversion(real_data, tmp_path, name, backend):
    plain = plain_frames(real_data / "videos" / name)
    recipe = untouched(plain.shape[2:0:-1])
    (batch,) = load_all(alone(real_data / "videos" / name, tmp_path), backend=backend, recipe=recipe, eval_clips=2)
    assert np.abs(batch.clips.movedim(1, 4).numpy() - plain[batch.frame_indices].astype(np.int16)).mean() < 0.1


@pytest.mark.parametrize(("colour_matrix", "colour_range"), [(2, 0), (1, 1), (5, 2), (9, 2), (7, 1), (4, 1)])
@pytest.mark.parametrize("name", ["yuv420p", "yuvj422p", "yuv444p", "yuv420p10le", "yuv422p12le", "nv12", "gray"])
def test_any_window_of_a_frame_is_converted_as_swscale_converts_it_accurately(name, colour_matrix, colour_range):
    noise = np.random.default_rng(0).integers(0, 256, (18, 70, 3), np.uint8)
    frame = av.VideoFrame.from_ndarray(noise, "rgb24").reformat(format=name, threads=1)
    frame.colorspace, frame.color_range = colour_matrix, colour_range
    whole = as_we_convert(frame)
    errors = np.abs(whole - by_swscale(frame).astype(np.int16))
    assert errors.max() <= 1
    # In the full range, swscale takes 1020 for white instead of 1023.
    assert errors.mean() < (0.5 if colour_range == 2 and name.endswith("le") else 0.05)
    for left, top, right, bottom in [(0, 0, 1, 1), (69, 17, 70, 18), (1, 2, 68, 15), (2, 1, 69, 16), (3, 0, 5, 18)]:
        window = Converter().to_rgb(frame, (70, 18), (left, top, right, bottom))
        assert np.array_equal(window, whole[top:bottom, left:right])


@every_backend
def test_the_colour_matrix_that_a_video_names_is_used(tmp_path, backend):
    write_video(tmp_path / "601.webm", "vp9", 8)
    write_video(tmp_path / "709.webm", "vp9", 8, matrix="ITU709")
    (batch,) = load_all(tmp_path, backend=backend)
    misread = plain_frames(tmp_path / "709.webm", partial(by_swscale, src_colorspace="ITU601"))
    misread = misread[batch.frame_indices[0].cpu()]
    old, new = batch.clips.movedim(1, 4).float().cpu()
    # The codec's own noise averages out over blocks, and a wrong matrix does not.
    error, wrong = (
        np.abs((each - old.numpy()).reshape(4, 9, 16, 10, 16, 3).mean((2, 4))).mean() for each in (new.numpy(), misread)
    )
    assert error < 0.5 < 1 < wrong


@every_backend
@pytest.mark.parametrize(
    ("matrix", "quarter_turns_left", "mirrored"),
    [
        ((0, -1, 1, 0), 1, False),
        ((-1, 0, 0, -1), 2, False),
        ((0, 1, -1, 0), 3, False),
        ((-1, 0, 0, 1), 0, True),
        ((0, -1, -1, 0), 1, True),
    ],
)
def test_frames_are_turned_as_a_player_would(tmp_path, backend, matrix, quarter_turns_left, mirrored):
    data = bytearray(write_video(tmp_path / "original" / "a.mp4", "vp9", 7).read_bytes())
    struct.pack_into(">2i4x2i", data, data.index(b"tkhd") + 44, *(value << 16 for value in matrix))
    (turned := tmp_path / "turned").mkdir()
    (turned / "a.mp4").write_bytes(data)
    (stored,) = load_all(tmp_path / "original", backend=backend)
    expected = stored.clips.rot90(quarter_turns_left, (3, 4))
    expected = expected.flip(4) if mirrored else expected
    (batch,) = load_all(turned, backend=backend, recipe=untouched(expected.shape[4:2:-1]))
    assert torch.equal(batch.clips, expected)
    assert torch.equal(load_all(turned, backend=backend, recipe=untouched(exif=False))[0].clips, stored.clips)


@pytest.mark.parametrize("backend", ["cpu", DALI_CPU])
def test_metadata_that_is_no_utf8(tmp_path, backend):
    path = write_video(tmp_path / "a.avi", "mjpeg", 7)
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xe9\xff\xfe\xfc"))
    with av.open(str(path), **LENIENT_METADATA) as container:
        assert not container.metadata["software"].isascii()
    assert numbers_in(load_all(tmp_path, backend=backend)[0].clips) == [[0, 2, 4, 6]]


@every_backend
def test_the_first_video_track_is_taken_from_among_others(tmp_path, backend):
    sources = [write_video(tmp_path / "parts" / f"{n}.mkv", "vp9", 20 + 20 * n, (160 + 96 * n, 144)) for n in (0, 1)]
    with av.open(str(path := tmp_path / "a.mkv"), "w") as container:
        sound = container.add_stream("pcm_s16le", 8000, layout="mono")
        parts = [av.open(str(source)) for source in sources]
        streams = [container.add_stream_from_template(part.streams.video[0]) for part in parts]
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
        silence.sample_rate = 8000
        container.mux(sound.encode(silence))
        for part, stream in zip(parts, streams, strict=True):
            for packet in filter(lambda packet: packet.size, part.demux()):
                packet.stream = stream
                container.mux(packet)
            part.close()
    (folder := tmp_path / "videos").mkdir()
    assert numbers_in(load_all(alone(path, folder), backend=backend, eval_clips=2)[0].clips) == [
        [0, 2, 4, 6],
        [13, 15, 17, 19],
    ]


def test_a_stream_that_changes_its_size(tmp_path):
    parts = [write_video(tmp_path / f"{n}.ts", "h264", 16, size) for n, size in enumerate([SIZE, (320, 240)])]
    (folder := tmp_path / "videos").mkdir()
    (folder / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert numbers_in(load_all(folder, frames=4, stride=10)[0].clips) == [[0, 10, 4, 14]]


def test_tiny_videos_and_odd_names(tmp_path):
    for name in ("50%d: größe?.MP4", "\udce9.mp4"):
        write_video(tmp_path / "plain.mp4", "h264", 1, (2, 2)).rename(tmp_path / name)
    (batch,) = load_all(tmp_path, recipe=ImageRecipe(8))
    assert (batch.clips.shape, batch.frame_indices.tolist()) == ((2, 3, 4, 8, 8), [[0] * 4] * 2)


def test_a_manifest_may_compose_accents_otherwise_than_the_file_system(tmp_path):
    write_video(tmp_path / unicodedata.normalize("NFC", "café.webm"), "vp9", 7)
    (tmp_path / "list.csv").write_text(unicodedata.normalize("NFD", "path,label\ncafé.webm,cat\n"), "utf-8")
    assert numbers_in(load_all(tmp_path / "list.csv")[0].clips) == [[0, 2, 4, 6]]
