"""Train a Faster R-CNN with torchvision's "ssd" preset, on a dataset in the layout of COCO, YOLO or VOC.

python examples/train_detection.py PATH --model resnet18.a1_in1k --pretrained --data-backend dali-gpu
"""

import torch
from dense_training import data_options, parse_flags, train
from torchvision import tv_tensors
from torchvision.transforms import v2

from lightning_fastload import DetectionDataModule, FastloadError
from lightning_fastload.models.dense import Detector

SSD = v2.Compose(
    [
        v2.ToImage(),
        v2.RandomPhotometricDistort(),
        v2.RandomZoomOut(fill={tv_tensors.Image: (123, 117, 104), "others": 0}),
        v2.RandomIoUCrop(),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.SanitizeBoundingBoxes(),
    ]
)


def main(argv=None):
    flags = parse_flags(argv, __doc__, size=320)
    data = DetectionDataModule(flags.data_dir, recipe=SSD, **data_options(flags))
    model = Detector(data.num_classes, flags.model, flags.pretrained, short_side=flags.img_size, lr=flags.lr)
    return train(model, data, flags, "val_map")


if __name__ == "__main__":
    try:
        main()
    except FastloadError as error:
        raise SystemExit(f"error: {error}") from None
