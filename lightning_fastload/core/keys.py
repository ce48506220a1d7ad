"""Counter-based randomness: every draw is a pure function of a 64-bit key.

The generator is SplitMix64, written out because NumPy's streams may change between its releases, and a checkpoint
must resume onto the same samples after an upgrade.
"""

import zlib

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]

_MASK = (1 << 64) - 1
_STRIDE = 0x9E3779B97F4A7C15
_FIRST = 0xBF58476D1CE4E5B9
_SECOND = 0x94D049BB133111EB


def derive_key(*parts: int | str) -> int:
    """One key from any sequence of integers and names."""
    key = 0
    for part in parts:
        number = zlib.crc32(part.encode()) if isinstance(part, str) else int(part)
        key = ((key ^ (number & _MASK)) + _STRIDE) & _MASK
        key = ((key ^ (key >> 30)) * _FIRST) & _MASK
        key = ((key ^ (key >> 27)) * _SECOND) & _MASK
        key ^= key >> 31
    return key


def keys_at(key: int, positions: NDArray[np.integer]) -> Keys:
    """The values at `positions` of the stream that `key` starts."""
    state = positions.astype(np.uint64)
    state *= np.uint64(_STRIDE)
    state += np.uint64(key)
    return _scramble(state)


def uniforms(keys: Keys, purpose: str, count: int) -> NDArray[np.float64]:
    """`count` numbers in [0, 1) per key. Each `purpose` is independent, so adding a draw shifts no other."""
    salts = keys_at(derive_key(purpose), np.arange(count))
    return (_scramble(keys[:, None] ^ salts) >> np.uint64(11)) * 2.0**-53


def normals(keys: Keys, purpose: str, count: int) -> NDArray[np.float64]:
    """`count` standard normal numbers per key."""
    draws = uniforms(keys, purpose, 2 * count)
    return np.sqrt(-2 * np.log1p(-draws[:, :count])) * np.cos(2 * np.pi * draws[:, count:])


def permutation(key: int, size: int) -> NDArray[np.int64]:
    """A random order of `range(size)`."""
    # Random high bits over the index in the low bits: one in-place sort, several times faster than an argsort.
    index_mask = np.uint64((1 << size.bit_length()) - 1)
    packed = np.empty(size, np.uint64)
    cache_sized = 1 << 15
    for start in range(0, size, cache_sized):
        indices = np.arange(start, min(size, start + cache_sized), dtype=np.uint64)
        packed[start : start + cache_sized] = keys_at(key, indices) & ~index_mask | indices
    packed.sort()
    packed &= index_mask
    return packed.view(np.int64)


def _scramble(state: Keys) -> Keys:
    state ^= state >> np.uint64(30)
    state *= np.uint64(_FIRST)
    state ^= state >> np.uint64(27)
    state *= np.uint64(_SECOND)
    state ^= state >> np.uint64(31)
    return state
