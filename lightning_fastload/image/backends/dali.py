"""NVIDIA DALI on the CPU or the GPU. Our workers read the files; DALI decodes and resizes them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.batch_decoder import BatchDecoder
from lightning_fastload.image.backends.packer import Packer
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.dali_import import import_dali
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.backends.base import TUNED
from lightning_fastload.vision.backends.dali import PIPELINE_OPTIONS, DaliRunner, View, inputs_of, window
from lightning_fastload.vision.backends.packed import Packed
from lightning_fastload.vision.kernels.numba.ops import apply_ops
from lightning_fastload.vision.steps.conversions import Normalise
from lightning_fastload.vision.steps.ops import PixelOps
from lightning_fastload.vision.steps.sequence import Steps
from lightning_fastload.vision.task import VisionTask


def define_pipeline(dali: Any, views: Sequence[Steps], normalises: bool, *, gpu: bool, **options: Any) -> Any:
    """An output per view: uint8 (N, H, W, 3), or float32 in the final memory layout where `_next_step` normalises."""
    fn = dali.fn
    # Older decoders lack the argument, and never turn an image.
    turns = "adjust_orientation" in dali.backend.GetSchema("decoders__ImageSlice").GetArgumentNames()
    as_stored = {"adjust_orientation": False} if turns else {}

    def output(decoded: Any, view: View) -> Any:
        images, following = view.placed(view.resized(decoded), "HWC"), _next_step(view.steps)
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
        files, device = fn.external_source(name="files", no_copy=True), "mixed" if gpu else "cpu"
        images = fn.decoders.image_slice(files, device=device, jpeg_fancy_upsampling=True, **window(dali), **as_stored)
        return tuple([output(images, view) for view in View.all(dali, views)])

    return pipeline()


def _next_step(steps: Steps) -> object:
    return steps.steps[steps.head]


class DaliCpuBackend(ImageBackend):
    name = "dali-cpu"

    def __init__(self, task: ImageTask, settings: Settings) -> None:
        super().__init__(task, settings)
        task.refuse_transform(self.name)
        task.refuse_tiled_cache(self.name)
        self._dali = import_dali(self.name)

    @classmethod
    def own_places(cls, task: VisionTask, steps: Steps, device: torch.device) -> list[str]:
        places = [TUNED if task.has_long_heads else "DALI"] * steps.head
        if isinstance(_next_step(steps), Normalise) and device.type == "cpu":
            places.append("DALI")
        elif isinstance(_next_step(steps), PixelOps) and not cls.needs_gpu:
            places.append("DALI's thread, tuned kernels")
        return places

    def start(self) -> None:
        dali, views = self._dali, self.task.views
        normalises = self.settings.device.type == "cpu"  # For a device the pixels stay uint8, which is less to copy.
        runner = DaliRunner(self.name, partial(define_pipeline, dali, views, normalises), self.settings, self.needs_gpu)

        def decode(packed: Packed, batch_size: int) -> list[Tensor]:
            outputs, info = runner.run(inputs_of(dali, packed, views), batch_size), packed.info
            for view, steps in enumerate(views):
                if isinstance(_next_step(steps), Normalise) and normalises:
                    outputs[view] = outputs[view] if steps.channels_last else outputs[view].movedim(1, -1)
                    info.advance(view, steps.head + 1)
                elif isinstance(_next_step(steps), PixelOps) and not self.needs_gpu:
                    for image, ops in zip(outputs[view].numpy(), info.draws[view][steps.head], strict=True):
                        apply_ops(image, ops)
                    info.advance(view, steps.head + 1)
            return outputs

        self.read_then_decode(self.name, Packer(self.task), BatchDecoder(self.name, self.task, decode))


class DaliGpuBackend(DaliCpuBackend):
    name = "dali-gpu"
    needs_gpu = True
