"""What probing finds out about a video, and the compact form in which it is cached and shared with workers."""

import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.vision.geometry import ORIENTATIONS, Size

_TRAITS = struct.Struct("<16s16s16s5i2?")
_TEXTS = 3

TRAITS_BYTES = _TRAITS.size
FOLDER = "folder"
"""The container of a folder of frames, whose record has the frames' names in place of a timeline."""


class Traits(NamedTuple):
    container: str
    codec: str
    pixel_format: str
    frames: int
    width: int
    height: int
    orientation: int
    """The rotation and mirroring that the file asks for, numbered as in EXIF."""
    colour_matrix: int
    """Numbered as in ITU-T H.273."""
    has_blank_packets: bool
    """Whether some packets give no frame, as VP8's hidden references and MPEG-4's uncoded frames do."""
    changes_format: bool
    """Whether some frame is known to have another size or pixel format than the first."""

    @classmethod
    def unpack(cls, record: bytes) -> "Traits":
        values = _TRAITS.unpack_from(record)
        return cls._make([*(text.rstrip(b"\0").decode() for text in values[:_TEXTS]), *values[_TEXTS:]])

    def pack(self) -> bytes:
        return _TRAITS.pack(*(value.encode() if isinstance(value, str) else value for value in self))

    @property
    def stored_size(self) -> Size:
        return self.width, self.height

    @property
    def size(self) -> Size:
        return (self.height, self.width) if ORIENTATIONS[self.orientation][2] else self.stored_size


class Keyframe(NamedTuple):
    """A packet at which decoding can begin."""

    frame: int
    """The first frame that can be decoded from here."""
    packet: int
    timestamp: int
    position: int
    """Its offset in the file, or -1. With the timestamp it tells the packet from all others after a seek."""
    standalone: int
    """0 if it is only one of H.264's recovery points, at which not every decoder can begin."""


class PacketRun(NamedTuple):
    """Packets that are decoded in one go."""

    keyframe: Keyframe
    last_packet: int


class Timeline(NamedTuple):
    """Frames are numbered in the order of display, and the track's packets in the order of storage."""

    traits: Traits
    packets: NDArray[np.int64]
    """For each frame, the packet that gives it."""
    keyframes: NDArray[np.int64]
    """One `Keyframe` per row."""

    @classmethod
    def unpack(cls, record: bytes) -> "Timeline":
        traits = Traits.unpack(record)
        steps = np.frombuffer(zlib.decompress(record[_TRAITS.size :]), "<i8")
        keyframes = steps[traits.frames :].reshape(-1, len(Keyframe._fields))
        return cls(traits, steps[: traits.frames].cumsum(), keyframes.cumsum(axis=0))

    def pack(self) -> bytes:
        steps = (np.diff(array, axis=0, prepend=0).astype("<i8").tobytes() for array in (self.packets, self.keyframes))
        return self.traits.pack() + zlib.compress(b"".join(steps))

    def keyframe_for(self, frame: int) -> Keyframe:
        """The nearest keyframe from which `frame` can be decoded."""
        row = int(self.keyframes[:, 0].searchsorted(frame, "right")) - 1
        return Keyframe(*self.keyframes[max(0, row)].tolist())

    def runs(self, frames: Sequence[int]) -> list[PacketRun]:
        """The fewest packets that give these ascending frames."""
        runs: list[PacketRun] = []
        for frame in frames:
            keyframe, packet = self.keyframe_for(frame), int(self.packets[frame])
            if runs and keyframe.packet <= runs[-1].last_packet + 1:
                runs[-1] = PacketRun(runs[-1].keyframe, max(packet, runs[-1].last_packet))
            else:
                runs.append(PacketRun(keyframe, packet))
        return runs


class Timelines(NamedTuple):
    """Many packed timelines or clocks in two flat arrays. An unreadable video's record is empty."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]

    @classmethod
    def of(cls, records: Sequence[bytes]) -> "Timelines":
        offsets = np.cumsum([0, *map(len, records)], dtype=np.int64)
        return cls(np.frombuffer(b"".join(records), np.uint8), offsets)

    def record(self, video: int) -> bytes:
        return self.data[self.offsets[video] : self.offsets[video + 1]].tobytes()
