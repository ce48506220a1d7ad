"""The splits that a manifest describes."""

import os
import warnings
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.core.splits import SPLITS
from lightning_fastload.sources.files import Files, LocalFiles, RemoteFiles
from lightning_fastload.sources.manifest import Manifest
from lightning_fastload.sources.part import Labels, Part
from lightning_fastload.sources.storage import UNKNOWN, Storage, is_url, join, resolve
from lightning_fastload.sources.strings import StringTable

SMALLEST_CACHED_BYTES = 1 << 20
"""Smaller tables are read each time, which is quick and repeats their warnings."""

_PROBES = 20


def open_manifest(manifest: Manifest, split: str | None, suffixes: Collection[str]) -> dict[str, Part]:
    """All the splits of a manifest, or only `split`."""
    entry = _rows(manifest, sorted(suffixes), labelled=split != "predict")
    notes, arrays = entry.notes, entry.arrays
    storage, root = resolve(notes["prefix"]) if notes["prefix"] else _root(manifest)
    names = StringTable(arrays["names"], arrays["offsets"])
    files: Files = RemoteFiles(storage, root, names) if storage.is_remote else LocalFiles(root, names)
    whole = Part(files, arrays["hashes"], Labels(arrays["labels"], *notes["labels"]), notes["table"], arrays["lines"])
    if "splits" in arrays:
        parts = {SPLITS[code]: whole.select(arrays["splits"] == code) for code in np.unique(arrays["splits"])}
    else:
        parts = {"train": whole}
    if split is not None:
        if split not in parts and len(parts) > 1 and split != "predict":
            raise DataError(f"{whole.where(0)} and on: no row is in the {split} split, only in {', '.join(parts)}.")
        parts = {split: parts.get(split, whole)}
    _check_files(storage, whole, notes["unusual"])
    if notes["label_columns"] and "train" in parts and parts["train"].labels.missing().all():
        message = f"{parts['train'].where(0)} and on: {notes['label_columns']} is empty, so training has no labels."
        warnings.warn(message, FastloadWarning, stacklevel=2)
    return parts


def warn_of_leaks(parts: dict[str, Part]) -> None:
    """Tables make it easy to list one file for both training and evaluation."""
    train = parts.get("train")
    for split in ("val", "test"):
        if train is None or not train.table or split not in parts or not parts[split].table:
            continue
        other = parts[split]
        suspects = np.flatnonzero(np.isin(other.hashes, train.hashes))[:1000].tolist()
        twins = np.flatnonzero(np.isin(train.hashes, other.hashes[suspects])).tolist()
        trained = {train.files.path(index) for index in twins}
        if (leak := next((index for index in suspects if other.files.path(index) in trained), None)) is not None:
            message = f"{other.where(leak)}: {other.files.path(leak)} is in both the train and the {split} split."
            warnings.warn(message, FastloadWarning, stacklevel=2)


def _rows(manifest: Manifest, suffixes: list[str], labelled: bool) -> Entry:
    def read() -> Entry:
        from lightning_fastload.sources.manifest_rows import read_rows  # pandas takes a while to import.

        return read_rows(manifest, suffixes, labelled)

    if not isinstance(manifest.path, str):
        return read()
    storage, path = resolve(manifest.path)
    manifest, status = replace(manifest, path=path), storage.find(path)
    if status is None:
        raise DataError(f"The manifest {path} does not exist.")
    if status.size < SMALLEST_CACHED_BYTES or status.stamp == UNKNOWN:
        return read()

    def build(_: Entry | None) -> Entry:
        entry = read()
        return Entry(entry.notes | {"stamp": status.stamp}, entry.arrays)

    cache = IndexCache("manifest", repr(manifest), suffixes, labelled)
    return cache.get(lambda entry: entry.notes["stamp"] == status.stamp, build)


def _root(manifest: Manifest) -> tuple[Storage, str]:
    beside = os.path.dirname(resolve(manifest.path)[1]) if isinstance(manifest.path, str) else os.getcwd()
    root = beside if manifest.root is None else os.path.expanduser(manifest.root) or "."
    if not is_url(root) and not os.path.isabs(root) and not os.path.isdir(root):
        root = join(beside, root)
    return resolve(root)


def _check_files(storage: Storage, part: Part, unusual: list[int]) -> None:
    """Catches a wrong root, and rows such as a total that are no samples. Single missing files show when read."""
    probes = np.unique(np.linspace(0, len(part) - 1, _PROBES).astype(np.int64))
    if not any(storage.find(part.files.path(index)) for index in probes):
        raise DataError(
            f"{part.where(0)}: {part.files.path(0)} does not exist, nor do the other files that were tried. Paths "
            "need their suffix, and relative ones start at the manifest's folder unless you pass "
            "Manifest(..., root=...)."
        )
    for index in unusual:
        status = storage.find(part.files.path(index))
        if status is None or status.is_folder:
            raise DataError(f"{part.where(index)}: {part.files.path(index)} is not a file. Correct or remove the row.")
