"""8-bit values with their scales and zero points."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .arguments import as_axis
from .arrays import Array, ArrayLike, Shape, as_array, integer_range
from .dtypes import BYTES, F32, S8, S32, U8, DType, as_dtype
from .errors import InvalidArgumentsError, InvalidTypeError
from .naming import public


@dataclass(frozen=True, init=False, eq=False)
class Quantized:
    """int8 or uint8 `values` that stand for (values - zero_point) * scale.

    `scale` and `zero_point` are scalars, or hold one value for each index of `axis`. The values
    are not copied.
    """

    values: Array
    scale: Array
    zero_point: Array
    axis: int | None
    __array_ufunc__ = None

    def __init__(
        self,
        values: ArrayLike,
        scale: ArrayLike,
        zero_point: ArrayLike = 0,
        axis: int | None = None,
    ) -> None:
        values = as_array(values, "Quantized: values")
        if values.dtype not in BYTES:
            raise InvalidTypeError(f"Quantized: values must be int8 or uint8, not {values.dtype}")
        axis = None if axis is None else as_axis(axis, values.ndim, "Quantized: axis")
        count = None if axis is None else values.shape[axis]
        scale, zero_point = checked_parameters(scale, zero_point, values.dtype, count)
        vars(self).update(values=values, scale=scale, zero_point=zero_point, axis=axis)

    @property
    def shape(self) -> Shape:
        """The shape of the values."""
        return self.values.shape

    @property
    def dtype(self) -> DType:
        """The dtype of the values."""
        return self.values.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return public(Quantized), (self.values, self.scale, self.zero_point, self.axis)

    if not TYPE_CHECKING:  # to which this would make it look like an array

        def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
            raise InvalidTypeError("a Quantized is not an array: use dn.dequantize(q), or q.values")


def checked_parameters(
    scale: Any, zero_point: Any, dtype: DType, count: int | None, prefix: str = ""
) -> tuple[Array, Array]:
    """Read-only float32 scales and int32 zero points, each 0-d or of length `count`."""
    scale = _one_or_each(scale, count, f"{prefix}scale")
    zero_point = _one_or_each(zero_point, count, f"{prefix}zero_point")
    with np.errstate(over="ignore"):
        scale = scale.astype(F32)
    if not np.all((scale > 0) & (scale < np.inf)):
        raise InvalidArgumentsError(f"{prefix}scale must be positive and finite in float32")
    low, high = integer_range(dtype)
    if zero_point.dtype.kind not in "iu" or np.any((zero_point < low) | (zero_point > high)):
        raise InvalidArgumentsError(f"{prefix}zero_point must be integers from {low} to {high}")
    zero_point = zero_point.astype(S32)
    scale.flags.writeable = zero_point.flags.writeable = False
    return scale, zero_point


def _one_or_each(values: Any, count: int | None, name: str) -> Array:
    array = as_array(values, name)
    if array.dtype.kind == "c":
        raise InvalidTypeError(f"{name} is complex")
    if array.size == 1:
        return array.reshape(())
    if array.shape != (count,):
        wanted = "one value, as axis is None" if count is None else f"one value or {count}"
        raise InvalidArgumentsError(f"{name} has shape {array.shape}, and must hold {wanted}")
    return array


def quantization_of(
    x: Array, dtype: Any, axis: int | None, scale: Any, zero_point: Any
) -> tuple[DType, int | None, Array, Array]:
    """The checked arguments of `quantize`, with any that are None chosen from the range of x."""
    dtype = as_dtype(dtype)
    if dtype not in BYTES or x.dtype.kind == "c":
        raise InvalidTypeError(
            f"quantize: it turns real numbers into int8 or uint8, not {x.dtype} into {dtype}"
        )
    axis = None if axis is None else as_axis(axis, x.ndim, "quantize: axis")
    count = None if axis is None else x.shape[axis]
    if scale is None:
        others = tuple(a for a in range(x.ndim) if a != axis)
        with np.errstate(all="ignore"):
            least, most = (f(x, others, initial=0).astype(F32) for f in (np.min, np.max))
        if not np.all(np.isfinite(least) & np.isfinite(most)):
            raise InvalidArgumentsError(
                f"quantize: x holds NaN or infinity, and {dtype} has neither"
            )
        if zero_point is None and dtype == U8:  # ONNX's DynamicQuantizeLinear
            scale = positive_scale((most.astype(np.float64) - least) / 255)
            zero_point = np.rint(-least / scale).clip(0, 255).astype(S32)
        else:
            _, zero = checked_parameters(1, 0 if zero_point is None else zero_point, dtype, count)
            low, high = (-127, 127) if dtype == S8 else (0, 255)
            above, below = (np.where(room > 0, room, np.inf) for room in (high - zero, zero - low))
            scale = positive_scale(np.maximum(most / above, -least / below))
    zero_point = 0 if zero_point is None else zero_point
    return dtype, axis, *checked_parameters(scale, zero_point, dtype, count)


def positive_scale(scale: Array) -> Array:
    return np.where(scale > 0, np.maximum(scale, np.finfo(np.float32).tiny), 1).astype(F32)


def along(parameter: Array, axis: int | None, ndim: int) -> Array:
    """Scales or zero points shaped to broadcast along `axis`."""
    if axis is None or parameter.ndim == 0:
        return parameter
    return parameter.reshape(parameter.size, *[1] * (ndim - 1 - axis % ndim))
