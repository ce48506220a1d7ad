"""What each step of a recipe costs on the tuned CPU path, measured one by one in this process."""

import gc
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from time import thread_time
from typing import Any

import numpy as np

from lightning_fastload.core.keys import Keys, keys_at
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.image.decoding.crop import decode_windows
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.read import ImageProducer, stored_geometries
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import Job
from lightning_fastload.runtime.user_code.seeding import GlobalSeeds
from lightning_fastload.vision.backends.canvas import layout_of
from lightning_fastload.vision.backends.foreign_canvas import in_form
from lightning_fastload.vision.describe import names_of
from lightning_fastload.vision.kernels.numba.steps import FRAME_KERNELS, edited, edits_of, framed
from lightning_fastload.vision.rows import Rows
from lightning_fastload.vision.steps.base import Step
from lightning_fastload.vision.steps.ops import PixelOps
from lightning_fastload.vision.steps.sequence import Cue, Steps


def time_steps(task: ImageTask, samples: int) -> dict[str, float]:
    """CPU seconds per sample by step, over all views. Steps that fold into one geometry share an entry."""
    count = min(samples, len(task))
    planned = PlannedBatch(0, 0, np.linspace(0, len(task) - 1, count).astype(np.int64), keys_at(0, np.arange(count)), 0)
    with GlobalSeeds().borrowed(), ExitStack() as undo:
        _Timer(task).run(planned)  # It compiles the kernels.
        if gc.isenabled():  # One collection can take longer than all the steps.
            undo.callback(gc.enable)
            gc.disable()
        return {name: seconds / count for name, seconds in _Timer(task).run(planned).items()}


class _Timer(ImageProducer):
    def run(self, planned: PlannedBatch) -> dict[str, float]:
        rows, views = Rows(self.task, planned, Job()), self.task.views
        canvases = [layout_of(steps, True).canvas(rows, view) for view, steps in enumerate(views)]
        self._seconds: dict[str, float] = defaultdict(float)
        self._since = thread_time()

        def render(row: int, image: EncodedImage, cues: list[Cue]) -> None:
            self._lap("read" if rows.collector is None else "read, and move the masks or boxes")
            geometries = stored_geometries(image, cues)
            windows = decode_windows(image, geometries)
            self._lap("decode")
            for view, (steps, canvas, geometry, window) in enumerate(
                zip(views, canvases, geometries, windows, strict=True)
            ):
                pixels = framed(*window, geometry, steps.first.padding)
                self._lap(_name(steps.first) or "decode")
                pixels = self._edit(pixels, steps, planned.keys[row : row + 1] ^ np.uint64(steps.salt))
                if steps.foreign is None:
                    canvas.store(row, pixels)
                    self._lap("normalise and store")
                    continue
                value = in_form(pixels, steps.foreign.form)
                collector = rows.collector
                for transform, name in zip(steps.foreign.transforms, steps.foreign.names, strict=True):
                    value = transform(value) if collector is None else collector.through(view, row, [transform], value)
                    self._lap(name)

        self.read(rows, render)
        for steps, canvas in zip(views, canvases, strict=True):
            if steps.foreign is None:
                canvas.finish()
                random = [step for step in steps.steps if step.varies and type(step) not in FRAME_KERNELS]
                self._lap(" + ".join(map(_name, random)) or "normalise and store")
        return self._seconds

    def _edit(self, pixels: np.ndarray, steps: Steps, keys: Keys) -> Any:
        for step in _unfused(steps):
            drawn = step.draw(keys, 0, np.array([pixels.shape[1::-1]]))
            edits = edits_of([step], [drawn], 0)
            self._since = thread_time()  # Drawing is left out, since a batch draws for all samples at once.
            pixels = edited(pixels, edits)
            self._lap(_name(step))
        return pixels

    def _lap(self, name: str) -> None:
        before, self._since = self._since, thread_time()
        self._seconds[name] += self._since - before


def _unfused(steps: Steps) -> Iterator[Step]:
    for at in steps.run_from(1, FRAME_KERNELS):
        step = steps.steps[at]
        yield from (PixelOps((part,)) for part in step.parts) if isinstance(step, PixelOps) else [step]


def _name(step: Step) -> str:
    return " + ".join(names_of(step))
