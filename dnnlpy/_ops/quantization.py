"""ONNX's QuantizeLinear and DequantizeLinear."""

import numpy as np

from .._core.algorithms import DEQUANTIZE, QUANTIZE
from .._core.arrays import Array, ArrayLike, Output, as_array
from .._core.dtypes import BYTES, F32, DTypeLike
from .._core.errors import InvalidTypeError
from .._core.quantized import Quantized, along, quantization_of
from .dispatch import apply
from .elementwise import Elementwise

_QUANTIZE = {
    t: Elementwise("quantize", ("x", "scale", "zero_point"), links=QUANTIZE, dtype=t) for t in BYTES
}
_DEQUANTIZE = Elementwise(
    "dequantize", ("values", "zero_point", "scale"), links=DEQUANTIZE, dtype=F32
)


def quantize(
    x: ArrayLike,
    dtype: DTypeLike = np.int8,
    axis: int | None = None,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike | None = None,
) -> Quantized:
    """saturate(round(x / scale) + zero_point), with ties to even. NaN or infinity is an error.

    Args:
        x: real numbers.
        dtype: int8 or uint8.
        axis: if given, each index of this axis has its own scale and zero point.
        scale, zero_point: one value, or one for each index. Without `scale`, the range of x sets
            it: int8 is symmetric within ±127, and uint8 is as in ONNX's DynamicQuantizeLinear.

    Returns:
        A Quantized of x's shape.
    """
    x = as_array(x, "quantize: x")
    dtype, axis, scale, zero_point = quantization_of(x, dtype, axis, scale, zero_point)
    values = apply(
        _QUANTIZE[dtype], (x, along(scale, axis, x.ndim), along(zero_point, axis, x.ndim))
    )
    return Quantized(values, scale, zero_point, axis)


def parts_of(q: Quantized) -> list[Array]:
    """The values, zero points and scales, shaped to broadcast together."""
    return [q.values, *(along(p, q.axis, q.values.ndim) for p in (q.zero_point, q.scale))]


def dequantize(q: Quantized, *, out: Output | None = None) -> Array:
    """(values - zero_point) * scale of the Quantized `q`: a float32 array, or `out` if given."""
    if not isinstance(q, Quantized):
        raise InvalidTypeError(f"dequantize: q must be a Quantized, not {type(q).__name__}")
    return apply(_DEQUANTIZE, parts_of(q), out)
