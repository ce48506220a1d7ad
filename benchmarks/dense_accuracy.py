"""Whether models learn as well from our batches as from a plain DataLoader's.

python benchmarks/dense_accuracy.py detection BCCD     # fine-tunes from timm's resnet18.a1_in1k, which is downloaded
python benchmarks/dense_accuracy.py segmentation       # on generated shapes

Both sides have the same model, first weights, Compose and schedule, and are evaluated on the same batches.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import lightning as L
import torch
from dense_peers import MEAN, STD, PairedMasks, loader_of, preset
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

from lightning_fastload import DetectionDataModule, SegmentationDataModule
from lightning_fastload.models.dense import Detector, Segmenter
from lightning_fastload.models.dense_data import write_scenes


class VocBoxes(datasets.VOCDetection):
    def __init__(self, folder, scratch, classes, recipe):
        (scratch / "VOCdevkit").mkdir(exist_ok=True)
        if not (link := scratch / "VOCdevkit" / "VOC2012").exists():
            link.symlink_to(folder.resolve())
        super().__init__(scratch)
        self.classes, self.recipe = classes, recipe

    def __getitem__(self, index):
        image, tree = super().__getitem__(index)
        objects, edges = tree["annotation"]["object"], ("xmin", "ymin", "xmax", "ymax")
        boxes = torch.tensor([[float(each["bndbox"][edge]) for edge in edges] for each in objects]) - torch.tensor(
            [1, 1, 0, 0]
        )
        boxes = tv_tensors.BoundingBoxes(boxes.clamp(min=0), format="XYXY", canvas_size=image.size[::-1])
        image, target = self.recipe(
            image, {"boxes": boxes, "labels": torch.tensor([self.classes.index(each["name"]) for each in objects])}
        )
        return image, target | {"iscrowd": torch.zeros_like(target["labels"])}


def detection(flags, scratch, seed):
    data = DetectionDataModule(
        flags.folder, recipe=preset("ssd", True), batch_size=4, drop_last=True, num_workers=0, seed=seed
    )
    plain = loader_of(VocBoxes(flags.folder, scratch, data.classes, preset("ssd", True)), 4, 0)
    return (
        data,
        plain,
        lambda: Detector(data.num_classes, "resnet18.a1_in1k", True, short_side=flags.size, proposals=64),
        "val_map_50",
    )


def segmentation(flags, scratch, seed):
    folder, recipe = (
        write_scenes(scratch / str(seed), train=256, val=64),
        preset("segmentation", True, base=100, crop=96),
    )
    evaluation = v2.Compose(
        [v2.Resize(100), v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    )
    options = {"batch_size": 16, "eval_batch_size": 1, "drop_last": True, "num_workers": 0, "seed": seed}
    data = SegmentationDataModule(folder, recipe=recipe, eval_recipe=evaluation, **options)
    plain = loader_of(PairedMasks(folder / "images" / "train", folder / "masks" / "train", recipe, True), 16, 0)
    return data, plain, lambda: Segmenter(data.num_classes, "test_resnet", channels=32, lr=5e-3), "val_miou"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["detection", "segmentation"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--epochs", type=int, help="default: 3 for detection, 20 for segmentation")
    parser.add_argument("--size", type=int, default=192, help="the detector's short side")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", nargs="+", default=["cpu", "DataLoader"], choices=["cpu", "DataLoader"])
    flags = parser.parse_args()
    epochs, scores = flags.epochs or (3 if flags.job == "detection" else 20), {name: [] for name in flags.only}
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    with tempfile.TemporaryDirectory() as scratch:
        for seed in flags.seeds:
            data, plain, make_model, score = globals()[flags.job](flags, Path(scratch), seed)
            for name in flags.only:
                L.seed_everything(seed, verbose=False)
                model, trainer = make_model(), L.Trainer(max_epochs=epochs, devices=1, **quiet)
                trainer.fit(model, data.train_dataloader() if name == "cpu" else plain)
                (found,) = trainer.validate(model, data.val_dataloader(), verbose=False)
                scores[name].append(found[score])
                print(
                    f"seed {seed}, {name}: " + ", ".join(f"{key} {value:.3f}" for key, value in found.items()),
                    flush=True,
                )
    for name, values in scores.items():
        print(f"{name}: mean {score} {statistics.mean(values):.3f}")


if __name__ == "__main__":
    main()
