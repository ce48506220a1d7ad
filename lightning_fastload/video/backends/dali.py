"""NVIDIA DALI on the CPU, or with the GPU's hardware decoder. Our workers cut out the packets that it decodes."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.runtime.dali_import import import_dali
from lightning_fastload.runtime.job import Job, produce
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.video.backends.base import VideoBackend
from lightning_fastload.video.backends.dali_packer import SOURCES, ClipPacker, PackedClips
from lightning_fastload.video.backends.dali_pipeline import define_pipeline, define_stills_pipeline, pipeline_inputs
from lightning_fastload.video.decoding.timeline import FOLDER, Traits
from lightning_fastload.video.task import VideoTask
from lightning_fastload.vision.backends.base import Payload
from lightning_fastload.vision.backends.dali import DaliRunner
from lightning_fastload.vision.backends.packed import BatchRefusedError
from lightning_fastload.vision.rows import BatchInfo
from lightning_fastload.vision.steps.sequence import Steps
from lightning_fastload.vision.task import VisionTask

_CPU_CODECS = ("vp8", "vp9", "mjpeg")
_GPU_CODECS = ("h264", "hevc", "av1", "vp8", "vp9", "mpeg4")


def obstacle(traits: Traits, gpu: bool) -> str | None:
    """Why DALI cannot decode such a video, or cannot be trusted to."""
    codecs = _GPU_CODECS if gpu else _CPU_CODECS
    if traits.codec not in codecs:
        return f"its codec is {traits.codec}, and DALI's {'GPU' if gpu else 'CPU'} decoder has only {', '.join(codecs)}"
    if traits.changes_format:  # DALI would read such a frame as if it had the first one's.
        return "its size or pixel format changes on the way"
    if not gpu:
        return None
    # DALI's kernel converts 8-bit 4:2:0 surfaces in blocks of 2x2 pixels, and it takes each packet for a frame.
    if traits.pixel_format not in ("yuv420p", "yuvj420p"):
        return f"its pixel format is {traits.pixel_format}, not 8-bit 4:2:0"
    if traits.width % 2 or traits.height % 2:
        return f"its size, {traits.width}x{traits.height}, is odd"
    return "some of its packets hold no frame" if traits.has_blank_packets else None


class DaliCpuBackend(VideoBackend):
    name = "dali-cpu"

    def __init__(self, task: VideoTask, settings: Settings) -> None:
        super().__init__(task, settings)
        task.refuse_foreign_steps(self.name, "backend 'cpu'")
        if steps := next((steps for steps in task.views if steps.head > 1), None):
            raise ConfigError(
                f"Backend {self.name!r} cannot run {steps.steps[1].parts[0].name} while clips still differ in size. "
                "Crop and resize first, or use backend 'cpu'."
            )
        self._dali = import_dali(self.name)
        readable = task.probed.readable.tolist()
        self._has_stills = task.probed.traits(readable[0]).container == FOLDER
        for video in readable:
            traits = task.probed.traits(video)
            if (traits.container == FOLDER) != self._has_stills:
                reason: str | None = "the split has both video files and folders of frames"
            else:
                reason = None if self._has_stills else obstacle(traits, self.needs_gpu)
            if reason:
                path = task.split.files.path(video)
                raise ConfigError(f"Backend {self.name!r} cannot decode {path}: {reason}. Use backend 'cpu'.")

    @classmethod
    def own_places(cls, task: VisionTask, steps: Steps, device: torch.device) -> list[str]:
        return ["DALI"] + ["refused"] * (steps.head - 1)

    def start(self) -> None:
        define = define_stills_pipeline if self._has_stills else define_pipeline
        runner = DaliRunner(self.name, partial(define, self._dali, self.task.framings), self.settings, self.needs_gpu)
        self.after_stages.callback(runner.close)
        self.read_then_decode(self.name, ClipPacker(self.task), _ClipDecoder(self.name, self.task, self._dali, runner))

    def finish(self, payload: Payload, planned: PlannedBatch) -> Any:
        if (sources := payload.columns.pop(SOURCES, None)) is not None:
            # DALI has decoded each clip once, and has an output for each crop.
            crops, outputs = self.task.crops, payload.views
            views = [torch.stack(outputs[at : at + crops], 1).flatten(0, 1) for at in range(0, len(outputs), crops)]
            payload = payload._replace(views=[view[sources] for view in views])
        return super().finish(payload, planned)


class DaliGpuBackend(DaliCpuBackend):
    name = "dali-gpu"
    needs_gpu = True


@dataclass(frozen=True)
class _ClipDecoder:
    backend: str
    task: VideoTask
    dali: Any
    runner: DaliRunner

    def describe(self, sample_id: int) -> str:
        return self.task.describe(sample_id)

    def produce(self, planned: Any, job: Job) -> tuple[list[Tensor], BatchInfo]:
        packed, job.delegates = planned.earlier, True
        rejected: dict[int, str] = {}
        while True:
            try:
                inputs = pipeline_inputs(self.dali, packed, self.task.framings)
                clips = self.runner.run(inputs, packed.cuts.parts(), max(len(planned), len(packed.videos)))
                break
            except BatchRefusedError as error:
                # Each round rules out at least one more video, or raises.
                if not (found := self._failing_videos(packed)):
                    raise error.without_culprit(self.backend) from error
                rejected |= found
                packed = produce(ClipPacker(self.task, rejected), planned, Job())
        job.lap("decode")
        if not packed.frames.size:
            clips = [frames.unflatten(0, (-1, self.task.clips.frames)) for frames in clips]
        return clips, packed.cuts.info

    def _failing_videos(self, packed: PackedClips) -> dict[int, str]:
        inputs, reasons = pipeline_inputs(self.dali, packed, self.task.framings), {}
        for row, video in enumerate(packed.videos):
            try:
                self.runner.run(inputs, [slice(row, row + 1)], 1)
            except BatchRefusedError as error:
                reasons[video] = f"it is corrupt, or only backend 'cpu' can decode it (DALI: {_cause(error)})"
        return reasons


def _cause(error: BatchRefusedError) -> str:
    """DALI's message without the Python and C++ call stacks around it."""
    message = str(error).rpartition("encountered:")[2].partition("C++ context")[0]
    return " ".join(message.partition("Current pipeline object")[0].split())[:300]
