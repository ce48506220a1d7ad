"""What each rank of test_sharing.py does: train on a folder and on arrays, and write down what it built and mapped.

python -m tests.graph.two_ranks FOLDER
"""

import json
import os
import sys
import time
from pathlib import Path

import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from lightning_fastload import EmbeddingWriter
from lightning_fastload.graph.storage import building
from lightning_fastload.graph.storage import shared as store
from lightning_fastload.models.graph import GraphSage, LinkSage
from lightning_fastload.models.graph_data import generate_graph
from tests.graph.samples import BUYS, data_of, shop
from tests.support.trainers import quiet_trainer

RANKED = {"batch_size": 16, "eval_batch_size": 1, "eval_negatives": 4}


def noting(calls, function):
    def noted(*arguments, **options):
        calls.append(function.__name__)
        time.sleep(0.3)  # Long enough for the other rank to arrive, and to build too if it did not wait.
        return function(*arguments, **options)

    return noted


def inode(array):
    return os.stat(array.filename).st_ino


def train_with_types_and_embed(folder):
    """Five users to test, and to predict, leave the second rank a filler."""
    options = {"devices": 2, "strategy": "ddp", "max_epochs": 1}
    links = data_of(shop(), task="link", split={"train": {BUYS: range(64)}, "test": {BUYS: range(64, 69)}}, **RANKED)
    model = LinkSage(links.num_features, graph_types=links.graph_types, hidden_size=8)
    (trainer := quiet_trainer(**options)).fit(model, datamodule=links)
    (scores,) = trainer.test(model, datamodule=links, verbose=False)
    users = data_of(shop(), split={"predict": [30, 2, 7, 11, 5]}, batch_size=1)
    quiet_trainer(callbacks=[EmbeddingWriter(folder / "users.npy")], **options).predict(model, datamodule=users)
    trainer.save_checkpoint(folder / "typed.ckpt")
    return scores


def main(rank, folder):
    os.environ["LOCAL_RANK"] = str(rank)  # So Lightning starts no process of its own.
    calls, results = [], {}
    store.LARGE_FILES_BYTES = store.LARGE_EDGES = 1
    store.prepare, building.sort_edges = noting(calls, store.prepare), noting(calls, building.sort_edges)
    for name, source in (("folder", folder / "graph"), ("arrays", generate_graph(300))):
        data, trainer = data_of(source, batch_size=64), quiet_trainer(devices=2, strategy="ddp", max_epochs=1)
        trainer.fit(GraphSage(32, 6), datamodule=data)
        (adjacency,), (nodes,) = data._store().any_adjacencies().values(), data._store().content.nodes.values()
        mapped = [adjacency.starts, adjacency.sources, *(nodes.data.values() if name == "folder" else ())]
        results[name] = {"calls": calls[:], "files": list(map(inode, mapped)), "steps": trainer.global_step}
        calls.clear()
    results["typed"] = train_with_types_and_embed(folder)
    (folder / f"rank{trainer.global_rank}.json").write_text(json.dumps(results))
    trainer.strategy.barrier()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    os.environ["MASTER_PORT"] = str(find_free_network_port())
    shop()
    # Forked, so that the imports, which take longer than the rest, are paid for once.
    torch.multiprocessing.start_processes(main, (Path(sys.argv[1]),), nprocs=2, start_method="fork")
