"""Byte ranges of larger files. Workers unpickle these classes, so this module stays light."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from lightning_fastload.cache.blocks import BlockCache
from lightning_fastload.core.errors import BadFileError
from lightning_fastload.sources.files import Files
from lightning_fastload.sources.storage.base import UNKNOWN, ChangedError, Stat, Storage, check_file_size, stamp_of
from lightning_fastload.sources.strings import StringTable

TAR_BLOCK = 512

PLACE = np.dtype([("container", "<i4"), ("check", "<u4"), ("offset", "<i8"), ("size", "<i8")])

_FEWEST_PER_BLOCK = 16
_USUAL_BLOCK_BYTES = 4 << 20
_LARGEST_BLOCK_BYTES = 64 << 20
_ENOUGH_BLOCKS = 512
_GAP_WORTH_A_REQUEST = 1 << 20


class Containers(NamedTuple):
    """The larger files, as they were when they were indexed."""

    storage: Storage
    paths: StringTable
    stamps: NDArray[np.int64]
    pins: NDArray[np.int64]

    @classmethod
    def of(cls, storage: Storage, paths: Sequence[str], statuses: Sequence[Stat]) -> "Containers":
        stamps, pins = np.array([(status.stamp, status.pin) for status in statuses], np.int64).reshape(-1, 2).T.copy()
        return cls(storage, StringTable.of(paths), stamps, pins)

    def version(self, container: int) -> int:
        """For the keys of blocks. Without a stamp nothing tells that the block of an earlier run is still right."""
        return self.storage.session if self.stamps[container] == UNKNOWN else int(self.stamps[container])


class Blocks(NamedTuple):
    """Runs of samples within one container, each of which is fetched or unpacked at once."""

    starts: NDArray[np.int64]
    """The first sample of each, and then the number of samples."""
    sizes: NDArray[np.int64]
    """In bytes."""


@dataclass(frozen=True, eq=False)
class Members(Files):
    """No container stays open, so any number of them fits any limit on descriptors."""

    containers: Containers
    names: StringTable
    places: np.ndarray
    """(samples, columns) of `PLACE`, in the order of storage. Further columns hold the samples' fields."""
    column: int = 0
    cache: BlockCache = field(default_factory=BlockCache)

    def __len__(self) -> int:
        return len(self.places)

    def __getstate__(self) -> dict[str, Any]:
        # Worked out here, so that workers share them.
        return self.__dict__ | ({"blocks": self.blocks, "_digest": self._digest} if self.uses_blocks else {})

    @property
    def is_remote(self) -> bool:
        return self.containers.storage.is_remote

    @property
    def uses_blocks(self) -> bool:
        """Whether a block in the cache is quicker to read than the container."""
        return self.is_remote

    @property
    def unpacked_bytes(self) -> int:
        """Of the blocks whose samples cannot be read one by one."""
        return 0

    def path(self, index: int) -> str:
        return f"{self.containers.paths[self.places['container'][index, 0]]}/{self.names[index]}"

    def read(self, index: int) -> bytes:
        try:
            return self.unwrap(index, self._stored(index))
        except BadFileError as error:
            raise BadFileError(self.path(index), error.reason) from error

    def read_cached(self, index: int) -> bytes | None:
        stored = self.cache.get(*self._place_in_block(index)) if self.uses_blocks else None
        try:
            return None if stored is None else self.unwrap(index, stored)
        except BadFileError:
            return None  # `read` names the file.

    def stamp(self, index: int) -> int:
        container, *place = self.places[index, self.column].item()
        stamp = int(self.containers.stamps[container])
        return super().stamp(index) if stamp == UNKNOWN else stamp_of(stamp, place)

    def has_changed(self, index: int, pin: int) -> bool:
        return False  # `read` sees to that.

    def members(self) -> tuple["Members", None]:
        return self, None

    def of_column(self, column: int) -> "Members":
        return replace(self, column=column)

    def unwrap(self, index: int, stored: bytes) -> bytes:
        """The file in the bytes that `extent` names."""
        return stored

    def extent(self, offset: int, size: Any) -> tuple[int, Any]:
        """The start and length of what is read for a place."""
        return offset, size

    @cached_property
    def blocks(self) -> Blocks:
        """Changing this changes the order of `shuffle="shards"`, which checkpoints depend on."""
        return self._cut(np.flatnonzero(np.diff(self.places["container"][:, 0], prepend=-1)))

    def block_weights(self) -> NDArray[np.int64]:
        """The blocks' sizes without the fields, which must not change the order."""
        return np.add.reduceat(self.places["size"][:, 0], self.blocks.starts[:-1])

    def block_of(self, indices: Any) -> Any:
        return self.blocks.starts.searchsorted(indices, "right") - 1

    def lease(self, block: int) -> None:
        first, stop = self.blocks.starts[block : block + 2].tolist()
        last = (stop - first) * self.places.shape[1] - 1
        self.cache.lease(self._key(block), last, lambda: self._fetch(block), f"a part of {self.path(first)}")

    def release(self, block: int, drop: bool) -> None:
        self.cache.release(self._key(block), drop)

    def _cut(self, firsts: np.ndarray, whole: Any = False) -> Blocks:
        """Cut the runs that start at `firsts` into even pieces, except for those that stay `whole`."""
        usual = max(1, int(self.places["size"][:, 0].sum()) // max(1, len(self)))
        most = min(len(self) // _ENOUGH_BLOCKS, _USUAL_BLOCK_BYTES // usual)
        per_block = max(1, min(max(most, _FEWEST_PER_BLOCK), _LARGEST_BLOCK_BYTES // usual))
        counts = np.diff(firsts, append=len(self))
        pieces = np.where(whole, 1, np.maximum(1, counts // per_block))
        run = np.repeat(np.arange(len(firsts)), pieces)
        piece = np.arange(len(run)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
        starts = firsts[run] + piece * counts[run] // pieces[run]
        sizes = np.add.reduceat(self.extent(0, self.places["size"])[1], starts)
        return Blocks(np.append(starts, len(self)), sizes.sum(axis=1))

    def _stored(self, index: int) -> bytes:
        container, _, offset, size = self.places[index, self.column].item()
        path, (start, length) = self.containers.paths[container], self.extent(offset, size)
        check_file_size(path, size)
        if self.uses_blocks and (data := self.cache.get(*self._place_in_block(index))) is not None:
            return data
        data = self.containers.storage.read_part(path, start, length, int(self.containers.pins[container]))
        if len(data) != length:
            raise ChangedError(path)
        return data

    def _place_in_block(self, index: int) -> tuple[object, int]:
        block = int(self.block_of(index))
        return self._key(block), (index - int(self.blocks.starts[block])) * self.places.shape[1] + self.column

    def _key(self, block: int) -> object:
        container = self.places["container"][self.blocks.starts[block], 0]
        return self.containers.paths[container], self.containers.version(container), self._digest, block

    @cached_property
    def _digest(self) -> int:
        return xxh3_64_intdigest(np.ascontiguousarray(self.places).reshape(-1).view(np.uint8).data)

    def _fetch(self, block: int) -> Sequence[bytes | memoryview]:
        places = self.places[slice(*self.blocks.starts[block : block + 2])].reshape(-1)
        container = places["container"][0]
        path, pin = self.containers.paths[container], int(self.containers.pins[container])
        extents = [self.extent(offset, check_file_size(path, size)) for _, _, offset, size in places.tolist()]
        requests: list[list[int]] = []
        for start, length in sorted(extents):
            if not requests or start - requests[-1][1] > _GAP_WORTH_A_REQUEST:
                requests.append([start, start])
            requests[-1][1] = max(requests[-1][1], start + length)
        replies = []
        for start, stop in requests:
            replies.append(memoryview(self.containers.storage.read_pinned(path, start, stop - start, pin)))
            if len(replies[-1]) != stop - start:
                raise ChangedError(path)
        owners = np.searchsorted([start for start, _ in requests], [start for start, _ in extents], "right") - 1
        return [
            replies[at][start - requests[at][0] :][:length] for at, (start, length) in zip(owners, extents, strict=True)
        ]


class TarMembers(Members):
    """The header comes along, as proof that the member still lies where the index says. `check` is its CRC-32."""

    def extent(self, offset: int, size: Any) -> tuple[int, Any]:
        return offset - TAR_BLOCK, TAR_BLOCK + size

    def unwrap(self, index: int, stored: bytes) -> bytes:
        container, check, _, _ = self.places[index, self.column].item()
        if zlib.crc32(stored[:TAR_BLOCK]) != check:
            raise ChangedError(self.containers.paths[container])
        return stored[TAR_BLOCK:]
