"""Reductions."""

import math
from functools import partial

import numpy as np

from ..._core import formulas
from ..._core.algorithms import Link
from ..._core.arrays import Array, ceil_div, round_up
from ..._core.dtypes import F32, F64, S32
from ..._ffi.floats import INVALID
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import TILE
from ..._plan.views import View
from ..chains import (
    Chain,
    map_operands,
    operands_of,
    rebind,
)
from ..copy.casting import assign
from ..copy.copying import copy, dense_copy
from ..elementwise.lowering import elementwise
from .rows import as_matrix, for_rows

# oneDNN adds a row's values one after another in float32, so longer rows go in stages.
_LONGEST_SUM = 4096
_SLICES = 8
_FLOAT_MAX = float(np.finfo(np.float32).max)


def reduce_rows(b: Builder, src: View, algorithm: str, before: Chain = ()) -> View:
    """The max, min, sum or mul of each row of before(src), as a new float32 column."""
    before = map_operands(before, lambda view: view.broadcast_to(src.shape))
    *outer, length = src.shape
    across, link = runs_across_rows(src), Link("add" if algorithm == "sum" else algorithm)
    if across and not before and src.size <= 8 * TILE:
        return _reduce_across(b, src, link)
    longest, elements = _LONGEST_SUM, TILE
    if across:  # a tile is one piece of all neighbouring rows, which is one block of memory
        width = max(abs(src.strides[-1]) // src.dtype.itemsize, 16)
        longest = min(round_up(ceil_div(2 * TILE, width), _SLICES**2), _LONGEST_SUM)
        elements = min(longest * width, 16 * TILE)
    pieces, tail = divmod(length, longest)
    parts = b.temp((*outer, pieces + (tail > 0)), F32, src.order if across else None)

    def split(view: View) -> View:
        return view.narrow(-1, 0, length - tail).regroup((*outer, pieces, longest))

    def rest(view: View) -> View:
        return view.narrow(-1, length - tail, tail)

    def tile(b: Builder, dst: View, src: View, *operands: View) -> None:
        if before:
            src, raw = b.temp(src.shape, F32, src.order if across else None), src
            elementwise(b, src, raw, rebind(before, operands))
        if across:
            copy(b, dst, _reduce_across(b, src, link))
            return
        src = dense_copy(b, src)
        if src.shape[-1] == 1:  # oneDNN refuses to reduce nothing
            copy(b, dst, src)
            return
        result = dst if dst.is_dense else b.temp(dst.shape)
        views = {"src": as_matrix(src), "dst": as_matrix(result)}
        watch = INVALID * (algorithm in ("max", "min"))
        if (b.careful and watch) or not b.try_kernel(
            "reduction", views, algorithm, 0, 0, watch=watch
        ):
            why = "oneDNN's max and min drop NaN" if b.careful else "oneDNN has no fast kernel"
            b.numpy(partial(_reduce_by_numpy, algorithm), [result, src], algorithm, why)
        if result is not dst:
            copy(b, dst, result)

    inputs = [src, *operands_of(before)]
    in_tiles = partial(for_rows, b, body=tile, flops=machine.REDUCE, elements=elements)
    if pieces:
        in_tiles([parts.narrow(-1, 0, pieces).expand_dims(-1), *map(split, inputs)])
    if tail:
        in_tiles([parts.narrow(-1, pieces, 1), *map(rest, inputs)])
    return parts if parts.shape[-1] == 1 else reduce_rows(b, parts, algorithm)


def runs_across_rows(view: View) -> bool:
    """Whether the rows lie side by side in memory, as the columns of a row-major matrix do."""
    axes = zip(view.shape[:-1], view.strides)
    side_by_side = any(size >= 16 and stride == view.dtype.itemsize for size, stride in axes)
    return side_by_side and view.shape[-1] > 1 and view.size >= 4096


def _reduce_across(b: Builder, src: View, link: Link) -> View:
    """Combine slices of the rows elementwise, a few at a time, which needs no transposition."""
    while (length := src.shape[-1]) > 1:
        width = ceil_div(length, _SLICES)
        whole, tail = divmod(length, width)
        first, *others = (src.narrow(-1, index * width, width) for index in range(whole))
        combined = b.temp(first.shape, F32, src.order)
        elementwise(b, combined, first, [(link, other) for other in others])
        head = combined.narrow(-1, 0, tail)
        elementwise(b, head, head, [(link, src.narrow(-1, whole * width, tail))])
        src = combined
    return src


def _reduce_by_numpy(algorithm: str, dst: Array, src: Array) -> None:
    dst[...] = formulas.reduction(algorithm, src, (-1,), 0, 0)


def reduction(b: Builder, dst: View, src: View, algorithm: str, p: float, eps: float) -> None:
    """Reduce over the axes on which dst has size 1."""
    if dst.size == 0:
        return
    axes = tuple(axis for axis in range(dst.ndim) if dst.shape[axis] != src.shape[axis])

    def by_formula(dst: Array, src: Array) -> None:
        assign(dst, formulas.reduction(algorithm, src.astype(F64), axes, p, eps))

    if src.size == 0 or dst.dtype == S32:
        b.numpy(by_formula, [dst, src], algorithm, "oneDNN is not exact, or has nothing to reduce")
        return
    kind, before, after = algorithm, [], []
    if algorithm == "mean":
        kind, after = "sum", [Link("linear", dst.size / src.size)]
    elif algorithm.startswith("norm_lp"):
        kind, before = "sum", [Link("abs"), Link("pow", 1, p)]
        after = [
            Link("clip", eps, math.inf) if algorithm.endswith("max") else Link("linear", 1, eps)
        ]
        after += [Link("pow", 1, 1 / p)] * ("power_p" not in algorithm)
    kept = [axis for axis in range(dst.ndim) if axis not in axes]
    value = src.transpose([*kept, *axes]).expand_dims(-1)
    while value.ndim > len(kept):
        inner = next(
            n for n in range(len(kept), value.ndim) if value.reshape((*value.shape[:n], -1))
        )
        rows = value.regroup((*value.shape[:inner], -1))
        value = reduce_rows(b, rows, kind, [(link, None) for link in before]).regroup(
            rows.shape[:-1]
        )
        before = []
    value = value.regroup(dst.shape)
    if kind in ("max", "min"):

        def beyond_the_start(value: Array, src: Array) -> None:
            if (np.abs(value) == _FLOAT_MAX).any():
                by_formula(value, src)

        b.numpy(
            beyond_the_start, [value, src], "check", "oneDNN starts from the largest finite value"
        )
    elementwise(b, dst, value, [(link, None) for link in after])
