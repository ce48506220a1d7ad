"""What the text of a path or URL says, without asking any storage."""

import os
import re
import unicodedata
from collections.abc import Collection
from itertools import takewhile

BRACES = re.compile(r"\{(?:([0-9]{1,18})\.\.([0-9]{1,18})|([^{},]*(?:,[^{},]*)+))\}")

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.:-]+)://")
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found", "__pycache__"}


def is_pattern(text: str) -> bool:
    address = text.partition("?")[0] if re.match(r"(?i)https?://.*\?.*=", text) else text
    return bool(BRACES.search(address) or re.search(r"[*?\[]", address))


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def join(folder: str, name: str) -> str:
    if "://" not in folder:
        return os.path.join(folder, name)
    return folder + name if folder.endswith("/") else f"{folder}/{name}"


def shared_folder(paths: Collection[str]) -> str:
    """What all the paths or URLs start with, up to a slash."""
    first, last = min(paths).split("/")[:-1], max(paths).split("/")[:-1]
    same = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    return "".join(name + "/" for name, _ in same)


def spellings_of(name: str) -> list[str]:
    """With accents as they are, composed and decomposed."""
    return [name] if name.isascii() else [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER
