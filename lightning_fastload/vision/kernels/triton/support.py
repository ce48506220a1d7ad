"""Whether the kernels can run."""

import os
import shutil
import warnings
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch

from lightning_fastload.core.errors import FastloadWarning
from lightning_fastload.runtime.device.streams import current_stream, on_stream
from lightning_fastload.runtime.device.upload import Upload
from lightning_fastload.vision.geometry import Geometry, as_table
from lightning_fastload.vision.kernels.triton.ending import ending_of
from lightning_fastload.vision.steps.conversions import ChannelsFirst, Normalise
from lightning_fastload.vision.steps.geometric import CentreCrop
from lightning_fastload.vision.steps.ops import Op, make_ops
from lightning_fastload.vision.steps.sequence import Steps

DEVICE_TYPES = ("cuda",)


def obstacle(device: torch.device) -> str | None:
    """Why the torch kernels must do the work there. The first call for a GPU compiles and tries ours."""
    if device.type not in DEVICE_TYPES:
        return "Triton is for CUDA"
    if os.environ.get("FASTLOAD_TRITON") == "0":
        return "FASTLOAD_TRITON is 0"
    if find_spec("triton") is None:
        return "Triton is not installed"
    if not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        return "Triton needs a C compiler, and there is none"
    return None if device.type == "cuda" and not torch.cuda.is_available() else _trial(device)


@cache
def _trial(device: torch.device) -> str | None:
    try:
        with on_stream(current_stream(device)):
            reason = None if _inverts(device) else "Triton's kernels give wrong pixels here"
    except Exception as error:  # Its compiler, the C compiler and the driver each raise their own.
        reason = f"Triton fails here: {type(error).__name__}: {str(error).strip()[-300:]}"
    if reason is not None:
        warnings.warn(f"{reason}. The torch kernels run instead, which is slower.", FastloadWarning, stacklevel=2)
    return reason


def _inverts(device: torch.device) -> bool:
    from lightning_fastload.vision.kernels.triton import steps as launches

    steps = Steps.of([CentreCrop((16, 16)), Normalise((0.0,) * 3, (1 / 255,) * 3), ChannelsFirst()])
    image, upload = torch.arange(768).view(3, 16, 16).to(torch.uint8), Upload(device)
    sent, ending = image.to(device), ending_of(steps)
    assert ending is not None
    crop = launches.cropping(upload, [sent], as_table([Geometry.whole((16, 16))]), None)
    invert = launches.applying(upload, make_ops(np.array([[Op.INVERT]])))
    finish = launches.Finishing(ending, steps, device).prepared(upload, [], 1)
    upload.send()
    return torch.equal(finish(invert(crop()))[0].cpu().round().to(torch.uint8), 255 - image)
