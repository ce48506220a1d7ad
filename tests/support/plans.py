"""An order and a batcher that are as irregular as a user's sampler may be."""

from dataclasses import dataclass

import numpy as np

from lightning_fastload.core.keys import keys_at
from lightning_fastload.core.planning.batchers import Cut
from lightning_fastload.core.planning.orders import Arrangement


@dataclass(frozen=True)
class GrowingOrder:
    """Each epoch takes three samples more, as a curriculum would."""

    first_length: int

    def arrange(self, key, epoch):
        return Arrangement(self.first_length + 3 * epoch, lambda positions: positions)


@dataclass(frozen=True)
class UnevenBatches:
    batch_size = 4

    def cut(self, arrangement, key, deal):
        positions = np.arange(arrangement.length)
        ends = np.cumsum(1 + keys_at(key, positions) % self.batch_size).astype(np.int64)
        batches = np.split(positions, ends[ends < arrangement.length])
        return Cut(len(batches), batches.__getitem__)
