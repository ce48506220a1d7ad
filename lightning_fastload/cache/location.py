"""Where caches live: never inside a dataset."""

import os
import sys
from pathlib import Path


def cache_dir(name: str) -> Path:
    """The folder for one kind of cache. It is not created, and it may turn out to be unwritable."""
    if chosen := os.environ.get("FASTLOAD_CACHE_DIR"):
        return Path(os.path.abspath(os.path.expanduser(chosen))) / name
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.abspath(os.path.expanduser(base))) / "lightning_fastload" / name
