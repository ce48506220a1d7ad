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

from lightning_fastload.graph.storage import shared as store
from lightning_fastload.models.graph import GraphSage
from lightning_fastload.models.graph_data import generate_graph
from tests.graph.samples import data_of
from tests.support.trainers import quiet_trainer


def noting(calls, function):
    def noted(*arguments, **options):
        calls.append(function.__name__)
        time.sleep(0.3)  # Long enough for the other rank to arrive, and to build too if it did not wait.
        return function(*arguments, **options)

    return noted


def inode(array):
    return os.stat(array.filename).st_ino


def main(rank, folder):
    os.environ["LOCAL_RANK"] = str(rank)  # So Lightning starts no process of its own.
    calls, results = [], {}
    store.LARGE_FILES_BYTES = store.LARGE_EDGES = 1
    store.prepare, store.sort_edges = noting(calls, store.prepare), noting(calls, store.sort_edges)
    for name, source in (("folder", folder / "graph"), ("arrays", generate_graph(300))):
        data, trainer = data_of(source, batch_size=64), quiet_trainer(devices=2, strategy="ddp", max_epochs=1)
        trainer.fit(GraphSage(32, 6), datamodule=data)
        (adjacency,), (nodes,) = data._store().any_adjacencies().values(), data._store().content.nodes.values()
        mapped = [adjacency.starts, adjacency.sources, *(nodes.data.values() if name == "folder" else ())]
        results[name] = {"calls": calls[:], "files": list(map(inode, mapped)), "steps": trainer.global_step}
        calls.clear()
    (folder / f"rank{trainer.global_rank}.json").write_text(json.dumps(results))
    trainer.strategy.barrier()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    os.environ["MASTER_PORT"] = str(find_free_network_port())
    # Forked, so that the imports, which take longer than the rest, are paid for once.
    torch.multiprocessing.start_processes(main, (Path(sys.argv[1]),), nprocs=2, start_method="fork")
