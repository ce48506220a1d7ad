"""Decoding chosen frames, and as little else as possible."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.video.decoding.pyav import av
from lightning_fastload.video.decoding.timeline import Keyframe, PacketRun, Timeline
from lightning_fastload.video.decoding.track import Track

# These decoders can be told, packet by packet, to pass over a frame that no other refers to. Not MPEG-4's:
# it would lose the next frame too if the two share a packet.
_CAN_SKIP = ("h264", "hevc", "mpeg2video")
# Enough to get past a false keyframe. Going back to the very start could take minutes.
_RUN_UP_FRAMES = 600


def decode_frames(track: Track, timeline: Timeline, frames: Sequence[int]) -> Iterator[tuple[int, Any]]:
    """Yield each of the ascending `frames` with its number, at least once. The last time counts."""
    # In MPEG-4, only the first packet need say that B-frames share their packets with other frames.
    needs_first = track.codec == "mpeg4" and bool((timeline.packets[1:] < timeline.packets[:-1]).any())
    runs = timeline.runs([0, *frames] if needs_first else frames)
    with suppress(BadFileError, av.FFmpegError):
        yield from _attempt(track, timeline, frames, runs, hurried=True)
        return
    # The shortcuts rely on what a file says about itself. Without them, only real damage fails.
    track.reopen()
    yield from _attempt(track, timeline, frames, runs, hurried=False)


def _attempt(
    track: Track, timeline: Timeline, frames: Sequence[int], runs: list[PacketRun], hurried: bool
) -> Iterator[tuple[int, Any]]:
    missing: dict[int, list[int]] = {}
    for index in frames:
        missing.setdefault(int(timeline.packets[index]), []).append(index)
    wanted = frozenset(missing) if hurried and track.codec in _CAN_SKIP else None
    for run in runs:
        start = run.keyframe if hurried else timeline.keyframe_for(run.keyframe.frame - _RUN_UP_FRAMES)
        # After the keyframe of an open GOP come frames that are shown before it, and that it cannot give.
        last_leading = int(timeline.packets[: run.keyframe.frame].max(initial=-1))
        for frame in _decode_run(track, start, run, wanted):
            if frame.pts is None or frame.pts < run.keyframe.packet:
                continue
            if frame.is_corrupt and (frame.pts > last_leading or frame.pts in (run.keyframe.packet, *missing)):
                raise BadFileError(track.path, f"its video track is corrupt near packet {frame.pts}")
            for index in missing.pop(frame.pts, ()):
                yield index, frame
    if missing:
        lost = min(min(indices) for indices in missing.values())
        raise BadFileError(track.path, f"frame {lost} cannot be found: the file is corrupt or has changed")


def _decode_run(track: Track, start: Keyframe, run: PacketRun, wanted: Collection[int] | None) -> Iterator[Any]:
    """Frames with their packet's number as `pts`, which unlike a timestamp is always there and unique."""
    for number, packet in track.packets(start):
        packet.pts = number
        if wanted is not None:
            track.decoder.skip_frame = "DEFAULT" if number in wanted else "NONREF"
        try:
            yield from track.decoder.decode(packet)
        except av.FFmpegError:
            if number >= run.keyframe.packet:
                raise
        if number >= run.last_packet:
            break
    # Draining hands over the frames that wait for reordering, without decoding further ones.
    yield from track.decoder.decode(None)
    track.decoder.flush_buffers()
