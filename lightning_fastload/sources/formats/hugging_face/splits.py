"""The splits and configurations in the names of a Hugging Face dataset's files."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable

from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.splits import any_split_named, split_named
from lightning_fastload.sources.manifest import Manifest
from lightning_fastload.sources.storage import shared_folder

_SPELLINGS = {"dev": "val", "eval": "test", "evaluation": "test"}
_NUMBERED = re.compile(r"(.+)-[0-9]{5}-of-([0-9]{5})[^/]*")
_DEFAULT_FOLDERS = ("", "data", "default")


def hub_split(name: str, others: list[str]) -> str | None:
    """Our name for one of a dataset's splits. `others` are the names of all."""
    if (split := any_split_named(name)) or (split := _SPELLINGS.get(name.lower())) is None:
        return split
    return f"{split}_{name}" if split in map(split_named, others) else split


def by_split_names(paths: list[str], wanted: str | None) -> dict[str, list[str]]:
    """The files of each split. `wanted` is the split that the user passed them as."""
    shared = shared_folder(paths)
    configurations: dict[str, dict[str, list[str]]] = {}
    for path in paths:
        folder, name = _describe(path[len(shared) :])
        configurations.setdefault(folder, {}).setdefault(name, []).append(path)
    groups = _one_configuration(configurations, shared)
    if len(groups) == 1:
        return {wanted or hub_split(next(iter(groups)), []) or "train": next(iter(groups.values()))}
    found: dict[str, list[str]] = {}
    for name, group in groups.items():
        if (split := hub_split(name, list(groups))) is None or split in found:
            if wanted is None:
                message = f"{group[0]} is of no split that we know, and is left out. A mapping can give it one."
                warnings.warn(message, FastloadWarning, stacklevel=2)
        else:
            found[split] = group
    if not found:
        raise DataError(f"{shared} has the splits {list(groups)}. Pass a mapping from our splits to their files.")
    return {wanted: found[wanted]} if wanted in found else found


def check_one_division(options: Manifest, splits: Collection[str]) -> None:
    """A column can divide the rows only where the dataset has no splits of its own."""
    if options.chooses_splits and len(splits) > 1:
        raise ConfigError(
            f"split_column and fold divide one table, but this dataset has the splits {', '.join(splits)}. Give the "
            "Manifest only the one that is to be divided."
        )


def warn_of_missing_files(root: str, paths: Iterable[str]) -> None:
    """Names such as train-00002-of-00005 show a download that broke off."""
    counts = Counter(match.groups() for match in map(_NUMBERED.fullmatch, paths) if match)
    for (stem, total), count in counts.items():
        if count < int(total):
            message = f"{root} has only {count:,} of the {int(total):,} files {stem.rpartition('/')[2]}-*-of-{total}."
            warnings.warn(f"{message} If that is meant, pass them as a pattern.", FastloadWarning, stacklevel=2)


def _describe(path: str) -> tuple[str, str]:
    """The configuration's folder, and the split's name or ""."""
    *folders, file = path.split("/")
    named = [at for at, folder in enumerate(folders) if hub_split(folder.removeprefix("partial-"), [])]
    if named:
        return "/".join(folders[: named[-1]]), folders[named[-1]].removeprefix("partial-")
    name = numbered[1] if (numbered := _NUMBERED.fullmatch(file)) else ""
    if name and (hub_split(name, []) or not _split_word(name) or name.lower().startswith("train")):
        return "/".join(folders), name
    # Folders such as year=2024 only partition one table.
    return "/".join(folder for folder in folders if "=" not in folder), _split_word(file)


def _split_word(name: str) -> str:
    return next((word.lower() for word in re.findall("[A-Za-z]+", name) if hub_split(word, [])), "")


def _one_configuration(configurations: dict[str, dict[str, list[str]]], root: str) -> dict[str, list[str]]:
    if len(configurations) == 1:
        return next(iter(configurations.values()))
    default = [name for name in configurations if name in _DEFAULT_FOLDERS]
    others = [name for name in configurations if name not in default]
    if len(default) != 1:
        raise DataError(f"{root} has several configurations: {list(configurations)[:20]}. Pass the folder of one.")
    message = f"{root} has further configurations, which are left out: {others[:20]}. Pass a folder to read one."
    warnings.warn(message, FastloadWarning, stacklevel=2)
    return configurations[default[0]]
