"""Generated graphs of the sizes of ogbn-products and ogbn-mag, kept on disk between runs."""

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


MAG_NODES = {"paper": 736_389, "author": 1_134_649, "institution": 8_740, "field_of_study": 59_965}
MAG_EDGES = {
    ("author", "affiliated_with", "institution"): 1_043_998,
    ("author", "writes", "paper"): 7_145_660,
    ("paper", "cites", "paper"): 5_416_271,
    ("paper", "has_topic", "field_of_study"): 7_505_078,
}
# The higher, the more of a type's edges go to few of its nodes.
MAG_SKEWS = {"paper": 1.3, "author": 1.7, "institution": 3.0, "field_of_study": 4.0}


def load_mag_like(folder: Path, scale: float = 1.0) -> tuple[dict, dict]:
    """Tables by node type and by edge type. Each edge type has its reverse; citations go both ways within one type."""
    path = folder / f"mag-{scale:g}.npz"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(path, **_generate_mag(scale))
    with np.load(path) as stored:
        nodes, edges = {kind: {"x": stored[kind]} for kind in MAG_NODES}, {}
        nodes["paper"] |= {"y": stored["y"], "year": stored["year"], "train_mask": stored["year"] < 2018}
        for source, relation, target in MAG_EDGES:
            ends = stored[relation]
            if source == target:
                edges[source, relation, target] = {"edge_index": np.concatenate([ends, ends[::-1]], axis=1)}
            else:
                edges[source, relation, target] = {"edge_index": ends}
                edges[target, f"rev_{relation}", source] = {"edge_index": ends[::-1].copy()}
    return nodes, edges


def _generate_mag(scale: float) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    counts = {kind: int(count * scale) for kind, count in MAG_NODES.items()}
    by_popularity = {kind: random.permutation(count) for kind, count in counts.items()}
    arrays = {kind: random.random((count, 128), np.float32) for kind, count in counts.items()}
    for kind, edges in MAG_EDGES.items():
        ranks = (random.random(int(edges * scale)) ** MAG_SKEWS[end] * counts[end] for end in kind[::2])
        arrays[kind[1]] = np.stack(
            [by_popularity[end][each.astype(np.int64)] for end, each in zip(kind[::2], ranks, strict=True)]
        )
    return arrays | {
        "y": random.integers(349, size=counts["paper"]),
        "year": random.integers(2010, 2020, counts["paper"]),
    }
