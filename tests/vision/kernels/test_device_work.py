"""The shape of the work that a GPU would get, on fake CUDA tensors. Nothing here runs on one."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchvision.transforms import v2

from lightning_fastload import ImageRecipe
from lightning_fastload.core.keys import keys_at
from lightning_fastload.runtime.device.upload import Upload
from lightning_fastload.vision import finisher
from lightning_fastload.vision.geometry import as_table
from lightning_fastload.vision.recipes.views import read_views

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="fake tensors need a device that does not exist"),
    pytest.mark.filterwarnings("ignore:Accessing the data pointer"),
]

DEVICE = torch.device("cuda:1")
TIMM = ImageRecipe(
    train_interpolation="random", auto_augment="rand-m9-mstd0.5", re_prob=0.9, re_mode="pixel", mixup=0.8, cutmix=1.0
)


class DeviceWork(TorchDispatchMode):
    """Counts what launches or copies. Views and allocations do neither."""

    def __init__(self):
        super().__init__()
        self.counts, self.unpinned = Counter(), 0
        self._pinned = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        if name == "is_pinned":
            return False
        if name == "_pin_memory":
            self._pinned.append(args[0].clone())
            return self._pinned[-1]
        result = function(*args, **kwargs or {})
        given, made = ({each.device for each in tree_leaves(part) if torch.is_tensor(each)} for part in (args, result))
        assert given | made <= {DEVICE, torch.device("cpu")}
        if DEVICE in given and function.namespace == "aten":
            assert made == {DEVICE}, f"{name} reads back"
        if DEVICE in made and not (function.is_view or "empty" in name):
            self.counts[name if DEVICE in given or not given else "copy to the device"] += 1
            self.unpinned += bool(given) and DEVICE not in given and not any(args[0] is each for each in self._pinned)
        return result


def run_batches(recipe, sizes):
    """For each size, the work that follows decoding."""
    (steps,), works = read_views(recipe, training=True).steps, []
    with FakeTensorMode(allow_non_fake_inputs=True):
        each = finisher.Finisher(steps, 1000, DEVICE)
        for count in sizes:
            keys, shapes = keys_at(count, np.arange(count)), [(500 - row % 90, 375) for row in range(count)]
            images = [torch.empty((3, height, width), dtype=torch.uint8, device=DEVICE) for width, height in shapes]
            targets, draws = torch.empty(count, dtype=torch.int64, device=DEVICE), steps.draw(keys, count)
            with DeviceWork() as work:
                works.append(work)
                upload = Upload(DEVICE)
                crop = each.cropping(upload, images, as_table([cue.geometry for cue in steps.cues(keys, shapes)]))
                finish = each.finishing(upload, draws, steps.head, count)
                upload.send()
                pixels, targets = finish(crop()), each.targets(targets, draws)
            assert (pixels.device, targets.device, pixels.shape[2:]) == (DEVICE, DEVICE, steps.shape)
    return works


@pytest.mark.triton
def test_timms_full_recipe_takes_few_operations_at_any_batch_size(monkeypatch):
    from lightning_fastload.vision.kernels.triton import crop, finish, ops

    launched = []
    for kernel in (crop.crop, ops.apply_ops, finish.finish):
        monkeypatch.setattr(kernel, "run", lambda *_, name=kernel.fn.__name__, **__: launched.append(name))
    monkeypatch.setattr(finisher, "obstacle", lambda device: None)
    _, *works = run_batches(TIMM, [8, 256, 8, 1024])  # The first batch also sends the constants.
    assert launched == ["crop", "apply_ops", "finish"] * 4
    assert works[0].counts == works[1].counts == works[2].counts
    assert (works[0].counts["copy to the device"], works[0].unpinned) == (1, 0)
    copies_of_targets_and_ids = 2
    assert works[0].counts.total() + 3 + copies_of_targets_and_ids <= 12


def test_the_torch_kernels_stay_on_their_device_and_read_nothing_back(monkeypatch):
    monkeypatch.setenv("FASTLOAD_TRITON", "0")
    colours = [v2.RandomPhotometricDistort(p=1), v2.GaussianBlur(5), v2.RandomPerspective(p=1), v2.RandomErasing(1)]
    geometry = [v2.Pad(2, padding_mode="edge"), v2.RandomCrop(32, 2), v2.Resize(24), v2.Grayscale()]
    compose = v2.Compose([v2.RandomResizedCrop(32), *colours, v2.TrivialAugmentWide(), *geometry, v2.PILToTensor()])
    for recipe in (TIMM, compose):
        assert run_batches(recipe, [48])[0].counts.total() > 12
