"""NVIDIA DALI on the CPU or the GPU. Our workers read the files; DALI decodes and resizes them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.batch_decoder import BatchDecoder
from lightning_fastload.image.backends.packer import Packer
from lightning_fastload.image.decoding.dali import decode_window
from lightning_fastload.image.task import DaliSteps, ImageTask
from lightning_fastload.runtime.dali_import import import_dali
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.backends.base import TUNED
from lightning_fastload.vision.backends.dali import PIPELINE_OPTIONS, DaliRunner, View, inputs_of, window
from lightning_fastload.vision.backends.packed import Packed
from lightning_fastload.vision.kernels.numba.ops import apply_ops
from lightning_fastload.vision.kernels.numba.steps import edited, edits_of
from lightning_fastload.vision.steps.conversions import Normalise
from lightning_fastload.vision.steps.ops import PixelOps
from lightning_fastload.vision.steps.sequence import Steps
from lightning_fastload.vision.task import VisionTask

_OWN_THREAD = "DALI's thread, tuned kernels"


def define_pipeline(
    dali: Any,
    views: Sequence[Steps],
    normalises: bool,
    own_steps: DaliSteps | None = None,
    *,
    gpu: bool,
    **options: Any,
) -> Any:
    """An output per view: uint8 (N, H, W, 3), or float32 in the final memory layout where `_next_step` normalises."""
    fn = dali.fn

    def output(decoded: Any, view: View) -> Any:
        images, following = view.placed(view.resized(decoded), "HWC"), _next_step(view.steps)
        if own_steps is not None:
            images = _with_own_steps(dali, images, own_steps)
        if not (normalises and isinstance(following, Normalise)):
            return images
        return fn.crop_mirror_normalize(
            images,
            mean=[255 * channel for channel in following.mean],
            std=[255 * channel for channel in following.std],
            output_layout="HWC" if view.steps.channels_last else "CHW",
        )

    @dali.pipeline_def(**PIPELINE_OPTIONS, **options)
    def pipeline() -> Any:
        images = decode_window(dali, fn.external_source(name="files", no_copy=True), window(dali), gpu)
        return tuple([output(images, view) for view in View.all(dali, views)])

    return pipeline()


def _with_own_steps(dali: Any, images: Any, own_steps: DaliSteps) -> Any:
    result = own_steps(images)
    if not isinstance(result, dali.data_node.DataNode) or result.device != images.device:
        raise ConfigError(
            f"dali_steps must return the result of a DALI operator on the {images.device}, not {result!r}."
        )
    return result


def _check_own_result(pixels: Tensor, steps: Steps) -> None:
    if steps.head_size is not None and (pixels.dtype, pixels.shape[1:]) != (torch.uint8, (*steps.head_size[::-1], 3)):
        raise ConfigError(
            f"dali_steps must keep the images uint8 and of shape {(*steps.head_size[::-1], 3)}, since the rest of the "
            f"recipe follows. They came back as {pixels.dtype} of shape {tuple(pixels.shape[1:])}."
        )


def _next_step(steps: Steps) -> object:
    return None if steps.ragged else steps.steps[steps.head]


class DaliCpuBackend(ImageBackend):
    name = "dali-cpu"
    runs_dali_steps = True

    def __init__(self, task: ImageTask, settings: Settings) -> None:
        super().__init__(task, settings)
        task.refuse_transform(self.name)
        task.refuse_tiled_cache(self.name)
        self._dali = import_dali(self.name)

    @classmethod
    def own_places(cls, task: VisionTask, steps: Steps, device: torch.device) -> list[str]:
        if steps.ragged:
            return ["DALI", *[_OWN_THREAD] * (0 if cls.needs_gpu else steps.head - 1)]
        places = [TUNED if task.has_long_heads else "DALI"] * steps.head
        if isinstance(_next_step(steps), Normalise) and device.type == "cpu" and not getattr(task, "dali_steps", None):
            places.append("DALI")
        elif isinstance(_next_step(steps), PixelOps) and not cls.needs_gpu:
            places.append(_OWN_THREAD)
        return places

    def start(self) -> None:
        dali, views, own_steps = self._dali, self.task.views, self.task.dali_steps
        # For a device the pixels stay uint8, which is less to copy.
        normalises = self.settings.device.type == "cpu" and own_steps is None
        define = partial(define_pipeline, dali, views, normalises, own_steps, seed=self.task.dali_seed)
        ragged = [view for view, steps in enumerate(views) if steps.ragged]
        runner = DaliRunner(self.name, define, self.settings, self.needs_gpu, ragged)
        self.after_stages.callback(runner.close)

        def decode(packed: Packed, batch_size: int) -> list[Any]:
            outputs, info = runner.run(inputs_of(dali, packed, views), packed.parts(), batch_size), packed.info
            for view, steps in enumerate(views):
                if own_steps is not None:
                    _check_own_result(outputs[view], steps)
                if isinstance(_next_step(steps), Normalise) and normalises:
                    outputs[view] = outputs[view] if steps.channels_last else outputs[view].movedim(1, -1)
                    info.advance(view, steps.head + 1)
                elif isinstance(_next_step(steps), PixelOps) and not self.needs_gpu:
                    for image, ops in zip(outputs[view].numpy(), info.draws[view][steps.head], strict=True):
                        apply_ops(image, ops)
                    info.advance(view, steps.head + 1)
                elif steps.ragged and not self.needs_gpu:
                    for row, (_, *draws) in enumerate(info.own_draws[view]):
                        image = edited(outputs[view][row][0].numpy(), edits_of(steps.steps[1:], draws, 0))
                        outputs[view][row] = torch.from_numpy(np.require(image, requirements="W"))[None]
                    info.advance(view, steps.head)
            return outputs

        for_workers = replace(self.task, dali_steps=None)  # They would have to import DALI.
        self.read_then_decode(self.name, Packer(for_workers), BatchDecoder(self.name, self.task, decode))


class DaliGpuBackend(DaliCpuBackend):
    name = "dali-gpu"
    needs_gpu = True
