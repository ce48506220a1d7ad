"""Compiling numeric kernels."""

from collections.abc import Callable
from typing import Any

import numba
from numba import extending


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit` that releases the GIL, and keeps the machine code on disk if there is a writable place for it."""
    if function is None:
        return lambda function: kernel(function, **options)
    try:
        return numba.njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:
        return numba.njit(nogil=True, **options)(function)


def lean_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that allocates nothing, and so can be inlined without counting references to the arrays it is given."""
    return kernel(function, _nrt=False, forceinline=True)


def intrinsic(definition: Callable[..., Any]) -> Any:
    """numba's decorator, whose own type claims that callers pass the typing context too."""
    return extending.intrinsic(definition)
