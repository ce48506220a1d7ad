"""Tar shards in WebDataset's layout."""

import json
import re
import warnings
from dataclasses import replace

import numpy as np

from lightning_fastload.cache.indexes import Entry
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.log import log
from lightning_fastload.core.splits import split_named
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.sources.containers.members import TarMembers
from lightning_fastload.sources.fields import FileField
from lightning_fastload.sources.formats.base import Source, SourceFormat
from lightning_fastload.sources.formats.containers import find_containers, index_each, joined_names, joined_places
from lightning_fastload.sources.formats.left_out import mention_other_files
from lightning_fastload.sources.formats.tar_samples import Wanted, index_tar
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage.base import Storage
from lightning_fastload.sources.storage.paths import is_pattern, shared_folder
from lightning_fastload.tables.labels import Labels, warn_of_compounds

SHARD_SUFFIX = ".tar"

# Compressed ones are recognised so that the error can say what to do with them.
_ARCHIVE_SUFFIXES = (SHARD_SUFFIX, ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
_NUMBERS = re.compile(rf"{_NUMBER}([ ,]+{_NUMBER})*")
_WHOLE = re.compile(r"[-+]?[0-9]+(\.0*)?")


class ShardsFormat(SourceFormat):
    def recognises(self, source: Source) -> bool:
        if isinstance(source.given, list | tuple):
            return bool(source.paths)
        if source.path.lower().endswith(_ARCHIVE_SUFFIXES):
            return not source.is_folder
        return is_pattern(source.path) and source.status is None

    def read(self, source: Source) -> dict[str, Part]:
        for path in source.paths:
            if not path.lower().endswith(_ARCHIVE_SUFFIXES) and not is_pattern(path):
                raise ConfigError(f"A list as the source holds {SHARD_SUFFIX} shards or Parquet files, not {path}.")
        return open_shards(source, *find_containers(source, (SHARD_SUFFIX,), "shard"), source.split)


def open_shards(source: Source, storage: Storage, paths: list[str], split: str | None) -> dict[str, Part]:
    """The shards as `split`. If that is None, names such as train-0.tar and val-0.tar decide."""
    if source.options.chooses_splits:
        raise ConfigError("split_column and fold are for tables. Pass a mapping from each split to its shards.")
    groups = {split: paths} if split else _by_name(paths)
    return {name: _open(source, storage, group, name) for name, group in groups.items()}


def _by_name(paths: list[str]) -> dict[str, list[str]]:
    shared = len(shared_folder(paths))
    groups: dict[str, list[str]] = {}
    for path in paths:
        named = [split for word in re.findall("[A-Za-z]+", path[shared:]) if (split := split_named(word))]
        groups.setdefault(named[-1] if named else "", []).append(path)
    if len(groups) == 1:
        return {"train": paths}
    if "" in groups:
        raise DataError(
            f"Some shards are named after a split, but {groups[''][0]} is not. "
            "Pass a mapping from each split to its shards."
        )
    return groups


def _open(source: Source, storage: Storage, paths: list[str], split: str) -> Part:
    suffixes, options = sorted(source.suffixes), source.options
    labels = None if options.label_columns is None else list(options.label_columns)
    wanted = Wanted(tuple(suffixes), options.path_column, labels, source.fields)
    if split == "predict" and options.label_columns:
        wanted = wanted._replace(labels=[])
    containers, entries = index_each(
        storage,
        paths,
        "shard",
        ("shard", suffixes, *(wanted[1:] if wanted[1:] != (None, None, ()) else ())),
        lambda path, status: index_tar(storage, path, status, wanted),
        # Version 1 overlooked some labels. Looking again is quick on a local disk.
        lambda entry: "others" in entry.notes or bool(entry.notes["labels"]) or storage.is_remote,
    )
    names, places = joined_names(entries), joined_places(entries)
    if not len(names):
        raise DataError(f"No file in {paths[0]} or any other {split} shard ends in {', '.join(wanted.endings)}.")
    if source.fields:
        places = np.concatenate([places, joined_places(entries, "field_places")], axis=1)
    files, fields = TarMembers(containers, names, places), {}
    for column, name in enumerate(source.fields, 1):
        are_keys = {name in entry.notes["json_keys"] for entry in entries if len(entry.arrays["places"])}
        if len(are_keys) > 1:
            raise DataError(f"The field {name!r} is a file in some shards like {paths[0]}, and a JSON key in others.")
        fields[name] = FileField(files.of_column(column), *(("json", name) if are_keys.pop() else (name,)))
    hashes = np.concatenate([entry.arrays["hashes"] for entry in entries])
    part = Part(files, hashes, _labels(source, files, entries), fields=fields)
    others = entries[0].notes.get("others", {})
    for path, entry in zip(paths, entries, strict=True):
        if strays := entry.notes.get("strays"):
            mention_other_files(path, strays, source)
            break
    if part.labels.missing().all() and split != "predict" and options.label_columns is None:
        if any(entry.notes["folders"] > 1 for entry in entries):
            message = (
                f"{paths[0]} has no .cls files, so its samples are unlabelled. Folders in a shard are not classes."
            )
            warnings.warn(message, FastloadWarning, stacklevel=2)
        elif others and not source.fields:
            log.info("%s has no labels. Its %s files can be fields=[...].", paths[0], ", ".join(others))
    return part


def _labels(source: Source, files: TarMembers, entries: list[Entry]) -> Labels:
    numbers: dict[str, int] = {}
    pieces = []
    for entry in entries:
        known = [numbers.setdefault(label, len(numbers)) for label in entry.notes["labels"]]
        pieces.append(np.array([*known, UNLABELLED], np.int64)[entry.arrays["labels"]])
    texts, codes, options = list(numbers), np.concatenate(pieces), source.options
    is_typed = any(entry.notes.get("has_floats") for entry in entries)
    is_plain = not (options.target_kind or options.label_separator or is_typed or len(options.label_columns or ()) > 1)
    are_numbers = all(map(_NUMBERS.fullmatch, texts)) and not all(map(_WHOLE.fullmatch, texts))
    if not texts or (is_plain and not are_numbers and not any(map(_is_list, texts))):
        warn_of_compounds(texts, lambda name: files.path(int(np.argmax(codes == numbers[name]))))
        return Labels(codes, texts, integers_are_indices=True)
    if (codes == UNLABELLED).any():
        raise DataError(f"{files.path(int(codes.argmin()))} has no label, unlike other samples of its split.")
    are_lists = are_numbers and any(re.search("[ ,]", text) for text in texts) and not options.label_separator
    firsts = [files.path(row) for row in np.unique(codes, return_index=True)[1].tolist()]
    if are_lists:
        texts = [f"[{text}]" for text in texts]
    elif any(map(_is_list, texts)):
        texts = [text if _is_list(text) else json.dumps([text], ensure_ascii=False) for text in texts]
    labels = _parsed(source, texts, firsts, is_typed)
    return replace(labels, values=labels.values[codes])


def _is_list(text: str) -> bool:
    return text.startswith("[") and text.endswith("]")


def _parsed(source: Source, texts: list[str], firsts: list[str], has_floats: bool) -> Labels:
    """By the rules for a manifest's cells. `firsts` has the first sample with each text."""
    import pandas as pd

    from lightning_fastload.tables.class_names import TargetRules
    from lightning_fastload.tables.table import Table
    from lightning_fastload.tables.targets import parse_targets

    options, names = source.options, source.options.label_columns or ["label"]
    rows = [json.loads(text) if len(names) > 1 else [text] for text in texts]
    frame = pd.DataFrame(rows, pd.Index(firsts, name="sample"), names)
    is_quantity = has_floats and len(names) == 1 and not options.label_separator
    table = Table(frame, "The shards' labels", float_columns=tuple(names) if is_quantity else ())
    return parse_targets([table[name] for name in names], TargetRules(options.target_kind, options.label_separator))
