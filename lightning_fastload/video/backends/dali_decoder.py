"""DALI's video decoder. It converts to RGB by BT.601 whatever a video says, which a second matrix puts right."""

import io
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.video.decoding.colour import BT601, BT709, LUMA_WEIGHTS, to_luma_and_chroma
from lightning_fastload.video.decoding.pyav import av
from lightning_fastload.vision.backends.dali import end_pipeline


def video_decoder(dali: Any) -> Any:
    """The operator, which older releases have only among the experimental ones."""
    return getattr(dali.fn.decoders, "video", None) or dali.fn.experimental.decoders.video


@cache
def colour_correction(dali: Any, colour_matrix: int) -> NDArray[np.float32]:
    """From the RGB that DALI gives to the true one."""
    if colour_matrix not in LUMA_WEIGHTS or (colour_matrix == BT709 and _converts_bt709(dali)):
        colour_matrix = BT601
    return np.linalg.solve(to_luma_and_chroma(colour_matrix), to_luma_and_chroma(BT601)).astype(np.float32)


def _converts_bt709(dali: Any) -> bool:
    """DALI's sources after release 2.4 know this one matrix more. Then the label alone changes a picture."""

    @dali.pipeline_def(batch_size=2, num_threads=1, device_id=None, prefetch_queue_depth=1)
    def pipeline() -> Any:
        return video_decoder(dali)(dali.fn.external_source(name="files"), frames=[0])

    (frames,) = (running := pipeline()).run(files=[_plain_video(BT601), _plain_video(BT709)])
    end_pipeline(running)
    return not np.array_equal(frames[0], frames[1])


def _plain_video(colour_matrix: int) -> NDArray[np.uint8]:
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream: Any = container.add_stream("libvpx-vp9", 25, {"lossless": "1"})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.colorspace, encoder.thread_count = 32, 32, colour_matrix, 1
        frame = av.VideoFrame.from_ndarray(np.full((48, 32), 100, np.uint8), "yuv420p")
        container.mux([*stream.encode(frame), *stream.encode()])
    return np.frombuffer(file.getvalue(), np.uint8)
