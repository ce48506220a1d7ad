"""Train a segmenter with torchvision's preset, on masks in folders, VOC, ADE20K, Cityscapes or COCO.

python examples/train_segmentation.py PATH --model resnet18.a1_in1k --pretrained --data-backend dali-gpu
"""

import torch
from dense_training import data_options, parse_flags, train
from torchvision.transforms import v2

from lightning_fastload import FastloadError, SegmentationDataModule
from lightning_fastload.models.dense import Segmenter

FLOATS = [
    v2.ToImage(),
    v2.ToDtype(torch.float32, scale=True),
    v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
]


def main(argv=None):
    flags = parse_flags(argv, __doc__, size=480)
    base = flags.img_size * 13 // 12
    crop = [
        v2.RandomResize(base // 2, 2 * base),
        v2.RandomHorizontalFlip(),
        v2.RandomCrop(flags.img_size, pad_if_needed=True),
    ]
    data = SegmentationDataModule(
        flags.data_dir,
        recipe=v2.Compose([*crop, *FLOATS]),
        eval_recipe=v2.Compose([v2.Resize(base), *FLOATS]),
        eval_batch_size=1,  # A larger batch would be padded, which the network sees.
        **data_options(flags),
    )
    return train(Segmenter(data.num_classes, flags.model, flags.pretrained, lr=flags.lr), data, flags, "val_miou")


if __name__ == "__main__":
    try:
        main()
    except FastloadError as error:
        raise SystemExit(f"error: {error}") from None
