"""How well LinkSage predicts football results from earlier matches, beside always naming the commonest result.

python benchmarks/graph_football.py results.csv

The table is that of https://github.com/martj42/international_results.
"""

import argparse
import logging

import lightning as L
import numpy as np
import pandas as pd
from harness import print_figures

from lightning_fastload import GraphDataModule
from lightning_fastload.models.graph import LinkSage

FIRST, TEST = "2006-01-01", "2022-01-01"


def accuracy(matches, seed):
    L.seed_everything(seed, verbose=False)
    data = GraphDataModule(
        matches,
        num_neighbors=[5],
        task="link",
        src_column="home_team",
        dst_column="away_team",
        time_attr="date",
        temporal_strategy="last",
        link_labels="result",
        split={"test": TEST},
        reverse_edges=True,
        batch_format="pyg",
        batch_size=512,
        num_workers=0,
    )
    sizes = {"num_nodes": data.num_nodes, "num_classes": data.num_classes, "target_kind": data.target_kind}
    model = LinkSage(0, num_layers=1, hidden_size=32, lr=0.01, **sizes)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = L.Trainer(devices=1, max_epochs=4, **quiet)
    trainer.fit(model, datamodule=data)
    return 100 * trainer.test(model, datamodule=data, verbose=False)[0]["test_accuracy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    matches = pd.read_csv(options.table).dropna(subset="home_score").query("date >= @FIRST")
    matches["result"] = np.sign(matches.home_score - matches.away_score).map({1: "home", 0: "draw", -1: "away"})
    tested = matches.query("date >= @TEST").result
    figures = {
        "LinkSage": [accuracy(matches, seed) for seed in range(options.seeds)],
        "the commonest": [100 * tested.value_counts(normalize=True).max()],
    }
    print_figures(
        figures, f"percent right of {len(tested):,} matches, after training on {len(matches) - len(tested):,}"
    )


if __name__ == "__main__":
    main()
