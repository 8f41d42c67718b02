"""dnnlpy's functions in plain NumPy, with the same signatures. Results are float64 or int64."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import post
from .._core import formulas
from .._core.algorithms import FINITE_OR_NAN, QUANTIZE, Link
from .._core.arguments import layout_axes
from .._core.arrays import Array, ArrayLike, as_array
from .._core.dtypes import BYTES, F32, S32, DTypeLike, as_dtype, float_result
from .._core.formulas import as_floats
from .._core.naming import named
from .._core.post_ops import PostOp, checked
from .._core.quantized import Quantized, along, quantization_of
from .._core.scalars import is_python_scalar, scalar_beside, within_range
from .._core.weights import (
    Pack,
    PackedFilterWeights,
    PackedWeights,
    are_filters,
    checked_activations,
    pack_form,
)


def _finish(result: Array, out: Array | None) -> Array:
    if out is not None:
        np.copyto(out, result, casting="unsafe")
        return out
    if result.dtype.kind in "iu" and np.can_cast(result.dtype, np.int64):
        return result.astype(np.int64)
    return formulas.widen(result)


def _chain(links: Sequence[Link], values: Sequence[Any], out: Array | None) -> Array:
    first = next((as_array(v, "x") for v in values if not is_python_scalar(v)), np.array(values[0]))
    arrays = [
        scalar_beside(v, first.dtype, links[0].name) if is_python_scalar(v) else as_array(v, "x")
        for v in values
    ]
    if float_result(*(array.dtype for array in arrays)) is not None:
        arrays = [as_floats(array) for array in arrays]
    return _finish(formulas.chain(links, *arrays), out)


def _unary(maker: Callable[..., PostOp]) -> Callable[..., Array]:
    def function(x: ArrayLike, *args: Any, out: Array | None = None, **kwargs: Any) -> Array:
        return _chain([maker(*args, **kwargs).link], [x], out)

    return named(function, maker.__name__, maker.__doc__)


def _binary(maker: Callable[[Any], PostOp]) -> Callable[..., Array]:
    def function(a: ArrayLike, b: ArrayLike, *, out: Array | None = None) -> Array:
        return _chain([maker(b).link], [a, b], out)

    return named(function, maker.__name__, maker.__doc__)


abs = _unary(post.abs)
elu = _unary(post.elu)
exp = _unary(post.exp)
gelu = _unary(post.gelu)
hardsigmoid = _unary(post.hardsigmoid)
hardswish = _unary(post.hardswish)
leaky_relu = _unary(post.leaky_relu)
log = _unary(post.log)
log_sigmoid = _unary(post.log_sigmoid)
mish = _unary(post.mish)
negative = _unary(post.negative)
reciprocal = _unary(post.reciprocal)
relu = _unary(post.relu)
round = _unary(post.round)
sigmoid = _unary(post.sigmoid)
silu = _unary(post.silu)
softplus = _unary(post.softplus)
sqrt = _unary(post.sqrt)
square = _unary(post.square)
tanh = _unary(post.tanh)

add = _binary(post.add)
subtract = _binary(post.subtract)
multiply = _binary(post.multiply)
divide = _binary(post.divide)
maximum = _binary(post.maximum)
minimum = _binary(post.minimum)
power = _binary(post.power)
greater = _binary(post.greater)
greater_equal = _binary(post.greater_equal)
less = _binary(post.less)
less_equal = _binary(post.less_equal)
equal = _binary(post.equal)
not_equal = _binary(post.not_equal)


def clip(
    x: ArrayLike,
    lo: ArrayLike | None = None,
    hi: ArrayLike | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """x limited to [lo, hi]."""
    x = as_array(x, "x")
    lo, hi = (within_range(limit, x.dtype) for limit in (lo, hi))
    limits = {Link(name): v for name, v in (("max", lo), ("min", hi)) if v is not None}
    return _chain(list(limits), [x, *limits.values()], out) if limits else maximum(x, x, out=out)


def softmax(x: ArrayLike, axis: int = -1, *, out: Array | None = None) -> Array:
    """exp(x) over its sum along `axis`."""
    return _finish(formulas.softmax(as_floats(as_array(x, "x")), axis), out)


def log_softmax(x: ArrayLike, axis: int = -1, *, out: Array | None = None) -> Array:
    """The logarithm of `softmax`."""
    return _finish(formulas.softmax(as_floats(as_array(x, "x")), axis, log=True), out)


def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    shift: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
) -> Array:
    """(x - mean) / sqrt(variance + eps) * scale + shift, over the last axis."""
    scale, shift = (None if v is None else as_floats(as_array(v, "x")) for v in (scale, shift))
    return _finish(formulas.layer_norm(as_floats(as_array(x, "x")), scale, shift, eps), out)


def transpose(
    x: ArrayLike, axes: Sequence[int] | None = None, *, out: Array | None = None
) -> Array:
    """A C-contiguous copy of np.transpose(x, axes), in the dtype of x."""
    result = as_array(x, "x", numbers=False).transpose(axes).copy()
    return result if out is None else _finish(result, out)


def convert_layout(x: ArrayLike, source: str, target: str, *, out: Array | None = None) -> Array:
    """A copy of x, whose axes `source` names, with its axes as in `target`."""
    x = as_array(x, "x", numbers=False)
    return transpose(x, layout_axes(source, target, x.ndim), out=out)


def take(x: ArrayLike, indices: ArrayLike, axis: int = 0, *, out: Array | None = None) -> Array:
    """np.take, in the dtype of x."""
    result = np.asarray(np.take(as_array(x, "x", numbers=False), np.asarray(indices), axis))
    return result if out is None else _finish(result, out)


def astype(x: ArrayLike, dtype: DTypeLike, *, out: Array | None = None) -> Array:
    """x.astype(dtype), in that dtype."""
    with np.errstate(all="ignore"):
        result = as_array(x, "x").astype(as_dtype(dtype))
    return result if out is None else _finish(result, out)


def quantize(
    x: ArrayLike,
    dtype: DTypeLike = np.int8,
    axis: int | None = None,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike | None = None,
) -> Quantized:
    """ONNX's QuantizeLinear, whose division is in float32."""
    x = as_array(x, "x")
    dtype, axis, scale, zero_point = quantization_of(x, dtype, axis, scale, zero_point)
    whole = formulas.chain(
        QUANTIZE, x.astype(F32), *(along(p, axis, x.ndim) for p in (scale, zero_point))
    )
    return Quantized(formulas.saturate(whole, dtype).astype(dtype), scale, zero_point, axis)


def dequantize(q: Quantized, *, out: Array | None = None) -> Array:
    """(values - zero_point) * scale."""
    return _finish(formulas.dequantize(q), out)


def pack(
    weights: ArrayLike | Quantized | Pack,
    dtype: DTypeLike | None = None,
    activations: DTypeLike | None = None,
) -> Any:
    """Weights for this module's `matmul` or `conv`, rounded or quantized as dn.pack does it."""
    if are_filters(weights) and activations is None:
        return PackedFilterWeights(pack_form(weights, dtype, quantize, dequantize, astype, True))
    matrix = pack_form(weights, dtype, quantize, dequantize, astype)
    return PackedWeights(matrix, checked_activations(activations, matrix.dtype))


def matmul(
    a: ArrayLike | Quantized,
    b: ArrayLike | Quantized | PackedWeights,
    bias: ArrayLike | None = None,
    post_ops: Iterable[PostOp] = (),
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    *,
    out_scale: ArrayLike | None = None,
    out_zero_point: ArrayLike | None = None,
) -> Array:
    """post_ops(a @ b + bias). An integer `dtype` rounds and saturates; a float one is ignored."""

    def sums(x: Array, w: Array | Pack) -> Array:
        if isinstance(w, Pack):
            return formulas.packed_product(x, w.weights, w.activations is not None)
        return np.asarray(x @ w)

    left, right = (_factor(x, PackedWeights) for x in (a, b))
    return _contraction(sums, left, right, bias, post_ops, dtype, out, out_scale, out_zero_point)


def _factor(x: Any, pack: type[Pack]) -> Any:
    return x if isinstance(x, (Quantized, pack)) else as_array(x, "x")


def _contraction(
    sums: Callable[[Array, Any], Array],
    a: Any,
    b: Any,
    bias: Any,
    post_ops: Iterable[PostOp],
    dtype: Any,
    out: Array | None,
    scale: Any,
    zero_point: Any,
) -> Array:
    """A matmul or a conv, whose `sums` takes an array, and an array or a pack."""
    whole = a.dtype.kind in "biu" and b.dtype.kind in "biu" and not isinstance(b, Pack)
    if dtype is not None:
        dtype = as_dtype(dtype)
    elif scale is not None and out is not None:
        dtype = out.dtype
    elif whole and not isinstance(a, Quantized) and not isinstance(b, Quantized):
        dtype = S32 if a.dtype in BYTES and b.dtype in BYTES else np.result_type(a, b)
    if whole and dtype is not None and dtype.kind in "biu" and dtype not in BYTES:
        value = sums(_whole(a), _whole(b)).astype(dtype)  # wraps, as NumPy's integers do
    else:
        with np.errstate(all="ignore"):
            value = sums(_real(a), b if isinstance(b, Pack) else _real(b))
    steps = [*[post.add(bias)] * (bias is not None), *checked(post_ops)]
    for link, operand in steps:
        operand = out if link.name == "sum" else operand
        operand = None if operand is None else as_floats(as_array(operand, "operand"))
        value = formulas.apply(link, as_floats(np.asarray(value)), operand)
    value = np.asarray(value)
    if dtype is None or dtype.kind not in "iu":
        return _finish(value if dtype == np.bool_ else as_floats(value), out)
    if dtype in BYTES:  # as QuantizeLinear of the float32 result
        scale = np.asarray(1 if scale is None else scale, F32)
        zero_point = np.asarray(0 if zero_point is None else zero_point)
        value = formulas.chain(QUANTIZE, astype(value, F32), scale, zero_point)
    if value.dtype.kind not in "iu":
        value = formulas.saturate(formulas.apply(FINITE_OR_NAN, value), dtype).astype(np.int64)
    return _finish(value, out)


def _real(x: Array | Quantized) -> Array:
    return formulas.dequantize(x) if isinstance(x, Quantized) else as_floats(x)


def _whole(x: Array | Quantized) -> Array:
    if isinstance(x, Quantized):
        return x.values.astype(np.int64) - along(x.zero_point, x.axis, x.values.ndim)
    return x.astype(np.int64)
