"""torchvision's presets for segmentation and detection, against a DataLoader that runs the same `Compose`, interleaved.

python benchmarks/dense.py COCO [--only segmentation ssd lsj]

COCO is a folder in COCO's layout, whose photos are repeated. Segmentation reads their masks from palette PNGs, as VOC
has them. Each preset is written for Pillow images and for decoded tensors. The faster DataLoader is the peer.
"""

import argparse
import contextlib
import io
import json
import tempfile
from functools import partial
from pathlib import Path

from dense_peers import CocoBoxes, PairedMasks, loader_of, preset
from harness import endless, interleave, print_figures, steady_rate
from PIL import Image

from lightning_fastload import DetectionDataModule, SegmentationDataModule
from lightning_fastload.runtime.host.limits import usable_cores

PEERS = {"DataLoader on Pillow": True, "DataLoader on tensors": False}


def write_set(coco, folder, count):
    """images/ and masks/ of links, and their objects.json."""
    for name in ("images", "masks", "painted"):
        (folder / name).mkdir()
    data = SegmentationDataModule(coco, recipe=preset("whole", True), num_workers=0, batch_size=1)
    files = [json.loads(path.read_text()) for path in sorted(coco.glob("annotations/instances_*.json"))]
    known = {image["file_name"]: (image, file["annotations"]) for file in files for image in file["images"]}
    photos = []
    for batch in (batch for loader in (data.train_dataloader(), data.val_dataloader()) for batch in loader):
        mask, path = Image.fromarray(batch.masks[0].byte().numpy()), Path(batch.paths[0])
        mask.putpalette(bytes(range(256)) * 3)
        mask.save(painted := folder / "painted" / f"{path.stem}.mask", "PNG")
        photos.append((path, painted, *known[path.name]))
    images, objects = [], []
    for number in range(count):
        path, painted, image, annotations = photos[number % len(photos)]
        (folder / "images" / f"{number}.jpg").symlink_to(path)
        (folder / "masks" / f"{number}.png").symlink_to(painted)
        images.append(image | {"id": number, "file_name": f"{number}.jpg"})
        objects += [each | {"image_id": number} for each in annotations if each["image_id"] == image["id"]]
    objects = [each | {"id": number} for number, each in enumerate(objects)]
    (folder / "objects.json").write_text(
        json.dumps({"images": images, "annotations": objects, "categories": files[0]["categories"]})
    )
    return data.classes


def loaders_of(name, folder, classes, batch_size, workers):
    options = {
        "recipe": preset(name, True),
        "backend": "cpu",
        "batch_size": batch_size,
        "num_workers": workers,
        "drop_last": True,
    }
    source = [folder / "images", folder / ("masks" if name == "segmentation" else "objects.json")]
    is_masks = name == "segmentation"
    data = (
        SegmentationDataModule(source, classes=classes, **options)
        if is_masks
        else DetectionDataModule(source, **options)
    )
    with contextlib.redirect_stdout(io.StringIO()):
        datasets = {
            peer: (PairedMasks if is_masks else CocoBoxes)(*source, preset(name, on_pillow), on_pillow)
            for peer, on_pillow in PEERS.items()
        }
    return {"cpu": data.train_dataloader()} | {
        peer: loader_of(each, batch_size, workers) for peer, each in datasets.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("coco", type=Path)
    parser.add_argument(
        "--only", nargs="+", default=["segmentation", "ssd", "lsj"], choices=["segmentation", "ssd", "lsj", "hflip"]
    )
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--workers", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.0, help="per contender and round")
    flags = parser.parse_args()
    timing = {"skip": 3 * flags.workers, "count": flags.workers, "seconds": flags.seconds}
    with tempfile.TemporaryDirectory() as scratch:
        classes = write_set(flags.coco.resolve(), Path(scratch), 2048 * flags.workers)
        for name in flags.only:
            loaders = loaders_of(name, Path(scratch), classes, flags.batch_size, flags.workers)
            runs = {
                peer: partial(steady_rate, endless(each), lambda batch: len(batch[0]), **timing)
                for peer, each in loaders.items()
            }
            print_figures(
                interleave(runs, flags.rounds), f"{name}, photos per second", [("cpu", peer) for peer in PEERS]
            )
            del loaders, runs


if __name__ == "__main__":
    main()
