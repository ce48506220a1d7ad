"""`fastload cache`: list the caches, clear them, or fill an image cache ahead of training."""

import argparse
import sys
from typing import Any

from lightning_fastload.cache.folder import CacheFolder
from lightning_fastload.cache.rules import EVERY_CACHE, IMAGES
from lightning_fastload.image.cache.options import FORMATS, ImageCache
from lightning_fastload.vision.recipes.image_recipe import ImageRecipe

_OF_RECIPE = ("size", "interpolation", "crop_pct", "crop_mode")
_FOR_FILLING = ("workers", "val_split", "format", "short_side", "quality", "from_timm", *_OF_RECIPE)


def main(command: str, arguments: list[str]) -> int:
    parser = _parser(command)
    flags = parser.parse_args(arguments)
    cache = ImageCache(flags.format, flags.dir, flags.short_side, flags.quality, flags.max_gb)
    if flags.clear and flags.path is not None:
        parser.error("give either PATH or --clear")
    if flags.path is None and (
        idle := [name for name in _FOR_FILLING if vars(flags)[name] != parser.get_default(name)]
    ):
        print(f"--{idle[0].replace('_', '-')} has no effect without PATH.", file=sys.stderr)
    images = CacheFolder(cache.folder, None if cache.max_gb is None else round(cache.max_gb * 1e9))
    folders = [images if rules is IMAGES else CacheFolder.of(rules) for rules in EVERY_CACHE]
    if flags.clear and flags.dir is not None:
        folders = [images]
    status = 0 if flags.path is None else _fill(cache, flags)
    for folder in folders:
        for name in folder.clear() if flags.clear else ():
            print(f"Kept {name}: it is in use, or not yours to remove")
        print(_summary(folder))
    return status


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"fastload {command}",
        description=__doc__,
        epilog="Without PATH it only lists. Training finds a filled cache if its options are the same. Exits with 1 if "
        "a file is bad.",
    )
    parser.add_argument("path", metavar="PATH", nargs="?", help="a folder, a manifest or tar shards, local or by URL")
    parser.add_argument(
        "--clear", action="store_true", help="remove all that no run is using; with --dir, only from that image cache"
    )
    parser.add_argument("-j", "--workers", type=int, help="default: one per core")
    parser.add_argument("--val-split", type=float, help="as given to ImageDataModule")
    cache = parser.add_argument_group("as given to ImageCache")
    cache.add_argument("--format", choices=FORMATS, default="tiled")
    cache.add_argument("--dir")
    cache.add_argument("--short-side", type=int, default=ImageCache.short_side)
    cache.add_argument("--quality", type=int, default=ImageCache.quality)
    cache.add_argument("--max-gb", type=float)
    recipe = parser.add_argument_group("as given to ImageRecipe, for the evaluation crops")
    recipe.add_argument("--from-timm", metavar="MODEL")
    recipe.add_argument("--size", type=int, nargs="+", metavar="PIXELS")
    recipe.add_argument("--interpolation")
    recipe.add_argument("--crop-pct", type=float)
    recipe.add_argument("--crop-mode")
    return parser


def _recipe(flags: argparse.Namespace) -> ImageRecipe:
    given: dict[str, Any] = {name: value for name in _OF_RECIPE if (value := vars(flags)[name]) is not None}
    if flags.size is not None:
        given["size"] = flags.size[0] if len(flags.size) == 1 else tuple(flags.size)
    return ImageRecipe.from_timm(flags.from_timm, **given) if flags.from_timm else ImageRecipe(**given)


def _fill(cache: ImageCache, flags: argparse.Namespace) -> int:
    from lightning_fastload.image.datamodule import ImageDataModule

    workers = "auto" if flags.workers is None else flags.workers
    data = ImageDataModule(
        flags.path, recipe=_recipe(flags), val_split=flags.val_split, cache=cache, num_workers=workers
    )
    fillings = data.fill_cache()
    for split, filling in fillings.items():
        print(f"{split}: {filling.cached:,} of {filling.samples:,} images are cached")
        for line in (*filling.bad, *filter(None, [filling.warning])):
            print(f"  {line}")
    return int(any(filling.bad for filling in fillings.values()))


def _summary(folder: CacheFolder) -> str:
    sizes = [entry.nbytes for entry in folder.entries().values() if entry.nbytes]
    count = "1 entry" if len(sizes) == 1 else f"{len(sizes):,} entries"
    budget = "" if folder.max_bytes is None else f", budget {folder.max_bytes / 1e9:.3g} GB"
    return f"{folder.path} holds {sum(sizes) / 1e6:,.1f} MB of {folder.rules.name} ({count}{budget})"
