"""The targets that a Dataset keeps beside its samples, and a validation split that respects them."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from lightning_fastload.core.errors import DataError
from lightning_fastload.core.keys import derive_key, permutation, uniforms

# As torchvision, PyG, DGL and Hugging Face name them.
ATTRIBUTES = ("targets", "labels", "_labels", "y")
_COLUMNS = ("label", "labels")


def find_targets(dataset: Any) -> np.ndarray | None:
    """One target per sample, if they can be had without loading a sample."""
    if type(dataset) is Subset:
        whole = find_targets(dataset.dataset)
        return None if whole is None else whole[np.asarray(dataset.indices, np.int64)]
    if type(dataset) is ConcatDataset:
        parts = [part for part in map(find_targets, dataset.datasets) if part is not None]
        alike = len(parts) == len(dataset.datasets) and len({part.shape[1:] for part in parts}) == 1
        return np.concatenate(parts) if alike else None
    if isinstance(dataset, TensorDataset):
        candidates: list[Any] = list(dataset.tensors[1:2])
    elif isinstance(dataset, list | tuple):
        paired = all(isinstance(sample, tuple) and len(sample) == 2 for sample in dataset)
        candidates = [[target for _, target in dataset]] if paired else []
    else:
        candidates = [dataset.with_format(None)[name][:] for name in _COLUMNS if name in _columns_of(dataset)]
        candidates += [getattr(dataset, name, None) for name in ATTRIBUTES]
    arrays = (array for array in map(_as_array, candidates) if array is not None)
    return next((array for array in arrays if array.ndim and len(array) == len(dataset)), None)


def hold_out(dataset: Any, share: float) -> tuple[list[int], list[int]]:
    """The indices for training and for validation. No seed moves a sample, and each class gives its share."""
    size, targets = len(dataset), find_targets(dataset)
    if size < 2:
        raise DataError(f"val_split needs at least two samples, and the train source has {size}.")
    classed = targets is not None and targets.ndim == 1 and targets.dtype.kind in "biuU"
    strata = np.unique(targets, return_inverse=True)[1] if targets is not None and classed else np.zeros(size, np.int64)
    drawn = permutation(derive_key("val_split"), size)
    drawn = drawn[strata[drawn].argsort(kind="stable")]
    counts = np.bincount(strata)
    # How far into its class each sample is drawn. The offset decides which classes round up.
    offsets = uniforms(np.arange(len(counts), dtype=np.uint64), "val_split", 1)[:, 0] - (counts.cumsum() - counts)
    depths = (np.arange(size) + offsets.repeat(counts)) / counts.repeat(counts)
    held = np.zeros(size, bool)
    held[drawn[depths.argsort(kind="stable")[: min(max(round(size * share), 1), size - 1)]]] = True
    return np.flatnonzero(~held).tolist(), np.flatnonzero(held).tolist()


def _columns_of(dataset: Any) -> list[str]:
    return dataset.column_names if hasattr(dataset, "column_names") and hasattr(dataset, "with_format") else []


def _as_array(values: Any) -> np.ndarray | None:
    try:
        return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)
    except (TypeError, ValueError):  # Of different shapes, as boxes are.
        return None
