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
from lightning_fastload.video.decoding.timeline import Keyframe, Timeline, Traits
from lightning_fastload.video.decoding.track import Track

# A hardware decoder finishes a frame only when the next one begins.
_SPARE_PACKETS = 2
_TICK = Fraction(1, 25)


class Cut(NamedTuple):
    data: bytes
    frames: list[int]
    """The clip's frames, numbered within the cut."""


def cut_clip(track: Track, timeline: Timeline, frames: NDArray[np.int64]) -> Cut:
    start = timeline.keyframe_for(int(frames[0]))
    while not start.standalone and start.frame > 0:
        start = timeline.keyframe_for(start.frame - 1)
    wanted = timeline.packets[frames].tolist()
    packets = _packets(track, start, max(wanted) + 1 + _SPARE_PACKETS)
    frame_of = {int(timeline.packets[frame]): frame for frame in np.flatnonzero(np.isin(timeline.packets, [*packets]))}
    # An open GOP's first frames depend on the GOP before it.
    packets = {number: packet for number, packet in packets.items() if frame_of.get(number, start.frame) >= start.frame}
    if not packets.keys() >= set(wanted):
        raise BadFileError(track.path, f"frame {frames[-1]} cannot be found: the file is corrupt or has changed")
    # Frames that an edit list hides are ordinary frames of the cut.
    shown = [number for number, packet in packets.items() if number in frame_of or packet.is_discard]
    edited = any(packet.is_discard for packet in packets.values())
    shown.sort(key=lambda number: packets[number].pts if edited else frame_of[number])
    places = {number: place for place, number in enumerate(shown)}
    return Cut(_mux(track, timeline.traits, packets, places), [places[number] for number in wanted])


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
