"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numba.extending
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])
_INNER = {"_nrt": False, "no_cpython_wrapper": True, "forceinline": True}


def _compile(function: Function, **options: object) -> Function:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk."""
    return _compile(function)


def inner(function: Function) -> Function:
    """Compile a helper that only kernels call. It cannot allocate, and counts no references."""
    return _compile(function, **_INNER)


def inlined(function: Function) -> Function:
    """Paste a one-line helper into its callers, rather than compile it for each constant."""
    return _compile(function, inline="always")


def inner_sum(function: Function) -> Function:
    """Like `inner`, and its sums may be reordered so that they vectorize."""
    return _compile(function, **_INNER, fastmath={"reassoc", "contract"})


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define an operation in LLVM's own language. Kernels call it without the first argument."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))
