"""torch's default collation, stacking straight into a job's buffer."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from lightning_fastload.runtime.job import Job
from lightning_fastload.runtime.workers.pickling import SMALLEST_SHARED_BYTES


def collate_into(job: Job, samples: Sequence[Any]) -> Any:
    return collate(samples, collate_fn_map=default_collate_fn_map | {torch.Tensor: partial(_stack, job)})


def _stack(job: Job, tensors: Sequence[torch.Tensor], *, collate_fn_map: Any) -> Any:
    first = tensors[0]
    plain = all(type(each) is torch.Tensor and each.dtype == first.dtype and not each.requires_grad for each in tensors)
    dense = first.is_cpu and first.layout == torch.strided and not (first.is_nested or first.is_quantized)
    if not (plain and dense) or first.nbytes * len(tensors) < SMALLEST_SHARED_BYTES:
        return default_collate_fn_map[torch.Tensor](tensors, collate_fn_map=collate_fn_map)
    buffer = torch.from_numpy(job.empty((first.nbytes * len(tensors),), np.uint8))
    return torch.stack(list(tensors), out=buffer.view(first.dtype).view(len(tensors), *first.shape))
