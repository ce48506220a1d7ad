"""The machine instructions that our kernels need and Numba has no words for."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from lightning_fastload.core.jit import intrinsic

CACHE_LINE = 64
LOOKAHEAD = 16
"""How many items ahead a loop over random addresses prefetches. Its misses then overlap instead of queueing."""

_BYTES = ir.IntType(8).as_pointer()
_INT32 = ir.IntType(32)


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
def stream_line(context: Any, target: Any, source: Any) -> Any:
    """Copy one cache line to an aligned `target` past the caches, so that its old content is not read first."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = ir.VectorType(ir.IntType(64), CACHE_LINE // 8).as_pointer()
        target, source = (builder.inttoptr(address, line) for address in arguments)
        store = builder.store(builder.load(source, align=1), target, align=CACHE_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))

    return types.void(types.int64, types.int64), generate


@intrinsic
def fence(context: Any) -> Any:
    """Make streamed lines visible to other cores and to devices."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def count_ones(context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate
