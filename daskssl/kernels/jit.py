"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: object) -> Function:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk."""
    return _compile(function)


def inner(function: Function) -> Function:
    """Compile a helper of a hot loop. It may not allocate, and in return counts no references."""
    return _compile(function, _nrt=False)


def inner_sum(function: Function) -> Function:
    """Like `inner`, and its sums may be reordered so that they vectorize."""
    return _compile(function, _nrt=False, fastmath={"reassoc", "contract"})
