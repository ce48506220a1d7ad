"""A published list of videos, and where those lie. Such lists name no folder, and often no suffix."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.core.log import log
from lightning_fastload.sources.containers.zip_index import resolve_within
from lightning_fastload.sources.fields import ColumnField
from lightning_fastload.sources.files import Files
from lightning_fastload.sources.formats.base import Source, SourceFormat
from lightning_fastload.sources.formats.videos.frame_folders import as_frame_folders
from lightning_fastload.sources.formats.videos.published import VideoList, reader_for
from lightning_fastload.sources.listing import list_files
from lightning_fastload.sources.manifest import Manifest
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage import UNKNOWN
from lightning_fastload.sources.storage.paths import is_url, join
from lightning_fastload.sources.storage.remote_files import RemoteFiles
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.sources.videos import VIDEO_SUFFIXES, wants_videos

_OWN_READING = ("path_column", "path_template", "label_columns", "label_separator", "split_column", "target_kind")
_VIDEO_FOLDERS = re.compile(r"(?i)ucf|hmdb|something|20bn|kinetics|video|frames|^(train|val|test)")


class VideoListFormat(SourceFormat):
    def recognises(self, source: Source) -> bool:
        """A `Manifest` that says how to read the table is left to do that."""
        if not wants_videos(source.suffixes):
            return False
        source = _unwrapped(source)
        return all(getattr(source.options, name) is None for name in _OWN_READING) and reader_for(source) is not None

    def read(self, source: Source) -> dict[str, Part]:
        source = _unwrapped(source)
        if source.options.fold is not None and not source.is_folder:
            raise ConfigError(f"fold chooses among the lists in a folder, and {source.path} is a single list.")
        reader = reader_for(source)
        assert reader is not None
        lists = reader(source)
        if source.split is not None and source.is_folder:
            # These benchmarks have no validation set, and are validated on the test's videos.
            lists = {source.split: lists["train" if source.split == "train" else "test"]}
        if not lists or not all(each.names for each in lists.values()):
            raise DataError(f"{source.path} lists no video{' for one of its splits' if len(lists) > 1 else ''}.")
        return {split: _part(source, each) for split, each in lists.items()}


def _unwrapped(source: Source) -> Source:
    if not isinstance(manifest := source.given, Manifest) or not isinstance(manifest.path, str):
        return source
    return Source(manifest.path, source.suffixes, source.split, source.classes, source.fields, manifest)


class _Found(NamedTuple):
    videos: int
    are_files: bool
    files: Files
    uses_other_names: bool = False


def _part(source: Source, listed: VideoList) -> Part:
    found = _find(source, listed)
    part = Part.of(found.files, map(_without_suffix, listed.names), listed.labels)
    part = replace(part, table=listed.table, lines=np.array(listed.lines, np.int64))
    if listed.classes is not None and source.classes is None and not part.labels.missing().any():
        numbers = {name: number for number, name in enumerate(listed.classes)}
        if odd := next((name for name in part.labels.names if name not in numbers), None):
            raise DataError(f"{part.where(listed.labels.index(odd))}: the file of classes beside it has no {odd!r}.")
        values = np.array([numbers[name] for name in part.labels.names], np.int64)[part.labels.values]
        part = replace(part, labels=replace(part.labels, values=values, names=listed.classes, are_stated=True))
    if listed.columns is None:
        return part
    table = replace(listed.columns, frame=listed.columns.frame.loc[listed.lines])
    fields = {name: ColumnField.of(table.values(table.require(name, "fields"))) for name in source.fields}
    # A file that is named by Kinetics' id alone may be the clip, or all of the video.
    unused = [name for name in table.names if name not in fields] if found.uses_other_names else []
    return replace(part, fields=fields, unused_columns=unused)


def _find(source: Source, listed: VideoList) -> _Found:
    """Below `root`. Without one, below the list's own folder, or else the neighbour that has most of the videos."""
    own = source.path if source.is_folder else os.path.dirname(source.path)
    root = own if source.options.root is None else os.path.expanduser(source.options.root) or "."
    if not is_url(root) and not os.path.isabs(root) and not os.path.exists(root):
        root = join(own, root)
    if listed.is_literal or root.lower().startswith(("http://", "https://")):  # A web server lists no folder.
        storage, root = resolve_within(root)
        return _Found(len(listed.names), False, storage.files(root, StringTable.of(listed.names)))
    if (best := _below(root, listed)).videos:
        return best
    if source.options.root is None:
        storage, parent = resolve_within(os.path.dirname(own))
        neighbours = [join(parent, name) for name in storage.subfolders(parent) if _VIDEO_FOLDERS.search(name)]
        candidates = [best, *(_below(folder, listed) for folder in neighbours)]
        best = max(candidates, key=lambda found: (found.videos, found.are_files))
    if not best.videos:
        raise DataError(
            f"{listed.table} {listed.lines[0]}: neither {listed.names[0]} nor another of its videos lies below {root}. "
            "Name their folder with Manifest(..., root=...)."
        )
    log.info("%s lists videos such as %s.", source.path, best.files.path(0))
    return best


def _below(folder: str, listed: VideoList) -> _Found:
    """A video counts at any depth, with any suffix, or as a folder of frames. A missing one is a bad file later."""
    storage, root = resolve_within(folder)
    if not storage.is_remote and storage.find(root) is None:
        raise DataError(f"The folder {root} does not exist.")
    videos = list_files(storage, root, VIDEO_SUFFIXES)
    listing = videos if len(videos.names) else as_frame_folders(videos) or videos
    names, by_stem = list(listing.names), defaultdict[str, list[int]](list)
    for at, name in enumerate(names):
        by_stem[_stem(name)].append(at)
    places, uses_other_names = [], False
    for row, name in enumerate(listed.names):
        rivals = by_stem.get(_stem(name), [])
        if not rivals and listed.other_names and (rivals := by_stem.get(listed.other_names[row], [])):
            uses_other_names = True
        if len(rivals) > 1:
            rivals = _closest(rivals, names, name, str(listed.labels[row]))
        if len(rivals) > 1:
            raise DataError(
                f"{listed.table} {listed.lines[row]} could be {join(root, names[rivals[0]])} or "
                f"{names[rivals[1]]}. Name the folder with only one of them: Manifest(..., root=...)."
            )
        places.append(rivals[0] if rivals else UNKNOWN)
    paths = (usual if at == UNKNOWN else names[at] for at, usual in zip(places, listed.names, strict=True))
    files, is_found = storage.files(root, StringTable.of(paths)), np.array(places) != UNKNOWN
    if isinstance(files, RemoteFiles) and listing.versions is not None and is_found.any():
        files.versions = np.where(is_found[:, None], listing.versions[places], UNKNOWN)
    return _Found(int(is_found.sum()), listing is videos, files, uses_other_names)


def _closest(rivals: list[int], names: list[str], name: str, label: str) -> list[int]:
    """Those in the folder of the row's class, and of these the ones with the row's suffix, as far as any are."""
    rivals = [at for at in rivals if os.path.basename(os.path.dirname(names[at])) == label] or rivals
    return [at for at in rivals if os.path.basename(names[at]) == os.path.basename(name)] or rivals


def _stem(name: str) -> str:
    return _without_suffix(name.rpartition("/")[2])


def _without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(VIDEO_SUFFIXES) else name
