"""What each rank of a real distributed run does. It writes what it saw to a JSON file.

python -m tests.support.many_ranks FOLDER DEVICES NODES
"""

import json
import sys
import warnings
from pathlib import Path

import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torchmetrics import MeanMetric

from lightning_fastload import DatasetDataModule, FastloadError, ImageDataModule, PredictionWriter
from tests.conftest import OPTIONAL_LIBRARIES, is_installed
from tests.support.datasets import Noisy
from tests.support.kinds import IMAGES, KINDS
from tests.support.sampled_ranks import run_all
from tests.support.trainers import Recorder, quiet_trainer

EVALUATED = 499
INSTALLED = [kind for kind in KINDS if all(is_installed(OPTIONAL_LIBRARIES[mark.name]) for mark in kind.marks)]


class Scores(Recorder):
    """Right on every third sample."""

    def __init__(self, kind, report=None):
        super().__init__(kind.note)
        self.kind, self.report, self.metric = kind, report, MeanMetric()

    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)
        right = (torch.tensor(self.kind.ids(batch), device=self.device) % 3 == 0).float()
        self.metric.update(right)
        self.log("metric", self.metric)
        self.log("logged", right.mean(), on_step=True, on_epoch=True, sync_dist=True)

    def predict_step(self, batch, batch_idx):
        return torch.eye(3)[torch.tensor(self.kind.ids(batch)) % 3]

    def on_train_end(self):
        if self.report:
            result = summary(self, self.trainer.callback_metrics)
            (self.report / f"rank{self.global_rank}.json").write_text(json.dumps({"image-cpu": result}))


def summary(model, metrics):
    return model.seen | {name: float(metrics[name]) for name in ("metric", "logged_epoch")}


def refusal(trainer, data):
    try:
        trainer.fit(Recorder(len), datamodule=data)
    except FastloadError as error:
        return str(error)


def kinds_for(nodes):
    """No backend knows of nodes, so one of each kind of data stands for all."""
    return [kind for kind in INSTALLED if nodes == 1 or kind.backend == "cpu"]


def main(folder, devices, nodes):
    def trainer(**options):
        return quiet_trainer(strategy="ddp", devices=devices, num_nodes=nodes, **options)

    def data(kind, **options):
        sizes = {"batch_size": 6 // (devices * nodes), "eval_batch_size": 41, "evaluated": EVALUATED}
        return kind.build(folder / "data", **(sizes | options))

    results = {}
    for kind in kinds_for(nodes):
        name, model = "-".join(kind), Scores(kind)
        saver = ModelCheckpoint(folder / name, "{step}", every_n_train_steps=5, save_top_k=-1)
        whole = trainer(max_epochs=2, callbacks=[saver], enable_checkpointing=True, check_val_every_n_epoch=2)
        whole.fit(model, datamodule=data(kind, num_workers=int(kind == IMAGES)))
        results[name] = summary(model, whole.callback_metrics)
        model = Scores(kind)
        trainer(max_epochs=2, limit_val_batches=0).fit(
            model, datamodule=data(kind), ckpt_path=folder / name / "step=5.ckpt"
        )
        results[name]["resumed"] = model.seen["train"]
        trainer(callbacks=[PredictionWriter(folder / f"{name}.csv")]).predict(model, datamodule=data(kind))

    rank, dataset = whole.global_rank, KINDS[3]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model, few = (
            Scores(dataset),
            DatasetDataModule(dict.fromkeys(("train", "val", "predict"), Noisy(1)), num_workers=0),
        )
        (short := trainer(max_epochs=1)).fit(model, datamodule=few)
        results["few"] = summary(model, short.callback_metrics) | {"warnings": [str(each.message) for each in caught]}
        trainer(callbacks=[PredictionWriter(folder / "few.csv")]).predict(model, datamodule=few)
    results["refusals"] = [
        refusal(trainer(), data(IMAGES, seed=rank)),
        refusal(trainer(), DatasetDataModule(Noisy(8 + rank), num_workers=0)),
        refusal(trainer(), ImageDataModule(folder / ("nowhere" if rank else "data"), num_workers=0)),
    ]
    results["sampled"] = run_all(folder, trainer, rank, devices * nodes)
    results["local_rank"] = whole.local_rank
    (folder / f"rank{rank}.json").write_text(json.dumps(results))
    whole.strategy.barrier()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
