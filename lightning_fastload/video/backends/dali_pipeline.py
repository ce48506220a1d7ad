"""The one DALI pipeline for video, on CPU and GPU. It draws nothing: frames and crops come from the plan."""

from typing import Any

import numpy as np

from lightning_fastload.image.backends.dali_pipeline import pipeline_inputs as crop_inputs
from lightning_fastload.video.backends.dali_decoder import colour_correction, video_decoder
from lightning_fastload.video.backends.dali_packer import PackedClips
from lightning_fastload.vision.timm_recipe import ImageRecipe


def define_pipeline(dali: Any, recipe: ImageRecipe, *, gpu: bool, pads: bool, **options: Any) -> Any:
    """A pipeline that runs one batch per call, and gives uint8 (N, T, H, W, 3). `options` are `dali.Pipeline`'s."""
    fn, types = dali.fn, dali.types

    def fed(name: str) -> Any:
        return fn.external_source(name=name)

    @dali.pipeline_def(enable_conditionals=True, exec_dynamic=True, prefetch_queue_depth=1, **options)
    def pipeline() -> Any:
        clips = video_decoder(dali)(
            fn.external_source(name="files", no_copy=True),
            frames=fed("frames"),
            device="mixed" if gpu else "cpu",
            pad_mode="none",  # A missing frame must fail, not come out black.
            affine=False,
        )
        clips = fn.resize(
            fn.slice(clips, start=fed("window_start"), end=fed("window_end"), axis_names="HW"),
            size=fed("size"),
            roi_start=fed("region_start"),
            roi_end=fed("region_end"),
            interp_type=fn.reinterpret(fed("filter"), dtype=types.DALIDataType.INTERP_TYPE),
            antialias=True,
            subpixel_scale=False,
        )
        if fed("recolours"):
            clips = fn.coord_transform(clips, M=fed("colour_correction"), dtype=types.UINT8)
        if fed("transpose"):
            clips = fn.transpose(clips, perm=[0, 2, 1, 3], output_layout="FHWC")
        if pads:
            padding = {"out_of_bounds_policy": "pad", "fill_values": recipe.padding_colour}
            clips = fn.slice(clips, start=fed("corner"), shape=recipe.shape, axis_names="HW", **padding)
        return clips

    return pipeline()


def pipeline_inputs(dali: Any, packed: PackedClips, pads: bool) -> dict[str, Any]:
    corrections = np.stack([colour_correction(dali, matrix) for matrix in packed.colour_matrices])
    recolours = ~np.isclose(corrections, np.eye(3), atol=1e-6).all(axis=(1, 2))
    own = {"frames": packed.frames, "colour_correction": corrections, "recolours": recolours}
    return crop_inputs(dali, packed.cuts, pads) | own
