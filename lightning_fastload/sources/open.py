"""From what a user passes as `source` to a catalog."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from lightning_fastload.core.errors import DataError
from lightning_fastload.core.splits import by_split, split_named
from lightning_fastload.sources.catalog import UNLABELLED, Catalog, Split
from lightning_fastload.sources.files import LocalFiles
from lightning_fastload.sources.strings import StringTable


def open_catalog(
    source: Any, *, suffixes: Collection[str], classes: Sequence[str] | None = None, val_split: float | None = None
) -> Catalog:
    """Index `source`, taking the files whose lower-case suffix is in `suffixes`."""
    if isinstance(source, Mapping):
        folders = {split: os.path.abspath(folder) for split, folder in by_split(source).items()}
    else:
        root = os.path.abspath(source)
        names = os.listdir(root) if os.path.isdir(root) else []
        folders = {split: os.path.join(root, name) for name in names if (split := split_named(name))} or {"train": root}
    listings = {split: _list(folder, suffixes) for split, folder in folders.items()}
    if val_split:
        by_class: dict[str, list[str]] = {}
        for name in sorted(listings["train"], key=lambda name: hashlib.sha1(os.fsencode(name)).digest()):
            by_class.setdefault(name.partition("/")[0], []).append(name)
        held = {name for names in by_class.values() for name in names[: round(len(names) * val_split)]}
        listings["val"], folders["val"] = sorted(held), folders["train"]
        listings["train"] = [name for name in listings["train"] if name not in held]
    if classes is None:
        labelled = next((names for split, names in listings.items() if split != "predict"), [])
        classes = sorted({name.partition("/")[0] for name in listings.get("train", labelled) if "/" in name})
    index = {name: number for number, name in enumerate(classes)}
    splits = {}
    for split, names in listings.items():
        labels = [index[n.partition("/")[0]] if "/" in n and split != "predict" else UNLABELLED for n in names]
        table, targets = StringTable.of(names), np.array(labels, np.int64)
        digest = hashlib.sha1(table.data.tobytes() + targets.tobytes()).hexdigest()[:12]
        splits[split] = Split(LocalFiles(folders[split], table), targets, digest)
    return Catalog(splits, list(classes))


def _list(folder: str, suffixes: Collection[str]) -> list[str]:
    if not os.path.isdir(folder):
        raise DataError(f"The folder {folder} does not exist.")
    names = sorted(
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, _, files in os.walk(folder)
        for name in files
        if os.path.splitext(name)[1].lower() in suffixes
    )
    if not names:
        raise DataError(f"The folder {folder} holds no file with one of these suffixes: {', '.join(sorted(suffixes))}.")
    return names
