"""What DALI does alike for images and clips, on the CPU and the GPU. It draws nothing."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lightning_fastload.core.errors import WorkerError
from lightning_fastload.runtime.device.streams import current_stream, on_stream, wait_for
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.backends.packed import BatchRefusedError, Packed
from lightning_fastload.vision.finisher import joined
from lightning_fastload.vision.steps.sequence import Steps

PIPELINE_OPTIONS = {"enable_conditionals": True, "exec_dynamic": True, "prefetch_queue_depth": 1}


class DaliRunner:
    """Runs one batch per call. It must be made while the loader's stream is the current one.

    Args:
        define: Makes the pipeline from `gpu` and the options of `dali.Pipeline`.
        ragged: The outputs whose samples differ in size. Each is a list of batches of one.
    """

    def __init__(
        self, backend: str, define: Callable[..., Any], settings: Settings, gpu: bool, ragged: Collection[int] = ()
    ) -> None:
        self._backend, self._define, self._settings, self._ragged = backend, define, settings, ragged
        self._stream = current_stream(settings.device) if gpu else None
        self._pipeline: Any = None

    def run(self, inputs: dict[str, Any], parts: list[slice], batch_size: int) -> list[Any]:
        """Each output for the rows in `parts`. DALI is done with `inputs` on return. Raises `BatchRefusedError`."""
        results = [self._run({name: values[rows] for name, values in inputs.items()}, batch_size) for rows in parts]
        with on_stream(self._stream):
            return [joined(pieces) for pieces in zip(*results, strict=True)]

    def close(self) -> None:
        pipeline, self._pipeline = self._pipeline, None
        end_pipeline(pipeline)

    def _run(self, inputs: dict[str, Any], batch_size: int) -> list[Any]:
        pipeline, self._pipeline = self._pipeline, None  # An error ends a pipeline for good.
        if pipeline is None or pipeline.max_batch_size < batch_size:
            end_pipeline(pipeline)
            pipeline = self._build(batch_size)
        try:
            outputs = [
                [output[row] for row in range(len(output))] if number in self._ragged else output.as_tensor()
                for number, output in enumerate(pipeline.run(**inputs))
            ]
        except RuntimeError as error:
            end_pipeline(pipeline)
            raise BatchRefusedError(error) from error
        self._pipeline = pipeline
        return self._to_torch(outputs)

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

    def _to_torch(self, outputs: list[Any]) -> list[Any]:
        def taken(output: Any) -> Any:
            if isinstance(output, list):
                return [taken(sample)[None] for sample in output]
            # DLPack makes our stream wait for DALI's. The copy moves the pixels to memory that record_stream guards.
            return torch.from_dlpack(output) if self._stream is None else torch.from_dlpack(output).clone()

        with on_stream(self._stream):
            pixels = list(map(taken, outputs))
        wait_for(self._stream)  # After it, DALI may reuse its output and we our files' buffer.
        return pixels


def fed(dali: Any, name: str) -> Any:
    return dali.fn.external_source(name=name)


def window(dali: Any, view: object = "all") -> dict[str, Any]:
    """The arguments with which a slicing operator cuts out what a view reads, or all of them together."""
    return {"start": fed(dali, f"window_start {view}"), "end": fed(dali, f"window_end {view}"), "axis_names": "HW"}


@dataclass(frozen=True)
class View:
    """The operators that do one view's geometry."""

    dali: Any
    steps: Steps
    number: int
    is_alone: bool

    @classmethod
    def all(cls, dali: Any, views: Sequence[Steps]) -> list["View"]:
        return [cls(dali, steps, number, len(views) == 1) for number, steps in enumerate(views)]

    def resized(self, decoded: Any) -> Any:
        """Takes the window of all views."""
        fn = self.dali.fn
        return fn.resize(
            decoded if self.is_alone else fn.slice(decoded, **window(self.dali, self.number)),
            size=self._fed("size"),
            roi_start=self._fed("region_start"),
            roi_end=self._fed("region_end"),
            interp_type=fn.reinterpret(self._fed("filter"), dtype=self.dali.types.DALIDataType.INTERP_TYPE),
            antialias=True,
            subpixel_scale=False,
        )

    def placed(self, pixels: Any, layout: str) -> Any:
        """What follows resizing. `layout` is "HWC" or "FHWC"."""
        fn, steps = self.dali.fn, self.steps
        if self._fed("transpose"):
            swapped = [layout.index(axis) for axis in layout.replace("HW", "WH")]
            pixels = fn.transpose(pixels, perm=swapped, output_layout=layout)
        if steps.first.padding is not None and (steps.ragged or steps.head_size is not None):
            shape = self._fed("canvas") if steps.head_size is None else steps.head_size[::-1]
            padding = {"out_of_bounds_policy": "pad", "fill_values": steps.first.padding}
            pixels = fn.slice(pixels, start=self._fed("corner"), shape=shape, axis_names="HW", **padding)
        return pixels

    def _fed(self, name: str) -> Any:
        return fed(self.dali, f"{name} {self.number}")


def inputs_of(dali: Any, packed: Packed, views: Sequence[Steps]) -> dict[str, Any]:
    """What `window` and each `View` are fed, and the files."""
    windows = packed.geometry["window"]
    corner = windows[..., :2].min(axis=1)
    pairs = {"window_start all": corner, "window_end all": windows[..., 2:].max(axis=1)}
    others: dict[str, Any] = {"files": packed.files()}
    for number, (steps, geometry) in enumerate(zip(views, packed.geometry.T, strict=True)):
        start, end = geometry["region"][:, :2], geometry["region"][:, 2:]
        own = {
            # A region that ends before it starts is flipped.
            "region_start": np.where(geometry["flips"], end, start),
            "region_end": np.where(geometry["flips"], start, end),
            "size": geometry["size"].astype(np.float32),
        }
        if len(views) > 1:
            own |= {"window_start": windows[:, number, :2] - corner, "window_end": windows[:, number, 2:] - corner}
        if steps.first.padding is not None:
            own |= {"corner": -geometry["offset"]} | ({"canvas": geometry["canvas"]} if steps.ragged else {})
        filters = np.where(geometry["bicubic"], int(dali.types.INTERP_CUBIC), int(dali.types.INTERP_LINEAR))
        pairs |= {f"{name} {number}": pair for name, pair in own.items()}
        others |= {f"filter {number}": filters.astype(np.int32), f"transpose {number}": geometry["transpose"].copy()}
    # Our pairs are (x, y), and DALI's are (y, x).
    return others | {name: pair[:, ::-1].copy() for name, pair in pairs.items()}


def end_pipeline(pipeline: Any) -> None:
    """Left to the collector, it could be destroyed in a forked worker, which would wait for its threads for ever."""
    if pipeline is not None:
        pipeline._shutdown()
