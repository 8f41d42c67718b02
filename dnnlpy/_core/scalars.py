"""Python scalars beside arrays, which never widen the result."""

from typing import Any, TypeGuard

import numpy as np

from .arrays import Array, integer_range
from .dtypes import FLOATS, DType, native
from .errors import InvalidArgumentsError


def is_python_scalar(value: Any) -> TypeGuard[complex]:
    return type(value) in (float, int, bool, complex)


# What NumPy does with an integer outside the array's range: these compute with it as it is.
_WIDENED = {"div": np.float64, **dict.fromkeys(("ge", "gt", "le", "lt", "eq", "ne"), np.longdouble)}


def within_range(limit: Any, dtype: DType) -> Any:
    """A limit of clip, which may lie outside the range of an integer dtype."""
    if type(limit) is not int or dtype.kind not in "iu":
        return limit
    low, high = integer_range(native(dtype))
    return min(max(limit, low), high)


def scalar_beside(value: Any, dtype: DType, algorithm: str) -> Array:
    """A Python scalar in the dtype that NumPy gives it beside an array of `dtype`."""
    dtype = native(dtype)
    if dtype not in FLOATS or type(value) is complex:
        dtype = np.result_type(dtype, value)
    try:
        with np.errstate(over="ignore"):
            return np.array(float(value) if dtype in FLOATS else value, dtype)
    except OverflowError:
        if algorithm in _WIDENED and abs(value) < 1e308:
            return np.array(value, _WIDENED[algorithm])
        raise InvalidArgumentsError(f"the scalar {value} does not fit {dtype}") from None
