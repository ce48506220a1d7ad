"""The splits that a manifest describes."""

import os
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.splits import SPLITS
from lightning_fastload.sources.containers.zip_index import resolve_within
from lightning_fastload.sources.fields import ColumnField
from lightning_fastload.sources.formats.base import Source, SourceFormat
from lightning_fastload.sources.formats.numbered_lists import PATHS, has_numbered_lists, read_numbered_lists
from lightning_fastload.sources.manifest import Manifest, is_frame
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage import UNKNOWN, Stat, Storage, resolve
from lightning_fastload.sources.storage.base import MissingFileError
from lightning_fastload.sources.storage.paths import is_url, join
from lightning_fastload.sources.storage.remote_files import RemoteFiles
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.sources.videos import wants_videos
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
        folder, name = os.path.split(source.path)
        if name == PATHS and has_numbered_lists(source, folder):
            return read_numbered_lists(source, folder)
        manifest = source.given if isinstance(source.given, Manifest) else Manifest(source.given)
        return open_manifest(manifest, source, source.split)


def open_manifest(manifest: Manifest, source: Source, split: str | None) -> dict[str, Part]:
    """All the splits of a manifest, or only `split`."""
    if not isinstance(manifest.path, str) and not is_frame(manifest.path):
        raise ConfigError("A list in a Manifest holds tar shards or Parquet files.")
    entry = _rows(manifest, sorted(source.suffixes), split != "predict", source.fields)
    notes, arrays = entry.notes, entry.arrays
    storage, root = resolve_within(notes["prefix"]) if notes["prefix"] else _root(manifest)
    files = storage.files(root, StringTable(arrays["names"], arrays["offsets"]))
    if isinstance(files, RemoteFiles) and "signed" in arrays:
        files.signed = StringTable(arrays["signed"], arrays["signed offsets"])
    fields = {
        name: ColumnField(StringTable(arrays[f"field {at}"], arrays[f"field {at} offsets"]), notes["field_forms"][at])
        for at, name in enumerate(source.fields)
    }
    labels, unused = Labels(arrays["labels"], *notes["labels"]), notes.get("unused_columns", ())
    whole = Part(files, arrays["hashes"], labels, notes["table"], arrays["lines"], fields=fields, unused_columns=unused)
    parts = whole.by_split(arrays["splits"], notes.get("splits", SPLITS)) if "splits" in arrays else {"train": whole}
    if split is not None:
        if split not in parts and len(parts) > 1 and split != "predict":
            raise DataError(f"{whole.where(0)} and on: no row is in the {split} split, only in {', '.join(parts)}.")
        parts = {split: parts.get(split, whole)}
    _check_files(storage, whole, notes["unusual"], wants_videos(source.suffixes))
    if notes["label_columns"] and "train" in parts and parts["train"].labels.missing().all():
        message = f"{parts['train'].where(0)} and on: {notes['label_columns']} is empty, so training has no labels."
        warnings.warn(message, FastloadWarning, stacklevel=2)
    return parts


def _rows(manifest: Manifest, suffixes: list[str], labelled: bool, fields: tuple[str, ...]) -> Entry:
    def exists(name: str) -> bool:
        storage, root = _root(manifest)
        return storage.find(join(root, name)) is not None

    def read() -> Entry:
        from lightning_fastload.sources.formats.manifests.rows import read_rows  # pandas is slow to import.

        return read_rows(manifest, suffixes, labelled, fields, exists)

    if not isinstance(manifest.path, str):
        return read()
    storage, path = resolve_within(manifest.path, is_file=True)
    if (status := storage.find(path)) is None:
        raise DataError(f"The manifest {path} does not exist.")
    if not storage.is_remote:
        manifest = replace(manifest, path=path)
    if status.size < SMALLEST_CACHED_BYTES or status.stamp == UNKNOWN:
        return read()
    cache = IndexCache("manifest", repr(replace(manifest, path=path)), suffixes, labelled, *fields)
    return cache.get_stamped(status.stamp, read, _is_read_alike)


def _is_read_alike(entry: Entry) -> bool:
    """Version 1 took signatures for parts of the paths."""
    is_web = entry.notes["prefix"].lower().startswith("http")
    return "field_forms" in entry.notes or not (is_web and (entry.arrays["names"] == ord("?")).any())


def _root(manifest: Manifest) -> tuple[Storage, str]:
    beside = os.path.dirname(resolve(manifest.path)[1]) if isinstance(manifest.path, str) else os.getcwd()
    root = beside if manifest.root is None else os.path.expanduser(manifest.root) or "."
    if not is_url(root) and not os.path.isabs(root) and not os.path.isdir(root) and not _is_in_zip(root):
        root = join(beside, root)
    return resolve_within(root)


def _is_in_zip(path: str) -> bool:
    archive, suffix, _ = path.partition(".zip")
    return bool(suffix) and os.path.isfile(archive + suffix)


def _check_files(storage: Storage, part: Part, unusual: list[int], takes_folders: bool) -> None:
    """Catches a wrong root, and rows such as a total that are no samples. Single missing files show when read."""

    def find(index: int) -> Stat | None:
        with suppress(MissingFileError):
            return (
                part.files.stat(index) if isinstance(part.files, RemoteFiles) else storage.stat(part.files.path(index))
            )
        return None

    probes = np.unique(np.linspace(0, len(part) - 1, _PROBES).astype(np.int64))
    if not any(map(find, probes.tolist())):
        raise DataError(
            f"{part.where(0)}: {part.files.path(0)} does not exist, nor do the other files that were tried. Paths "
            "need their suffix, and relative ones start at the manifest's folder. Manifest(..., root=...) and "
            'path_template="images/{id}.jpg" change that.'
        )
    if takes_folders and any(status and status.is_folder for status in map(find, unusual)):
        return  # The rows are folders of frames.
    for index in unusual:
        status = find(index)
        if status is None or status.is_folder:
            raise DataError(f"{part.where(index)}: {part.files.path(index)} is not a file. Correct or remove the row.")
