"""The end of every video backend's work: as for images, but the batch also tells which frames it holds."""

from typing import Any

import torch

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.core.spans import Span
from lightning_fastload.image.backends.base import ImageBackend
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
