"""The unary and binary functions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, Protocol

import numpy as np
from numpy import ndarray

from .. import post
from .._core import formulas
from .._core.algorithms import Link
from .._core.arrays import Array, ArrayLike, Output, Shape
from .._core.dtypes import BOOL, F32, FLOATS, U8, DType, float_result
from .._core.errors import InvalidArgumentsError
from .._core.naming import named
from .._core.post_ops import PostOp
from .._core.scalars import is_python_scalar, scalar_beside, within_range
from .._ffi.floats import CallersFlagsKept
from .._lowering.elementwise.lowering import elementwise
from .._plan.buffers import sealed
from .._plan.builder import Builder
from .._plan.views import View, broadcast_shapes
from .dispatch import apply, apply_binary, apply_unary, as_operand
from .operation import Operation, Result
from .settings import keeps_changing


def as_numbers(view: View) -> View:
    """The view with bytes for bools, which oneDNN lacks."""
    return view._replace(dtype=U8) if view.dtype == BOOL else view


def shared_order(views: Sequence[View], shape: Shape) -> Shape | None:
    """The order in memory that NumPy gives the axes of an elementwise result."""
    if 0 in shape or len(shape) > 32 or all(view.unbroadcast().is_dense for view in views):
        return None
    corners = [view.laid_out([min(n, 2) for n in view.shape], view.strides) for view in views]
    flags = [["readonly"]] * len(views) + [["writeonly", "allocate"]]
    operands = [*(corner._replace(dtype=U8).phantom() for corner in corners), None]
    return View.of(np.nditer(operands, op_flags=flags).operands[-1], 0).order  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Broadcasting(Operation):
    """An operation that makes each element from the same place of its operands."""

    takes_epilogue = True

    @property
    def first_reusable(self) -> int:
        return 0

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        return [view.aligned_axis(axis, dst) for view in views]

    def shape(self, views: Sequence[View]) -> Shape:
        shape = broadcast_shapes(*(view.shape for view in views))
        if shape is None:
            given = " and ".join(f"{n} of shape {v.shape}" for n, v in zip(self.operands, views))
            raise InvalidArgumentsError(f"{self.name}: {given} do not broadcast together")
        return shape


@dataclass(frozen=True, eq=False)
class Elementwise(Broadcasting):
    """The links on the first operand. With a `dtype`, they run in float32 whatever that is."""

    def result(self, views: Sequence[View]) -> Result:
        shape = self.shape(views)
        order = shared_order(views, shape)
        if self.dtype is not None:
            return Result(shape, self.dtype, order)
        if (dtype := float_result(*(view.dtype for view in views))) is not None:
            return Result(shape, BOOL if self.links[-1].row.compares else dtype, order)
        sample = self.attempt(self.formula, *(np.ones(1, view.dtype) for view in views))
        return Result(shape, sample.dtype, order, self.fallback(views, len(views)))

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        dst, *views = map(as_numbers, (dst, *views))
        elementwise(b, dst, views[0], self.epilogue(views))

    def formula(self, *arrays: Array) -> Array:
        return formulas.chain(self.links, *arrays)

    def takes_blocked(self, index: int | None) -> bool:
        return not self.links  # a copy

    def as_epilogue(self, index: int) -> tuple[Link, ...] | None:
        if index == 1 and self.links[0].row.operands and self.links[0].name != "sum":
            return self.links[0].swap(), *self.links[1:]
        return self.links if index == 0 else None

    def with_epilogue(
        self, links: Sequence[Link], operands: Sequence[str], dtype: DType
    ) -> Operation | None:
        return self._extended(links, operands, dtype)


OPERATIONS: dict[str, Elementwise] = {}  # of the functions that take no setting


_UNARY_DOC = "Takes any array. The result, in `out` if given, has its shape and float dtype."
_BINARY_DOC = "Takes arrays or scalars that broadcast together. The result goes to `out` if given."


class Unary(Protocol):
    def __call__(self, x: ArrayLike, *, out: Output | None = None) -> Array: ...


class Binary(Protocol):
    def __call__(self, a: ArrayLike, b: ArrayLike, *, out: Output | None = None) -> Array: ...


@lru_cache(256)
def _operation(name: str, *links: Link) -> Elementwise:
    operands = ("a", "b") if any(link.row.operands for link in links) else ("x",)
    return Elementwise(name, operands, links=links)


@lru_cache(256)
def _with_operands(name: str, *links: Link) -> Elementwise:
    return Elementwise(name, ("x",) * (1 + sum(link.row.operands for link in links)), links=links)


def _unary(maker: Callable[[], PostOp]) -> Unary:
    op = OPERATIONS[maker.__name__] = _operation(maker.__name__, maker().link)

    def function(x: ArrayLike, *, out: Output | None = None) -> Array:
        return apply_unary(op, x, out)

    return named(function, maker.__name__, f"{maker.__doc__}\n\n{_UNARY_DOC}")


def _binary(maker: Callable[[Any], PostOp]) -> Binary:
    link = maker(None).link
    op = OPERATIONS[maker.__name__] = _operation(maker.__name__, link)

    def function(a: ArrayLike, b: ArrayLike, *, out: Output | None = None) -> Array:
        if type(a) is ndarray and out is None:
            if type(b) is ndarray:
                return apply_binary(op, a, b)
            if type(b) in (float, int):
                return apply_binary(op, a, scalar(b, a.dtype, link.name))
        if is_python_scalar(b):
            a = as_operand(a, f"{op.name}: a")
            b = scalar(b, a.dtype, link.name)
        elif is_python_scalar(a):
            b = as_operand(b, f"{op.name}: b")
            a = scalar(a, b.dtype, link.name)
        return apply(op, (a, b), out)

    return named(function, maker.__name__, f"{maker.__doc__}\n\n{_BINARY_DOC}")


def _scalar(value: Any, dtype: Any, algorithm: str) -> Array:
    with CallersFlagsKept(default_mode=True):
        return sealed(scalar_beside(value, dtype, algorithm))


_remembered_scalar = lru_cache(256, typed=True)(_scalar)


def scalar(value: Any, dtype: Any, algorithm: str) -> Array:
    """A Python scalar as the 0-d array that stands for it beside an array of this dtype."""
    # 0.0 and -0.0 are one key to a cache, and divide differently.
    is_safe = value or type(value) is int
    return (_remembered_scalar if is_safe else scalar_beside)(value, dtype, algorithm)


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


def gelu(
    x: ArrayLike, approximate: Literal["none", "tanh"] = "none", *, out: Output | None = None
) -> Array:
    """x * Phi(x), or its tanh form if `approximate` is "tanh".

    Takes any array. The result, in `out` if given, has its shape and float dtype.
    """
    return apply_unary(_operation("gelu", post.gelu(approximate).link), x, out)


def leaky_relu(x: ArrayLike, negative_slope: float = 0.01, *, out: Output | None = None) -> Array:
    """x where it is positive, else negative_slope * x.

    Takes any array. The result, in `out` if given, has its shape and float dtype.
    """
    link = post.leaky_relu(negative_slope).link
    if keeps_changing("leaky_relu", link.alpha, x):
        return _leaky(x, link.alpha, out)
    return apply_unary(_operation("leaky_relu", link), x, out)


def _leaky(x: Any, slope: float, out: Any) -> Array:
    """leaky_relu with the slope as an operand: the larger of x and slope * x, or the smaller."""
    op = _with_operands("leaky_relu", Link("mul"), Link("max" if slope <= 1 else "min"))
    return apply(op, (x, scalar(slope, F32, ""), x), out)


def elu(x: ArrayLike, alpha: float = 1.0, *, out: Output | None = None) -> Array:
    """x where it is positive, else alpha * (exp(x) - 1).

    Takes any array. The result, in `out` if given, has its shape and float dtype.
    """
    link = post.elu(alpha).link
    if keeps_changing("elu", link.alpha, x, out):
        return _leaky(apply_unary(_operation("elu", post.elu().link), x, None), link.alpha, out)
    return apply_unary(_operation("elu", link), x, out)


def softplus(x: ArrayLike, beta: float = 1.0, *, out: Output | None = None) -> Array:
    """log(1 + exp(beta * x)) / beta.

    Takes any array. The result, in `out` if given, has its shape and float dtype.
    """
    link = post.softplus(beta).link
    if keeps_changing("softplus", link.alpha, x):
        # A power of 2 stays in the kernel, so that the operand is below 1 and overflows nothing.
        rest, exponent = math.frexp(link.alpha)
        op = _with_operands("softplus", Link("mul"), Link("soft_relu", 2.0**exponent), Link("div"))
        return apply(op, (x, *[scalar(rest, F32, "")] * 2), out)
    return apply_unary(_operation("softplus", link), x, out)


_CLIP = Elementwise("clip", ("x", "lo", "hi"), links=(Link("max"), Link("min")))


def clip(
    x: ArrayLike,
    lo: ArrayLike | None = None,
    hi: ArrayLike | None = None,
    *,
    out: Output | None = None,
) -> Array:
    """x limited to [lo, hi], as np.clip. A limit is a scalar, an array or None.

    The result, in `out` if given, has the shape to which the three broadcast.
    """
    x = as_operand(x, "clip: x")
    lo, hi = (within_range(limit, x.dtype) for limit in (lo, hi))
    if hi is None:
        return maximum(x, x if lo is None else lo, out=out)
    if lo is None:
        return minimum(x, hi, out=out)
    limits = [scalar(v, x.dtype, "max") if is_python_scalar(v) else v for v in (lo, hi)]
    return apply(_CLIP, (x, *limits), out)


# The exponents whose powers need no logarithm. A cube takes its base twice.
POWERS = {
    **{exponent: _operation("power", Link("pow", 1, exponent)) for exponent in (-1, 0.5, 2)},
    3: _operation("power", Link("square"), Link("mul")),
    4: _operation("power", Link("square"), Link("square")),
}


def power(a: ArrayLike, b: ArrayLike, *, out: Output | None = None) -> Array:
    """a to the power b; 0 ** 0 is 1.

    Takes arrays or scalars that broadcast together. The result goes to `out` if given.
    """
    if (type(b) is int or type(b) is float) and b in POWERS:
        a = as_operand(a, "power: a")
        if a.dtype in FLOATS:
            return apply(POWERS[b], (a, a), out) if b == 3 else apply_unary(POWERS[b], a, out)
    return _power(a, b, out=out)
