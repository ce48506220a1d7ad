"""Small graphs whose tables reveal which row they came from."""

import numpy as np
import pytest
import torch

from lightning_fastload import Graph, GraphDataModule, import_dgl
from tests.support.trainers import device_for

NODES = 60
DGL = pytest.mark.dgl
GPU = [pytest.mark.dgl, pytest.mark.gpu]
DGL_BACKENDS = [
    pytest.param("dgl-cpu", marks=DGL),
    pytest.param("dgl-gpu", marks=GPU),
    pytest.param("dgl-uva", marks=GPU),
]
BACKENDS = ["cpu", "torch-gpu", *DGL_BACKENDS]
FORMATS = [pytest.param("dgl", marks=DGL), "pyg"]


def small_graph(**changes):
    """No edge occurs twice, the last three nodes are isolated, and feature 0 of a node is its number."""
    random = np.random.default_rng(0)
    src, dst = np.divmod(random.choice((NODES - 3) ** 2, 400, replace=False), NODES - 3)
    arrays = {
        "src": src,
        "dst": dst,
        "features": np.arange(NODES, dtype=np.float32)[:, None] + np.arange(4, dtype=np.float32) / 8,
        "labels": np.arange(NODES) % 5,
        "train": np.arange(0, NODES, 2),
        "val": np.arange(1, 30, 2),
        "test": np.arange(31, NODES, 2),
        "node_data": {"year": np.arange(NODES) + 2000, "odd": np.arange(NODES) % 2 == 1},
        "edge_data": {"ends": np.stack([src, dst], axis=1), "weight": random.random(400).astype(np.float32)},
    }
    return Graph(**(arrays | changes))


BUYS, SOLD, FOLLOWS = ("user", "buys", "item"), ("item", "rev_buys", "user"), ("user", "follows", "user")


def shop(width=3):
    """A `HeteroData` of 40 users and 12 items without features. Feature 0 of a user is its number."""
    data, random = pytest.importorskip("torch_geometric.data").HeteroData(), np.random.default_rng(0)
    users, bought = torch.arange(40), torch.tensor(np.stack(np.divmod(random.choice(40 * 12, 150, replace=False), 12)))
    features = torch.cat([users[:, None], torch.tensor(random.random((40, width - 1)))], dim=1).float()
    data["user"].update({"x": features, "y": users % 3, "joined": users + 20, "train_mask": users < 22})
    data["user"].update({"val_mask": (users >= 22) & (users < 35), "test_mask": users >= 35})
    data["item"].num_nodes = 12
    tables = {"day": torch.tensor(random.integers(60, size=150)), "stars": (bought[1] % 5 + 1).float()}
    data[BUYS].update({"edge_index": bought} | tables)
    data[SOLD].update({"edge_index": bought.flip(0)} | tables)
    data[FOLLOWS].edge_index = torch.stack([users[:-1], users[1:]])
    return data


def data_of(source=None, fanouts=None, **options):
    defaults = {"backend": "cpu", "batch_format": "pyg", "batch_size": 8, "num_workers": 0}
    options = defaults | device_for(options.get("backend", "cpu")) | options
    dgl_on_device = options["batch_format"] == "dgl" or options["backend"] in ("dgl-gpu", "dgl-uva")
    if dgl_on_device and options.get("device") == "cuda" and not dgl_has_cuda():
        pytest.skip("this DGL has no CUDA")
    return GraphDataModule(small_graph() if source is None else source, fanouts, **options)


def dgl_has_cuda():
    return "device_api.cuda" in import_dgl().list_global_func_names()


def edge_set(graph):
    return set(zip(np.asarray(graph.src).tolist(), np.asarray(graph.dst).tolist(), strict=True))


def hops_of(batch):
    """From the seeds outwards: the nodes that were drawn for, and the drawn edges, in the graph's own numbers."""
    if hasattr(batch, "blocks"):
        return [
            (
                block.dstdata["_ID"].tolist(),
                _pairs(block.srcdata["_ID"][block.edges()[0]], block.dstdata["_ID"][block.edges()[1]]),
            )
            for block in reversed(batch.blocks)
        ]
    nodes, edges = batch.n_id.split(batch.num_sampled_nodes), batch.edge_index.split(batch.num_sampled_edges, dim=1)
    return [(each.tolist(), _pairs(*batch.n_id[ends])) for each, ends in zip(nodes, edges, strict=False)]


def seeds_of(batch):
    return (batch.output_nodes if hasattr(batch, "blocks") else batch.n_id[: batch.batch_size]).tolist()


def described(data):
    """All that was read, by the user's own node ids, so that formats can be compared."""
    data.setup("predict")
    batches = list(data.predict_dataloader())
    (batch,) = batches
    names = data.sample_names("predict", batch.ids.numpy())
    splits = {
        split: sorted(data.sample_names(split, np.arange(len(loader().dataset))))
        for split, loader in (("train", data.train_dataloader), ("val", data.val_dataloader))
    }
    return {
        "edges": sorted((names[src], names[dst]) for src, dst in batch.edge_index.T.tolist()),
        "features": dict(zip(names, batch.x.tolist(), strict=True)),
        "labels": {
            name: data.classes[label] if label >= 0 else None
            for name, label in zip(names, batch.y.tolist(), strict=True)
        },
        **splits,
    }


def read(source, **options):
    return described(data_of(source, [-1], batch_size=1000, **options))


def _pairs(src, dst):
    return list(zip(src.tolist(), dst.tolist(), strict=True))
