"""One small graph in every form that a source can take."""

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_fastload import import_dgl
from tests.graph.samples import NODES, small_graph

GRAPH = small_graph(node_data={}, edge_data={})
NUMBERS = np.arange(NODES)
MASKS = {name: np.isin(NUMBERS, getattr(GRAPH, name)) for name in ("train", "val", "test")}
OGB_SPLIT = {"train": torch.tensor(GRAPH.train), "valid": torch.tensor(GRAPH.val), "test": torch.tensor(GRAPH.test)}
SPLIT_COLUMN = np.select(list(MASKS.values()), list(MASKS), "")


def expected(ids=NUMBERS):
    names = list(map(str, ids))
    return {
        "edges": sorted((names[src], names[dst]) for src, dst in zip(GRAPH.src, GRAPH.dst, strict=True)),
        "features": dict(zip(names, GRAPH.features.tolist(), strict=True)),
        "labels": dict(zip(names, map(str, GRAPH.labels), strict=True)),
        **{split: sorted(names[node] for node in getattr(GRAPH, split)) for split in ("train", "val")},
    }


def tensors(**arrays):
    return {name: torch.tensor(array) for name, array in arrays.items()}


def masks():
    return tensors(**{f"{name}_mask": mask for name, mask in MASKS.items()})


def dgl_graph(**options):
    graph = import_dgl().graph((GRAPH.src, GRAPH.dst), num_nodes=NODES, **options)
    graph.ndata.update(tensors(feat=GRAPH.features, label=GRAPH.labels) | masks())
    return graph


def pyg_data():
    fields = tensors(x=GRAPH.features, edge_index=np.stack([GRAPH.src, GRAPH.dst]), y=GRAPH.labels)
    return pytest.importorskip("torch_geometric.data").Data(**fields, **masks())


def write_numbers(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(table).to_csv(f"{path}.csv.gz", header=False, index=False)


def write_ogb(root, scheme="random"):
    tables = {"edge": np.c_[GRAPH.src, GRAPH.dst], "node-feat": GRAPH.features, "node-label": GRAPH.labels}
    for name, table in (tables | {"num-node-list": [NODES], "num-edge-list": [400], "node_year": NUMBERS}).items():
        write_numbers(root / "raw" / name, table)
    for name, nodes in OGB_SPLIT.items():
        write_numbers(root / "split" / scheme / name, nodes.numpy())
    return root


def write_folder(folder, ids=NUMBERS, suffix="csv"):
    edges = pd.DataFrame({"src": ids[GRAPH.src], "dst": ids[GRAPH.dst]})
    nodes = pd.DataFrame({"id": ids, "label": GRAPH.labels, "split": SPLIT_COLUMN})
    for name, frame in (("edges", edges), ("nodes", nodes)):
        path = folder / f"{name}.{suffix}"
        if suffix == "parquet":
            frame.to_parquet(path)
        elif suffix == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            frame.to_csv(path, index=False, sep="\t" if suffix == "tsv" else ",")
    np.save(folder / "features.npy", GRAPH.features)
    return folder


ODD_IDS = [
    pytest.param(10**12 - 7 * NUMBERS, id="large"),
    pytest.param(NUMBERS - 30, id="negative"),
    pytest.param(NUMBERS + 1, id="from one"),
    pytest.param(np.array([f"größe, {number}" for number in NUMBERS]), id="text"),
    pytest.param(np.array([f"{number:03d}" for number in NUMBERS]), id="leading zeros"),
    pytest.param(np.array(["NA", "null", "1e3", "007", *map(str, NUMBERS[4:])]), id="like numbers or gaps"),
]
