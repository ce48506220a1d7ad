"""What the monitor advises for users' own Datasets, by the cause of a wait."""

ADVICE = {
    "backend pytorch": 'Try backend="cpu".',
    "read": "Reading keeps the CPU busy: make the dataset's __getitem__ cheaper, or store its results.",
    "collate": "Make collate_fn cheaper: build a few large tensors instead of many small objects.",
}
