"""What `torch.utils.data.get_worker_info()` says in a worker."""

import random
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import worker as torch_worker


class WorkerIdentity:
    """To be made in the worker."""

    def __init__(self, index: int, workers: int, key: int, dataset: Any) -> None:
        if torch_worker._worker_info is None:
            # Inside a worker, torch's and PyG's collation put their results into /dev/shm, which ours have no use for.
            torch.UntypedStorage._new_shared = classmethod(_unshared_storage)  # type: ignore[assignment]
        self._seed = key >> 2  # Of the size of torch's own, so that users' arithmetic on it stays within int64.
        self._info = torch_worker.WorkerInfo(id=index, num_workers=workers, seed=self._seed, dataset=dataset)

    def assume(self) -> None:
        torch_worker._worker_info = self._info

    def seed_global_generators(self) -> None:
        """A `worker_init_fn` commonly derives its seeds from `torch.initial_seed()`."""
        random.seed(self._seed)
        np.random.seed(self._seed >> 30)
        torch.default_generator.manual_seed(self._seed)


def _unshared_storage(kind: Any, size: int, *, device: Any = "cpu") -> Any:
    return kind(size, device=device)
