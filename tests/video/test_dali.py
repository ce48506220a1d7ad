import av
import pytest

from lightning_fastload import FastloadError, ImageRecipe
from lightning_fastload.runtime.dali_import import import_dali
from lightning_fastload.runtime.job import Job
from lightning_fastload.video.backends.dali import obstacle
from lightning_fastload.video.backends.dali_pipeline import define_pipeline
from lightning_fastload.video.decoding.probe import probe
from lightning_fastload.video.decoding.timeline import Traits
from lightning_fastload.vision.recipes.timm_options import steps_of
from tests.support.dali import operators_of
from tests.video.loading import opened, videos
from tests.video.samples import remux, write_video

pytestmark = pytest.mark.dali

KINETICS = Traits("mov", "h264", "yuv420p", 300, 340, 256, 1, 1, has_blank_packets=False, changes_format=False)


def test_a_codec_that_the_cpu_build_lacks_is_refused_at_setup(tmp_path):
    write_video(tmp_path / "a.webm", "vp9", 3)
    write_video(tmp_path / "b.mp4", "h264", 3)
    with pytest.raises(FastloadError, match=r"'dali-cpu' cannot decode .*b\.mp4: its codec is h264.*Use backend 'cpu'"):
        videos(tmp_path, "dali-cpu").setup("fit")


@pytest.mark.parametrize("encoder", ["vp8", "vp9", "mjpeg", "h264", "hevc, layered"])
def test_a_video_that_changes_its_size_is_refused(tmp_path, encoder):
    def then_smaller(packets):
        with av.open(str(second)) as container:
            more = [packet for packet in container.demux(video=0) if packet.size]
        for packet in more:
            packet.pts, packet.dts = packet.pts + 36000, packet.dts + 36000
        return packets + more

    suffix = ".ts" if encoder.startswith("h") else ".mkv"
    first, second = (write_video(tmp_path / f"{side}{suffix}", encoder, 6, (side, side)) for side in (96, 64))
    joined = remux(first, tmp_path / f"joined{suffix}", then_smaller)
    for path in (first, joined):
        with opened(path) as track:
            reason = obstacle(probe(track, Job())[0].traits, gpu=encoder.startswith("h"))
        assert reason == ("its size or pixel format changes on the way" if path == joined else None)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"codec": "mjpeg"}, "mjpeg"),
        ({"pixel_format": "yuv444p"}, "yuv444p"),
        ({"pixel_format": "yuv420p10le"}, "8-bit"),
        ({"width": 341}, "odd"),
        ({"has_blank_packets": True}, "no frame"),
    ],
)
def test_what_the_hardware_path_would_get_wrong_is_refused(change, reason):
    assert obstacle(KINETICS, gpu=True) is None
    assert reason in obstacle(KINETICS._replace(**change), gpu=True)


@pytest.mark.parametrize("pads", [False, True])
def test_the_gpu_graph_traces_and_serialises_with_all_pixels_on_the_gpu(pads):
    dali = import_dali("dali-gpu")
    steps = steps_of(ImageRecipe(crop_mode="border"), training=not pads)
    pipeline = define_pipeline(dali, [steps, steps], gpu=True, batch_size=4, num_threads=1, device_id=None)
    operators = operators_of(dali, pipeline)
    assert {device for name, device in operators if name.endswith("decoders__Video")} == {"mixed"}
    for name in ("Slice", "Resize", "CoordTransform", "Transpose"):
        assert {device for each, device in operators if each == name} == {"gpu"}
