"""Test accuracy and link AUC of the reference models over several seeds, per backend and batch format.

python benchmarks/graph_accuracy.py CORA_FOLDER
"""

import argparse
import logging
from itertools import product

import lightning as L
from harness import print_figures

from lightning_fastload import GraphDataModule
from lightning_fastload.models.graph import GraphSage, LinkSage

# As in examples/configs: the model, its score, the batch size and the epochs.
TASKS = {
    "node": (lambda data: GraphSage(data.num_features, data.num_classes), "test_accuracy", 64, 15),
    "link": (lambda data: LinkSage(data.num_features), "test_auc", 1024, 3),
}


def score(source, task, seed, **options):
    make_model, name, batch_size, epochs = TASKS[task]
    L.seed_everything(seed, verbose=False)
    sizes = {"batch_size": batch_size, "eval_batch_size": 1024, "eval_fanouts": [-1, -1]}
    data = GraphDataModule(source, task=task, num_workers=0, **sizes, **options)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer, model = L.Trainer(devices=1, max_epochs=epochs, limit_val_batches=0, **quiet), make_model(data)
    trainer.fit(model, datamodule=data)
    return 100 * trainer.test(model, datamodule=data, verbose=False)[0][name]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--backends", nargs="+", default=["cpu", "dgl-cpu"])
    parser.add_argument("--formats", nargs="+", default=["dgl", "pyg"])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    for task in options.tasks:
        figures = {
            f"{backend}, {form}": [
                score(options.source, task, seed, backend=backend, batch_format=form) for seed in range(options.seeds)
            ]
            for backend, form in product(options.backends, options.formats)
        }
        print_figures(figures, f"{TASKS[task][1]} in percent")


if __name__ == "__main__":
    main()
