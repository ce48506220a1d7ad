"""NVIDIA DALI on the CPU, or with the GPU's hardware decoder. Our workers cut out the packets that it decodes."""

from typing import Any

import torch

from lightning_fastload.core.errors import ConfigError, WorkerError
from lightning_fastload.image.backends import dali as images
from lightning_fastload.runtime.job import Job, produce
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.video.backends.base import VideoBackend
from lightning_fastload.video.backends.dali_packer import ClipPacker, PackedClips
from lightning_fastload.video.backends.dali_pipeline import define_pipeline, pipeline_inputs
from lightning_fastload.video.decoding.timeline import Traits
from lightning_fastload.video.task import VideoTask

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


class DaliCpuBackend(VideoBackend, images.DaliCpuBackend):
    def __init__(self, task: VideoTask, settings: Settings) -> None:
        super().__init__(task, settings)
        for video in task.probed.readable.tolist():
            if reason := obstacle(Traits.unpack(task.probed.timelines.record(video)), self.needs_gpu):
                path = task.split.files.path(video)
                raise ConfigError(f"Backend {self.name!r} cannot decode {path}: {reason}. Use backend 'cpu'.")

    def _packer(self) -> Any:
        return ClipPacker(self.task)

    def produce(self, planned: Any, job: Job) -> Any:
        packed, job.delegates = planned.earlier, True
        rejected: dict[int, str] = {}
        while True:
            try:
                clips = self._run(pipeline_inputs(self._dali, packed, self._pads))
                break
            except RuntimeError as error:
                # DALI does not say which file it failed on. Each round rules out at least one more, or raises.
                if not (found := self._failing_videos(packed)):
                    raise WorkerError(f"Backend {self.name!r} failed, and not because of a file: {error}") from error
                rejected |= found
                packed = produce(ClipPacker(self.task, rejected), planned, Job())
        job.lap("decode")
        return clips, packed.cuts.reading

    def _failing_videos(self, packed: PackedClips) -> dict[int, str]:
        inputs, reasons = pipeline_inputs(self._dali, packed, self._pads), {}
        for row, video in enumerate(packed.cuts.reading.ids):
            try:
                self._run({name: values[row : row + 1] for name, values in inputs.items()})
            except RuntimeError as error:
                reasons[video] = f"it is corrupt, or only backend 'cpu' can decode it (DALI: {_cause(error)})"
        return reasons

    def _run(self, inputs: dict[str, Any]) -> torch.Tensor:
        pipeline, self._pipeline = self._pipeline, None  # An error ends a pipeline for good.
        if pipeline is None or pipeline.max_batch_size < len(inputs["files"]):
            pipeline = self._build(len(inputs["files"]))
        (output,) = pipeline.run(**inputs)
        self._pipeline = pipeline
        return self._to_torch(output.as_tensor())

    def _build(self, batch_size: int) -> Any:
        try:
            pipeline = define_pipeline(
                self._dali,
                self.task.recipe,
                gpu=self.needs_gpu,
                pads=self._pads,
                batch_size=batch_size,
                num_threads=max(1, self.settings.workers),
                device_id=self.settings.device.index if self.needs_gpu else None,
            )
            pipeline.build()
        except RuntimeError as error:
            raise WorkerError(f"Backend {self.name!r} cannot start: {error}\nBackend 'cpu' needs no DALI.") from error
        return pipeline


class DaliGpuBackend(DaliCpuBackend, images.DaliGpuBackend):
    def start(self) -> None:
        super().start()
        self._stream = torch.cuda.current_stream(self.settings.device)


def _cause(error: RuntimeError) -> str:
    """DALI's message without the Python and C++ call stacks around it."""
    message = str(error).rpartition("encountered:")[2].partition("C++ context")[0]
    return " ".join(message.partition("Current pipeline object")[0].split())[:300]
