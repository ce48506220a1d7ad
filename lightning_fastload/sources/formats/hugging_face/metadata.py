"""Folders whose metadata.csv, .jsonl or .parquet has a row for each file."""

import os
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.sources.files import Files, Selection
from lightning_fastload.sources.formats.base import Source
from lightning_fastload.sources.formats.manifests.columns import usual_column
from lightning_fastload.sources.formats.manifests.format import open_manifest
from lightning_fastload.sources.formats.manifests.names import FOLD_NAMES, LABEL_NAMES
from lightning_fastload.sources.listing import Listing
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage import UNKNOWN
from lightning_fastload.sources.storage.paths import join
from lightning_fastload.sources.storage.remote_files import RemoteFiles
from lightning_fastload.sources.table_file import read_pieces, read_table
from lightning_fastload.tables.labels import Labels
from lightning_fastload.tables.table import Table

_EXPECTED = ("file_name", *LABEL_NAMES)


def read_metadata(source: Source, listing: Listing, tables: list[str], split: str | None) -> dict[str, Part] | None:
    """The files of `listing` as `tables` describe them. None where the folder says as much by itself.

    The tables lie anywhere within the folder, or else one lies beside it.
    """
    if len({os.path.dirname(path) for path in tables}) < len(tables):
        raise DataError(f"{listing.root} has several metadata files in one folder: {', '.join(tables[:3])}.")
    options, top = source.options, next(read_pieces(tables[0], _EXPECTED))
    names = [name for name in top.names if name.lower() == "file_name" or name.lower().endswith("_file_name")]
    if (column := options.path_column or top.find("file_name") or next(iter(names), None)) is None:
        if options.label_columns or options.chooses_splits:
            top.require("file_name", "or the one that path_column names")
        return None
    labels = options.label_columns
    if labels is None:
        labels = list(filter(None, [usual_column(top, LABEL_NAMES, "label_columns")]))
    dividing = (*FOLD_NAMES, str(options.split_column).lower()) if options.chooses_splits else ()
    rest = [name for name in top.names if name != column and name.lower() not in ("split", *dividing)]
    if not labels and rest and options.label_columns is None and not source.fields and split != "predict":
        message = (
            f"{tables[0]} has no column called 'label', and its columns {rest} are not used. They can be fields=[...] "
            "or Manifest(..., label_columns=[...])."
        )
        warnings.warn(message, FastloadWarning, stacklevel=2)
    if not labels and not source.fields and top.find("split") is None and not options.chooses_splits:
        return None
    table = tables[0] if len(tables) == 1 else _joined(tables, column, listing.root, source.fields)
    root = None if len(tables) == 1 else listing.root
    manifest = replace(options, path=table, root=root, path_column=column, label_columns=labels)
    parts = open_manifest(manifest, source, split)
    _take_versions(next(iter(parts.values())).files, listing)
    if len(tables) == 1 and not tables[0].startswith(listing.root + "/"):
        parts = {name: part.select(_lie_within(part, listing.root)) for name, part in parts.items()}
    if (listed := sum(map(len, parts.values()))) < len(listing.names):
        message = (
            f"{tables[0]} lists {listed:,} of the {len(listing.names):,} files in {listing.root}. The rest is left out."
        )
        warnings.warn(message, FastloadWarning, stacklevel=2)
    if listing.counts[0]:
        return parts
    if not labels and options.label_columns is None and split != "predict":
        return {name: _with_folders_as_classes(part, listing.root) for name, part in parts.items()}
    says_nothing_new = len(parts) == 1 and listed == len(listing.names) and not source.fields
    return None if says_nothing_new and _repeats_folders(next(iter(parts.values())), listing.root) else parts


def _joined(paths: list[str], column: str, root: str, fields: tuple[str, ...]) -> pd.DataFrame:
    def frame_of(table: Table) -> pd.DataFrame:
        folder = table.path[len(root) + 1 :].rpartition("/")[0]
        names = table.frame[table.require(column, "path_column")]
        frame = table.frame.assign(**{column: f"{folder}/" + names if folder else names})
        typed = (name for name in fields if table.originals is not None and name != column)
        return frame.assign(**{name: table.values(table.require(name, "fields")) for name in typed})

    return pd.concat([frame_of(read_table(path, expected=_EXPECTED)) for path in paths], ignore_index=True)


def _take_versions(files: Files, listing: Listing) -> None:
    """Spares each read a request of its own for the object's version."""
    files = files.whole if isinstance(files, Selection) else files
    if isinstance(files, RemoteFiles) and listing.versions is not None:
        listed = {join(listing.root, name): row for row, name in enumerate(listing.names)}
        rows = np.array([listed.get(files.path(index), UNKNOWN) for index in range(len(files))])
        files.versions = np.where(rows[:, None] == UNKNOWN, UNKNOWN, listing.versions[rows])


def _lie_within(part: Part, root: str) -> np.ndarray:
    return np.fromiter((part.files.path(row).startswith(root + "/") for row in range(len(part))), bool, len(part))


def _top_folders(part: Part, root: str) -> list[str]:
    return [part.files.path(row)[len(root) + 1 :].partition("/")[0] for row in range(len(part))]


def _with_folders_as_classes(part: Part, root: str) -> Part:
    names, values = np.unique(_top_folders(part, root), return_inverse=True)
    return replace(part, labels=Labels(values.astype(np.int64), names.tolist())) if len(names) > 1 else part


def _repeats_folders(part: Part, root: str) -> bool:
    labels = part.labels
    if labels.kind != "class" or labels.missing().any() or labels.are_numbered:
        return False
    return _top_folders(part, root) == [labels.names[value] for value in labels.values.tolist()]
