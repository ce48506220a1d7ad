"""An order that reads few parts of a large dataset at a time, and each part once."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import derive_key, permutation
from lightning_fastload.core.planning.orders import Arrangement, Ids

# Each is a multiple of the usual numbers of ranks, which then share no lane.
_LANES = (8, 16, 48, 96, 192, 384, 768)
_FEWEST_BLOCKS_PER_LANE = 12
_LARGEST_WINDOW_BYTES = 4 << 30


@dataclass(frozen=True, eq=False)
class ShardOrder:
    """The dataset is cut into equally long lanes, and the positions of an epoch take from these in turn.

    A lane goes through its blocks in a random order, and through each block's samples likewise. So one block per lane
    is in use at any time, and a batch has samples from all over the dataset, even if that is sorted by class.
    """

    blocks: NDArray[np.int32] = field(repr=False)
    """Each sample's block. They count from 0 in the order of storage, without gaps."""
    lanes: int

    @classmethod
    def of(cls, blocks: Ids, block_bytes: NDArray[np.int64]) -> "ShardOrder":
        """Takes each sample's block, and the size of every block."""
        used = np.bincount(blocks, minlength=len(block_bytes)) > 0
        count = int(used.sum())
        most = min(count / _FEWEST_BLOCKS_PER_LANE, _LARGEST_WINDOW_BYTES / max(1, block_bytes[used].mean()))
        lanes = max((lanes for lanes in _LANES if lanes <= most), default=min(_LANES[0], count))
        return cls((np.cumsum(used, dtype=np.int32) - 1)[blocks], lanes)

    def arrange(self, key: int, epoch: int) -> Arrangement:
        size, lanes = len(self.blocks), self.lanes
        sequence = cache(lambda: self._sequence(key))  # Asking for the length alone must stay cheap.
        lane_of_turn = permutation(derive_key(key, "lanes"), lanes)
        lengths = np.empty(lanes, np.int64)
        lengths[lane_of_turn] = size // lanes + (np.arange(lanes) < size % lanes)
        starts = np.cumsum(lengths) - lengths

        def ids_at(positions: Ids) -> Ids:
            depth, turn = np.divmod(positions, lanes)
            lane = lane_of_turn[turn]
            # Every other lane runs backwards, so that neighbours need the block that they share at the same time.
            return sequence()[starts[lane] + np.where(lane % 2, lengths[lane] - 1 - depth, depth)]

        return Arrangement(size, ids_at)

    def _sequence(self, key: int) -> Ids:
        """All lanes, one after another."""
        count = int(self.blocks.max()) + 1
        shuffled = permutation(derive_key(key, "blocks"), count)
        stretch = (shuffled + derive_key(key, "start") % count) % count * self.lanes // count
        turn_of_block = np.argsort(shuffled[np.argsort(stretch, kind="stable")])
        samples = permutation(derive_key(key, "samples"), len(self.blocks))
        packed = turn_of_block[self.blocks[samples]] << 32 | np.arange(len(samples))
        packed.sort()
        return samples[packed & 0xFFFFFFFF]
