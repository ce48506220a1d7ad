"""The one DALI pipeline, for CPU and GPU. It draws nothing: files and crops come from the plan."""

from typing import Any

import numpy as np

from lightning_fastload.image.backends.packer import Packed
from lightning_fastload.vision.timm_recipe import ImageRecipe


def define_pipeline(dali: Any, recipe: ImageRecipe, *, gpu: bool, pads: bool, normalises: bool, **options: Any) -> Any:
    """A pipeline that runs one batch per call. `options` are those of `dali.Pipeline`.

    Its output is uint8 (N, H, W, 3), or with `normalises` float32 in the recipe's memory layout.
    """
    fn = dali.fn
    # Older decoders lack the argument, and never turn an image.
    turns = "adjust_orientation" in dali.backend.GetSchema("decoders__ImageSlice").GetArgumentNames()
    as_stored = {"adjust_orientation": False} if turns else {}

    @dali.pipeline_def(enable_conditionals=True, exec_dynamic=True, prefetch_queue_depth=1, **options)
    def pipeline() -> Any:
        images = fn.decoders.image_slice(
            fn.external_source(name="files", no_copy=True),
            start=fn.external_source(name="window_start"),
            end=fn.external_source(name="window_end"),
            axis_names="HW",
            device="mixed" if gpu else "cpu",
            jpeg_fancy_upsampling=True,
            **as_stored,
        )
        images = fn.resize(
            images,
            size=fn.external_source(name="size"),
            roi_start=fn.external_source(name="region_start"),
            roi_end=fn.external_source(name="region_end"),
            interp_type=fn.reinterpret(fn.external_source(name="filter"), dtype=dali.types.DALIDataType.INTERP_TYPE),
            antialias=True,
            subpixel_scale=False,
        )
        if fn.external_source(name="transpose"):
            images = fn.transpose(images, perm=[1, 0, 2], output_layout="HWC")
        if pads:
            images = fn.slice(
                images,
                start=fn.external_source(name="corner"),
                shape=recipe.shape,
                axis_names="HW",
                out_of_bounds_policy="pad",
                fill_values=recipe.padding_colour,
            )
        if normalises:
            images = fn.crop_mirror_normalize(
                images,
                mean=[255 * channel for channel in recipe.mean],
                std=[255 * channel for channel in recipe.std],
                output_layout="HWC" if recipe.channels_last else "CHW",
            )
        return images

    return pipeline()


def pipeline_inputs(dali: Any, packed: Packed, pads: bool) -> dict[str, Any]:
    # Our pairs are (x, y), and DALI's are (y, x).
    pairs = packed.crops.reshape(-1, 8, 2)[:, :, ::-1]
    window_start, window_end, start, end, size, _, _, offset = pairs.swapaxes(0, 1)
    bicubic, flip_x, flip_y, transpose = packed.crops[:, 10:14].T > 0
    flips = np.stack([flip_y, flip_x], axis=1)
    filters = np.where(bicubic, int(dali.types.INTERP_CUBIC), int(dali.types.INTERP_LINEAR))
    arrays = {
        "window_start": window_start.astype(np.int32),
        "window_end": window_end.astype(np.int32),
        # A region that ends before it starts is flipped.
        "region_start": np.where(flips, end, start),
        "region_end": np.where(flips, start, end),
        "size": size,
        "filter": filters.astype(np.int32),
        "transpose": transpose,
    }
    if pads:
        arrays["corner"] = -offset.astype(np.int32)
    return {"files": packed.files()} | {name: np.ascontiguousarray(array) for name, array in arrays.items()}
