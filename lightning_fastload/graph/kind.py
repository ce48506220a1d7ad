"""Graphs, as the registry and the commands know them."""

import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lightning_fastload.core.errors import DataError
from lightning_fastload.core.kind import BackendEntry, CheckResult, Kind

_BACKENDS = "lightning_fastload.graph.backends"


def _recognise(source: str) -> dict[str, Any] | None:
    if not _holds_graph(Path(source)):
        return None
    from lightning_fastload.graph.datamodule import GraphDataModule

    # This format needs no DGL, and every backend can make it, except DGL's for a heterogeneous graph.
    graph = GraphDataModule(source, batch_format="pyg")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The DataModule that is then built gives them.
        arguments: dict[str, Any] = {"batch_format": "dgl" if graph.heterogeneous and find_spec("dgl") else "pyg"}
        if "train" not in graph.splits:
            arguments["split"] = [0.8, 0.1, 0.1]
    return arguments


def _holds_graph(path: Path) -> bool:
    from lightning_fastload.graph.options import ReadOptions
    from lightning_fastload.graph.readers.formats.folder import EDGE_FILES, TABLE_SUFFIXES
    from lightning_fastload.graph.readers.formats.typed_folder import SUBFOLDERS, read_typed_folder
    from lightning_fastload.graph.readers.paths import recognise
    from lightning_fastload.tables.text import table_suffix

    try:
        read, _ = recognise(path, ReadOptions())
    except DataError:
        return False
    if getattr(read, "func", None) is read_typed_folder:  # A table beside folders of images may have such a name too.
        return all(each.name in SUBFOLDERS or each.name.startswith(".") for each in path.iterdir() if each.is_dir())
    # Any table could be an edge list, but most are manifests.
    is_table = path.is_file() and table_suffix(path.name) in TABLE_SUFFIXES
    return not is_table or any(name in path.name.lower() for name in EDGE_FILES)


def _check(source: str, workers: int, options: Mapping[str, Any] | None = None) -> CheckResult:
    from lightning_fastload.graph.check import check_graph

    return check_graph(source, options or {})


KIND = Kind(
    datamodule="lightning_fastload.GraphDataModule",
    backends={
        "cpu": BackendEntry(f"{_BACKENDS}.cpu:CpuBackend"),
        "dgl-cpu": BackendEntry(f"{_BACKENDS}.dgl:DglCpuBackend", ["dgl"]),
        "dgl-gpu": BackendEntry(f"{_BACKENDS}.dgl:DglGpuBackend", ["gpu", "dgl", "dgl-gpu"]),
        "dgl-uva": BackendEntry(f"{_BACKENDS}.dgl:DglUvaBackend", ["gpu", "dgl", "dgl-gpu"]),
        "torch-gpu": BackendEntry(f"{_BACKENDS}.torch_gpu:TorchGpuBackend", ["gpu"]),
    },
    recognise=_recognise,
    check=_check,
    makes_dgl_batches=True,
)
