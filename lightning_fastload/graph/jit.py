"""Compiling kernels with Numba, and the few machine instructions that it has no words for."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

LOOKAHEAD = 16
"""How many items ahead a loop over random addresses prefetches. Its misses then overlap instead of queueing."""

_BYTES = ir.IntType(8).as_pointer()
_INT32 = ir.IntType(32)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, to code that runs without the GIL."""
    try:
        return numba.njit(function, nogil=True, cache=True, error_model="numpy")
    except RuntimeError:  # Numba found no writable folder for its cache.
        return numba.njit(function, nogil=True, error_model="numpy")


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Start loading the cache line at `address`, which need not be valid."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [_BYTES], kind)
        for_reading, keep_cached, is_data = _INT32(0), _INT32(2), _INT32(1)
        builder.call(function, [builder.inttoptr(arguments[0], _BYTES), for_reading, keep_cached, is_data])

    return types.void(types.int64), generate


@intrinsic
def copy_bytes(context: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (builder.inttoptr(address, _BYTES) for address in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def stream_16_bytes(context: Any, target: Any, source: Any) -> Any:
    """Copy to an aligned address past the cache, which spares reading the line that is about to be overwritten."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.IntType(64), 2).as_pointer()
        target, source = (builder.inttoptr(address, vector) for address in arguments)
        store = builder.store(builder.load(source, align=1), target, align=16)
        store.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))

    return types.void(types.int64, types.int64), generate


@intrinsic
def finish_streaming(context: Any) -> Any:
    """Make streamed bytes visible to other threads and to devices."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate
