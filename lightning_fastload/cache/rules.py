"""All that differs between the caches' folders: which files are ours, how many may stay, and for how long."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from lightning_fastload.cache.location import cache_dir
from lightning_fastload.core.errors import ConfigError


@dataclass(frozen=True)
class Rules:
    name: str
    subfolder: str
    own_paths: str
    """Matches the files and subfolders that are ours. Those with the same group `entry` stay or go together.

    The user may keep other things in the same folder, and those are never counted or removed.
    """
    budget_variable: str | None = None
    default_bytes: int | None = None
    """None stands for half of the room that the disk has for the folder."""
    protected_days: float = 0
    """An entry that was used so recently does not make way for a new one."""
    expiry_days: float = math.inf
    """An entry that was not used for so long goes even if there is room."""
    lease_s: float = math.inf
    """An entry whose time lies further in the future is about to be used, and stays."""
    spared_bytes: int = 2 * 10**9
    spared_share: float = 0.05
    """The lesser of the two stays free, because the run's checkpoints may go to the same disk."""
    block_bytes: int = 1
    """Sizes count in whole blocks, which matters where files are small and many."""
    lock_name: str = ".lock"
    folder_mode: int = 0o777

    def location(self) -> Path:
        return cache_dir(self.subfolder)

    def budget(self) -> int | None:
        if not (setting := self.budget_variable and os.environ.get(self.budget_variable)):
            return self.default_bytes
        try:
            if (budget := int(float(setting) * 1e9)) >= 0:
                return budget
        except (ValueError, OverflowError):
            pass
        raise ConfigError(f"{self.budget_variable} must be a number of at least 0, not {setting!r}.")


IMAGES = Rules("images", "images", r"(?P<entry>[^/]*\.fastload-cache)", protected_days=7)
INDEXES = Rules(
    "indexes",
    "index",
    r"(?P<entry>[0-9a-f]{32})\.(index|lock|[0-9a-f]{32}\.draft)",
    default_bytes=2 << 30,
    protected_days=1,
    expiry_days=90,
    spared_bytes=0,
    folder_mode=0o700,
)
OBJECTS = Rules(
    "remote objects",
    "objects-v1",
    r"[0-9a-f]{2}|(?P<entry>[0-9a-f]{2}/[0-9a-f]{38})(\.lock)?",
    budget_variable="FASTLOAD_REMOTE_CACHE_GB",
    default_bytes=10 * 10**9,
    lease_s=60,
    spared_bytes=1 << 30,
    spared_share=1,
    block_bytes=4096,
    lock_name="lock",
    folder_mode=0o700,
)
GRAPHS = Rules(
    "graphs",
    "graphs",
    r"(?P<entry>[0-9a-f]{20})(\.lock|/entry\.json|/\d+\.npy)?",
    budget_variable="FASTLOAD_GRAPH_CACHE_GB",
    expiry_days=14,
)

EVERY_CACHE = (IMAGES, INDEXES, OBJECTS, GRAPHS)
