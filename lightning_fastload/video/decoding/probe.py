"""Finding out which frames a video really has. The container's own count and frame rate are not relied on."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.runtime.job import Job
from lightning_fastload.sources.files import Files
from lightning_fastload.video.decoding import bitstream
from lightning_fastload.video.decoding.clock import Clock
from lightning_fastload.video.decoding.pyav import av
from lightning_fastload.video.decoding.stills import as_fault_of, is_folder, probe_folder
from lightning_fastload.video.decoding.timeline import Keyframe, Timeline, Traits
from lightning_fastload.video.decoding.track import Track, open_track

# Codecs whose packets each give one frame, so that reading them is enough. All others are decoded.
_ONE_FRAME_PER_PACKET = ("h264", "hevc", "vp9", "av1", "mjpeg", "prores", "dnxhd", "ffv1", "rawvideo")
_STORES_DISPLAY_TIMES = ("mov", "matroska", "mpegts", "flv")
_USUAL_RATE = 25


class _Packet(NamedTuple):
    display_time: int | None
    decoding_time: int | None
    is_shown: bool
    """False outside the part that an MP4's edit list selects."""
    keyframe: Keyframe | None
    format_header: bytes


class _Frames(NamedTuple):
    packets: NDArray[np.int64]
    """Each frame's packet, in the order of display."""
    keyframes: list[Keyframe]
    changes_format: bool = False


class Prober:
    """Produces, for each of a batch's videos, its packed timeline and clock, or its error."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def describe(self, sample_id: int) -> str:
        return self._files.path(sample_id)

    def produce(self, planned: PlannedBatch, job: Job) -> list[tuple[bytes, bytes] | BadFileError]:
        results: list[tuple[bytes, bytes] | BadFileError] = []
        for video in planned.ids.tolist():
            job.working_on(video)
            try:
                results.append(self._packed(video, job))
            except BadFileError as error:
                results.append(as_fault_of(self._files.path(video), error))
        return results

    def _packed(self, video: int, job: Job) -> tuple[bytes, bytes]:
        if is_folder(self._files, video):
            return probe_folder(self._files, video), b""
        with open_track(self._files, video) as track:
            timeline, clock = probe(track, job)
        return timeline.pack(), clock.pack()


def probe(track: Track, job: Job) -> tuple[Timeline, Clock]:
    packets, first = _read_packets(track, job)
    if first is None:
        raise BadFileError(track.path, "no frame of its video track can be decoded")
    order, keyframes, changes_format = _by_timestamps(track, packets, first) or _by_decoding(track, packets, job)
    if not keyframes or keyframes[0].frame > 0:
        keyframes.insert(0, Keyframe(frame=0, packet=0, timestamp=0, position=-1, standalone=True))
    traits = Traits(
        container=track.format,
        codec=track.codec,
        pixel_format=first.format.name,
        frames=len(order),
        width=first.width,
        height=first.height,
        orientation=bitstream.orientation_of(first),
        colour_matrix=first.colorspace,
        has_blank_packets=len(order) < sum(packet.is_shown for packet in packets[keyframes[0].packet :]),
        changes_format=changes_format,
    )
    shown = [packets[number] for number in order.tolist()]
    tick_s, rate = float(track.stream.time_base or 0), float(track.stream.guessed_rate or _USUAL_RATE)
    clock = Clock.of([each.display_time for each in shown], [each.decoding_time for each in shown], tick_s, rate)
    return Timeline(traits, order, np.array(keyframes, np.int64)), clock


def _read_packets(track: Track, job: Job) -> tuple[list[_Packet], Any]:
    """All packets, and the first frame."""
    packets: list[_Packet] = []
    frames: list[Any] = []
    damaged = False
    for number, packet in track.packets():
        job.working_on(job.sample_id)
        track.check_length(number + 1)
        damaged |= packet.is_corrupt and track.format != "mpegts"  # There it also marks a joint between two files.
        keyframe, header = bitstream.keyframe_of(track, number, packet), bitstream.format_header(track, packet)
        packets.append(_Packet(packet.pts, packet.dts, not packet.is_discard, keyframe, header))
        frames = frames or _decode(track, number, packet, lenient=True)
    if damaged or bitstream.is_truncated(track, len(packets)):
        raise BadFileError(track.path, "the file is truncated, or parts of it are missing")
    return packets, next(iter(frames or _decode(track, len(packets), None, lenient=True)), None)


def _by_timestamps(track: Track, packets: list[_Packet], first: Any) -> _Frames | None:
    """None where timestamps cannot be trusted to tell, or where the frames may differ in format."""
    if track.codec not in _ONE_FRAME_PER_PACKET or first.interlaced_frame:  # Each field may have its own packet.
        return None
    if any(packet.display_time is None for packet in packets):
        return None
    if any(packet.format_header not in (b"", packets[0].format_header) for packet in packets):
        return None
    times = np.array([packet.display_time for packet in packets], np.int64)
    shown = np.flatnonzero([packet.is_shown for packet in packets])
    order = shown[times[shown].argsort(kind="stable")]
    ascending = bool((np.diff(times) > 0).all())
    if track.decoder.has_b_frames:
        # Times that jump back by more than reordering explains, as in joined files, are as useless as invented ones.
        usable = track.format in _STORES_DISPLAY_TIMES and not ascending and np.abs(order - shown).max() <= 32
    else:
        usable = ascending
    if not usable or order[0] != first.pts or not np.diff(times[order]).all():
        return None
    keyframes = [packet.keyframe for packet in packets if packet.keyframe]
    frames = times[order].searchsorted(times[[keyframe.packet for keyframe in keyframes]])
    in_order = np.flatnonzero(frames == np.maximum.accumulate(frames))  # Some muxers flag B-frames too.
    return _Frames(order, [keyframes[row]._replace(frame=int(frames[row])) for row in in_order])


def _by_decoding(track: Track, packets: list[_Packet], job: Job) -> _Frames:
    track.reopen()
    order: list[int] = []
    keyframes: list[Keyframe] = []
    formats: set[tuple[int, int, str]] = set()
    for number, packet in chain(track.packets(), [(len(packets), None)]):
        job.working_on(job.sample_id)
        for frame in _decode(track, number, packet, lenient=not order):
            if frame.pts is None:
                raise BadFileError(track.path, "its frames cannot be told apart")
            if frame.key_frame and (keyframe := packets[frame.pts].keyframe):
                keyframes.append(keyframe._replace(frame=len(order)))
            order.append(frame.pts)
            formats.add((frame.width, frame.height, frame.format.name))
    return _Frames(np.array(order, np.int64), keyframes, len(formats) > 1)


def _decode(track: Track, number: int, packet: Any, lenient: bool) -> list[Any]:
    """Frames, with their packet's number as `pts`. A file that was cut from a longer one may begin with debris."""
    if packet is not None:
        packet.pts = number
    try:
        return track.decoder.decode(packet)
    except av.FFmpegError:
        if lenient:
            return []
        raise
