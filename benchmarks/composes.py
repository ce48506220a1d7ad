"""Published recipes as `recipe=`, against a DataLoader that runs the same `Compose` objects, interleaved.

python benchmarks/composes.py FOLDER [--only dino simclr]

Each recipe is written for Pillow images and for decoded tensors. The faster DataLoader of the two is the peer.
"""

import argparse
import statistics
import tempfile
from functools import partial

import image_set
import numpy as np
import torch
from harness import describe_machine, endless, interleave, steady_rate
from image_peers import MEAN, STD, decode_rgb, tuned_loader
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode, v2

from lightning_fastload import ImageDataModule, ImageRecipe
from lightning_fastload.runtime.host.limits import usable_cores

# Size, scale, probability of blur, probability of solarising.
DINO_VIEWS = [(224, (0.4, 1), 1.0, 0), (224, (0.4, 1), 0.1, 0.2), *[(96, (0.05, 0.4), 0.5, 0)] * 8]


def compose(steps, on_pillow, *last):
    floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    return v2.Compose([*steps, *[v2.PILToTensor()] * on_pillow, *floats, *last])


def contrastive_view(crop, jitter, kernel, blurs, solarises, on_pillow):
    colours = [v2.RandomApply([v2.ColorJitter(*jitter)], 0.8), v2.RandomGrayscale(0.2)]
    blur = [v2.RandomApply([v2.GaussianBlur(kernel)], blurs), *[v2.RandomSolarize(128, solarises)] * bool(solarises)]
    return compose([crop, v2.RandomHorizontalFlip(), *colours, *blur], on_pillow)


def dino(on_pillow):
    crop = partial(v2.RandomResizedCrop, interpolation=InterpolationMode.BICUBIC)
    return [
        contrastive_view(crop(size, scale), (0.4, 0.4, 0.2, 0.1), 9, blurs, solarises, on_pillow)
        for size, scale, blurs, solarises in DINO_VIEWS
    ]


def simclr(on_pillow):
    """The paper's kernel is 23 wide. One of 13 blurs alike, and spares the peer two thirds of that work."""
    return [contrastive_view(v2.RandomResizedCrop(224), (0.8, 0.8, 0.8, 0.2), 13, 0.5, 0, on_pillow)] * 2


def resnet(on_pillow):
    policy = v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR)
    return compose([v2.RandomResizedCrop(176), v2.RandomHorizontalFlip(), policy], on_pillow, v2.RandomErasing(0.1))


def crop_and_flip(on_pillow):
    return compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()], on_pillow)


def views_of(recipes, image):
    return [recipe(image) for recipe in recipes]


def torchvision_loader(make, on_pillow, folder, batch_size, workers):
    recipe = make(on_pillow)
    transform = partial(views_of, recipe) if isinstance(recipe, list) else recipe
    return tuned_loader(
        ImageFolder(folder, transform, **{} if on_pillow else {"loader": decode_rgb}), batch_size, workers
    )


def albumentations_dino(folder, batch_size, workers):
    """With OpenCV's decoder. Its resize is not antialiased, which is less work than ours."""
    import albumentations as A
    import cv2
    from albumentations.pytorch import ToTensorV2

    def view(size, scale, blurs, solarises):
        crop = [A.RandomResizedCrop((size, size), scale, interpolation=cv2.INTER_CUBIC), A.HorizontalFlip()]
        colours = [A.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), A.ToGray(p=0.2)]
        blur = [A.GaussianBlur((9, 9), (0.1, 2.0), p=blurs), *[A.Solarize(p=solarises)] * bool(solarises)]
        pipeline = A.Compose([*crop, *colours, *blur, A.Normalize(MEAN, STD), ToTensorV2()])
        return lambda image: pipeline(image=image)["image"]

    def read(path):
        return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB)

    cv2.setNumThreads(0)
    views = [view(*each) for each in DINO_VIEWS]
    return tuned_loader(ImageFolder(folder, partial(views_of, views), loader=read), batch_size, workers)


def ours(recipe, folder, batch_size, workers, backend="cpu"):
    options = {"backend": backend, "batch_size": batch_size, "num_workers": workers, "drop_last": True}
    return ImageDataModule(folder, recipe=recipe, **options).train_dataloader()


def contenders(make):
    return {
        "cpu": partial(ours, make(True)),
        "DataLoader on Pillow": partial(torchvision_loader, make, True),
        "DataLoader on tensors": partial(torchvision_loader, make, False),
    }


SUITES = {
    "dino": contenders(dino) | {"Albumentations": albumentations_dino},
    "simclr": contenders(simclr),
    "resnet": contenders(resnet),
    "crop": {"cpu": partial(ours, crop_and_flip(True)), "ImageRecipe": partial(ours, ImageRecipe())},
    "dali": {name: partial(ours, dino(True), backend=name) for name in ("dali-cpu", "cpu")},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    image_set.add_arguments(parser)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--workers", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.0, help="per contender and round")
    flags = parser.parse_args()
    timing = {"skip": 3 * flags.workers, "count": flags.workers, "seconds": flags.seconds}
    with tempfile.TemporaryDirectory() as scratch:
        folder = image_set.link_benchmark_set(flags, scratch, 3072 * flags.workers)
        print(f"{describe_machine()}; photos per second, median (lowest to highest), and the first one's ratio to it")
        for suite in flags.only:
            loaders = {
                name: endless(make(folder, flags.batch_size, flags.workers)) for name, make in SUITES[suite].items()
            }
            runs = {
                name: partial(steady_rate, each, lambda batch: len(batch[1]), **timing)
                for name, each in loaders.items()
            }
            figures = interleave(runs, flags.rounds)
            del loaders, runs
            first = statistics.median(next(iter(figures.values())))
            for name, values in figures.items():
                median, spread = statistics.median(values), f"({min(values):,.0f} to {max(values):,.0f})"
                print(f"  {suite:7}{name:22}{median:7,.0f} {spread:18}{first / median:5.2f}", flush=True)


if __name__ == "__main__":
    main()
