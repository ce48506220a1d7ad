"""torchvision's own transforms, made to run with the draws that our steps have made."""

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from lightning_fastload import ImageDataModule
from lightning_fastload.vision.recipes.forms import CONVERSIONS
from lightning_fastload.vision.recipes.objects import leaves
from lightning_fastload.vision.steps.conversions import Cast, ChannelsFirst, Normalise, OneChannel
from lightning_fastload.vision.steps.ops import Op
from tests.support.trainers import device_for

POLICY_NAMES = {
    Op.AUTOCONTRAST: "AutoContrast",
    Op.SATURATION: "Color",
    Op.SHEAR_X: "ShearX",
    Op.SHEAR_Y: "ShearY",
    Op.SHIFT_X: "TranslateX",
    Op.SHIFT_Y: "TranslateY",
}
JITTERED = {Op.BRIGHTNESS: "brightness", Op.CONTRAST: "contrast", Op.SATURATION: "saturation", Op.HUE: "hue"}


def as_policy_op(op):
    """The name and the magnitude under which torchvision's policies know one of our ops."""
    code, amount = Op(op["code"]), float(op["amount"])
    if code in (*JITTERED, Op.SHARPNESS):
        amount -= 1
    magnitude = {Op.SOLARIZE: (amount + 1e-4) / 255, Op.SHIFT_X: -amount, Op.SHIFT_Y: -amount}.get(code, amount)
    return POLICY_NAMES.get(code, code.name.title()) if code else "Identity", min(
        magnitude, 1
    ) if code == 6 else magnitude


def parameters(transform, part, keys, sizes):
    """For each sample what v2's `make_params` would return, or None where the transform does nothing."""
    name = type(transform).__name__
    if name in ("RandomHorizontalFlip", "RandomVerticalFlip"):
        return [{} if flipped.any() else None for flipped in part.moves(keys, sizes)[0].flipped]
    if name in ("RandomResizedCrop", "RandomCrop"):
        corners, extents = part.moves(keys, sizes)[0]
        fixed = {}
        if name == "RandomCrop":  # Its padding is not random.
            fixed = transform.make_params([Image.new("1", sizes[0].tolist())])
            corners = corners + fixed["padding"][:2]
        names = "left", "top", "width", "height"
        return [fixed | dict(zip(names, box, strict=True)) for box in np.hstack([corners, extents]).tolist()]
    if name in ("RandomResize", "ScaleJitter", "RandomShortestSize"):
        resized = part.moves(keys, sizes)[0].size.tolist()
        return [{"size": [min(size)] if name == "RandomResize" else size[::-1]} for size in resized]
    if name == "RandomZoomOut":
        corners, canvas = part.moves(keys, sizes)[0]
        return [{"padding": padding} for padding in np.hstack([-corners, canvas + corners - sizes]).tolist()]
    if name in ("RandomRotation", "RandomAffine"):
        drawn = zip(*(each.tolist() for each in part.parameters(keys, sizes)), strict=True)
        if name == "RandomRotation":
            return [{"angle": -angle} for angle, *_ in drawn]
        return [{"angle": a, "translate": shift, "scale": scale, "shear": shear} for a, shift, scale, *shear in drawn]
    if name == "RandomPerspective":
        pairs = zip(*(each.tolist() for each in part.corners(keys, sizes)), strict=True)
        return [{"coefficients": v1.functional._get_perspective_coeffs(*pair)} for pair in pairs]
    if name == "RandomErasing":
        drawn, value = [None] * len(keys), torch.tensor(transform.value)[:, None, None]
        for row, corner, extent, _ in zip(*part.boxes.draw(keys, sizes, np.ones(len(keys), bool))[0], strict=True):
            drawn[row] = dict(zip("ijhw", [*corner.tolist(), *extent.tolist()], strict=True), v=value)
        return drawn
    if name == "GaussianBlur":
        return [{"sigma": [sigma] * 2} for sigma in part.ops(keys, sizes)["amount"][:, 0].tolist()]
    if name in ("ColorJitter", "RandomPhotometricDistort"):
        return [_jitter_parameters(name, ops) for ops in part.ops(keys, sizes)]
    if name == "RandomGrayscale":
        return [{"num_input_channels": 3}] * len(keys)
    return [{}] * len(keys)


def _jitter_parameters(name, ops):
    codes, amounts = ops["code"].tolist(), ops["amount"].tolist()
    drawn = {f"{word}_factor": amounts[codes.index(op)] if op in codes else None for op, word in JITTERED.items()}
    if name == "ColorJitter":
        return drawn | {"fn_idx": [list(JITTERED).index(code) for code in codes if code]}
    permutation = ops["colour"][-1].tolist() if codes[-1] else None
    return drawn | {"contrast_before": codes[1] == Op.CONTRAST, "channel_permutation": permutation}


def replayed(compose, steps, key, image):
    """What a v2 `Compose` makes of a Pillow image or a tensor."""
    parts = (part for part in steps.parts if not isinstance(part, Normalise | Cast | ChannelsFirst | OneChannel))
    for transform in leaves(compose):
        if type(transform).__name__ in CONVERSIONS:
            image = transform(image)
            continue
        part = next(parts)
        keys, sizes = np.array([key ^ steps.salt ^ part.salt], np.uint64), np.array([functional.get_size(image)[::-1]])
        if not part.applies(keys)[0]:
            continue
        if isinstance(transform, v2._auto_augment._AutoAugmentBase):
            for op in part.ops(keys, sizes)[0]:
                options = transform.interpolation, transform._fill
                image = transform._apply_image_or_video_transform(image, *as_policy_op(op), *options)
        elif (drawn := parameters(transform, part, keys, sizes)[0]) is not None:
            image = transform.transform(image, drawn)
    return functional.pil_to_tensor(image) if isinstance(image, Image.Image) else image.as_subclass(torch.Tensor)


def first_batch(source, recipe, backend="cpu", **options):
    """The batch, each of its samples' keys, and each view's steps."""
    options = {"batch_size": 64, "num_workers": 0, "seed": 3} | device_for(backend) | options
    data = ImageDataModule({"train": source}, recipe=recipe, backend=backend, **options)
    try:
        loader = data.train_dataloader()
        return next(iter(loader)), next(loader.plan.batches(0)).keys.tolist(), loader.dataset.views
    finally:
        data.teardown()


def expected(compose, steps, keys, paths):
    images = (Image.open(path).convert("RGB") for path in paths)
    return torch.stack([replayed(compose, steps, key, image) for key, image in zip(keys, images, strict=True)])


def level_errors(ours, theirs, steps):
    """Each image's mean difference in grey levels."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    std = next((part.std for part in steps.parts if isinstance(part, Normalise)), [1 / 255] * 3)
    levels = 255 * torch.tensor(std)[: ours.shape[1], None, None]
    return ((ours.cpu().float() - theirs.float()).abs() * levels).mean(dim=(1, 2, 3))
