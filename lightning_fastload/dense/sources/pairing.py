"""Which annotation file belongs to which image, and to which split, as far as their names say."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.core.log import log
from lightning_fastload.core.splits import split_named
from lightning_fastload.dense.sources.finder import Finder, stem_of
from lightning_fastload.sources.storage.paths import join

_IMAGE_WORD = re.compile(r"(jpeg|png)?(image|img)s?|leftimg8bit|rgb|photos?|sat")
_ANNOTATION_WORD = re.compile(
    r"(mask|label|annotation|ann|annot|segmentation|seg|gt|trimap|xml)s?|segmentationclass|gtfine|labelids|l|(ground)?truth"
)
_FILLERS = ("dir", "ground", "")
_SPLIT_LIST = re.compile(r"(?i)(.*/)?ImageSets/(\w+)/(train|trainval|val|test)\.txt")


class Pair(NamedTuple):
    """Paths. One of them is empty where its file is missing, so `all(pair)` tells a complete one."""

    image: str
    annotation: str


def _words(name: str) -> list[str]:
    return re.split(r"[-_ .]+", name.lower())


def _without_role(name: str) -> str:
    """What "train_images" has in common with "train_masks", or "a_leftImg8bit" with "a_gtFine_labelIds"."""
    words = (word for word in _words(name) if word not in _FILLERS)
    return " ".join(word for word in words if not (_IMAGE_WORD.fullmatch(word) or _ANNOTATION_WORD.fullmatch(word)))


@lru_cache(maxsize=4096)
def _folder_key(folder: str) -> tuple[str, ...]:
    return tuple(filter(None, map(_without_role, folder.split("/"))))


@lru_cache(maxsize=4096)
def role_of(folder: str) -> Literal["images", "annotations"] | None:
    """The last name that says anything decides."""
    for words in map(_words, reversed(folder.split("/"))):
        if words != ["l"] and any(map(_ANNOTATION_WORD.fullmatch, words)):
            return "annotations"
        if any(map(_IMAGE_WORD.fullmatch, words)):
            return "images"
    return None


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def is_named_as_mask(name: str) -> bool:
    words = _words(stem_of(name))
    return len(words) > 1 and any(map(_ANNOTATION_WORD.fullmatch, (words[0], words[-1])))


def split_in(name: str) -> str | None:
    """As in "instances_val2017"."""
    found = {split_named(word.rstrip("0123456789")) for word in _words(name)} - {None}
    return found.pop() if len(found) == 1 else None


@lru_cache(maxsize=4096)
def split_of(folder: str) -> str | None:
    return next(filter(None, (split_in(name) for name in reversed(_folder_key(folder)) if " " not in name)), None)


def paired(images: Sequence[str], annotations: Sequence[str]) -> list[Pair]:
    """Each image with its annotation, and then the annotations that are left. The names start at their folders."""
    partners: dict[str, str] = {}
    for spelling in (str, _without_role):
        lone, taken = [name for name in images if name not in partners], set(partners.values())
        found = defaultdict(list)
        for name in annotations if lone else ():
            if name not in taken:
                found[_folder_key(folder_of(name)), spelling(stem_of(name))].append(name)
        for image in lone if found else ():
            candidates = found.get((_folder_key(folder_of(image)), spelling(stem_of(image))), [])
            if len(candidates) > 1:
                raise DataError(
                    f"Both {candidates[0]} and {candidates[1]} could annotate {image}. Pass the two folders that "
                    "belong together, as [images, annotations]."
                )
            if candidates:
                partners[image] = candidates[0]
    taken = set(partners.values())
    return [
        *(Pair(image, partners.get(image, "")) for image in images),
        *(Pair("", name) for name in annotations if name not in taken),
    ]


def at(pairs: Sequence[Pair], images: str, annotations: str) -> list[Pair]:
    """With whole paths."""
    return [Pair(image and join(images, image), other and join(annotations, other)) for image, other in pairs]


def by_split(
    finder: Finder, root: str, pairs: list[Pair], task: Literal["Main", "Segmentation"]
) -> dict[str, list[Pair]]:
    """From names in one folder to whole paths, by VOC's lists for the task, or else by the folders' names."""
    if listed := _by_lists(finder, root, pairs, task):
        return {split: at(some, root, root) for split, some in listed.items()}
    has_roles = any(pair.image and role_of(folder_of(pair.image)) == "images" for pair in pairs)
    splits: dict[str | None, list[Pair]] = defaultdict(list)
    strays: list[Pair] = []
    for pair in pairs:
        is_stray = has_roles and not pair.annotation and role_of(folder_of(pair.image)) != "images"
        (strays if is_stray else splits[split_of(folder_of(pair.image or pair.annotation))]).append(pair)
    if len(splits) > 1:
        strays += splits.pop(None, [])
    if strays:
        first = join(root, strays[0].image or strays[0].annotation)
        message = (
            f"{len(strays):,} file(s) lie outside the folders of the splits or the images, and are left out: {first}."
        )
        if any(map(all, strays)):
            warnings.warn(message, FastloadWarning, stacklevel=2)
        else:
            log.info("%s", message)
    return {split or "train": at(some, root, root) for split, some in splits.items()}


def _by_lists(finder: Finder, root: str, pairs: list[Pair], task: str) -> dict[str, list[Pair]]:
    """Several years below one folder are joined."""
    lists = {
        match.groups(""): match[0] for name in finder.below(root, (".txt",)) if (match := _SPLIT_LIST.fullmatch(name))
    }
    if not (lists := {(folder, split.lower()): name for (folder, kind, split), name in lists.items() if kind == task}):
        return {}
    splits = defaultdict(list)
    for (folder, split), name in lists.items():
        if split == "trainval" and {(folder, "train"), (folder, "val")} & lists.keys():
            continue
        own = (pair for pair in reversed(pairs) if (pair.image or pair.annotation).startswith(folder))
        known = {stem_of(pair.image or pair.annotation): pair for pair in own}
        for line in filter(None, map(str.strip, finder.text(join(root, name)).split("\n"))):
            pair = known.get(line) or known.get(stem_of(line)) or known.get(stem_of(line.split()[0]))
            pair = pair or Pair(f"{folder}JPEGImages/{line}.jpg", "")
            splits["train" if split == "trainval" else split].append(pair)
    return splits
