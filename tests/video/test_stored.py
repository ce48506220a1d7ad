"""An index of videos in each of its versions."""

import shutil
import time
from pathlib import Path

import pytest
from PIL import Image

from lightning_fastload.cache.location import cache_dir
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.sources.files import Files, LocalFiles
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.video import index
from lightning_fastload.video.decoding import probe
from lightning_fastload.video.decoding.stills import Stills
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


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("version", ["v1", "v2", None])
def test_a_stored_index_serves_as_far_as_it_can(tmp_path, monkeypatch, version, timed):
    monkeypatch.setenv("FASTLOAD_CACHE_DIR", str(tmp_path))
    if version:
        shutil.copytree(STORED.parent / version / "index", cache_dir("index"))
    if version == "v2" or (version and not timed):
        monkeypatch.setattr(probe, "probe", lambda track, job: pytest.fail("The stored index was not used."))
    probed = index.probe_split(StoredVideos(), Settings.for_host(0), timed)
    assert (index.FORMAT_VERSION, probed.readable.tolist(), probed.unreadable) == (2, [0, 1], {})
    for video, name in enumerate(StoredVideos.names):
        traits, packets, keyframes = Timeline.unpack(probed.record(video))
        assert (traits, packets.tolist(), keyframes.tolist()) == EXPECTED[name]
        if timed:
            assert probed.stretch(video)[2].times.tolist() == [frame / 25 for frame in range(traits.frames + 1)]


def test_a_stored_folder_of_frames(tmp_path):
    Image.new("RGB", (4, 2)).save(tmp_path / "10.png")
    record, files = (STORED.parent / "v2" / "folder.record").read_bytes(), LocalFiles("", StringTable.of([tmp_path]))
    (image,) = Stills(files, 0, record, [1], time.time(), exif=True).images.values()
    assert (Traits.unpack(record).frames, Traits.unpack(record).size, image.path) == (2, (4, 2), f"{tmp_path}/10.png")
