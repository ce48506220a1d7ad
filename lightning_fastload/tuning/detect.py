"""A DataModule for a path alone."""

import os
from typing import Any

from lightning_fastload.core import registry


def detect_data(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """The `class_path` of the DataModule that loads `path`, and its arguments."""
    source = str(path) if "://" in str(path) else os.path.abspath(os.path.expanduser(path))
    kind, arguments = registry.recognise(source, registry.usable_kinds())
    return kind.datamodule, {"source": source, **arguments}
