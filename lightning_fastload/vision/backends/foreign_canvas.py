"""One view of a batch whose recipe goes on with the user's own code."""

from functools import reduce
from typing import Any

import numpy as np
import torch
from PIL import Image

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.keys import derive_key
from lightning_fastload.runtime.collate import collate_into
from lightning_fastload.runtime.user_code.seeding import GlobalSeeds
from lightning_fastload.vision.geometry import Geometry
from lightning_fastload.vision.kernels.numba.resize import Pixels, Region
from lightning_fastload.vision.kernels.numba.steps import Edit, head_edits
from lightning_fastload.vision.rows import Rows
from lightning_fastload.vision.steps.conversions import Form, Normalise
from lightning_fastload.vision.steps.sequence import Cue, Steps


class ForeignLayout:
    """Stands in for a `Layout`."""

    sample_bytes = 0

    def __init__(self, steps: Steps) -> None:
        assert steps.foreign is not None
        self.steps, self.foreign = steps, steps.foreign
        self.seeds = GlobalSeeds({"recipe": steps.foreign.transforms})
        self.done = steps.head + 1

    def canvas(self, rows: Rows, view: int) -> "ForeignCanvas":
        return ForeignCanvas(self, rows, view)


class ForeignCanvas:
    """Stands in for a `Canvas`."""

    def __init__(self, layout: ForeignLayout, rows: Rows, view: int) -> None:
        self._layout, self._rows, self._view = layout, rows, view
        self._samples: dict[int, Any] = {}

    def edits(self, row: int, cue: Cue) -> list[Edit]:
        return head_edits(self._layout.steps, cue)

    def resized_into(self, row: int, pixels: Pixels, region: Region, geometry: Geometry) -> bool:
        return False

    def store(self, row: int, pixels: Pixels) -> None:
        layout, seeds = self._layout, self._layout.seeds
        key = derive_key(int(self._rows.planned.keys[row]), layout.steps.salt)

        def transformed(picture: Pixels) -> Any:
            seeds.seed(key)
            value, collector = in_form(picture, layout.foreign.form), self._rows.collector
            if collector is not None:
                return _as_tensor(collector.through(self._view, row, layout.foreign.transforms, value))
            return _as_tensor(reduce(lambda value, transform: transform(value), layout.foreign.transforms, value))

        with seeds.borrowed():
            if pixels.ndim == 3:
                self._samples[row] = transformed(pixels)
            elif layout.foreign.form.holder == "pillow":
                self._samples[row] = torch.stack(list(map(transformed, pixels)), dim=1)
            else:
                self._samples[row] = transformed(pixels).transpose(0, 1)

    def finish(self) -> Any:
        layout, info, planned = self._layout, self._rows.info, self._rows.planned
        samples = [self._samples[row] for row in range(len(info))]
        if layout.steps.ragged:
            info.advance(self._view, layout.done)
            return [collate_into(self._rows.job, [sample]) for sample in samples]
        for path, sample in zip(info.paths, samples, strict=True):
            if getattr(sample, "shape", None) != getattr(samples[0], "shape", None):
                raise ConfigError(
                    f"After {layout.foreign.names[-1]}, {path} has the shape {tuple(sample.shape)} and {info.paths[0]} "
                    f"has {tuple(samples[0].shape)}, so they cannot form a batch."
                )
        batch = collate_into(self._rows.job, samples)
        if layout.done < len(layout.steps):
            if not (isinstance(batch, torch.Tensor) and batch.ndim >= 4 and batch.is_floating_point()):
                raise ConfigError(f"{layout.steps.steps[layout.done].name} needs float images of shape (C, H, W).")
            size = batch.shape[-1], batch.shape[-2]
            info.draws[self._view] = layout.steps.draw(planned.keys[: len(info)], planned.key, size)
            batch = batch.movedim(1, -1)
        info.advance(self._view, layout.done)
        return batch


def in_form(pixels: Pixels, form: Form) -> Any:
    """An image, or a clip unless the form is Pillow's, as torchvision would hold it."""
    if form.holder == "pillow":
        return Image.fromarray(pixels if form.channels == 3 else pixels[..., 0])
    tensor = torch.from_numpy(np.moveaxis(pixels[..., : form.channels], -1, -3).copy())
    if form.dtype != "uint8":
        factors = Normalise(form.mean, form.std).scale_and_shift()
        scale, shift = torch.from_numpy(factors[:, : form.channels, None, None])
        tensor = torch.addcmul(shift, tensor, scale).to(getattr(torch, form.dtype))
    if form.holder == "tensor":
        return tensor
    from torchvision import tv_tensors

    return tv_tensors.Image(tensor)


def _as_tensor(value: Any) -> Any:
    if isinstance(value, Image.Image):
        return torch.from_numpy(np.atleast_3d(np.array(value))).permute(2, 0, 1)
    return value.as_subclass(torch.Tensor) if isinstance(value, torch.Tensor) else value
