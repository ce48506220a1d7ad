"""The DataModule for video clips."""

import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch

from lightning_fastload.core.checks import check_choice, check_int, check_number
from lightning_fastload.core.errors import BadFileError, ConfigError, DataError, FastloadWarning
from lightning_fastload.core.planning.batchers import Batcher
from lightning_fastload.runtime.skips import SkipLedger
from lightning_fastload.sources.files import Files
from lightning_fastload.sources.videos import VIDEO_SUFFIXES, ListedVideos
from lightning_fastload.video.advice import ADVICE
from lightning_fastload.video.clips import Clips
from lightning_fastload.video.crops import WholeClips, three_crops
from lightning_fastload.video.index import probe_split
from lightning_fastload.video.task import Probed, VideoTask
from lightning_fastload.vision.datamodule import Source, VisionDataModule
from lightning_fastload.vision.geometry import Size

_USUAL_STRIDE = 4


class VideoDataModule(VisionDataModule):
    """Clips from the videos in class folders, manifests or tar shards, on any backend.

    Training takes one random clip per video and epoch. One crop, flip and augmentation serves all frames of a clip.
    Recipes, splits, classes, skipping and sampling are as for images.

    Args:
        source: A folder, zip file, manifest, published list, tar shards or Parquet files, local or by URL; a
            `datasets.Dataset`; or a mapping from "train", "val", "test" and "predict" to one each. A video may be a
            folder of frames.
        backend: "cpu", "dali-cpu", "dali-gpu" or "auto". It changes speed, not the experiment.
        batch_size: Clips per step on each rank. In evaluation each crop counts as one.
        frames: Frames per clip. A video that is too short repeats frames.
        stride: A clip takes every `stride`-th frame.
        eval_clips: Evenly spaced clips per video in validation, test and prediction. They share the video's id.
        sampling: "stride", or "segments" for one frame from each of `frames` equal parts of the video.
        fps: In place of `stride`: a clip takes this many frames per second, whatever the video's frame rate.
        eval_crops: 1, or 3 to evaluate each clip at both ends of the frame's longer side too.

    Raises:
        FastloadError: If an option is invalid. Faults of the data and the backend are raised by `setup`.
    """

    kind = "video"
    advice = ADVICE
    suffixes = VIDEO_SUFFIXES
    has_clips = True

    def __init__(
        self,
        source: Source | Mapping[str, Source],
        *,
        backend: str = "auto",
        batch_size: int = 8,
        frames: int = 8,
        stride: int = _USUAL_STRIDE,
        eval_clips: int = 1,
        sampling: Literal["stride", "segments"] = "stride",
        fps: float | None = None,
        eval_crops: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(source, backend=backend, batch_size=batch_size, **options)
        self.frames = check_int("frames", frames, 1)
        self.stride = check_int("stride", stride, 1)
        self.eval_clips = check_int("eval_clips", eval_clips, 1)
        self.sampling = check_choice("sampling", sampling, ("stride", "segments"))
        self.fps = None if fps is None else check_number("fps", fps, 0, exclusive=True)
        self.eval_crops = check_int("eval_crops", eval_crops, 1)
        if self.eval_crops not in (1, 3):
            raise ConfigError(f"eval_crops must be 1 or 3, not {eval_crops}.")
        if fps is not None and sampling == "segments":
            raise ConfigError('fps has no effect with sampling="segments", whose clips span the whole video.')
        if stride != _USUAL_STRIDE and (fps is not None or sampling == "segments"):
            rival = "fps" if sampling == "stride" else 'sampling="segments"'
            warnings.warn(f"stride={stride} has no effect with {rival}.", FastloadWarning, stacklevel=2)
        self._probes: dict[tuple[Files, bool], Probed] = {}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.val_split and self.val_groups is None:
            self._mention_shared_files()

    def teardown(self, stage: str | None = None) -> None:
        self._probes = {}  # The next run may find other videos under the same names.
        super().teardown(stage)

    @property
    def views_per_sample(self) -> int:
        return self.eval_clips * self.eval_crops

    def make_task(self, split: str) -> VideoTask:
        common = super().make_task(split)
        crops = 1 if common.training else self.eval_crops
        for steps in common.views if crops > 1 else ():
            three_crops(steps)  # Refuses a recipe without a centre crop here, and not in a worker.
        return VideoTask(**vars(common), clips=self._clips, probed=self._probed(split, common.split.files), crops=crops)

    def make_batcher(self, split: str) -> Batcher:
        batcher, crops = super().make_batcher(split), self.eval_crops
        if split == "train" or not 1 < crops <= batcher.batch_size:
            return batcher
        return WholeClips(batcher.batch_size // crops, crops)

    def read_sizes(self, split: str, ids: list[int]) -> list[Size]:
        probed = self._probed(split, self._index.catalog.splits[split].files)
        traits = [probed.traits(video) for video in ids if video not in probed.unreadable]
        return [each.size if self.turns_upright else each.stored_size for each in traits]

    def sample_names(self, split: str, ids: np.ndarray) -> list[str]:
        listed = ListedVideos.within(self._index.catalog.splits[split].files)
        return super().sample_names(split, ids) if listed is None else list(map(listed.name, ids.tolist()))

    @property
    def _clips(self) -> Clips:
        return Clips(self.frames, self.stride, self.eval_clips, self.sampling, self.fps)

    def _probed(self, split: str, files: Files) -> Probed:
        if (key := (files, self.fps is not None)) in self._probes:
            return self._probes[key]
        probed = probe_split(files, self._resolve()[1], self.fps is not None)
        if probed.unreadable and (self.on_error == "raise" or not len(probed.readable)):
            video, reason = next(iter(probed.unreadable.items()))
            error = probed.error(video, files.path(video), reason)
            if not len(probed.readable):
                raise DataError(f"No video of the {split} split is readable. {error}")
            raise BadFileError(
                error.path,
                f"{error.reason}. {len(probed.unreadable):,} of the {split} split's {len(files):,} videos are "
                "unreadable: `fastload check` lists bad files, and on_error='skip' leaves them out.",
            )
        self._probes[key] = probed
        return probed

    def _mention_shared_files(self) -> None:
        """Segments of one recording on both sides make validation look better than it is."""
        splits = self._index.catalog.splits
        sides = [ListedVideos.within(splits[split].files) for split in ("train", "val") if split in splits]
        paths = [set(map(side.path, range(len(side)))) for side in sides if side is not None and side.times is not None]
        if len(paths) == 2 and (shared := paths[0] & paths[1]):
            message = (
                f"val_split puts segments of {min(shared)} on both sides. To keep each file together, pass val_groups "
                "with the column of paths."
            )
            warnings.warn(message, FastloadWarning, stacklevel=2)

    def auto_backend(self, device: torch.device) -> tuple[str, str]:
        if device.type == "cuda":
            return "cpu", "'dali-gpu' has not been verified on a GPU yet; ask for it by name to use it"
        return "cpu", f"it is the fastest when batches go to {device.type}, and decodes every codec"

    def changeable_options(self) -> object:
        return super().changeable_options(), self._clips, self.eval_crops

    def describe_experiment(self) -> dict[str, Any]:
        # Under one key, which checkpoints that know neither segments nor fps have too.
        stride = "segments" if self.sampling == "segments" else f"fps={self.fps:g}" if self.fps else self.stride
        return super().describe_experiment() | {"frames": self.frames, "stride": stride}

    def skip_ledger(self, split: str) -> SkipLedger:
        task = self.make_task(split)
        return _VideoLedger(split, self.max_skip_fraction, len(task.split) / len(task))


class _VideoLedger(SkipLedger):
    """The share that may be skipped is one of videos, while a pass is counted in clips."""

    def __init__(self, split: str, max_fraction: float | None, videos_per_sample: float) -> None:
        super().__init__(split, max_fraction, "max_skip_fraction")
        self._videos_per_sample = videos_per_sample

    def begin(self, epoch: int, samples: int) -> None:
        super().begin(epoch, round(samples * self._videos_per_sample))
