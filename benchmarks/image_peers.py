"""Other loaders, set up as well as we know how. Each yields (float32 images, labels) from class folders."""

import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _loader(dataset, batch_size, workers):
    return DataLoader(dataset, batch_size, shuffle=True, num_workers=workers, persistent_workers=True, drop_last=True)


def torchvision_v1(folder, batch_size, workers):
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(MEAN, STD, inplace=True)])
    return _loader(ImageFolder(folder, transform), batch_size, workers)


def torchvision_v2(folder, batch_size, workers):
    """Tensors throughout, resized as uint8: what torchvision's own guide recommends for speed."""
    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
    transform = v2.Compose([*steps, v2.Normalize(MEAN, STD, inplace=True)])
    return _loader(ImageFolder(folder, transform, loader=_decode_rgb), batch_size, workers)


def _decode_rgb(path):
    return decode_image(path, ImageReadMode.RGB)


def timm_mobilenet(folder, batch_size, workers):
    """With timm's uint8 collation and prefetcher, which is its faster mode on a CPU too."""
    from timm.data import create_loader

    return create_loader(
        ImageFolder(folder),
        (3, 224, 224),
        batch_size,
        is_training=True,
        auto_augment="rand-m9-mstd0.5",
        interpolation="random",
        re_prob=0.2,
        re_mode="pixel",
        num_workers=workers,
        device=torch.device("cpu"),
    )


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
