"""torchvision's presets for segmentation and detection, and well-set DataLoaders that run them."""

import torch
from image_peers import MEAN, STD, decode_rgb
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

GREY = {tv_tensors.Image: (123, 117, 104), Image.Image: (123, 117, 104), "others": 0}


def preset(name, on_pillow, base=520, crop=480):
    """The references' own classes for padding are written as RandomCrop(pad_if_needed=True)."""
    padding = {tv_tensors.Mask: 255, "others": 0} if name == "segmentation" else GREY
    steps = {
        "segmentation": [
            v2.RandomResize(base // 2, 2 * base),
            v2.RandomHorizontalFlip(),
            v2.RandomCrop(crop, pad_if_needed=True, fill=padding),
        ],
        "ssd": [
            v2.RandomPhotometricDistort(),
            v2.RandomZoomOut(fill=GREY),
            v2.RandomIoUCrop(),
            v2.RandomHorizontalFlip(),
        ],
        "lsj": [
            v2.ScaleJitter((1024, 1024)),
            v2.RandomCrop(1024, pad_if_needed=True, fill=padding),
            v2.RandomHorizontalFlip(),
        ],
        "hflip": [v2.RandomHorizontalFlip()],
        "whole": [],
    }[name]
    floats = v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}, scale=True)
    last = v2.Normalize(MEAN, STD, inplace=True) if name == "segmentation" else v2.SanitizeBoundingBoxes()
    geometry = [*steps, v2.ToImage()] if on_pillow else [v2.ToImage(), *steps]
    return v2.Compose([*geometry, floats, last, v2.ToPureTensor()])


def read_image(path, on_pillow):
    return Image.open(path).convert("RGB") if on_pillow else decode_rgb(str(path))


class PairedMasks(Dataset):
    def __init__(self, images, masks, recipe, on_pillow):
        self.images, self.masks = (sorted(map(str, folder.iterdir())) for folder in (images, masks))
        self.recipe, self.on_pillow = recipe, on_pillow

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image, mask = self.recipe(
            read_image(self.images[index], self.on_pillow), tv_tensors.Mask(Image.open(self.masks[index]))
        )
        return image, mask[0]


class CocoBoxes(datasets.CocoDetection):
    def __init__(self, images, annotations, recipe, on_pillow):
        super().__init__(images, annotations)
        self.recipe, self.on_pillow = recipe, on_pillow

    def __getitem__(self, index):
        entry, objects = self.coco.imgs[self.ids[index]], self._load_target(self.ids[index])
        boxes = torch.tensor([each["bbox"] for each in objects]).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        target = {
            "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(entry["height"], entry["width"])),
            "labels": torch.tensor([each["category_id"] for each in objects], dtype=torch.int64),
        }
        return self.recipe(read_image(self.root / entry["file_name"], self.on_pillow), target)


def as_lists(samples):
    return tuple(map(list, zip(*samples, strict=True)))


def loader_of(dataset, batch_size, workers, **options):
    """Images of several sizes stay a list."""
    collate = None if isinstance(dataset, PairedMasks) else as_lists
    options = {"shuffle": True, "drop_last": True, "collate_fn": collate} | options
    return DataLoader(dataset, batch_size, num_workers=workers, persistent_workers=workers > 0, **options)
