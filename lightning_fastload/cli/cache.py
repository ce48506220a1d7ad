"""`fastload cache`: fill an image cache ahead of training, or clear it."""

import argparse
from typing import Any

from lightning_fastload.cache.folder import CacheFolder
from lightning_fastload.image.cache.options import FORMATS, ImageCache
from lightning_fastload.vision.timm_recipe import ImageRecipe


def main(command: str, arguments: list[str]) -> int:
    parser = _parser(command)
    flags = parser.parse_args(arguments)
    cache = ImageCache(flags.format, flags.dir, flags.short_side, flags.quality, flags.max_gb)
    if flags.clear == (flags.path is not None):
        parser.error("give either PATH or --clear")
    return _clear(CacheFolder(cache.folder)) if flags.clear else _fill(cache, flags)


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"fastload {command}",
        description=__doc__,
        epilog="Training finds the cache if its options are the same. Exits with 1 if a file is bad.",
    )
    parser.add_argument("path", metavar="PATH", nargs="?", help="a folder, a manifest or tar shards, local or by URL")
    parser.add_argument("--clear", action="store_true", help="remove the cache files that no run is using")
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
    given: dict[str, Any] = {name: getattr(flags, name) for name in ("interpolation", "crop_pct", "crop_mode")}
    given["size"] = flags.size and (flags.size[0] if len(flags.size) == 1 else tuple(flags.size))
    given = {name: value for name, value in given.items() if value is not None}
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
    _print_size(CacheFolder(cache.folder))
    return int(any(filling.bad for filling in fillings.values()))


def _clear(folder: CacheFolder) -> int:
    kept = [path for path in folder.contents() if not folder.remove_if_unused(path)]
    for path in kept:
        print(f"Kept {path.name}: it is in use, or not yours to remove")
    _print_size(folder)
    return 0


def _print_size(folder: CacheFolder) -> None:
    print(f"{folder.path} holds {sum(status.st_size for status in folder.contents().values()) / 1e6:,.1f} MB")
