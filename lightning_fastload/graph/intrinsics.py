"""The machine instructions that our kernels need and Numba has no words for."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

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
