"""What users pass, turned into plain ndarrays and checked values."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np

from .dtypes import BF16, FLOATS, DType, is_number, native
from .errors import InvalidArgumentsError, InvalidTypeError

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]


def as_array(value: Any, name: str, *, numbers: bool = True) -> Array:
    """A base-class ndarray of the value, without a copy where the value has a buffer."""
    if type(value) is not np.ndarray:
        # np.ma is imported lazily, so only subclasses pay for it.
        if isinstance(value, np.ndarray) and isinstance(value, np.ma.MaskedArray):
            raise InvalidTypeError(
                f"{name} is a masked array, and its mask would be lost: use its filled() method"
            )
        try:
            value = _from_foreign(value)
        except (TypeError, ValueError, RuntimeError, BufferError) as error:
            raise InvalidTypeError(f"{name} cannot be read as an array: {error}") from error
    check_dtype(value.dtype, name, numbers)
    return value


def check_dtype(dtype: DType, name: str, numbers: bool) -> None:
    if dtype.hasobject or (numbers and not is_number(dtype)):
        raise InvalidTypeError(f"{name} has dtype {dtype}, which does not hold numbers")


def _from_foreign(value: Any) -> Array:
    if hasattr(value, "__array_function__") or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    # PyTorch's export overlooks both, the first in bfloat16 only.
    if getattr(value, "requires_grad", False) or getattr(value, "is_neg", bool)():
        raise BufferError(
            "it requires a gradient, or is negated lazily: use detach(), resolve_neg()"
        )
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":
        # NumPy's DLPack import refuses bfloat16, so the bits travel as int16.
        return np.from_dlpack(value.view(value.new_empty(0).short().dtype)).view(BF16)
    return np.from_dlpack(value)


def is_python_scalar(value: Any) -> bool:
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


def layout_axes(source: str, target: str, ndim: int) -> Shape:
    """The transposition from one spelling of the axes, such as "nhwc", to another."""
    names = [name.lower() if isinstance(name, str) else "" for name in (source, target)]
    for given, name in zip((source, target), names):
        if len(set(name)) != len(name) or len(name) != ndim or not (name + "a").isalpha():
            raise InvalidArgumentsError(
                f"convert_layout: {given!r} must name each of the {ndim} axes of x with its own "
                "letter. For a blocked layout, use Memory.reorder"
            )
    if set(names[0]) != set(names[1]):
        raise InvalidArgumentsError(
            f"convert_layout: {source!r} and {target!r} name different axes"
        )
    return tuple(map(names[0].index, names[1]))


def as_output(out: Any, name: str = "out") -> Array:
    """A writable ndarray on the memory of `out`."""
    if not isinstance(out, np.ndarray) and not hasattr(out, "__dlpack__"):
        raise InvalidTypeError(f"{name} must be an array, not {type(out).__name__}")
    array = as_array(out, name, numbers=False)
    if not array.flags.writeable:
        raise InvalidArgumentsError(f"{name} is read-only")
    return array


def as_ints(values: Iterable[int] | int, name: str) -> Shape:
    """A tuple of Python ints from an integer or a sequence of them."""
    try:
        return tuple(map(operator.index, values if isinstance(values, Iterable) else (values,)))
    except TypeError:
        raise InvalidTypeError(f"{name} must be integers, not {values!r}") from None


def as_float(value: Any, name: str) -> float:
    """A Python float that is not NaN."""
    try:
        number = float(value + 0)
    except (TypeError, ValueError, OverflowError):
        raise InvalidTypeError(f"{name} must be a real number, not {value!r}") from None
    if math.isnan(number):
        raise InvalidArgumentsError(f"{name} is NaN")
    return number


def as_tolerance(value: Any, name: str) -> float:
    number = as_float(value, name)
    if not 0 <= number < math.inf:
        raise InvalidArgumentsError(f"{name} must be finite and not negative, not {number}")
    return number


def as_axis(axis: int, ndim: int, name: str = "axis") -> int:
    """The axis counted from the front."""
    (index,) = as_ints((axis,), name)
    if not -ndim <= index < ndim:
        raise InvalidArgumentsError(f"{name} {index} is out of range for {ndim} dimensions")
    return index % ndim


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(
        size in (1, full) for size, full in zip(reversed(shape), reversed(target))
    )


def integer_range(dtype: DType) -> tuple[int, int]:
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)
