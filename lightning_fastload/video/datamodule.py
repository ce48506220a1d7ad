"""The DataModule for video clips."""

from collections.abc import Mapping
from typing import Any

import torch

from lightning_fastload.core.checks import check_int
from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.runtime.skips import SkipLedger
from lightning_fastload.sources.files import Files
from lightning_fastload.video.advice import ADVICE
from lightning_fastload.video.clips import Clips
from lightning_fastload.video.decoding.timeline import Traits
from lightning_fastload.video.index import probe_split
from lightning_fastload.video.source import SUFFIXES
from lightning_fastload.video.task import Probed, VideoTask
from lightning_fastload.vision.datamodule import Source, VisionDataModule
from lightning_fastload.vision.geometry import Size


class VideoDataModule(VisionDataModule):
    """Clips from the videos in class folders, manifests or tar shards, on any backend.

    Training takes one random clip per video and epoch. One crop, flip and augmentation serves all frames of a clip.
    Recipes, splits, classes, skipping and sampling are as for images.

    Args:
        source: A folder, zip file, manifest, tar shards or Parquet files, local or by URL; a `datasets.Dataset`; or a
            mapping from "train", "val", "test" and "predict" to one each.
        backend: "cpu", "dali-cpu", "dali-gpu" or "auto". It changes speed, not the experiment.
        batch_size: Clips per step on each rank.
        frames: Frames per clip. A video that is too short repeats its last frame.
        stride: A clip takes every `stride`-th frame.
        eval_clips: Evenly spaced clips per video in validation, test and prediction. They share the video's id.

    Raises:
        FastloadError: If an option is invalid. Faults of the data and the backend are raised by `setup`.
    """

    kind = "video"
    advice = ADVICE
    suffixes = SUFFIXES
    has_clips = True

    def __init__(
        self,
        source: Source | Mapping[str, Source],
        *,
        backend: str = "auto",
        batch_size: int = 8,
        frames: int = 8,
        stride: int = 4,
        eval_clips: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(source, backend=backend, batch_size=batch_size, **options)
        self.frames = check_int("frames", frames, 1)
        self.stride = check_int("stride", stride, 1)
        self.eval_clips = check_int("eval_clips", eval_clips, 1)
        self._probes: dict[Files, Probed] = {}

    def teardown(self, stage: str | None = None) -> None:
        self._probes = {}  # The next run may find other videos under the same names.
        super().teardown(stage)

    @property
    def views_per_sample(self) -> int:
        return self.eval_clips

    def make_task(self, split: str) -> VideoTask:
        common = super().make_task(split)
        clips = Clips(self.frames, self.stride, self.eval_clips)
        return VideoTask(**vars(common), clips=clips, probed=self._probed(split, common.split.files))

    def read_sizes(self, split: str, ids: list[int]) -> list[Size]:
        probed = self._probed(split, self._index.catalog.splits[split].files)
        traits = [Traits.unpack(probed.timelines.record(video)) for video in ids if video not in probed.unreadable]
        return [each.size if self.turns_upright else each.stored_size for each in traits]

    def _probed(self, split: str, files: Files) -> Probed:
        if files in self._probes:
            return self._probes[files]
        probed = probe_split(files, self._resolve()[1])
        if probed.unreadable and (self.on_error == "raise" or not len(probed.readable)):
            video, reason = next(iter(probed.unreadable.items()))
            if not len(probed.readable):
                raise DataError(f"No video of the {split} split is readable. {BadFileError(files.path(video), reason)}")
            raise BadFileError(
                files.path(video),
                f"{reason}. {len(probed.unreadable):,} of the {split} split's {len(files):,} videos are unreadable: "
                "`fastload check` lists them, and on_error='skip' leaves them out.",
            )
        self._probes[files] = probed
        return probed

    def auto_backend(self, device: torch.device) -> tuple[str, str]:
        if device.type == "cuda":
            return "cpu", "'dali-gpu' has not been verified on a GPU yet; ask for it by name to use it"
        return "cpu", f"it is the fastest when batches go to {device.type}, and decodes every codec"

    def changeable_options(self) -> object:
        return super().changeable_options(), self.frames, self.stride, self.eval_clips

    def describe_experiment(self) -> dict[str, Any]:
        return super().describe_experiment() | {"frames": self.frames, "stride": self.stride}

    def skip_ledger(self, split: str) -> SkipLedger:
        task = self.make_task(split)
        return _VideoLedger(split, self.max_skip_fraction, len(task.split) / len(task))


class _VideoLedger(SkipLedger):
    """The share that may be skipped is one of videos, while a pass is counted in clips."""

    def __init__(self, split: str, max_fraction: float | None, videos_per_sample: float) -> None:
        super().__init__(split, max_fraction)
        self._videos_per_sample = videos_per_sample

    def begin(self, epoch: int, samples: int) -> None:
        super().begin(epoch, round(samples * self._videos_per_sample))
