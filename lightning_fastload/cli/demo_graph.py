"""The graph part of `fastload demo`."""

from pathlib import Path

import lightning as L
import torch

from lightning_fastload.core.errors import FastloadError
from lightning_fastload.graph.datamodule import GraphDataModule
from lightning_fastload.graph.dgl_import import import_dgl, require_cuda
from lightning_fastload.models.graph import GraphSage
from lightning_fastload.models.graph_data import generate_graph, write_graph
from lightning_fastload.monitor.callbacks import DeviceOverlap, LoaderLatency

_EPOCHS = 3


def run(folder: Path) -> list[tuple[str, float, dict[str, float]]]:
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


def _train(folder: Path, backend: str) -> tuple[str, float, dict[str, float]]:
    print(f"  {backend}", flush=True)
    L.seed_everything(0, verbose=False)
    # Plain tensors reach any device with any DGL, or none. One worker is plenty for a graph this small.
    data = GraphDataModule(folder, backend=backend, batch_format="pyg", batch_size=512, num_workers=1)
    model = GraphSage(data.num_features, data.num_classes, hidden_size=32, dropout=0.0, learning_rate=0.01)
    latency = LoaderLatency(verbose=False)
    trainer = L.Trainer(
        max_epochs=_EPOCHS,
        check_val_every_n_epoch=_EPOCHS,
        devices=1,
        callbacks=[latency, DeviceOverlap(verbose=False)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # The worker needs a core too.
    try:
        trainer.fit(model, datamodule=data)
    finally:
        torch.set_num_threads(threads)
    figures = [entry for entry in latency.history if "loader/train/samples_per_s" in entry][-1]
    return backend, float(trainer.callback_metrics["val_accuracy"]), figures
