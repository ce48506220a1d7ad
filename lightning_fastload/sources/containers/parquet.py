"""Files within a column of Parquet: in place where they lie verbatim, and otherwise by way of the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lightning_fastload.core.errors import DataError, FastloadError
from lightning_fastload.sources.containers.members import Blocks, Members
from lightning_fastload.sources.storage.base import LARGEST_FILE_BYTES, UNKNOWN, Stat
from lightning_fastload.sources.storage.seekable import Seekable

VERBATIM = 0
_ROWS_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class ParquetMembers(Members):
    """`check` is `VERBATIM`, or else counts the row groups from 1. Then `offset` is the row, and `size` an estimate."""

    leaf: str = field(kw_only=True)
    """The column with the bytes, such as "image.bytes"."""
    file_sizes: list[int] = field(kw_only=True)

    @property
    def uses_blocks(self) -> bool:
        return self.is_remote or self.unpacked_bytes > 0

    @property
    def unpacked_bytes(self) -> int:
        return self._unpacked_bytes

    @cached_property
    def _unpacked_bytes(self) -> int:
        return int(self.places["size"][self.places["check"] != VERBATIM].sum())

    @cached_property
    def blocks(self) -> Blocks:
        places = self.places[:, 0]
        firsts = np.flatnonzero(np.diff(places["container"], prepend=-1) | np.diff(places["check"], prepend=0))
        return self._cut(firsts, whole=places["check"][firsts] != VERBATIM)

    def _stored(self, index: int) -> bytes:
        if self.places["check"][index, 0] == VERBATIM:
            return super()._stored(index)
        key, number = self._place_in_block(index)
        return self.cache.read(
            key,
            number,
            lambda: self._fetch(int(self.block_of(index))),
            "unpacking a row group",
            remember=self.unpacked_bytes > 0.8 * self.cache.budget,
        )

    def _key(self, block: int) -> object:
        container, group, _, _ = self.places[self.blocks.starts[block], 0].item()
        if group == VERBATIM:
            return super()._key(block)
        return self.containers.paths[container], self.containers.version(container), self.leaf, group

    def _fetch(self, block: int) -> Sequence[bytes | memoryview]:
        container, group, _, _ = self.places[self.blocks.starts[block], 0].item()
        if group == VERBATIM:
            return super()._fetch(block)
        storage, paths, _, pins = self.containers
        status = Stat(False, self.file_sizes[container], UNKNOWN, int(pins[container]))
        samples = _unpack(Seekable(storage, paths[container], status), group - 1, self.leaf, self.blocks.sizes[block])
        if len(samples) != np.diff(self.blocks.starts[block : block + 2]):
            raise DataError(
                f"{paths[container]} is damaged: its row group {group - 1} has not the rows that it states."
            )
        return samples


def _unpack(file: Seekable, group: int, leaf: str, nbytes: int) -> list[bytes]:
    import pyarrow as pa
    import pyarrow.parquet

    # Every row may repeat the one large value of a dictionary.
    at_once = int(np.clip(LARGEST_FILE_BYTES // max(1, nbytes), 1, _ROWS_AT_ONCE))
    samples, held = list[bytes](), 0
    try:
        reader = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
        for batch in reader.iter_batches(at_once, [group], [leaf], use_threads=False):
            column = batch.column(0).flatten()[0] if pa.types.is_struct(batch.column(0).type) else batch.column(0)
            if (held := held + column.nbytes) > LARGEST_FILE_BYTES:
                raise too_large(file.path, group)
            samples += [data or b"" for data in column.to_pylist()]
    except FastloadError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{file.path} is damaged in its row group {group}: {error}") from error
    return samples


def too_large(path: str, group: int) -> DataError:
    return DataError(
        f"The row group {group} of {path} unpacks to more than the limit of {LARGEST_FILE_BYTES:,} bytes. Write the "
        "file with smaller row groups, or without compression and dictionaries."
    )
