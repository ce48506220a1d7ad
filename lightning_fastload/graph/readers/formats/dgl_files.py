"""DGL's two formats on disk."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from lightning_fastload.core.errors import DataError
from lightning_fastload.graph.dgl_import import import_dgl
from lightning_fastload.graph.readers.formats.objects import read_dgl
from lightning_fastload.graph.readers.frames import TableColumns, end_rows, id_cells, refuse_totals
from lightning_fastload.graph.readers.ids import index_of
from lightning_fastload.graph.readers.raw import RawEdges, RawGraph, RawNodes
from lightning_fastload.sources.table_file import read_table
from lightning_fastload.tables.table import Table

SAVED_GRAPHS_MAGIC = (0xDD2E4FF046B4A13F).to_bytes(8, "little")


def read_saved_graph(path: Path) -> RawGraph:
    """A file of `dgl.save_graphs`, which is DGL's own binary format and holds no pickle."""
    dgl = import_dgl()
    try:
        graphs, beside = dgl.load_graphs(str(path))
    except dgl.DGLError as error:
        raise DataError(f"DGL cannot read {path}, which may be cut short: {str(error).splitlines()[0]}") from error
    if len(graphs) != 1:
        raise DataError(f"{path} holds {len(graphs)} graphs, and neighbours are sampled from one. Load and pass it.")
    (graph,) = graphs
    if len(graph.ntypes) == 1:  # OGB keeps node labels in the file's label dictionary.
        beside = {graph.ntypes[0]: beside.get("labels", beside.get("label", ()))}
    labels = {kind: beside[kind] for kind in graph.ntypes if len(beside.get(kind, ())) == graph.num_nodes(kind)}
    return read_dgl(graph, labels)


def csv_dataset_files(folder: Path) -> list[Path]:
    meta = _read_meta(folder)
    return [folder / "meta.yaml", *(folder / each["file_name"] for each in meta["node_data"] + meta["edge_data"])]


def read_csv_dataset(folder: Path) -> RawGraph:
    """The folder of `dgl.data.CSVDataset`. That class is not used: it needs DGL and writes into the folder."""
    meta = _read_meta(folder)
    graph = RawGraph({}, {})
    for entry in meta["node_data"]:
        kind = entry.get("ntype") or "_V"
        table, (column,) = _read_part(folder, entry, {"node_id_field": "node_id"})
        refuse_totals(table[column])
        ids = id_cells(table[column])
        index_of(ids, table[column].where)
        order = ids.argsort(kind="stable")  # DGL numbers the nodes by their sorted ids.
        columns = _columns(replace(table, frame=table.frame.iloc[order]).without(column), meta)
        _add(graph.nodes, kind, RawNodes(len(ids), columns, index_of(ids[order], str)), folder)
    for entry in meta["edge_data"]:
        relation = tuple(entry.get("etype") or ("_V", "_E", "_V"))
        if len(relation) != 3 or not {relation[0], relation[2]} <= graph.nodes.keys():
            raise DataError(
                f"{folder / 'meta.yaml'}: the etype {list(relation)} must be [source type, relation, target type], "
                f"with node types among {list(graph.nodes)}."
            )
        nodes = graph.nodes[relation[0]], graph.nodes[relation[2]]
        fields = {"src_id_field": "src_id", "dst_id_field": "dst_id"}
        table, ends = _read_part(folder, entry, fields)
        src, dst = (end_rows(table[end], each) for end, each in zip(ends, nodes, strict=True))
        columns = _columns(table.without(*ends), meta)
        _add(graph.edges, relation, RawEdges(src, dst, columns), folder)
    return graph


def _read_meta(folder: Path) -> dict[str, Any]:
    path = folder / "meta.yaml"
    try:
        meta = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise DataError(f"Cannot read {path}: {error}") from error
    for key in ("node_data", "edge_data"):
        entries = meta.get(key) if isinstance(meta, dict) else None
        named = isinstance(entries, list) and all(isinstance(e, dict) and "file_name" in e for e in entries)
        if not entries or not named:
            raise DataError(f"{path} must have a list {key!r} whose entries each have a file_name.")
        for entry in entries:
            entry["file_name"] = str(entry["file_name"]).strip().replace("\\", "/")
    if str(meta.get("version", "1.0.0")) != "1.0.0":
        raise DataError(f"{path} has the version {meta['version']}, and only 1.0.0 is known.")
    return meta


def _read_part(folder: Path, entry: dict[str, Any], fields: dict[str, str]) -> tuple[Table, list[str]]:
    names = {field: str(entry.get(field) or usual) for field, usual in fields.items()}
    path = folder / entry["file_name"]
    table = read_table(path, expected=names.values(), header=True)
    graph_id = table.find(str(entry.get("graph_id_field") or "graph_id"))
    if graph_id and (graphs := table[graph_id].cells.nunique()) > 1:
        raise DataError(f"{path} describes {graphs} graphs, and neighbours are sampled from one.")
    return table, [table.require(name, f"{field} in meta.yaml") for field, name in names.items()]


def _columns(table: Table, meta: dict[str, Any]) -> TableColumns:
    # A table with another separator than meta.yaml declares has been through a spreadsheet, and has its decimal mark.
    resaved = table.decimal_comma and table.delimiter != meta.get("separator", ",")
    return TableColumns(table, {}, commas_separate=not resaved)


def _add(parts: dict[Any, Any], kind: Any, part: Any, folder: Path) -> None:
    if kind in parts:
        raise DataError(f"{folder / 'meta.yaml'} lists the type {kind!r} twice.")
    parts[kind] = part
