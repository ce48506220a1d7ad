"""An index of videos as the first release wrote it."""

import shutil
from pathlib import Path

import pytest

from lightning_fastload.cache.location import cache_dir
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.sources.files import Files
from lightning_fastload.video import index
from lightning_fastload.video.decoding import probe
from lightning_fastload.video.decoding.timeline import Timeline, Traits

STORED = Path(__file__).parent / "stored" / "v1"
EXPECTED = {
    "open_gop.mp4": (
        Traits(
            container="mov",
            codec="h264",
            pixel_format="yuv420p",
            frames=18,
            width=32,
            height=16,
            orientation=6,
            colour_matrix=1,
            has_blank_packets=False,
            changes_format=False,
        ),
        [0, 3, 2, 4, 1, 7, 6, 8, 5, 11, 10, 12, 9, 14, 15, 13, 17, 16],
        [[0, 0, 0, 48, 1], [15, 13, 7680, 1252, 0]],
    ),
    "plain.webm": (
        Traits(
            container="matroska",
            codec="vp8",
            pixel_format="yuv420p",
            frames=3,
            width=16,
            height=16,
            orientation=1,
            colour_matrix=5,
            has_blank_packets=False,
            changes_format=False,
        ),
        [0, 1, 2],
        [[0, 0, 0, 436, 1]],
    ),
}


class StoredVideos(Files):
    """Their paths and stamps are the same on every machine."""

    names = ("open_gop.mp4", "plain.webm")

    def __len__(self):
        return len(self.names)

    def path(self, index):
        return f"/videos/{self.names[index]}"

    def read(self, index):
        return (STORED / self.names[index]).read_bytes()


@pytest.mark.parametrize("stored", [True, False], ids=["read from the index", "probed anew"])
def test_the_timelines_of_version_1(tmp_path, monkeypatch, stored):
    monkeypatch.setenv("FASTLOAD_CACHE_DIR", str(tmp_path))
    if stored:
        shutil.copytree(STORED / "index", cache_dir("index"))
        monkeypatch.setattr(probe, "probe", lambda track, job: pytest.fail("The stored index was not used."))
    probed = index.probe_split(StoredVideos(), Settings.for_host(0))
    assert (index.FORMAT_VERSION, probed.readable.tolist(), probed.unreadable) == (1, [0, 1], {})
    for video, name in enumerate(StoredVideos.names):
        traits, packets, keyframes = Timeline.unpack(probed.timelines.record(video))
        assert (traits, packets.tolist(), keyframes.tolist()) == EXPECTED[name]
