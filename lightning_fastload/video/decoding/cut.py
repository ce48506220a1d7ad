"""Copying the packets behind a clip into a small, regular video file, for a decoder that is not ours.

That decoder then needs no seek, and meets no wrong frame count, edit list, second track or uneven frame rate.
"""

import io
from fractions import Fraction
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.video.decoding.pyav import av
from lightning_fastload.video.decoding.timeline import Keyframe, PacketRun, Timeline, Traits
from lightning_fastload.video.decoding.track import Track

# A hardware decoder finishes a frame only when the next one begins.
_SPARE_PACKETS = 2
# Their keyframes keep nothing of the packets before, whereas HEVC and MPEG-4 go on counting frames.
_BEGIN_ANEW = ("h264", "av1", "vp8", "vp9", "mjpeg")
_TICK = Fraction(1, 25)


class Cut(NamedTuple):
    data: bytes
    frames: list[int]
    """The clip's frames, numbered within the cut."""


def cut_clip(track: Track, timeline: Timeline, frames: NDArray[np.int64]) -> Cut:
    wanted = timeline.packets[frames].tolist()
    packets: dict[int, Any] = {}
    frame_of: dict[int, int] = {}
    runs = _runs(timeline, frames.tolist())
    for run in runs:
        start = run.keyframe
        own = _packets(track, start, run.last_packet + 1 + _SPARE_PACKETS * (run is runs[-1]))
        given = np.flatnonzero(np.isin(timeline.packets, [*own]))
        frame_of.update(zip(timeline.packets[given].tolist(), given.tolist(), strict=True))
        # An open GOP's first frames depend on the GOP before it.
        packets |= {number: own[number] for number in own if frame_of.get(number, start.frame) >= start.frame}
    if not packets.keys() >= set(wanted):
        raise BadFileError(track.path, f"frame {frames[-1]} cannot be found: the file is corrupt or has changed")
    # Frames that an edit list hides are ordinary frames of the cut.
    shown = [number for number, packet in packets.items() if number in frame_of or packet.is_discard]
    edited = any(packet.is_discard for packet in packets.values())
    shown.sort(key=lambda number: packets[number].pts if edited else frame_of[number])
    places = {number: place for place, number in enumerate(shown)}
    return Cut(_mux(track, timeline.traits, packets, places), [places[number] for number in wanted])


def _runs(timeline: Timeline, frames: list[int]) -> list[PacketRun]:
    """Each begins where any decoder can. What lies between them is left out of the cut."""
    keyframes = Keyframe(*timeline.keyframes.T)
    usable = timeline.keyframes[(keyframes.standalone != 0) | (keyframes.frame == 0)]
    runs = timeline._replace(keyframes=usable).runs(frames)
    if timeline.traits.codec in _BEGIN_ANEW:
        return runs
    return [PacketRun(runs[0].keyframe, max(run.last_packet for run in runs))]


def _packets(track: Track, start: Keyframe, stop: int) -> dict[int, Any]:
    packets = dict(islice(track.packets(start), max(0, stop - start.packet)))
    if track.codec == "mpeg4":
        # DivX and Xvid store a B-frame in the packet before its own.
        unpack = av.BitStreamFilterContext("mpeg4_unpack_bframes", track.stream)
        packets = {number: unpacked for number, packet in packets.items() for unpacked in unpack.filter(packet)}
    return packets


def _mux(track: Track, traits: Traits, packets: dict[int, Any], places: dict[int, int]) -> bytes:
    """`places` are those of the packets in the order of display. Packets that give no frame have none."""
    order = [places[number] for number in packets if number in places]
    reorders = order != sorted(order)
    times = [places.get(number, row) if reorders else row for row, number in enumerate(packets)]
    delay = max(row - time for row, time in enumerate(times))
    file = io.BytesIO()
    container_format, options = ("matroska", {}) if track.codec == "vp8" else ("mp4", {"use_editlist": "0"})
    with av.open(file, "w", container_format, container_options=options) as container:
        stream: Any = container.add_stream_from_template(track.stream, opaque=True)
        stream.time_base = _TICK
        # The original's header need not state these, but the new one must.
        header = stream.codec_context
        header.width, header.height, header.pix_fmt = traits.width, traits.height, traits.pixel_format
        for row, (time, original) in enumerate(zip(times, packets.values(), strict=True)):
            packet = av.Packet(bytes(original))  # A new one, because the flag that hides a frame cannot be cleared.
            packet.stream, packet.time_base, packet.is_keyframe = stream, _TICK, row == 0
            packet.pts, packet.dts, packet.duration = time + delay, row, 1
            container.mux(packet)
    return file.getvalue()
