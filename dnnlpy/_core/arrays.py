"""What users pass, turned into plain ndarrays."""

from typing import Any, Protocol

import ml_dtypes
import numpy as np

from .dtypes import BF16, DType, is_number
from .errors import InvalidArgumentsError, InvalidTypeError

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]


class _Tensor(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


class _Convertible(Protocol):
    def __array__(self, *args: Any, **kwargs: Any) -> Any: ...


# What `out` may be, and what an operand may be. `complex` admits floats and integers too.
Output = Array | _Tensor
ArrayLike = Output | _Convertible | complex | list[Any] | tuple[Any, ...] | range | memoryview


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


def as_output(out: Any, name: str = "out") -> Array:
    """A writable ndarray on the memory of `out`."""
    if not isinstance(out, np.ndarray) and not hasattr(out, "__dlpack__"):
        raise InvalidTypeError(f"{name} must be an array, not {type(out).__name__}")
    array = as_array(out, name, numbers=False)
    if not array.flags.writeable:
        raise InvalidArgumentsError(f"{name} is read-only")
    return array


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(
        size in (1, full) for size, full in zip(reversed(shape), reversed(target))
    )


def integer_range(dtype: DType) -> tuple[int, int]:
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)


def ceil_div(count: int, unit: int) -> int:
    return -(-count // unit)


def round_up(count: int, multiple: int = 64) -> int:
    """The next multiple: by default, of a cache line."""
    return ceil_div(count, multiple) * multiple


def along_axis(axis: int, indices: Array) -> tuple[Any, ...]:
    """The index that picks these places along one axis. `take` would first copy a strided array."""
    return (*[slice(None)] * axis, indices)
