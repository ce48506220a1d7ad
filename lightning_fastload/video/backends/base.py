"""The end of every video backend's work: what is left of the recipe, on the device, and the batch object."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.core.spans import Span
from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.erase_mix import erase, mix_tensors
from lightning_fastload.image.ops import Ops
from lightning_fastload.image.ops_torch import apply_ops
from lightning_fastload.image.read import Reading
from lightning_fastload.runtime.backend import Produced
from lightning_fastload.video.batch import VideoBatch
from lightning_fastload.video.task import VideoTask


class VideoBackend(ImageBackend):
    """Subclasses yield `self.produced(...)` with (N, T, H, W, 3) pixels and a `ClipReading`."""

    task: VideoTask

    def produced(self, images: Any, reading: Any, *spans: Span) -> Produced:
        produced = super().produced(images, reading, *spans)
        produced.payload = produced.payload, torch.tensor(reading.frame_indices, dtype=torch.int64)
        return produced

    def finish(self, payload: Any, planned: PlannedBatch) -> Any:
        still = super().finish(payload[0], planned)
        batch = VideoBatch(still.images, still.targets, still.ids, payload[1])
        batch.paths = still.paths
        return batch

    def _finish_images(self, pixels: Tensor, reading: Reading) -> Tensor:
        recipe, draws = self.task.recipe, reading.draws
        layout = torch.channels_last_3d if recipe.channels_last else torch.contiguous_format
        if draws.ops is not None and not self.applies_ops:
            per_frame = Ops._make(np.repeat(array, pixels.shape[1], axis=0) for array in draws.ops)
            apply_ops(pixels.view(-1, *pixels.shape[2:]), per_frame, recipe.mean_colour)
        clips = pixels.movedim(4, 1)
        if recipe.dtype != "uint8" and clips.dtype == torch.uint8:
            scale, shift = (each[..., None] for each in self._normalisation)
            clips = torch.addcmul(
                shift, clips, scale, out=torch.empty_like(clips, dtype=scale.dtype, memory_format=layout)
            )
        if not self.erases_and_mixes:
            for frames in clips.unbind(2) if draws.erasures else ():
                erase(frames, draws.erasures, recipe.re_mode, self._noise)
            if draws.mix is not None:
                mix_tensors(clips, draws.mix)
        return clips.to(getattr(torch, recipe.dtype)).contiguous(memory_format=layout)
