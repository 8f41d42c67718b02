"""The unary and binary functions."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Protocol

from numpy import ndarray

from .. import post
from .._core.algorithms import Link
from .._core.arrays import Array
from .._core.dtypes import FLOATS
from .._core.scalars import is_python_scalar, scalar_beside, within_range
from .._plan.buffers import frozen
from .dispatch import apply, as_operand, pair, single
from .operations import Elementwise

BINARY_OPERATIONS: dict[str, Elementwise] = {}


class Unary(Protocol):
    def __call__(self, x: Any, *, out: Any = None) -> Array: ...


class Binary(Protocol):
    def __call__(self, a: Any, b: Any, *, out: Any = None) -> Array: ...


@lru_cache(256)
def _operation(name: str, *links: Link) -> Elementwise:
    operands = ("a", "b") if any(link.row.operands for link in links) else ("x",)
    return Elementwise(name, operands, links)


def _unary(maker: Callable[[], post.PostOp]) -> Unary:
    op = _operation(maker.__name__, maker().link)

    def function(x: Any, *, out: Any = None) -> Array:
        return single(op, x, out)

    return post.named_after(maker, function)


def _binary(maker: Callable[[Any], post.PostOp]) -> Binary:
    link = maker(None).link
    op = BINARY_OPERATIONS[maker.__name__] = _operation(maker.__name__, link)

    def function(a: Any, b: Any, *, out: Any = None) -> Array:
        if type(a) is ndarray and out is None:
            if type(b) is ndarray:
                return pair(op, a, b)
            if type(b) in (float, int):
                return pair(op, a, scalar(b, a.dtype, link.name))
        if is_python_scalar(b):
            a = as_operand(a, f"{op.name}: a")
            b = scalar(b, a.dtype, link.name)
        elif is_python_scalar(a):
            b = as_operand(b, f"{op.name}: b")
            a = scalar(a, b.dtype, link.name)
        return apply(op, (a, b), out)

    return post.named_after(maker, function)


@lru_cache(256, typed=True)
def _remembered_scalar(value: Any, dtype: Any, algorithm: str) -> Array:
    return frozen(scalar_beside(value, dtype, algorithm))


def scalar(value: Any, dtype: Any, algorithm: str) -> Array:
    # 0.0 and -0.0 are one key to a cache, and divide differently.
    return (_remembered_scalar if value else scalar_beside)(value, dtype, algorithm)


abs = _unary(post.abs)
exp = _unary(post.exp)
hardsigmoid = _unary(post.hardsigmoid)
hardswish = _unary(post.hardswish)
log = _unary(post.log)
log_sigmoid = _unary(post.log_sigmoid)
mish = _unary(post.mish)
negative = _unary(post.negative)
reciprocal = _unary(post.reciprocal)
relu = _unary(post.relu)
round = _unary(post.round)
sigmoid = _unary(post.sigmoid)
silu = _unary(post.silu)
sqrt = _unary(post.sqrt)
square = _unary(post.square)
tanh = _unary(post.tanh)

add = _binary(post.add)
subtract = _binary(post.subtract)
multiply = _binary(post.multiply)
divide = _binary(post.divide)
maximum = _binary(post.maximum)
minimum = _binary(post.minimum)
greater = _binary(post.greater)
greater_equal = _binary(post.greater_equal)
less = _binary(post.less)
less_equal = _binary(post.less_equal)
equal = _binary(post.equal)
not_equal = _binary(post.not_equal)
_power = _binary(post.power)


def gelu(x: Any, approximate: str = "none", *, out: Any = None) -> Array:
    """x * Phi(x), or its tanh form if `approximate` is "tanh"."""
    return single(_operation("gelu", post.gelu(approximate).link), x, out)


def leaky_relu(x: Any, negative_slope: float = 0.01, *, out: Any = None) -> Array:
    """x where it is positive, else negative_slope * x."""
    return single(_operation("leaky_relu", post.leaky_relu(negative_slope).link), x, out)


def elu(x: Any, alpha: float = 1.0, *, out: Any = None) -> Array:
    """x where it is positive, else alpha * (exp(x) - 1)."""
    return single(_operation("elu", post.elu(alpha).link), x, out)


def softplus(x: Any, beta: float = 1.0, *, out: Any = None) -> Array:
    """log(1 + exp(beta * x)) / beta."""
    return single(_operation("softplus", post.softplus(beta).link), x, out)


_CLIP = Elementwise("clip", ("x", "lo", "hi"), (Link("max"), Link("min")))


def clip(x: Any, lo: Any = None, hi: Any = None, *, out: Any = None) -> Array:
    """x limited to [lo, hi], as np.clip. A limit is a scalar, an array or None."""
    x = as_operand(x, "clip: x")
    lo, hi = (within_range(limit, x.dtype) for limit in (lo, hi))
    if hi is None:
        return maximum(x, x if lo is None else lo, out=out)
    if lo is None:
        return minimum(x, hi, out=out)
    limits = [scalar(v, x.dtype, "max") if is_python_scalar(v) else v for v in (lo, hi)]
    return apply(_CLIP, (x, *limits), out)


def power(a: Any, b: Any, *, out: Any = None) -> Array:
    """a to the power b, which may be an array; 0 ** 0 is 1."""
    if type(b) in (int, float) and b in (-1, 0.5, 2, 3, 4):
        a = as_operand(a, "power: a")
        if a.dtype in FLOATS and b == 3:
            return apply(_operation("power", Link("square"), Link("mul")), (a, a), out)
        if a.dtype in FLOATS:
            links = [Link("square")] * 2 if b == 4 else [Link("pow", 1, b)]
            return single(_operation("power", *links), a, out)
    return _power(a, b, out=out)
