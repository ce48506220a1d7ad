"""The base of image backends."""

from lightning_fastload.image.batch import ImageBatch
from lightning_fastload.image.task import ImageTask
from lightning_fastload.vision.backends.base import VisionBackend


class ImageBackend(VisionBackend[ImageTask]):
    """Its pixels are indexed as (N, H, W, 3)."""

    batch_type = ImageBatch
