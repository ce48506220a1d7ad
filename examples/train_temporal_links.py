"""Predict links from what happened before them: whether they will exist, or their labels.

python examples/train_temporal_links.py --data-backend cpu
python examples/train_temporal_links.py ratings.csv --node-types user movie --time-attr timestamp --link-labels rating
"""

import argparse

import lightning as L

from lightning_fastload import DeviceOverlap, FastloadError, GraphDataModule, LoaderLatency
from lightning_fastload.models.graph import LinkSage
from lightning_fastload.models.graph_data import generate_purchases


def parse_flags(argv):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "source", nargs="?", help="a table of edges or a graph's folder; by default generated purchases"
    )
    parser.add_argument("--data-backend", default="auto", help="auto, cpu or torch-gpu")
    parser.add_argument("--batch-format", default="pyg", choices=["dgl", "pyg"], help="pyg needs no DGL")
    parser.add_argument("--node-types", nargs=2, metavar=("SOURCE", "TARGET"), help="if the ends have ids of their own")
    parser.add_argument("--src-column")
    parser.add_argument("--dst-column")
    parser.add_argument("--time-attr", default="time", help="the column of times: numbers or dates")
    parser.add_argument("--link-labels", help="the column to predict; by default, whether a link exists")
    parser.add_argument("--split", type=float, nargs=3, default=[0.8, 0.1, 0.1], metavar=("TRAIN", "VAL", "TEST"))
    parser.add_argument("--num-neighbors", type=int, nargs="+", default=[10, 5], help="from the seeds outwards")
    parser.add_argument("--temporal-strategy", default="last", choices=["uniform", "last"])
    parser.add_argument("--eval-negatives", type=int, default=20, help="per link, for MRR and Hits@10")
    parser.add_argument("--reverse-edges", action=argparse.BooleanOptionalAction)
    parser.add_argument("-b", "--batch-size", type=int, default=256)
    parser.add_argument("-j", "--workers", type=int, help="by default one per core")
    parser.add_argument("--hidden-size", type=int, default=64)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--devices", default="1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", help="the folder for logs and checkpoints")
    parser.add_argument("--report-dir", help="where the loader's report goes")
    return parser.parse_args(argv)


def main(argv=None):
    flags = parse_flags(argv)
    L.seed_everything(flags.seed)
    data = GraphDataModule(
        flags.source or generate_purchases(),
        task="link",
        num_neighbors=flags.num_neighbors,
        node_types=flags.node_types if flags.source else ("user", "item"),
        src_column=flags.src_column,
        dst_column=flags.dst_column,
        time_attr=flags.time_attr,
        temporal_strategy=flags.temporal_strategy,
        link_labels=flags.link_labels,
        eval_negatives=None if flags.link_labels else flags.eval_negatives,
        split=flags.split,  # By time: training takes the earliest links.
        reverse_edges=flags.reverse_edges,
        batch_format=flags.batch_format,
        backend=flags.data_backend,
        batch_size=flags.batch_size,
        num_workers="auto" if flags.workers is None else flags.workers,
    )
    model = LinkSage(
        data.num_features,
        num_nodes=data.num_nodes,
        graph_types=data.graph_types,
        num_classes=data.num_classes,
        target_kind=data.target_kind,
        hidden_size=flags.hidden_size,
        num_layers=len(flags.num_neighbors),
        lr=flags.lr,
    )
    trainer = L.Trainer(
        callbacks=[LoaderLatency(report_dir=flags.report_dir), DeviceOverlap()],
        devices=flags.devices,
        max_epochs=flags.epochs,
        log_every_n_steps=1,
        default_root_dir=flags.output,
    )
    trainer.fit(model, datamodule=data)
    return trainer.test(model, datamodule=data)[0]


if __name__ == "__main__":
    try:
        main()
    except FastloadError as error:
        raise SystemExit(f"error: {error}") from None
