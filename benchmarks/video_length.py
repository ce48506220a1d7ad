"""What a clip from a 10-minute file costs, against one from a 10-second file with the very same packets.

python benchmarks/video_length.py PHOTOS [--profile ucf101]
"""

import argparse
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import av
import pandas as pd
from harness import endless, interleave, print_figures, steady_rate
from video_data import PROFILES, write_set

from lightning_fastload import Manifest, VideoDataModule

LONG_S = 600


def repeated(source, target):
    """Returns the seconds of one repetition, and their number."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        original = old.streams.video[0]
        stream = new.add_stream_from_template(original, opaque=True)
        packets = [packet for packet in old.demux(original) if packet.size]
        seconds = len(packets) / original.average_rate
        for lap in range(count := round(LONG_S / seconds)):
            for packet in packets:
                copy, shift = av.Packet(bytes(packet)), int(lap * seconds / original.time_base)
                copy.pts, copy.dts, copy.duration = packet.pts + shift, packet.dts + shift, packet.duration
                copy.stream, copy.time_base, copy.is_keyframe = stream, original.time_base, packet.is_keyframe
                new.mux(copy)
    return float(seconds), count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs to make the video from")
    parser.add_argument("--profile", choices=PROFILES, default="kinetics")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the video between runs")
    parser.add_argument("--clips", type=int, default=4, help="per round")
    parser.add_argument("--rounds", type=int, default=31)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (short,) = write_set(flags.photos, (flags.keep or Path(temporary)) / flags.profile, flags.profile, 1)
        seconds, count = repeated(short, long := Path(temporary, f"long{short.suffix}"))
        rows = range(flags.clips * (flags.rounds + 1))
        starts = [row * 7 % count * seconds for row in rows]
        table = pd.DataFrame({"path": str(long), "start": starts, "end": [start + seconds for start in starts]})
        with tarfile.open(shard := Path(temporary, "long.tar"), "w") as archive:
            archive.add(long, long.name)
        # With one seed, the segments give the very clips of the short file. The shard's lie anywhere.
        sources = {
            "short file": pd.DataFrame({"path": [str(short)] * len(rows)}),
            "segments of the long file": Manifest(table, start_column="start", end_column="end"),
            "the long file in a shard": shard,
        }
        loaders = {
            name: VideoDataModule(source, backend="cpu", batch_size=1, num_workers=0).train_dataloader()
            for name, source in sources.items()
        }
        runs = {
            name: partial(steady_rate, endless(each), lambda _: 1, 0, flags.clips) for name, each in loaders.items()
        }
        print_figures(
            interleave(runs, flags.rounds), "clips per second", [("short file", name) for name in list(runs)[1:]]
        )


if __name__ == "__main__":
    main()
