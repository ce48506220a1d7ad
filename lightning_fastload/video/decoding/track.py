"""The video track of one file, as numbered packets."""

import io
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.sources.containers.ranges import RangedFile
from lightning_fastload.sources.files import Files, LocalFiles
from lightning_fastload.sources.storage import LOCAL, resolve
from lightning_fastload.sources.videos import innermost
from lightning_fastload.video.decoding.pyav import LENIENT_METADATA, av
from lightning_fastload.video.decoding.timeline import Keyframe, Traits

# FFmpeg goes by content, and would follow a playlist that is named like a video to other files and hosts.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg"}
# Opening normally decodes frames to learn what these containers' headers state anyway.
_SELF_DESCRIBING = ("mov", "matroska")
_HEADER_ONLY = {"codec_whitelist": "none", "probesize": "32"}
_PACKETS_WORTH_A_SEEK = 32
_HEAD_BYTES = 128

LARGEST_VIDEO_BYTES = 64 << 30
MOST_PACKETS = 2_000_000
MOST_FRAME_PIXELS = 1 << 26


class Track:
    """The first video track. A large file is read only where needed, if its storage allows.

    Args:
        traits: From an earlier probe. They make opening quicker.
        whole: Read all of it at once, unless it is a local file.
    """

    def __init__(self, files: Files, video: int, traits: Traits | None = None, whole: bool = False) -> None:
        self.path = files.path(video)
        self._file: Any = None
        if isinstance(innermost(files, video)[0], LocalFiles):
            self.head, size = LOCAL.read(self.path, 0, _HEAD_BYTES), 0 if traits else LOCAL.stat(self.path).size
        else:
            ranged = None if whole else RangedFile.of(files, video, sweeps=traits is None)
            self._file = io.BytesIO(files.read(video)) if ranged is None else ranged
            self.head, size = self._file.read(_HEAD_BYTES), self._file.seek(0, io.SEEK_END)
        if not self.head:
            raise BadFileError(self.path, "the file is empty")
        if size > LARGEST_VIDEO_BYTES:
            raise BadFileError(
                self.path, f"it has {size:,} bytes, and the limit for a video is {LARGEST_VIDEO_BYTES:,}"
            )
        self.container: Any = None
        self._packets: Iterator[Any] = iter(())
        with self.storage_faults_first():
            self.reopen(traits)

    def reopen(self, traits: Traits | None = None) -> None:
        """Go back to the first packet, with a new decoder."""
        self.close()
        quick = traits is not None and traits.container in _SELF_DESCRIBING
        if self._file is not None:
            self._file.seek(0)
        try:
            self.container = av.open(
                _on_disk(self.path) if self._file is None else self._file,
                format=traits.container if traits is not None and quick else None,
                container_options=_CONTAINERS | (_HEADER_ONLY if quick else {}),
                **LENIENT_METADATA,
            )
        except (av.FFmpegError, ValueError) as error:
            raise BadFileError(self.path, "it is truncated, corrupt or not in a known video format") from error
        self.format = self.container.format.name.partition(",")[0]
        self.stream = self._first_video()
        for other in self.container.streams:
            if other is not self.stream and hasattr(av.stream, "Discard"):  # Only saves time, and is new in PyAV 18.
                other.discard = av.stream.Discard.all
        self.decoder = self.stream.codec_context
        self.decoder.thread_count = 1
        self.codec = self.decoder.codec.canonical_name
        if traits is None:
            self._check_limits()
        if self.codec == "hevc":  # The others flag a frame whose damage they have concealed.
            self.decoder.options = {"err_detect": "explode"}
        self._traits, self._next, self._packets = traits, 0, self._demux()

    def packets(self, start: Keyframe | None = None) -> Iterator[tuple[int, Any]]:
        """Each packet and its number, from a keyframe on."""
        first = 0 if start is None else start.packet
        if start is not None and not 0 <= first - self._next < _PACKETS_WORTH_A_SEEK:
            if (packet := self._seek(start)) is None:
                self.reopen(self._traits)
            else:
                self._next = first + 1
                yield first, packet
        for packet in self._packets:
            self._next += 1
            if self._next > first:
                yield self._next - 1, packet

    def place_of(self, packet: Any) -> tuple[int, int]:
        """A packet's timestamp, of the kind that this container seeks by, and its position."""
        timestamp = packet.pts if self.format in _SELF_DESCRIBING else packet.dts
        return timestamp or 0, -1 if packet.pos is None else packet.pos

    def close(self) -> None:
        if self.container is not None:
            self._packets = iter(())  # The generator refers to us, and would keep the decoder's frames in a cycle.
            self.container.close()

    @contextmanager
    def storage_faults_first(self) -> Iterator[None]:
        """To FFmpeg a failed request is the end of the file, which must not pass for a fault of the video."""
        try:
            yield
        finally:
            if (failure := getattr(self._file, "failure", None)) is not None:
                raise failure from None

    def check_length(self, packets: int) -> None:
        if packets > MOST_PACKETS:
            raise BadFileError(self.path, f"it has more than the limit of {MOST_PACKETS:,} frames. Cut it into parts")

    def _check_limits(self) -> None:
        """As far as the header tells."""
        width, height = self.decoder.width, self.decoder.height
        try:
            if self.format == "mov":  # Other containers' counts are guesses.
                self.check_length(self.stream.frames)
            if width * height > MOST_FRAME_PIXELS:
                raise BadFileError(
                    self.path, f"it has {width:,} x {height:,} pixels, and the limit is {MOST_FRAME_PIXELS:,}"
                )
        except BadFileError:
            self.close()
            raise

    def _first_video(self) -> Any:
        cover_art = av.stream.Disposition.attached_pic
        stream = next((each for each in self.container.streams.video if not each.disposition & cover_art), None)
        if stream is None or stream.codec_context is None:
            self.close()
            raise BadFileError(self.path, "it has no video track" if stream is None else "its video codec is unknown")
        return stream

    def _demux(self) -> Iterator[Any]:
        with suppress(IndexError):  # PyAV raises it at the end of a file in which a further stream has turned up.
            yield from (packet for packet in self.container.demux(self.stream) if packet.size)

    def _seek(self, keyframe: Keyframe) -> Any:
        """The keyframe's packet, or None if the container's own index is missing or wrong."""
        with suppress(av.FFmpegError):
            self.container.seek(keyframe.timestamp, stream=self.stream)
            self._packets = self._demux()
            for packet in self._packets:
                timestamp, position = self.place_of(packet)
                if (timestamp, position) == (keyframe.timestamp, keyframe.position):
                    return packet if position >= 0 else None
                if position > keyframe.position:
                    break
        return None


@contextmanager
def open_track(files: Files, video: int, traits: Traits | None = None, whole: bool = False) -> Iterator[Track]:
    """Within the block, FFmpeg's errors become errors that name the file."""
    with closing(Track(files, video, traits, whole)) as track, track.storage_faults_first():
        try:
            yield track
        except av.FFmpegError as error:
            raise BadFileError(track.path, f"its video track is corrupt ({error.strerror})") from error


def _on_disk(path: str) -> str:
    """A manifest may compose a name's accents otherwise than the file system does."""
    return path if os.path.lexists(path) else resolve(path)[1]
