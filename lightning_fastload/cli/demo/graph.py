"""The graph part of `fastload demo`."""

from pathlib import Path

import lightning as L
import torch

from lightning_fastload.cli.demo.training import Row, train
from lightning_fastload.core.errors import FastloadError
from lightning_fastload.graph.datamodule import GraphDataModule
from lightning_fastload.graph.dgl_import import import_dgl, require_cuda
from lightning_fastload.models.graph import GraphSage
from lightning_fastload.models.graph_data import generate_graph, write_graph

_EPOCHS = 3


def run(folder: Path) -> list[Row]:
    write_graph(generate_graph(20_000), folder)
    return [_train(folder, backend) for backend in ("cpu", *_dgl_backends())]


def _dgl_backends() -> list[str]:
    backends = []
    try:
        dgl = import_dgl()
        backends.append("dgl-cpu")
        if torch.cuda.is_available():
            require_cuda(dgl, "dgl-gpu", side_stream=True)
            backends += ["dgl-gpu", "dgl-uva"]
    except FastloadError as error:
        print(f"  Leaving {'DGL on the GPU' if backends else 'DGL'} out. {error}")
    return backends


def _train(folder: Path, backend: str) -> Row:
    L.seed_everything(0, verbose=False)
    # Plain tensors reach any device with any DGL, or none. One worker is plenty for a graph this small.
    data = GraphDataModule(folder, backend=backend, batch_format="pyg", batch_size=512, num_workers=1)
    model = GraphSage(data.num_features, data.num_classes, hidden_size=32, dropout=0.0, lr=0.01)
    return train(backend, model, _EPOCHS, data)
