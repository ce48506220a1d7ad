"""Other loaders, set up as well as we know how. Each yields (images, labels) from class folders."""

import importlib.util
import re

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_OPTIONAL = {"dali": "nvidia.dali"} | {name: name for name in ("ffcv", "turboloader", "spdl", "litdata")}


def is_installed(contender):
    library = re.split("[,-]", contender.lower())[0]
    module = _OPTIONAL.get(library, "torch")
    return all(importlib.util.find_spec(name) for name in (module.partition(".")[0], module))


def tuned_loader(dataset, batch_size, workers, **options):
    options |= {"shuffle": True, "num_workers": workers, "persistent_workers": True, "drop_last": True}
    return DataLoader(dataset, batch_size, **options)


def torchvision_v1(folder, batch_size, workers):
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(MEAN, STD, inplace=True)])
    return tuned_loader(ImageFolder(folder, transform), batch_size, workers)


def torchvision_v2(folder, batch_size, workers, **options):
    """Tensors throughout, resized as uint8: what torchvision's own guide recommends for speed."""
    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
    transform = v2.Compose([*steps, v2.Normalize(MEAN, STD, inplace=True)])
    return tuned_loader(ImageFolder(folder, transform, loader=decode_rgb), batch_size, workers, **options)


def decode_rgb(path):
    return decode_image(path, ImageReadMode.RGB)


def timm_plain(folder, batch_size, workers, **recipe):
    """With timm's uint8 collation and prefetcher, which is its faster mode on a CPU too."""
    from timm.data import create_loader

    options = {"is_training": True, "color_jitter": None, "num_workers": workers, "device": torch.device("cpu")}
    return create_loader(ImageFolder(folder), (3, 224, 224), batch_size, **options, **recipe)


def timm_mobilenet(folder, batch_size, workers):
    recipe = {"auto_augment": "rand-m9-mstd0.5", "interpolation": "random", "re_prob": 0.2, "re_mode": "pixel"}
    return timm_plain(folder, batch_size, workers, **recipe)


def dali_cpu(folder, batch_size, workers):
    """DALI's own reader and fused crop, handed to torch without a copy."""
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=batch_size, num_threads=workers, device_id=None, exec_dynamic=True)
    def pipeline():
        files, labels = fn.readers.file(file_root=folder, random_shuffle=True)
        images = fn.decoders.image_random_crop(files, random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3])
        images = fn.resize(images, size=[224, 224], interp_type=types.INTERP_LINEAR, antialias=True)
        mean, std = ([255 * value for value in values] for values in (MEAN, STD))
        return fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=fn.random.coin_flip()), labels

    running = pipeline()
    while True:
        yield [torch.from_dlpack(output.as_tensor()) for output in running.run()]


def ffcv_raw(folder, batch_size, workers, normalises=True):
    """From FFCV's own file of raw pixels, capped at the size of our raw cache. Its output is channels-last."""
    from ffcv import fields, loader, writer
    from ffcv import transforms as steps
    from ffcv.fields import decoders

    path = str(folder.parent / "raw.beton")
    layout = {"image": fields.RGBImageField(write_mode="raw"), "label": fields.IntField()}
    writer.DatasetWriter(path, layout, num_workers=workers).from_indexed_dataset(ImageFolder(folder, _cap_short_side))
    images = [decoders.RandomResizedCropRGBImageDecoder((224, 224)), steps.RandomHorizontalFlip()]
    if normalises:
        images.append(steps.NormalizeImage(255 * np.array(MEAN), 255 * np.array(STD), np.float32))
    pipelines = {
        "image": [*images, steps.ToTensor(), steps.ToTorchImage()],
        "label": [decoders.IntDecoder(), steps.ToTensor()],
    }
    return loader.Loader(path, batch_size, workers, os_cache=True, order=loader.OrderOption.RANDOM, pipelines=pipelines)


def _cap_short_side(image):
    return transforms.functional.resize(image, 256) if min(image.size) > 256 else image
