"""NVIDIA DALI on the CPU or the GPU. Our workers read the files; DALI decodes and resizes them."""

from functools import partial
from typing import Any

from torch import Tensor

from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.batch_decoder import BatchDecoder
from lightning_fastload.image.backends.packer import Packer
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.dali_import import import_dali
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.backends.dali import PIPELINE_OPTIONS, DaliRunner, inputs_of, placed, resized, window
from lightning_fastload.vision.backends.packed import Packed
from lightning_fastload.vision.steps.base import Steps
from lightning_fastload.vision.steps.conversions import Normalise


def define_pipeline(dali: Any, steps: Steps, normalise: Normalise | None, *, gpu: bool, **options: Any) -> Any:
    """Its output is uint8 (N, H, W, 3), or with `normalise` float32 in the final memory layout."""
    fn = dali.fn
    # Older decoders lack the argument, and never turn an image.
    turns = "adjust_orientation" in dali.backend.GetSchema("decoders__ImageSlice").GetArgumentNames()
    as_stored = {"adjust_orientation": False} if turns else {}

    @dali.pipeline_def(**PIPELINE_OPTIONS, **options)
    def pipeline() -> Any:
        files, device = fn.external_source(name="files", no_copy=True), "mixed" if gpu else "cpu"
        images = fn.decoders.image_slice(files, device=device, jpeg_fancy_upsampling=True, **window(dali), **as_stored)
        images = placed(dali, resized(dali, images), "HWC", steps)
        if normalise is not None:
            images = fn.crop_mirror_normalize(
                images,
                mean=[255 * channel for channel in normalise.mean],
                std=[255 * channel for channel in normalise.std],
                output_layout="HWC" if steps.channels_last else "CHW",
            )
        return images

    return pipeline()


class DaliCpuBackend(ImageBackend):
    name = "dali-cpu"

    def __init__(self, task: ImageTask, settings: Settings) -> None:
        super().__init__(task, settings)
        task.refuse_transform(self.name)
        task.refuse_tiled_cache(self.name)
        self._dali = import_dali(self.name)

    def start(self) -> None:
        dali, steps = self._dali, self.task.steps
        following = steps.steps[len(steps.geometric)]
        # For a device the pixels stay uint8, which is less to copy.
        normalise = following if isinstance(following, Normalise) and self.settings.device.type == "cpu" else None
        runner = DaliRunner(self.name, partial(define_pipeline, dali, steps, normalise), self.settings, self.needs_gpu)

        def decode(packed: Packed, batch_size: int) -> Tensor:
            pixels = runner.run(inputs_of(dali, packed, steps), batch_size)
            if normalise is None:
                return pixels
            packed.info.done += 1
            return pixels if steps.channels_last else pixels.movedim(1, -1)

        self.read_then_decode(self.name, Packer(self.task), BatchDecoder(self.name, self.task, decode))


class DaliGpuBackend(DaliCpuBackend):
    name = "dali-gpu"
    needs_gpu = True
