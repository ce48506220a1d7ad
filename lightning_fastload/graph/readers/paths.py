"""Which format a path holds."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from lightning_fastload.core.errors import DataError
from lightning_fastload.graph.options import ReadOptions
from lightning_fastload.graph.readers.formats import dgl_files, folder, ogb, typed_folder
from lightning_fastload.graph.readers.raw import RawGraph
from lightning_fastload.tables.text import table_suffix

_FORMATS = (
    "a folder with edges.csv or with tables such as user__rates__movie.csv, an OGB folder, a DGL folder with "
    "meta.yaml, or a file of dgl.save_graphs"
)


def recognise(path: Path, read_options: ReadOptions) -> tuple[Callable[[], RawGraph], list[Path]]:
    """What reads the graph at `path`, and the files that it may read."""
    try:
        return _recognise_folder(path, read_options) if path.is_dir() else (_recognise_file(path, read_options), [path])
    except OSError as error:
        raise DataError(f"Cannot read the graph at {path}: {error.strerror or error}.") from error


def read_table_of_edges(beside: Path | None, edges: Path | pd.DataFrame, read_options: ReadOptions) -> RawGraph:
    """`beside` is the folder in which files about the nodes are looked for."""
    if len(set(read_options.node_types)) == 2:
        return typed_folder.read_two_types(beside, edges, read_options)
    return folder.read_folder(beside, edges, read_options)


def lists_only_edges(path: Path, read_options: ReadOptions) -> bool:
    """`RawGraph.ids_from_edges`, without reading the graph."""
    if len(set(read_options.node_types)) == 2:
        return False
    if not path.is_dir():
        return table_suffix(path.name) in folder.TABLE_SUFFIXES
    is_plain = not (path / "meta.yaml").is_file() and not ogb.ogb_root(path)
    return is_plain and bool(folder.find_file(path, folder.EDGE_FILES)) and not any(folder.node_files(path))


def _recognise_folder(path: Path, read_options: ReadOptions) -> tuple[Callable[[], RawGraph], list[Path]]:
    if (path / "meta.yaml").is_file():
        return partial(dgl_files.read_csv_dataset, path), dgl_files.csv_dataset_files(path)
    if root := ogb.ogb_root(path):
        return partial(ogb.read_ogb, root, read_options), sorted([*root.rglob("*.csv*"), *root.rglob("*.npz")])
    if edge_file := folder.find_file(path, folder.EDGE_FILES):
        files = sorted(file for file in path.iterdir() if table_suffix(file.name) in (*folder.TABLE_SUFFIXES, ".npy"))
        if len(set(read_options.node_types)) == 2:
            files = typed_folder.files_in(path)
        return partial(read_table_of_edges, path, edge_file, read_options), files
    if typed_folder.edge_files(path):
        return partial(typed_folder.read_typed_folder, path, read_options), typed_folder.files_in(path)
    found = ", ".join(sorted(file.name for file in path.iterdir())[:10]) or "nothing"
    raise DataError(f"{path} holds no graph (it has: {found}). Expected {_FORMATS}.")


def _recognise_file(path: Path, read_options: ReadOptions) -> Callable[[], RawGraph]:
    with path.open("rb") as file:
        magic = file.read(8)
    if magic == dgl_files.SAVED_GRAPHS_MAGIC:
        return partial(dgl_files.read_saved_graph, path)
    if table_suffix(path.name) in folder.TABLE_SUFFIXES:
        return partial(read_table_of_edges, None, path, read_options)
    if path.suffix.lower() in (".pt", ".pth", ".pkl", ".pickle", ".p") or magic.startswith(b"\x80"):
        raise DataError(
            f"{path} is a pickle, and those are never loaded since they can run code. If you trust it, load it "
            "yourself and pass the graph."
        )
    raise DataError(f"{path} is not a graph in a known format. Expected {_FORMATS}.")
