"""What DALI does alike for images and clips, on the CPU and the GPU. It draws nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from lightning_fastload.core.errors import WorkerError
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.backends.packed import BatchRefusedError, Packed
from lightning_fastload.vision.steps.base import Steps

PIPELINE_OPTIONS = {"enable_conditionals": True, "exec_dynamic": True, "prefetch_queue_depth": 1}


class DaliRunner:
    """Runs one batch per call. It must be made while the loader's stream is the current one.

    Args:
        define: Makes the pipeline from `gpu` and the options of `dali.Pipeline`.
    """

    def __init__(self, backend: str, define: Callable[..., Any], settings: Settings, gpu: bool) -> None:
        self._backend, self._define, self._settings = backend, define, settings
        self._stream = torch.cuda.current_stream(settings.device) if gpu else None
        self._pipeline: Any = None

    def run(self, inputs: dict[str, Any], batch_size: int) -> torch.Tensor:
        """DALI is done with `inputs` on return. Raises `BatchRefusedError`."""
        pipeline, self._pipeline = self._pipeline, None  # An error ends a pipeline for good.
        if pipeline is None or pipeline.max_batch_size < batch_size:
            pipeline = self._build(batch_size)
        try:
            (output,) = pipeline.run(**inputs)
        except RuntimeError as error:
            raise BatchRefusedError(error) from error
        self._pipeline = pipeline
        return self._to_torch(output.as_tensor())

    def _build(self, batch_size: int) -> Any:
        settings, gpu = self._settings, self._stream is not None
        threads, device_id = max(1, settings.workers), settings.device.index if gpu else None
        try:
            pipeline = self._define(gpu=gpu, batch_size=batch_size, num_threads=threads, device_id=device_id)
            pipeline.build()
        except RuntimeError as error:
            raise WorkerError(
                f"Backend {self._backend!r} cannot start: {error}\nBackend 'cpu' needs no DALI."
            ) from error
        return pipeline

    def _to_torch(self, tensor: Any) -> torch.Tensor:
        if self._stream is None:
            return torch.from_dlpack(tensor)
        with torch.cuda.stream(self._stream):
            # DLPack makes our stream wait for DALI's. The copy moves the pixels to memory that record_stream guards.
            pixels = torch.from_dlpack(tensor).clone()
            copied = torch.cuda.Event(blocking=True)
            copied.record()
        copied.synchronize()  # Only this thread waits. After it, DALI may reuse its output and we our files' buffer.
        return pixels


def window(dali: Any) -> dict[str, Any]:
    """The arguments with which a slicing operator cuts out each geometry's window."""
    return {"start": fed(dali, "window_start"), "end": fed(dali, "window_end"), "axis_names": "HW"}


def resized(dali: Any, windows: Any) -> Any:
    return dali.fn.resize(
        windows,
        size=fed(dali, "size"),
        roi_start=fed(dali, "region_start"),
        roi_end=fed(dali, "region_end"),
        interp_type=dali.fn.reinterpret(fed(dali, "filter"), dtype=dali.types.DALIDataType.INTERP_TYPE),
        antialias=True,
        subpixel_scale=False,
    )


def placed(dali: Any, pixels: Any, layout: str, steps: Steps) -> Any:
    """What a geometry does after resizing. `layout` is "HWC" or "FHWC"."""
    if fed(dali, "transpose"):
        swapped = [layout.index(axis) for axis in layout.replace("HW", "WH")]
        pixels = dali.fn.transpose(pixels, perm=swapped, output_layout=layout)
    if steps.padding is not None:
        padding = {"out_of_bounds_policy": "pad", "fill_values": steps.padding}
        pixels = dali.fn.slice(pixels, start=fed(dali, "corner"), shape=steps.shape, axis_names="HW", **padding)
    return pixels


def fed(dali: Any, name: str) -> Any:
    return dali.fn.external_source(name=name)


def inputs_of(dali: Any, packed: Packed, steps: Steps) -> dict[str, Any]:
    """What `window`, `resized` and `placed` are fed, and the files."""
    geometry = packed.geometry
    start, end = geometry["region"][:, :2], geometry["region"][:, 2:]
    pairs = {
        "window_start": geometry["window"][:, :2],
        "window_end": geometry["window"][:, 2:],
        # A region that ends before it starts is flipped.
        "region_start": np.where(geometry["flips"], end, start),
        "region_end": np.where(geometry["flips"], start, end),
        "size": geometry["size"].astype(np.float32),
    }
    if steps.padding is not None:
        pairs["corner"] = -geometry["offset"]
    filters = np.where(geometry["bicubic"], int(dali.types.INTERP_CUBIC), int(dali.types.INTERP_LINEAR))
    others = {"files": packed.files(), "filter": filters.astype(np.int32), "transpose": geometry["transpose"].copy()}
    # Our pairs are (x, y), and DALI's are (y, x).
    return others | {name: pair[:, ::-1].copy() for name, pair in pairs.items()}
