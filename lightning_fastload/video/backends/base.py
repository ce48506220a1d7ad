"""The base of video backends."""

from lightning_fastload.core.planning.orders import Ids
from lightning_fastload.video.batch import VideoBatch
from lightning_fastload.video.task import VideoTask
from lightning_fastload.vision.backends.base import VisionBackend


class VideoBackend(VisionBackend[VideoTask]):
    """Its pixels are indexed as (N, T, H, W, 3), and its one further column is `frame_indices`."""

    batch_type = VideoBatch

    def files_to_read(self, ids: Ids) -> Ids:
        return self.task.videos_of(ids)
