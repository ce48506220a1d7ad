"""Generated graphs to try things on."""

from pathlib import Path

import numpy as np
import pandas as pd

from lightning_fastload.graph.arrays import Graph


def generate_graph(
    nodes: int = 6000, *, degree: int = 16, classes: int = 6, features: int = 32, noise: float = 3.0, seed: int = 0
) -> Graph:
    """Communities with edges in both directions, split 60:20:20.

    A node's features show its community only faintly, so a model does well only if it gets the right neighbours.
    """
    random = np.random.default_rng(seed)
    labels = np.arange(nodes) % classes
    src = random.integers(nodes, size=nodes * degree // 2)
    anywhere = random.integers(nodes, size=len(src))
    within = anywhere - labels[anywhere] + labels[src]
    dst = np.where((random.random(len(src)) < 0.8) & (within < nodes), within, anywhere)
    table = random.normal(size=(classes, features))[labels] * (8 / features) ** 0.5
    table += noise * random.normal(size=table.shape)
    train, val, test = np.split(random.permutation(nodes), [nodes * 3 // 5, nodes * 4 // 5])
    return Graph(np.r_[src, dst], np.r_[dst, src], table.astype(np.float32), labels, train, val, test)


def generate_purchases(
    count: int = 12_000, *, users: int = 300, items: int = 200, tastes: int = 8, seed: int = 0
) -> pd.DataFrame:
    """A year of purchases, with the columns user, item and time.

    Users mostly buy items of one taste, and change it once. So their latest purchases tell more than who they are.
    """
    random = np.random.default_rng(seed)
    user, days = random.integers(users, size=count), np.sort(random.uniform(0, 365, count))
    has_changed = days > random.uniform(0, 365, users)[user]
    taste = random.integers(tastes, size=(users, 2))[user, has_changed.astype(int)]
    liked = random.integers(items // tastes, size=count) * tastes + taste
    item = np.where(random.random(count) < 0.9, liked, random.integers(items, size=count))
    time = np.datetime64("2024-01-01") + (days * 86_400).astype("timedelta64[s]")
    return pd.DataFrame({"user": user, "item": item, "time": time})


def write_graph(graph: Graph, folder: Path) -> Path:
    """Save a graph of `generate_graph` as edges.csv, nodes.csv and features.npy."""
    folder.mkdir(parents=True, exist_ok=True)
    split = np.full(len(graph.labels), "", object)
    for name in ("train", "val", "test"):
        split[getattr(graph, name)] = name
    pd.DataFrame({"src": graph.src, "dst": graph.dst}).to_csv(folder / "edges.csv", index=False)
    pd.DataFrame({"label": graph.labels, "split": split}).to_csv(folder / "nodes.csv", index_label="id")
    np.save(folder / "features.npy", graph.features)
    return folder
