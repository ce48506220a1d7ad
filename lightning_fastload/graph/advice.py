"""What the monitor advises for graphs, by the cause of a wait."""

ADVICE = {
    "sample": "Lower the fanouts, or sample on the GPU.",
    "gather": "Store the features in half precision, or keep them on the GPU.",
    "collate": "Lower the fanouts: the work of building a batch grows with its edges.",
}
