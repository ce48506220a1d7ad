"""Train GraphSAGE on a graph, for its nodes or its links.

python examples/train_graph.py PATH --data-backend dgl-cpu
"""

import argparse

import lightning as L

from lightning_fastload import DeviceOverlap, FastloadError, GraphDataModule, LoaderLatency
from lightning_fastload.models.graph import GraphSage, LinkSage
from lightning_fastload.models.graph_data import generate_graph


def parse_flags(argv):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", nargs="?", help="a graph's folder or file; by default a generated graph")
    parser.add_argument("--data-backend", default="auto", help="auto, cpu, torch-gpu, dgl-cpu, dgl-gpu or dgl-uva")
    parser.add_argument("--batch-format", default="pyg", choices=["dgl", "pyg"], help="pyg needs no DGL")
    parser.add_argument("--task", default="node", choices=["node", "link"])
    parser.add_argument("--fanouts", type=int, nargs="+", default=[10, 10], help="one per layer; -1 takes all")
    parser.add_argument("--eval-fanouts", type=int, nargs="+")
    parser.add_argument("--features", default="feat", help="the name of the node features")
    parser.add_argument("--labels", default="label", help="the name of the node labels")
    parser.add_argument("--split", type=float, nargs=3, metavar=("TRAIN", "VAL", "TEST"), help="split at random")
    parser.add_argument("--reverse-edges", action=argparse.BooleanOptionalAction)
    parser.add_argument("--prefetch-features", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("-b", "--batch-size", type=int, default=64)
    parser.add_argument("--eval-batch-size", type=int, default=1024)
    parser.add_argument("-j", "--workers", type=int, help="by default one per core")
    parser.add_argument("--hidden-size", type=int, default=128)
    parser.add_argument("--lr", type=float, default=0.003)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--devices", default="1")
    parser.add_argument("--precision", default="32-true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", help="the folder for logs and checkpoints")
    parser.add_argument("--report-dir", help="where the loader's report goes")
    return parser.parse_args(argv)


def main(argv=None):
    flags = parse_flags(argv)
    L.seed_everything(flags.seed)
    data = GraphDataModule(
        flags.source or generate_graph(),
        flags.fanouts,
        eval_fanouts=flags.eval_fanouts,
        task=flags.task,
        batch_format=flags.batch_format,
        features=flags.features,
        labels=flags.labels,
        split=flags.split,
        reverse_edges=flags.reverse_edges,
        prefetch_features=flags.prefetch_features,
        backend=flags.data_backend,
        batch_size=flags.batch_size,
        eval_batch_size=flags.eval_batch_size,
        num_workers="auto" if flags.workers is None else flags.workers,
    )
    shared = {
        "hidden_size": flags.hidden_size,
        "num_layers": len(flags.fanouts),
        "lr": flags.lr,
        "num_nodes": data.num_nodes,
    }
    if flags.task == "node":
        model = GraphSage(data.num_features, data.num_classes, target_kind=data.target_kind, **shared)
    else:
        model = LinkSage(data.num_features, **shared)
    trainer = L.Trainer(
        callbacks=[LoaderLatency(report_dir=flags.report_dir), DeviceOverlap()],
        devices=flags.devices,
        max_epochs=flags.epochs,
        precision=flags.precision,
        log_every_n_steps=1,
        default_root_dir=flags.output,
    )
    trainer.fit(model, datamodule=data)
    (results,) = trainer.test(model, datamodule=data)
    if data.target_kind == "class" and trainer.is_global_zero:
        graph = data.whole_graph("test")
        seeds = graph.seeds[graph.labels[graph.seeds] >= 0]
        accuracy = (model.infer(data)[seeds].argmax(dim=1) == graph.labels[seeds]).float().mean()
        print(f"Test accuracy from all neighbours, layer by layer: {accuracy:.1%}")
    return results


if __name__ == "__main__":
    try:
        main()
    except FastloadError as error:
        raise SystemExit(f"error: {error}") from None
