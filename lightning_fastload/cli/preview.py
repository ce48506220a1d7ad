"""`fastload preview`: a PNG of augmented samples, with their views and labels."""

import argparse
from itertools import chain, islice
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser
from lightning.pytorch import LightningDataModule

from lightning_fastload.cli.configs import plain_errors
from lightning_fastload.core.checks import check_int, check_number
from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.splits import any_split_named
from lightning_fastload.tables.text import as_utf8
from lightning_fastload.tuning.detect import detect_data
from lightning_fastload.vision.datamodule import VisionDataModule
from lightning_fastload.vision.preview import sheet_of

_MOST_SAMPLES = 256
_YAML_SUFFIXES = (".yaml", ".yml")


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog=f"fastload {command}",
        usage="%(prog)s (--config CONFIG | PATH) [options]",
        description="Write a PNG of samples as the model gets them, and list the recipe's steps.",
        epilog="--data.NAME=VALUE sets the DataModule's arguments. Of a config, only `data` and the seed are read.",
        allow_abbrev=False,
    )
    parser.add_argument("-c", "--config", action="append", default=[], help="a LightningCLI config")
    parser.add_argument("-o", "--output", type=Path, default=Path("preview.png"), help="default: %(default)s")
    parser.add_argument("-n", "--samples", type=int, default=12, help="default: %(default)s")
    parser.add_argument("--split", help="default: train, or the one that there is")
    flags, rest = parser.parse_known_args(arguments)
    path = rest.pop(0) if rest and not rest[0].startswith("-") else None
    if path is not None and path.lower().endswith(_YAML_SUFFIXES) and "data" in _read(path):
        flags.config, path = [path, *flags.config], None
    if path is None and not flags.config:
        parser.error("give --config CONFIG, or the PATH of some data")
    check_number("--samples", check_int("--samples", flags.samples, 1), 1, _MOST_SAMPLES)
    data = _data_module(flags.config, path, rest)
    if not isinstance(data, VisionDataModule):
        raise ConfigError(f"There are no pictures to show of a {type(data).__name__}.")
    print(data.describe())
    cards = _cards(data, flags.split, flags.samples)
    try:
        sheet_of(cards).save(flags.output.expanduser(), "PNG")
    except OSError as error:
        raise ConfigError(f"Cannot write {flags.output}: {error.strerror}.") from error
    print(f"Wrote {flags.output}, with {len(cards)} samples.")
    return 0


def _read(path: str) -> dict[str, Any]:
    try:
        config = yaml.safe_load(as_utf8(Path(path).expanduser().read_bytes(), path))
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"Cannot read the config {path}: {error}") from error
    return config if isinstance(config, dict) else {}


def _section(given: Any, config: str) -> Any:
    """As for `fastload fit`, a section may be the name of a file beside its config."""
    is_file = isinstance(given, str) and given.lower().endswith(_YAML_SUFFIXES)
    return _read(str(Path(config).parent / given)) if is_file else given


def _data_module(paths: list[str], source: str | None, overrides: list[str]) -> Any:
    parser = ArgumentParser(prog="fastload preview")
    parser.add_subclass_arguments(LightningDataModule, "data", fail_untyped=False)
    configs = list(map(_read, paths))
    sections = [
        _section(config["data"], path) for path, config in zip(paths, configs, strict=True) if config.get("data")
    ]
    if paths and not sections:
        raise ConfigError(f"{' and '.join(paths)}: there is no `data` section.")
    if source is not None and sections:
        overrides = [f"--data.source={source}", *overrides]
    elif source is not None:
        sections = [dict(zip(("class_path", "init_args"), detect_data(source), strict=True))]
    with plain_errors():
        parsed = parser.parse_args([*(f"--data={yaml.safe_dump(each)}" for each in sections), *overrides])
        data = parser.instantiate(parsed).data
    seeds = [seed for config in configs if type(seed := config.get("seed_everything")) is int]
    if seeds and getattr(data, "seed", 0) is None:
        data.seed = seeds[-1]
    return data


def _cards(data: VisionDataModule, split: str | None, count: int) -> list[Any]:
    split = data.splits[0] if split is None else any_split_named(split) or split
    # Every backend gives the same samples, and this one runs anywhere.
    data.backend, data.device, data.num_workers, data.drop_last = "cpu", None, 0, False
    data.batch_size = data.eval_batch_size = count
    try:
        return list(islice(chain.from_iterable(data.cards(split, batch) for batch in data._loader(split)), count))
    finally:
        data.teardown()
