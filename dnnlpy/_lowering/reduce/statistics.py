"""Sums, means, extremes, variances and norms, over the axes on which dst has size 1."""

import math
from functools import partial

from ..._core import formulas, statistics
from ..._core.algorithms import FINITE_OR_NAN, Link
from ..._core.arrays import Array, Shape
from ..._core.dtypes import F32, F64, S32
from ..._ffi.floats import OVERFLOW
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import TILE
from ..._plan.views import View
from ..chains import DIV, SUB, Chain
from ..copy.casting import assign
from ..elementwise.flags import stop_on
from ..elementwise.lowering import elementwise
from ..epilogue import can_hold_partial
from .reducing import reduce_axes
from .rows import for_rows


def _axes(dst: View, src: View) -> Shape:
    return tuple(axis for axis in range(dst.ndim) if dst.shape[axis] != src.shape[axis])


def statistic(b: Builder, dst: View, src: View, name: str, after: Chain, ddof: float = 0) -> None:
    """dst = after(the sum, mul, mean, max, min, var, std or Euclidean norm of src)."""
    if dst.size == 0:
        return
    axes, count = _axes(dst, src), src.size // dst.size
    is_gapless = dst.transpose(dst.order).is_dense
    in_place = is_gapless and can_hold_partial(dst, after)
    value = dst if in_place else b.temp(dst.shape, F32, src.order)

    def by_numpy(value: Array, x: Array) -> None:
        exact = x if name in ("max", "min") and x.dtype == F32 else x.astype(F64)
        value[...] = statistics.statistic(name, exact, axes, ddof)

    if count == 0 or (b.careful and name in ("max", "min", "var", "std")):
        why = "oneDNN mishandles special values" if count else "there is nothing to reduce"
        b.numpy(by_numpy, [value, src], name, why)
    elif name in ("var", "std"):
        _sum_of_deviations(b, value, src)
        # If a square has overflowed, the first link stops the plan.
        variance = [(FINITE_OR_NAN, None), (DIV, b.constant(max(count - ddof, 0)))]
        after = [*variance, *[(Link("sqrt"), None)] * (name == "std"), *after]
    elif name == "norm":
        reduce_axes(b, value, src, axes, "sum", [(Link("square"), None)])
        after = [(Link("sqrt"), None), *after]
    else:
        reduce_axes(b, value, src, axes, "sum" if name == "mean" else name)
        if name == "mean":
            after = [(DIV, b.constant(count)), *after]
        elif name in ("max", "min"):
            # oneDNN gives ±3.4e38 for an infinity. Only that overflows when it grows by one step.
            stop_on(b, OVERFLOW, value, factor=1 + 2**-23)
    if after or not in_place:
        elementwise(b, dst, value, after)


def _sum_of_deviations(b: Builder, dst: View, src: View) -> None:
    """The sum of the squared distances from the mean."""
    count, axes = src.size // dst.size, _axes(dst, src)
    order = [
        *(axis for axis in src.order if axis not in axes),
        *(a for a in src.order if a in axes),
    ]
    outer = dst.transpose(order).shape[: dst.ndim - len(axes)]
    rows = src.transpose(order).reshape((*outer, count))
    if rows and rows.strides[-1] == src.dtype.itemsize and 1 < count <= TILE:
        column = dst.transpose(order).regroup((*outer, 1))
        for_rows(b, [column, rows], partial(_two_passes, in_cache=True), 4 * machine.REDUCE)
    else:
        _two_passes(b, dst, src, in_cache=src.size <= TILE)


def _two_passes(b: Builder, dst: View, src: View, in_cache: bool) -> None:
    """Less one of their own, values sum accurately however large their mean is."""
    axes = _axes(dst, src)
    first, mean = (b.temp(dst.shape, F32, src.order) for _ in range(2))
    if in_cache and axes == (src.ndim - 1,) and src.shape[-1] < 16 < dst.size:
        src, rows = b.temp(src.shape, F32, (*axes, *range(src.ndim - 1))), src
        elementwise(b, src, rows, ())  # short rows are faster side by side
    elementwise(b, first, src.laid_out(dst.shape, src.strides), ())
    shifted: Chain = [(SUB, first)]
    if in_cache:
        src, given = b.temp(src.shape, F32, src.order), src
        elementwise(b, src, given, shifted)
        shifted = []
    reduce_axes(b, mean, src, axes, "sum", shifted)
    elementwise(b, mean, mean, [(DIV, b.constant(src.size // dst.size))])
    reduce_axes(b, dst, src, axes, "sum", [*shifted, (SUB, mean), (Link("square"), None)])


def reduction(b: Builder, dst: View, src: View, algorithm: str, p: float, eps: float) -> None:
    """One of the algorithms of oneDNN's reduction primitive."""
    if dst.size == 0:
        return
    axes = _axes(dst, src)

    def by_formula(dst: Array, src: Array) -> None:
        assign(dst, formulas.reduction(algorithm, src.astype(F64), axes, p, eps))

    if src.size == 0 or dst.dtype == S32:
        b.numpy(by_formula, [dst, src], algorithm, "oneDNN is not exact, or has nothing to reduce")
    elif algorithm.startswith("norm_lp"):
        total = b.temp(dst.shape, F32, src.order)
        reduce_axes(b, total, src, axes, "sum", [(Link("abs"), None), (Link("pow", 1, p), None)])
        floor = Link("clip", eps, math.inf) if algorithm.endswith("max") else Link("linear", 1, eps)
        root = [Link("pow", 1, 1 / p)] * ("power_p" not in algorithm)
        elementwise(b, dst, total, [(link, None) for link in (floor, *root)])
    else:
        statistic(b, dst, src, algorithm, ())
