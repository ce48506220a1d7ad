"""The folder that an Open Graph Benchmark download unpacks to. Its pickled parts are never read."""

import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from lightning_fastload.core.errors import DataError
from lightning_fastload.graph.options import ReadOptions
from lightning_fastload.graph.readers.ids import as_ids
from lightning_fastload.graph.readers.raw import Columns, RawEdges, RawGraph, RawNodes
from lightning_fastload.graph.structure.content import EDGES, FEATURES, LABELS, NODES
from lightning_fastload.sources.table_file import read_table

# Whether edges are meant both ways is recorded in the `ogb` package and not in the download, so the data sets for
# which they are must be recognised: by their folder, or by the name of their split.
_UNDIRECTED = {"products", "proteins", "ppa", "ppassoc", "collab", "ddi", "sales_ranking", "species", "throughput"}
_RENAMED = {"node-feat": FEATURES, "node-label": LABELS, "node_feat": FEATURES, "node_label": LABELS}


def ogb_root(folder: Path) -> Path | None:
    """The data set's folder, if `folder` is that or the `raw` inside it."""
    for raw in (folder / "raw", folder):
        if (raw / "data.npz").is_file() or _table(raw, "num-node-list") or _table(raw, "num-node-dict"):
            return raw.parent if raw.name == "raw" else raw
    return None


def read_ogb(root: Path, read_options: ReadOptions) -> RawGraph:
    raw = root / "raw" if (root / "raw").is_dir() else root
    if counts := _table(raw, "num-node-dict"):
        graph = _read_typed(raw, counts)
    else:
        graph = _read_binary(raw) if (raw / "data.npz").is_file() else _read_text(raw)
    schemes = sorted(path for path in (root / "split").glob("[!.]*") if path.is_dir())
    names = {root.name.lower().replace("-", "_").split("_", 1)[-1], *(scheme.name for scheme in schemes)}
    graph.undirected = bool(names & _UNDIRECTED)
    if read_options.split is None or isinstance(read_options.split, str):
        chosen = [scheme for scheme in schemes if read_options.split in (None, scheme.name)]
        if len(chosen) > 1 or (read_options.split and not chosen):
            found = ", ".join(scheme.name for scheme in schemes) or "none"
            raise DataError(f"Choose one of the splits in {root / 'split'} with split=. It has: {found}.")
        if chosen:
            graph.node_split, graph.node_split_name = _read_split(chosen[0], graph), chosen[0].name
    return graph


def _read_text(raw: Path) -> RawGraph:
    counts = _numbers(_required(raw, "num-node-list"), np.int64)
    return RawGraph({NODES: RawNodes(_only(counts, raw), _columns(raw, "node"))}, {EDGES: _read_edges(raw)})


def _read_edges(folder: Path) -> RawEdges:
    ends = _numbers(path := _required(folder, "edge"), np.int64)
    if ends.shape[1] != 2:
        raise DataError(f"{path} must have two columns, not {ends.shape[1]}.")
    return RawEdges(ends[:, 0], ends[:, 1], _columns(folder, "edge"))


def _read_typed(raw: Path, count_file: Path) -> RawGraph:
    graph = RawGraph({}, {})
    for kind, counts in read_table(count_file, header=True, text=False).frame.items():
        columns = _columns(raw / "node-feat" / str(kind), "node")
        columns.tables = {**columns.tables, **_columns(raw / "node-label" / str(kind), "node").tables}
        graph.nodes[str(kind)] = RawNodes(_only(counts.to_numpy(), raw), columns)
    for source, relation, target in read_table(_required(raw, "triplet-type-list"), header=False).frame.to_numpy():
        graph.edges[source, relation, target] = _read_edges(raw / "relations" / f"{source}___{relation}___{target}")
    return graph


def _read_binary(raw: Path) -> RawGraph:
    tables: dict[str, Any] = {}
    for path in (raw / "data.npz", raw / "node-label.npz"):
        if path.is_file():
            try:
                with np.load(path, allow_pickle=False) as archive:
                    tables |= {_RENAMED.get(name, name): archive[name] for name in archive.files}
            except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
                raise DataError(f"{path} is not a complete archive of NumPy arrays without pickles.") from error
    if not {"edge_index", "num_nodes_list"} <= tables.keys():
        raise DataError(f"{raw / 'data.npz'} lacks edge_index or num_nodes_list.")
    src, dst = (as_ids(ends, "edge_index") for ends in tables.pop("edge_index"))
    count = _only(tables.pop("num_nodes_list"), raw)
    of_edges = {name.removeprefix("edge_"): table for name, table in tables.items() if name.startswith("edge_")}
    of_nodes = {name.removeprefix("node_"): table for name, table in tables.items() if not name.startswith("edge_")}
    edges = RawEdges(src, dst, Columns(of_edges, from_file=True))
    return RawGraph({NODES: RawNodes(count, Columns(of_nodes, from_file=True))}, {EDGES: edges})


def _read_split(folder: Path, graph: RawGraph) -> dict[str, Any]:
    split: dict[str, Any] = {}
    for name in ("train", "valid", "test"):
        files = {kind: _table(folder if kind == NODES else folder / kind, name) for kind in graph.nodes}
        if members := {kind: _numbers(file, np.int64)[:, 0] for kind, file in files.items() if file}:
            split[name] = members
    if not split and any(folder.glob("*.pt")):
        raise DataError(
            f"The split in {folder} is pickled, and pickles are never loaded since they can run code. Load it "
            "yourself and pass it as split=, or pass fractions such as split=[0.85, 0.05, 0.1]."
        )
    return split


def _columns(folder: Path, prefix: str) -> Columns:
    """Files such as node-feat.csv.gz and node_year.csv.gz, as "feat" and "year"."""
    paths = sorted(folder.glob(f"{prefix}[-_]*.csv*"))
    names = [path.name.partition(".")[0][len(prefix) + 1 :] for path in paths]
    types = [np.float32 if name == FEATURES else None for name in names]
    return Columns({n: partial(_numbers, p, t) for n, p, t in zip(names, paths, types, strict=True)}, from_file=True)


def _numbers(path: Path, dtype: Any) -> np.ndarray:
    """A table that a program wrote. It can have gigabytes, so it is parsed as it is decompressed."""
    try:
        options = (
            pyarrow.csv.ReadOptions(autogenerate_column_names=True, block_size=1 << 24),
            pyarrow.csv.ParseOptions(),
        )
        with pyarrow.csv.open_csv(path, *options) as head:
            types = dict.fromkeys(head.schema.names, pa.from_numpy_dtype(dtype or np.float64))
        table = pyarrow.csv.read_csv(path, *options, pyarrow.csv.ConvertOptions(column_types=types))
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path} is not a complete table of numbers without a header: {error}") from error
    if dtype == np.int64 and any(column.null_count for column in table.columns):
        raise DataError(f"{path} has an empty cell.")
    array = np.empty((table.num_rows, table.num_columns), dtype or np.float64, order="F" if dtype == np.int64 else "C")
    first = 0
    for chunk in table.to_batches():
        array[first : first + len(chunk)] = np.stack([each.to_numpy(False) for each in chunk.columns], axis=1)
        first += len(chunk)
    return array.astype(np.int64) if dtype is None and (array % 1 == 0).all() else array


def _only(counts: np.ndarray, raw: Path) -> int:
    if counts.size != 1:
        raise DataError(f"{raw} holds {counts.size} graphs, and neighbours are sampled from one.")
    return int(counts.item())


def _table(folder: Path, stem: str) -> Path | None:
    return next((path for end in (".csv.gz", ".csv") if (path := folder / f"{stem}{end}").is_file()), None)


def _required(folder: Path, stem: str) -> Path:
    if (path := _table(folder, stem)) is None:
        raise DataError(f"{folder} has no {stem}.csv.gz.")
    return path
