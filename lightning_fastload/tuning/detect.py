"""A DataModule for a path alone."""

import os
import warnings
from pathlib import Path
from typing import Any

from lightning_fastload.core.errors import DataError
from lightning_fastload.graph.datamodule import GraphDataModule
from lightning_fastload.graph.options import ReadOptions
from lightning_fastload.graph.readers.folder import EDGE_FILES, TABLE_SUFFIXES
from lightning_fastload.graph.readers.paths import recognise
from lightning_fastload.sources.tables import table_suffix
from lightning_fastload.video.source import holds_videos


def detect_data(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """The public name of the DataModule that loads `path`, and its arguments."""
    source = str(path) if "://" in str(path) else os.path.abspath(os.path.expanduser(path))
    if not _holds_graph(Path(source)):
        return "VideoDataModule" if holds_videos(source) else "ImageDataModule", {"source": source}
    # This format needs no DGL, and every backend can make it, unless the graph is heterogeneous.
    graph = GraphDataModule(source, batch_format="pyg")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The DataModule that is measured gives them.
        arguments: dict[str, Any] = {"batch_format": "dgl" if graph.heterogeneous else "pyg"}
        if "train" not in graph.splits:
            arguments["split"] = [0.8, 0.1, 0.1]
    return "GraphDataModule", {"source": source, **arguments}


def _holds_graph(path: Path) -> bool:
    try:
        recognise(path, ReadOptions())
    except DataError:
        return False
    # Any table could be an edge list, but most are manifests.
    is_table = path.is_file() and table_suffix(path.name) in TABLE_SUFFIXES
    return not is_table or any(name in path.name.lower() for name in EDGE_FILES)
