"""Each backend returns exactly the planned frames, however a file is coded and stored."""

import io
import re
from fractions import Fraction

import av
import numpy as np
import pytest

from lightning_fastload.runtime.job import Job
from lightning_fastload.video.decoding.cut import cut_clip
from lightning_fastload.video.decoding.frames import decode_frames
from lightning_fastload.video.decoding.probe import probe
from tests.support.images import joined
from tests.video.loading import DALI_CPU, DALI_GPU, load_all, opened
from tests.video.samples import as_we_convert, miscount, numbers_in, plain_frames, remux, write_video

UNEVEN = np.cumsum(np.random.default_rng(0).choice([1, 1, 2, 9], 60)).tolist()
LATE = range(3000, 3060)


def written(name, encoder, **options):
    return lambda folder: write_video(folder / name, encoder, **options)


def rewritten(name, encoder, edit, original="original.mp4", **options):
    return lambda folder: remux(write_video(folder.parent / original, encoder), folder / name, edit, **options)


def hide_first_five(packets):
    """Negative times become an edit list, as when a clip is cut from a longer video without re-encoding."""
    shift = 5 * round(Fraction(1, 25) / packets[0].time_base)
    for packet in packets:
        packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
    return packets


def forget_display_order(packets):
    for packet in packets:
        packet.pts = packet.dts = packet.dts + 4096
    return packets


def flag_all_as_keyframes(packets):
    for packet in packets:
        packet.is_keyframe = True
    return packets


def pack_b_frames(packets):
    """As DivX and Xvid store them: a reference and the next B-frame in one packet, and an uncoded frame later."""
    contents = [bytes(packet) for packet in packets]
    contents[0] = contents[0].replace(b"\x00\x00\x01\xb3", b"\x00\x00\x01\xb2DivX503b1393p\x00\x00\x01\xb3")
    is_b = [content[content.index(b"\x00\x00\x01\xb6") + 4] >> 6 == 2 for content in contents] + [False]
    for number, old in enumerate(packets):
        uncoded = b"\x00\x00\x01\xb6" + (0x504F | number % 25 << 7).to_bytes(2, "big")
        following = contents[number + 1] if is_b[number + 1] else b""
        new = av.Packet((following or uncoded) if is_b[number] else contents[number] + following)
        new.pts, new.dts, new.time_base, new.is_keyframe = number, number, Fraction(1, 25), old.is_keyframe
        yield new


def with_wrong_index(folder):
    """The Matroska index sends every seek to the last keyframe."""
    path = write_video(folder / "a.webm", "vp9")
    data = path.read_bytes()
    cues = data.rindex(b"\x1c\x53\xbb\x6b")
    *_, last = re.findall(rb"\xf1\x82..", data[cues:], re.DOTALL)
    path.write_bytes(data[:cues] + re.sub(rb"\xf1\x82..", lambda _: last, data[cues:], flags=re.DOTALL))
    return path


FOR_ALL = {
    "vp9": written("a.webm", "vp9"),
    "vp9, long GOP": written("a.mp4", "vp9, long GOP"),
    "vp8": written("a.webm", "vp8"),
    "vp9, variable rate": written("a.webm", "vp9", times=UNEVEN),
    "vp9, late start": written("a.mp4", "vp9", times=LATE),
    "vp9, live recording": written("a.webm", "vp9", live="1"),
    "vp9, wrong index": with_wrong_index,
    "vp9, count too low": lambda folder: miscount(write_video(folder / "a.avi", "vp9"), 11),
    "vp9, count too high": lambda folder: miscount(write_video(folder / "a.avi", "vp9"), 500),
    "vp9, edit list": rewritten("a.mp4", "vp9", hide_first_five),
}
NOT_FOR_GPU = {
    "mjpeg": written("a.mov", "mjpeg"),
    "mjpeg, dropped frames": written("a.avi", "mjpeg", times=UNEVEN),
}
NOT_FOR_DALI_CPU = {
    "h264": written("a.mp4", "h264"),
    "h264, long GOP": written("a.mkv", "h264, long GOP"),
    "h264, open GOP": written("a.mp4", "h264, open GOP"),
    "h264, open GOP, transport stream": written("a.ts", "h264, open GOP"),
    "h264, no display times": written("a.avi", "h264"),
    "h264, wrong display times": rewritten("a.mp4", "h264", forget_display_order),
    "h264, gradual refresh": written("a.mp4", "h264, intra refresh"),
    "h264, interlaced": written("a.flv", "h264, interlaced"),
    "h264, variable rate": written("a.mp4", "h264", times=UNEVEN),
    "h264, late start": written("a.mkv", "h264", times=LATE),
    "h264, fragmented": written("a.mp4", "h264", movflags="frag_keyframe+empty_moov"),
    "h264, edit list": rewritten("a.mp4", "h264", hide_first_five),
    "h264, wrong count": lambda folder: miscount(write_video(folder / "a.avi", "h264"), 23),
    "hevc, open GOP": written("a.mp4", "hevc, open GOP"),
    "hevc, layered": written("a.mkv", "hevc, layered"),
    "mpeg4, open GOP": written("a.avi", "mpeg4"),
    "mpeg4, packed": rewritten("a.avi", "mpeg4", pack_b_frames, "original.avi"),
}
ONLY_FOR_CPU = {
    "hevc, false keyframes": rewritten("a.mp4", "hevc, open GOP", flag_all_as_keyframes),
    "h264, begins in mid-GOP": rewritten("a.ts", "h264", lambda packets: packets[5:], "original.ts"),
    "mpeg2": written("a.mpg", "mpeg2"),
    "wmv": written("a.wmv", "wmv"),
}
CASES = FOR_ALL | NOT_FOR_GPU | NOT_FOR_DALI_CPU | ONLY_FOR_CPU
FIRST_NUMBER = {"vp9, edit list": 5, "h264, edit list": 5, "h264, begins in mid-GOP": 16}
RUNS = [
    *(("cpu", case) for case in CASES),
    *(pytest.param("dali-cpu", case, marks=DALI_CPU.marks) for case in FOR_ALL | NOT_FOR_GPU),
    *(pytest.param("dali-gpu", case, marks=DALI_GPU.marks) for case in FOR_ALL | NOT_FOR_DALI_CPU),
]


@pytest.fixture(scope="module")
def video_of(tmp_path_factory):
    made = {}

    def video_of(case):
        if case not in made:
            (folder := tmp_path_factory.mktemp("case") / "videos").mkdir()
            made[case] = CASES[case](folder)
        return made[case]

    return video_of


@pytest.mark.parametrize(("backend", "case"), RUNS)
def test_the_pixels_show_the_planned_frames(video_of, backend, case):
    path, first = video_of(case), FIRST_NUMBER.get(case, 0)
    # Small batches, so that most clips begin with a seek.
    batches = load_all(path.parent, backend=backend, frames=3, stride=2, eval_clips=19, batch_size=2)
    batches += load_all(path.parent, "train", epochs=3, backend=backend, frames=2, stride=37)
    for batch in batches:
        assert numbers_in(batch.clips) == (batch.frame_indices + first).tolist()
    planned = joined(batches[:-3], "frame_indices")
    assert (planned.min(), planned.max()) == (0, 59 - first)
    if backend == "cpu":
        plain = plain_frames(path, as_we_convert)
        assert all(np.array_equal(batch.clips.movedim(1, 4), plain[batch.frame_indices]) for batch in batches)


@pytest.mark.parametrize("case", CASES)
def test_the_clock_has_the_times_that_were_written(video_of, case):
    with opened(video_of(case)) as track:
        timeline, clock = probe(track, Job())
    written = np.array(UNEVEN) - UNEVEN[0] if "variable" in case else range(timeline.traits.frames)
    written = [0, *UNEVEN[1:]] if "dropped" in case else written  # AVI cannot begin late, and holds its first frame.
    np.testing.assert_allclose(25 * clock.times[:-1], written, atol=1e-3)


def test_time_goes_on_across_a_joint_between_files(tmp_path):
    (tmp_path / "a.ts").write_bytes(2 * write_video(tmp_path / "part.ts", length=40, size=(32, 32)).read_bytes())
    with opened(tmp_path / "a.ts") as track:
        np.testing.assert_allclose(25 * probe(track, Job())[1].times, range(81), atol=1e-3)


@pytest.mark.parametrize("backend", ["cpu", DALI_CPU])
def test_packets_that_give_no_frame_are_not_counted(tmp_path, backend):
    def hide_some(packets):
        for number, old in enumerate(packets):
            content = bytearray(bytes(old))
            content[0] &= 0xEF if number in (3, 20, 21, 40) else 0xFF  # VP8's show_frame bit.
            new = av.Packet(bytes(content))
            new.pts, new.dts, new.time_base, new.is_keyframe = old.pts, old.dts, old.time_base, old.is_keyframe
            yield new

    (folder := tmp_path / "videos").mkdir()
    rewritten("a.webm", "vp8", hide_some, "original.webm")(folder)
    shown = np.delete(np.arange(60), [3, 20, 21, 40])
    for stride in (1, 13):
        batches = load_all(folder, backend=backend, frames=3, stride=stride, eval_clips=11)
        assert numbers_in(joined(batches, "clips")) == shown[joined(batches, "frame_indices")].tolist()


@pytest.mark.parametrize("case", NOT_FOR_DALI_CPU)
def test_what_only_the_gpu_would_decode_is_cut_into_complete_videos(video_of, case):
    path = video_of(case)
    plain = plain_frames(path, as_we_convert)
    with opened(path) as track:
        timeline, _ = probe(track, Job())
        near = [[start, start + 2, start + 4, start + 4] for start in range(0, len(plain) - 4, 2)]
        for frames in np.array([*near, *([start, 19 + start, 35, 49 + start] for start in range(6))]):
            track.reopen(timeline.traits)
            cut = cut_clip(track, timeline, frames)
            with av.open(io.BytesIO(cut.data)) as container:
                count, decoded = container.streams.video[0].frames, list(container.decode(video=0))
            times = [frame.pts for frame in decoded]
            assert (len(decoded), decoded[0].key_frame, times) == (count, True, sorted(set(times)))
            assert np.array_equal([as_we_convert(decoded[index]) for index in cut.frames], plain[frames])


@pytest.mark.parametrize("case", ["h264", "vp9"])
def test_a_cut_leaves_out_what_lies_between_distant_frames(video_of, case):
    with opened(video_of(case)) as track:
        timeline, _ = probe(track, Job())
        track.reopen(timeline.traits)
        assert cut_clip(track, timeline, np.array([0, 16, 48])).frames == [0, 1, 2]


def test_only_the_packets_from_the_nearest_keyframes_are_read_and_fewer_decoded(tmp_path):
    class Counting:
        def __init__(self, decoder):
            vars(self).update(decoder=decoder, packets=[], frames=[], flush_buffers=decoder.flush_buffers)

        def __setattr__(self, name, value):
            setattr(self.decoder, name, value)

        def decode(self, packet):
            self.packets.extend([] if packet is None else [packet.pts])
            self.frames.extend(frames := self.decoder.decode(packet))
            return frames

    with opened(write_video(tmp_path / "a.mp4", length=200)) as track:
        timeline, _ = probe(track, Job())
        track.reopen(timeline.traits)
        counted = track.decoder = Counting(track.decoder)
        assert [index for index, _ in decode_frames(track, timeline, [72, 76, 160])] == [72, 76, 160]
    assert counted.packets == [*range(64, 74), 160]
    assert len(counted.frames) < len(counted.packets) - 2
