"""The RMS norm."""

from functools import partial

import numpy as np

from ..._core import statistics
from ..._core.algorithms import FINITE_OR_NAN, Link
from ..._core.arrays import Array
from ..._core.dtypes import F32, F64
from ..._ffi.features import has_rms_norm
from ..._ffi.floats import OVERFLOW, UNDERFLOW
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.views import View
from ..chains import DIV, MUL
from ..copy.casting import assign
from ..copy.copying import copy, dense_copy
from ..elementwise.lowering import elementwise
from .reducing import reduce_rows
from .rows import as_matrix, for_rows

_LONGEST_ROW = 8192  # whose squares one kernel sums accurately
_SMALL_EPS = 1e-30  # beside a larger one, squares that underflow do not matter
_LARGE_EPS = 1e30  # a smaller one cannot make a finite mean overflow


def rms_norm(b: Builder, dst: View, src: View, scale: View | None, eps: float) -> None:
    """dst = src / sqrt(mean(src ** 2) + eps) * scale, over the last axis."""
    if dst.size:
        shared = [] if scale is None else [dense_copy(b, scale.broadcast_to(dst.shape[-1:]))]
        for_rows(b, [dst, src], partial(_tile, eps), machine.LAYER_NORM, shared)


def _by_numpy(eps: float, dst: Array, x: Array, scale: Array | None = None) -> None:
    assign(dst, statistics.rms_norm(x.astype(F64), scale, eps))


def _tile(eps: float, b: Builder, dst: View, src: View, *scale: View) -> None:
    if b.careful or eps > _LARGE_EPS:
        why = "the squares may be out of float32's range"
        b.numpy(partial(_by_numpy, eps), [dst, src, *scale], "rms_norm", why)
        return
    result = dst if dst.is_dense and dst.dtype == F32 else b.temp(dst.shape)
    views = {"src": as_matrix(dense_copy(b, src)), "dst": as_matrix(result)}
    views |= dict(zip(["scale"], scale))
    watch = OVERFLOW | UNDERFLOW * (eps < _SMALL_EPS)
    kind = "layer_normalization_forward"
    is_short = src.shape[-1] <= _LONGEST_ROW
    if not (
        is_short and has_rms_norm() and b.try_kernel(kind, views, eps, "rms_norm", watch=watch)
    ):
        # A layer norm that is given a mean of 0, and the mean square as the variance.
        squares = _mean_squares(b, views["src"], watch)
        zeros = b.constant(np.zeros(squares.size, F32))
        given = {**views, "mean": zeros, "variance": squares.regroup(zeros.shape)}
        if not b.try_kernel(kind, given, eps, "use_global_stats"):
            elementwise(b, squares, squares, [(Link("linear", 1, eps), None), (Link("sqrt"), None)])
            elementwise(b, views["dst"], views["src"], [(DIV, squares), *((MUL, s) for s in scale)])
    if result is not dst:
        copy(b, dst, result)


def _mean_squares(b: Builder, x: View, watch: int) -> View:
    rows, length = x.shape
    squares, means = b.temp(x.shape), b.temp((rows, 1))
    b.sure_kernel("eltwise_forward", {"src": x, "dst": squares}, "square", 0, 0, watch=watch)
    suits = 1 < length <= _LONGEST_ROW and (length >= machine.SHORT_ROW or rows < 64)
    views = {"src": squares, "dst": means}
    if not (suits and b.try_kernel("reduction", views, "mean", 0, 0, watch=watch)):
        reduce_rows(b, squares, "sum", dst=means)
        elementwise(b, means, means, [(FINITE_OR_NAN, None), (Link("linear", 1 / length), None)])
    return means
