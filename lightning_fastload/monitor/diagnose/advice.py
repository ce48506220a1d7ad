"""Advice that several findings give."""

SPLIT_CORES = "Split the cores between num_workers and torch.set_num_threads, or get more cores."

PHASE_ADVICE = {
    "storage": "Move the data to a local disk or pack it into larger files. More workers also overlap more reads.",
    "read": "Reading keeps the CPU busy: make the dataset's __getitem__ cheaper, or store its results.",
    "decode": "Cache or store the data at a smaller size, or decode on the GPU.",
    "augment": "Use cheaper augmentations, or run them on the GPU.",
    "sample": "Lower the fanouts, or sample on the GPU.",
    "gather": "Store the features in half precision, or keep them on the GPU.",
    "collate": "Make collate_fn cheaper: build a few large tensors instead of many small objects.",
    "copy": "Send fewer bytes: uint8 or half precision, converted on the device.",
}
