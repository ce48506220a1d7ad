"""DALI's pipelines for videos and for folders of frames, each the same on CPU and GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_fastload.image.decoding.dali import decode_whole
from lightning_fastload.video.backends.dali_decoder import colour_correction, video_decoder
from lightning_fastload.video.backends.dali_packer import PackedClips
from lightning_fastload.vision.backends.dali import PIPELINE_OPTIONS, View, fed, inputs_of, window
from lightning_fastload.vision.steps.sequence import Steps


def define_pipeline(dali: Any, views: Sequence[Steps], *, gpu: bool, **options: Any) -> Any:
    """An output per view, of uint8 (N, T, H, W, 3)."""
    fn = dali.fn

    def output(decoded: Any, view: View, recolours: Any, correction: Any) -> Any:
        clips = view.resized(decoded)
        if recolours:
            clips = fn.coord_transform(clips, M=correction, dtype=dali.types.UINT8)
        return view.placed(clips, "FHWC")

    @dali.pipeline_def(**PIPELINE_OPTIONS, **options)
    def pipeline() -> Any:
        clips = video_decoder(dali)(
            fn.external_source(name="files", no_copy=True),
            frames=fed(dali, "frames"),
            device="mixed" if gpu else "cpu",
            pad_mode="none",  # A missing frame must fail, not come out black.
            affine=False,
        )
        clips, colours = fn.slice(clips, **window(dali)), (fed(dali, "recolours"), fed(dali, "colour_correction"))
        return tuple([output(clips, view, *colours) for view in View.all(dali, views)])

    return pipeline()


def define_stills_pipeline(dali: Any, views: Sequence[Steps], *, gpu: bool, **options: Any) -> Any:
    """An output per view, of uint8 (N * T, H, W, 3)."""
    fn = dali.fn

    @dali.pipeline_def(**PIPELINE_OPTIONS, **options)
    def pipeline() -> Any:
        files = fn.external_source(name="files", no_copy=True)
        frames = fn.slice(decode_whole(dali, files, gpu), **window(dali))
        return tuple([view.placed(view.resized(frames), "HWC") for view in View.all(dali, views)])

    return pipeline()


def pipeline_inputs(dali: Any, packed: PackedClips, views: Sequence[Steps]) -> dict[str, Any]:
    if not packed.frames.size:
        return inputs_of(dali, packed.cuts, views)
    corrections = np.stack([colour_correction(dali, matrix) for matrix in packed.colour_matrices])
    recolours = ~np.isclose(corrections, np.eye(3), atol=1e-6).all(axis=(1, 2))
    own = {"frames": packed.frames, "colour_correction": corrections, "recolours": recolours}
    return inputs_of(dali, packed.cuts, views) | own
