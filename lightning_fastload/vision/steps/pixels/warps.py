"""torchvision's random warps, which keep an image's size."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from lightning_fastload.core.keys import Keys, uniforms
from lightning_fastload.vision.geometry import Pairs
from lightning_fastload.vision.steps.base import BLACK, Colour, Filter, Range, draw_between
from lightning_fastload.vision.steps.ops import Op, Ops, PixelStep, make_ops


@dataclass(frozen=True, kw_only=True)
class Warp(PixelStep):
    interpolation: str = "nearest"
    fill: Colour = BLACK

    @abstractmethod
    def matrices(self, keys: Keys, sizes: Pairs) -> np.ndarray:
        """Eight coefficients per sample, as `OP` has them."""

    def ops(self, keys: Keys, sizes: Pairs) -> Ops:
        codes, matrices = np.full((len(keys), 1), Op.WARP), self.matrices(keys, sizes)[:, None]
        return make_ops(codes, matrix=matrices, filter=Filter[self.interpolation.upper()], colour=self.fill)


@dataclass(frozen=True)
class RandomAffine(Warp):
    degrees: Range
    """Clockwise."""
    translate: tuple[float, float] = (0.0, 0.0)
    """The most, as shares of the width and the height."""
    scale: Range = (1.0, 1.0)
    shear_x: Range = (0.0, 0.0)
    shear_y: Range = (0.0, 0.0)
    centre: tuple[float, float] | None = None

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        ranges = self.degrees, self.scale, self.shear_x, self.shear_y
        return any(self.translate) or any(low != high for low, high in ranges)

    def parameters(self, keys: Keys, sizes: Pairs) -> tuple[np.ndarray, ...]:
        """The angle, the shift, the scale and the two shears."""
        shift = np.rint((2 * uniforms(keys, "affine shift", 2) - 1) * self.translate * sizes)
        angle, scale, *shears = (
            draw_between(keys, f"affine {name}", getattr(self, name))
            for name in ("degrees", "scale", "shear_x", "shear_y")
        )
        return angle, shift, scale, *shears

    def matrices(self, keys: Keys, sizes: Pairs) -> np.ndarray:
        angle, shift, scale, shear_x, shear_y = self.parameters(keys, sizes)
        cos, sin, one, zero = np.cos(np.radians(angle)), np.sin(np.radians(angle)), np.ones(len(keys)), 0 * angle
        # The picture is sheared along x, then along y, then turned. This undoes that.
        undo_x = _square(one, np.tan(np.radians(shear_x)), zero, one)
        undo_y = _square(one, zero, np.tan(np.radians(shear_y)), one)
        linear = undo_x @ undo_y @ _square(cos, sin, -sin, cos) / scale[:, None, None]
        centre = (sizes / 2 if self.centre is None else np.full(sizes.shape, self.centre))[..., None]
        affine = np.concatenate([linear, centre - linear @ (centre + shift[..., None])], axis=2)
        return np.pad(affine.reshape(-1, 6), [(0, 0), (0, 2)])


@dataclass(frozen=True)
class RandomPerspective(Warp):
    distortion: float

    def corners(self, keys: Keys, sizes: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """The four corners of each image, clockwise from its upper left one, and where they go."""
        is_far = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
        reach = (self.distortion * (sizes // 2)).astype(np.int64)[:, None] + 1
        inwards = (uniforms(keys, "perspective", 8).reshape(-1, 4, 2) * reach).astype(np.int64)
        corners = is_far * (sizes[:, None] - 1)
        return corners, corners + inwards * (1 - 2 * is_far)

    def matrices(self, keys: Keys, sizes: Pairs) -> np.ndarray:
        sources, targets = self.corners(keys, sizes)
        equations = np.zeros((len(keys), 4, 2, 8))
        equations[:, :, 0, 0:2] = equations[:, :, 1, 3:5] = targets
        equations[:, :, 0, 2] = equations[:, :, 1, 5] = 1
        equations[..., 6:] = -sources[..., None] * targets[:, :, None]
        # Not `solve`, since corners can fall on one line.
        return (np.linalg.pinv(equations.reshape(-1, 8, 8)) @ sources.reshape(-1, 8, 1))[..., 0]


def _square(*entries: np.ndarray) -> np.ndarray:
    return np.stack(entries, axis=1).reshape(-1, 2, 2)
