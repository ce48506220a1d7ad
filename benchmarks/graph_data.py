"""A generated graph of ogbn-products' size, kept on disk between runs."""

from pathlib import Path

import numpy as np

NODES = 2_449_029
EDGES = 123_718_280
FEATURES = 100
CLASSES = 47
TRAIN = 196_615
NAMES = ("src", "dst", "features", "labels", "train")


def load_products_like(folder: Path, scale: float = 1.0) -> dict[str, np.ndarray]:
    """The arguments of `Graph`, in memory. Edges go both ways in random order, and degrees have a heavy tail."""
    folder = products_like_folder(folder, scale)
    return {name: np.load(folder / f"{name}.npy") for name in NAMES}


def products_like_folder(folder: Path, scale: float) -> Path:
    folder = folder / f"scale-{scale:g}"
    if not (folder / f"{NAMES[-1]}.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for name, array in zip(NAMES, _generate(scale), strict=True):
            np.save(folder / f"{name}.npy", array)
    return folder


def _generate(scale: float) -> tuple[np.ndarray, ...]:
    random = np.random.default_rng(0)
    nodes, pairs = int(NODES * scale), int(EDGES * scale) // 2
    by_popularity = random.permutation(nodes)
    one, other = (by_popularity[(random.random(pairs) ** 1.7 * nodes).astype(np.int64)] for _ in range(2))
    features = random.random((nodes, FEATURES), np.float32)
    train = random.permutation(nodes)[: int(TRAIN * scale)]
    return np.r_[one, other], np.r_[other, one], features, random.integers(CLASSES, size=nodes), train
