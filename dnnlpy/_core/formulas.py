"""Each algorithm of the table as a NumPy formula."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .algorithms import Link, with_operands
from .arrays import Array, Shape, integer_range
from .dtypes import BF16, DType
from .errors import InvalidArgumentsError
from .quantized import Quantized, along

_erfc = np.frompyfunc(math.erfc, 1, 1)


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _gelu(x: Array) -> Array:
    return x * np.asarray(_erfc(x / -math.sqrt(2)), x.dtype) / 2


def _gelu_tanh(x: Array) -> Array:
    return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


_ELTWISE: dict[str, Callable[[Array, float, float], Array]] = {
    "abs": lambda x, a, b: np.abs(x),
    "clip": np.clip,
    "clip_v2": np.clip,
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "exp": lambda x, a, b: np.exp(x),
    "gelu_erf": lambda x, a, b: _gelu(x),
    "gelu_tanh": lambda x, a, b: _gelu_tanh(x),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hardswish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a, b: np.log(x),
    "logistic": lambda x, a, b: _sigmoid(x),
    "mish": lambda x, a, b: x * np.tanh(np.logaddexp(0, x)),
    "pow": lambda x, a, b: a * (np.sqrt(x) if b == 0.5 else np.power(x, b)),
    "relu": lambda x, a, b: np.where(x > 0, x, a * x) if a else np.maximum(x, x.dtype.type(0)),
    "round": lambda x, a, b: np.round(x),
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "square": lambda x, a, b: np.square(x),
    "swish": lambda x, a, b: x * _sigmoid(a * x),
    "tanh": lambda x, a, b: np.tanh(x),
}

UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
    "power": np.power,
}

# These map whole numbers to whole numbers, so NumPy keeps an integer dtype for them.
_WHOLE = {"abs", "round", "square"}


def apply(link: Link, x: Array, operand: Array | None = None) -> Array:
    """One link, in the precision of its operands and with NumPy's own promotion."""
    name, alpha, beta, swapped, *_ = link
    with np.errstate(all="ignore"):
        if operand is None:
            if x.dtype.kind in "biu":
                return _on_integers(link, x)
            return np.asarray(_ELTWISE[name](x, alpha, beta))
        if name == "sum":
            return np.asarray(x + alpha * operand)
        return np.asarray(UFUNCS[name](operand, x) if swapped else UFUNCS[name](x, operand))


def _on_integers(link: Link, x: Array) -> Array:
    if link.name in _WHOLE or link == Link("relu"):
        return np.asarray(_ELTWISE[link.name](x, 0, 0))
    if link.name == "pow" and link[1:3] in ((-1, 1), (1, -1)):
        return np.asarray(np.negative(x) if link.beta == 1 else np.reciprocal(x))
    # NumPy's float for this integer, as in np.exp, reached without overflow on the way.
    return apply(link, x.astype(np.float64)).astype(np.result_type(x, np.float16))


def softmax(x: Array, axis: int, log: bool = False) -> Array:
    with np.errstate(all="ignore"):
        shifted = x - np.max(x, axis, keepdims=True, initial=-np.inf)
        total = np.exp(shifted).sum(axis, keepdims=True)
        return np.asarray(shifted - np.log(total) if log else np.exp(shifted) / total)


def layer_norm(x: Array, scale: Array | None, shift: Array | None, eps: float) -> Array:
    with np.errstate(all="ignore"):
        centred = x - x.sum(-1, keepdims=True) / x.shape[-1]
        normal = centred / np.sqrt(np.square(centred).sum(-1, keepdims=True) / x.shape[-1] + eps)
        return normal * (1 if scale is None else scale) + (0 if shift is None else shift)


def reduction(algorithm: str, x: Array, axes: tuple[int, ...], p: float, eps: float) -> Array:
    with np.errstate(all="ignore"):
        if algorithm.startswith("norm_lp"):
            total = reduction("sum", np.abs(x) ** p, axes, p, eps)
            total = np.maximum(total, eps) if algorithm.endswith("max") else total + eps
            return total if "power_p" in algorithm else total ** (1 / p)
        if algorithm == "mean":
            return reduction("sum", x, axes, p, eps) / math.prod(x.shape[axis] for axis in axes)
        start = {"max": -np.inf, "min": np.inf, "sum": 0, "mul": 1}[algorithm]
        ufunc = UFUNCS["add" if algorithm == "sum" else algorithm]
        return np.asarray(ufunc.reduce(x, axes, keepdims=True, initial=start))


FINE_STEPS = 254
SMALLEST_SCALE = float(np.finfo(np.float32).tiny)


def quantize_rows(x: Array) -> tuple[Array, Array, Array]:
    """Each float32 row as whole numbers from 0 to 255, with its zero point and its scale.

    A row that is not finite gets a NaN scale.
    """
    with np.errstate(all="ignore"):
        low, high = (
            f(x, -1, keepdims=True, initial=0) * np.float32(1 / 255) for f in (np.min, np.max)
        )
        scales = np.maximum(high - low, np.float32(SMALLEST_SCALE))
        scales[~np.isfinite(scales)] = np.nan
        zero_points = np.nan_to_num(np.rint(low / scales * np.float32(-255)))
        return np.nan_to_num(np.rint(x / scales) + zero_points).clip(0, 255), zero_points, scales


def fine_parts(x: Array, whole: Array, zero_points: Array, scales: Array) -> Array:
    """What `quantize_rows` has rounded away, from -1/2 to 1/2, as a whole number from 0 to 254."""
    with np.errstate(all="ignore"):
        rest = np.nan_to_num(x / scales + zero_points - whole)
        return np.rint(rest * FINE_STEPS + FINE_STEPS / 2).clip(0, 255)


def as_floats(x: Array) -> Array:
    """In float64, unless that would lose something."""
    return x.astype(np.result_type(x, np.float64), copy=False)


def widen(x: Array) -> Array:
    """Floats in float64. Integers stay as they are, so that they wrap as in NumPy."""
    return x if x.dtype.kind in "biu" else as_floats(x)


def chain(links: Sequence[Link], value: Array, *operands: Array) -> Array:
    for link, operand in with_operands(links, operands):
        value = apply(link, value, operand)
    return value


def saturate(x: Array, dtype: DType) -> Array:
    """Whole numbers in the range of the integer dtype, with ties to even."""
    if np.isnan(x).any():
        raise InvalidArgumentsError(f"a value is NaN or infinite, and {dtype} has neither")
    return np.asarray(np.clip(np.rint(as_floats(x)), *integer_range(dtype)))


def packed_product(x: Array, weights: Array | Quantized, is_fine: bool) -> Array:
    """x @ weights as a pack takes it: with x rounded to bfloat16, or quantized by row."""
    with np.errstate(all="ignore"):
        if isinstance(weights, Quantized):
            whole, zero_points, scales = quantize_rows(x.astype(np.float32))
            if is_fine:
                whole = (
                    as_floats(whole)
                    + fine_parts(x.astype(np.float32), whole, zero_points, scales) / FINE_STEPS
                    - 0.5
                )
            return ((as_floats(whole) - zero_points) * scales) @ dequantize(weights)
        return as_floats(x.astype(BF16) if weights.dtype == BF16 else x) @ as_floats(weights)


def ungrouped(values: Array, shape: Shape) -> Array:
    """Scales or zero points, each repeated over the elements that it stands for."""
    for axis in range(-values.ndim, 0):
        values = values.repeat(shape[axis] // max(values.shape[axis], 1), axis)
    return values


def dequantize(q: Quantized) -> Array:
    zero_point, scale = (along(p, q.axis, q.values.ndim) for p in (q.zero_point, q.scale))
    return np.asarray((as_floats(q.values) - zero_point) * scale)
