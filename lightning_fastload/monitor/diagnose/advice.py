"""What to try. A loader knows its own options, so its `Telemetry.advice` goes before what is said here."""

from lightning_fastload.monitor.measure.stats import PassStats

SPLIT_CORES = "Split the cores between num_workers and torch.set_num_threads, or get more cores."

_FOR_ANY_LOADER = {
    "storage": "Move the data to a local disk or pack it into larger files. More workers also overlap more reads.",
    "read": "Reading keeps the CPU busy: make it cheaper, or store its results.",
    "decode": "Cache or store the data at a smaller size, or decode on the GPU.",
    "augment": "Use cheaper augmentations, or run them on the GPU.",
    "collate": "Build each batch from a few large tensors instead of many small objects.",
    "copy": "Send fewer bytes: uint8 or half precision, converted on the device.",
}


def advice_for(cause: str | None, stats: PassStats) -> str:
    """Empty if neither the loader nor the monitor has any. `Telemetry.advice` lists the causes."""
    return stats.advice.get(cause, _FOR_ANY_LOADER.get(cause, "")) if cause else ""
