"""Softmax, layer norm and RMS norm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from .._core import formulas, statistics
from .._core.arguments import as_axis, as_int, as_tolerance
from .._core.arrays import Array, ArrayLike, Output
from .._core.dtypes import float_result
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._lowering.reduce import normalizing, rms
from .._plan.builder import Builder
from .._plan.views import View
from .dispatch import apply, apply_unary
from .elementwise import multiply
from .operation import Operation, Result
from .settings import keeps_changing


@dataclass(frozen=True, eq=False)
class RowOperation(Operation):
    """An operation on whole rows of its first operand. Every row shares the other operands."""

    def row_axis(self, ndim: int) -> int:
        return ndim - 1

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        return [axis, *[None] * (len(views) - 1)] if axis < self.row_axis(dst.ndim) else None

    def result(self, views: Sequence[View]) -> Result:
        x = views[0]
        if x.dtype.kind == "c":
            raise InvalidTypeError(f"{self.name}: x is complex")
        if (dtype := float_result(x.dtype)) is not None:
            return Result(x.shape, dtype)
        dtype = np.result_type(x.dtype, np.float64)
        return Result(x.shape, dtype, fallback=self.fallback(views, 1))


@dataclass(frozen=True, eq=False)
class Softmax(RowOperation):
    axis: int
    log: bool

    def row_axis(self, ndim: int) -> int:
        return self.axis % max(ndim, 1)

    def result(self, views: Sequence[View]) -> Result:
        as_axis(self.axis, views[0].ndim or 1, f"{self.name}: axis")
        return super().result(views)

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        dst, src = (view if view.ndim else view.expand_dims(0) for view in (dst, *views))
        normalizing.softmax(b, dst, src, self.axis % src.ndim, self.log)

    def formula(self, *arrays: Array) -> Array:
        return formulas.softmax(formulas.as_floats(arrays[0]), self.axis, self.log)


@dataclass(frozen=True, eq=False)
class LayerNorm(RowOperation):
    eps: float

    def result(self, views: Sequence[View]) -> Result:
        if views[0].ndim == 0:
            raise InvalidArgumentsError(f"{self.name}: x has no axis to normalize")
        result = super().result(views)
        for index, view in enumerate(views[1:], 1):
            self.check_broadcast(index, view, views[0].shape[-1:])
            self.check_real(index, view, result.dtype)
        return result

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        given = dict(zip(self.operands, views))
        normalizing.layer_norm(b, dst, views[0], given.get("scale"), given.get("shift"), self.eps)

    def formula(self, *arrays: Array) -> Array:
        given = dict(zip(self.operands, map(formulas.as_floats, arrays)))
        return formulas.layer_norm(
            given[self.operands[0]], given.get("scale"), given.get("shift"), self.eps
        )


@dataclass(frozen=True, eq=False)
class RMSNorm(LayerNorm):
    """Takes the operands of a layer norm, but for the shift."""

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        rms.rms_norm(b, dst, views[0], views[1] if len(views) > 1 else None, self.eps)

    def formula(self, *arrays: Array) -> Array:
        x, *scale = map(formulas.as_floats, arrays)
        return statistics.rms_norm(x, scale[0] if scale else None, self.eps)


@lru_cache(64, typed=True)
def _softmax(name: str, axis: int) -> Softmax:
    return Softmax(name, ("x",), axis, log=name == "log_softmax")


def softmax(x: ArrayLike, axis: int = -1, *, out: Output | None = None) -> Array:
    """exp(x) over its sum along `axis`. A slice with a NaN or +inf, or only -inf, is all NaN.

    The result, in `out` if given, has the shape and float dtype of `x`.
    """
    return apply_unary(_softmax("softmax", as_int(axis, "axis")), x, out)


def log_softmax(x: ArrayLike, axis: int = -1, *, out: Output | None = None) -> Array:
    """The logarithm of `softmax`, computed without underflow.

    The result, in `out` if given, has the shape and float dtype of `x`.
    """
    return apply_unary(_softmax("log_softmax", as_int(axis, "axis")), x, out)


def _with_lasting_eps(x: Any, eps: float, *others: Any) -> tuple[Any, float]:
    """For an eps that keeps changing, a power of 2, and x scaled to give the same norm."""
    if not keeps_changing("eps", eps, x, *others):
        return x, eps
    lasting = 2.0 ** (math.frexp(eps)[1] - 1)
    return multiply(x, math.sqrt(lasting / eps)), lasting


_LAYER_NORM_OPERANDS = ((("x",), ("x", "shift")), (("x", "scale"), ("x", "scale", "shift")))
layer_norm_of = lru_cache(64)(LayerNorm)


def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    shift: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    out: Output | None = None,
) -> Array:
    """(x - mean) / sqrt(variance + eps) * scale + shift, over the last axis.

    `scale` and `shift` have a value for each column, or are None. The result, in `out` if given,
    has the shape and float dtype of `x`.
    """
    names = _LAYER_NORM_OPERANDS[scale is not None][shift is not None]
    x, eps = _with_lasting_eps(x, as_tolerance(eps, "layer_norm: eps"), scale, shift, out)
    op = layer_norm_of("layer_norm", names, eps)
    return apply(op, [x, *[v for v in (scale, shift) if v is not None]], out)


@lru_cache(64)
def _rms_norm(scaled: bool, eps: float) -> RMSNorm:
    return RMSNorm("rms_norm", ("x", "scale")[: 1 + scaled], eps)


def rms_norm(
    x: ArrayLike, scale: ArrayLike | None = None, eps: float = 1e-5, *, out: Output | None = None
) -> Array:
    """x / sqrt(mean(x ** 2) + eps) * scale, over the last axis.

    `scale` has a value for each column, or is None. The result, in `out` if given, has the shape
    and float dtype of `x`. It is right even where the squares would overflow.
    """
    x, eps = _with_lasting_eps(x, as_tolerance(eps, "rms_norm: eps"), scale, out)
    op = _rms_norm(scale is not None, eps)
    return apply(op, (x,) if scale is None else (x, scale), out)
