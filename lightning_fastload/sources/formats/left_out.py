"""Mentions files that plainly mean something, but are not read."""

import glob
import os
import re
import warnings

from lightning_fastload.core.errors import FastloadWarning
from lightning_fastload.sources.formats.base import Source
from lightning_fastload.sources.listing import METADATA_NAMES, Kinds, Listing
from lightning_fastload.sources.storage.paths import join

_TABLES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".xls", ".json", ".txt", ".mat", ".xml", *METADATA_NAMES)
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst", ".arrow")
_NOTES = (
    *(".md", ".rst", ".pdf", ".html", ".htm", ".url", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".log", ".bib", ".cff"),
    *(".py", ".pyc", ".ipynb", ".sh", ".bat", ".m"),
    *(".db", ".cache", ".lock", ".bak", ".tmp", ".md5", ".sha256", ".idx"),
    *(".xmp", ".aae", ".thm", ".srt", ".vtt", ".cls", ".names", ".caption", ".doc", ".docx", ".rtf"),
)
_NOTE_NAMES = re.compile(
    r"(?i)(.*/)?(readme|licen[cs]e|copying|notice|citation|changelog|makefile|authors|_success)[^/]*"
)
_IMAGE_FOLDERS = re.compile(r"(?i)(.*[-_ ])?(images?|imgs?|jpegimages|leftimg8bit|rgb|photos?)")
_MASK_FOLDERS = re.compile(
    r"(?i)(.*[-_ ])?(masks?|labels?|annotations?|segmentation\w*|segs?|gt\w*|ground_?truth|trimaps?)"
)
_SPLIT_LIKE = re.compile(r"(?i)(.*[-_ ])?(train|test|val|valid|images?)([-_ 0-9].*)?")


def unread_kinds(kinds: Kinds, source: Source) -> Kinds:
    """Those that may be samples."""
    asked = tuple(
        "." + name.lower().rpartition(".")[2] for name in (*source.fields, *(source.options.label_columns or ()))
    )
    harmless = (*_TABLES, *_ARCHIVES, *_NOTES, *asked, *source.suffixes)
    return {kind: each for kind, each in kinds.items() if kind not in harmless and not _NOTE_NAMES.fullmatch(each[1])}


def mention_other_files(root: str, kinds: Kinds, source: Source) -> None:
    if unread := unread_kinds(kinds, source):
        message = (
            f"{root} holds files that this DataModule does not read, which are left out: {describe(unread)}. If they "
            "are samples, convert them."
        )
        warnings.warn(message, FastloadWarning, stacklevel=2)


def mention_archives_in_classes(listing: Listing) -> None:
    """One in the root is what the folders were unpacked from. One within a class may hold more of its samples."""
    within = (kinds for folder, kinds in (listing.others or {}).items() if folder)
    if archives := [each for kinds in within for kind, each in kinds.items() if kind in _ARCHIVES]:
        message = (
            f"The class folders of {listing.root} hold {sum(count for count, _ in archives):,} archive(s), which are "
            f"left out, such as {archives[0][1]}. Unpack those that hold samples."
        )
        warnings.warn(message, FastloadWarning, stacklevel=2)


def describe(kinds: Kinds) -> str:
    largest = sorted(kinds.items(), key=lambda item: -item[1][0])[:5]
    return "; ".join(f"{count:,} {kind or 'without a suffix'} (such as {first})" for kind, (count, first) in largest)


def mention_label_files(source: Source, listing: Listing, classes: list[str], parent: str | None) -> None:
    """Where the folders give no real labels. `parent` is the folder of all splits."""
    if source.fields or (len(classes) > 1 and not all(map(_SPLIT_LIKE.fullmatch, classes))):
        return
    kinds = listing.left_out()
    tables = {kind: each for kind, each in kinds.items() if kind in _TABLES and not _NOTE_NAMES.fullmatch(each[1])}
    if beside := [kind for kind, (count, _) in tables.items() if count >= max(2, len(listing.names) / 2)]:
        example = describe({beside[0]: tables[beside[0]]})
        message = (
            f"The samples of {listing.root} come with files that are not used: {example}. "
            f"fields=[{beside[0][1:]!r}] delivers them. Boxes are for DetectionDataModule."
        )
        warnings.warn(message, FastloadWarning, stacklevel=2)
        return
    found = [join(listing.root, first) for kind, (_, first) in tables.items() if kind not in (".txt", *METADATA_NAMES)]
    if parent is not None and not found:
        found = source.storage.glob(join(glob.escape(parent), "*.csv"))
    if found := [path for path in found if "submission" not in path.lower()]:
        message = (
            f"{listing.root} is read without {found[0]}. If that has the labels, pass it as the source, or as "
            'Manifest(..., path_template="train/{id}.jpg") if it has ids in place of paths.'
        )
        warnings.warn(message, FastloadWarning, stacklevel=2)


def shards_hint(listing: Listing, classes: list[str]) -> str:
    """A sentence if the "classes" are the numbered shards that img2dataset writes as folders."""
    _, first_json = (listing.others or {}).get("", {}).get(".json", (0, ""))
    if not (classes and all(map(str.isdigit, classes)) and re.fullmatch(r"\d+_stats\.json", first_json)):
        return ""
    return (
        f"The folders of {listing.root}, such as {classes[0]!r}, seem to be img2dataset's shards, and are taken as "
        f"classes. Manifest({listing.root!r}, label_columns=[]) reads them without labels."
    )


def masks_hint(listing: Listing, classes: list[str]) -> str:
    """A sentence if the "classes" are images and their annotations."""
    images = [name for name in classes if _IMAGE_FOLDERS.fullmatch(name)]
    masks = [name for name in classes if _MASK_FOLDERS.fullmatch(name)]
    if not images or not masks:
        return ""
    return (
        f"{os.path.join(listing.root, masks[0])} seems to annotate {images[0]!r}, and to be no class. Masks are for "
        "SegmentationDataModule, and boxes for DetectionDataModule."
    )
