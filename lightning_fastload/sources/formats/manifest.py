"""The splits that a manifest describes."""

import os
import warnings
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.core.splits import SPLITS
from lightning_fastload.sources.files import files_in
from lightning_fastload.sources.formats.base import Source, SourceFormat
from lightning_fastload.sources.manifest import Manifest, is_frame
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage import UNKNOWN, Storage, resolve
from lightning_fastload.sources.storage.paths import is_url, join
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.tables.labels import Labels

SMALLEST_CACHED_BYTES = 1 << 20
"""Smaller tables are read each time, which is quick and repeats their warnings."""

_PROBES = 20


class ManifestFormat(SourceFormat):
    def recognises(self, source: Source) -> bool:
        if isinstance(source.given, Manifest) or is_frame(source.given):
            return True
        return source.is_file and not source.path.lower().endswith(source.suffixes)

    def read(self, source: Source) -> dict[str, Part]:
        manifest = source.given if isinstance(source.given, Manifest) else Manifest(source.path or source.given)
        return _open(manifest, source.split, source.suffixes)


def _open(manifest: Manifest, split: str | None, suffixes: Collection[str]) -> dict[str, Part]:
    """All the splits of a manifest, or only `split`."""
    entry = _rows(manifest, sorted(suffixes), labelled=split != "predict")
    notes, arrays = entry.notes, entry.arrays
    storage, root = resolve(notes["prefix"]) if notes["prefix"] else _root(manifest)
    files = files_in(storage, root, StringTable(arrays["names"], arrays["offsets"]))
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


def _rows(manifest: Manifest, suffixes: list[str], labelled: bool) -> Entry:
    def read() -> Entry:
        from lightning_fastload.sources.formats.manifest_rows import read_rows  # pandas is slow to import.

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
