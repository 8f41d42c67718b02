"""The kernels that reduce the rows of one tile."""

import math
from functools import partial

import numpy as np

from ..._core import formulas
from ..._core.algorithms import Link
from ..._core.arrays import Array, ceil_div
from ..._core.dtypes import F32
from ..._ffi.floats import INVALID
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import optional
from ..._plan.views import View, merge_axes
from ..copy.copying import copy, dense_copy
from ..elementwise.lowering import elementwise
from .rows import as_matrix

SLICES = 8  # that one elementwise kernel combines
_LONGEST_STRIDE = 1 << 22  # in bytes. Matmul kernels keep offsets in 32 bits.


def columns_of(view: View) -> int:
    """How many rows lie side by side in memory, as the columns of a row-major matrix do."""
    step = abs(view.strides[-1]) * (view.shape[-1] > 1)
    return math.prod(n for n, stride in zip(view.shape, view.strides) if 0 < abs(stride) < step)


def reduce_tile(b: Builder, dst: View, src: View, algorithm: str) -> None:
    """Reduce each row of src into the column dst. Both are float32."""
    length = src.shape[-1]
    if length == 1:  # oneDNN refuses to reduce nothing
        copy(b, dst, src)
        return
    if b.careful and algorithm in ("max", "min"):
        why = "oneDNN's max and min drop NaN"
        b.numpy(partial(_by_numpy, algorithm), [dst, src], algorithm, why)
        return
    result = dst if dst.is_dense else b.temp(dst.shape)
    is_wide = columns_of(src) >= 16 and src.size >= 4096
    is_product = algorithm == "sum" and columns_of(src) == 1
    if not is_wide and machine.transposing_pays(dst.size, length, is_product):
        src, rows = b.temp(src.shape, F32, (src.ndim - 1, *range(src.ndim - 1))), src
        copy(b, src, rows)
        is_wide = True
    if algorithm == "sum" and _as_product(b, result, src):
        pass
    elif is_wide:
        _across(b, dst, src, Link("add" if algorithm == "sum" else algorithm))
        return
    else:
        _along(b, result, dense_copy(b, src), algorithm)
    if result is not dst:
        copy(b, dst, result)


@optional
def _as_product(b: Builder, dst: View, src: View) -> bool:
    """Sum by a product with a vector of ones. That kernel keeps several sums going at once."""
    dst, src = merge_axes([dst, src], keep=1)
    if src.ndim < 2 or not src.is_describable or not min(src.strides) > 0:
        return False
    *batch, rows, length = src.shape
    if max(src.strides[-2:]) > _LONGEST_STRIDE or (batch and not src.mT.is_dense):
        return False
    if src.is_dense and machine.one_stream_pays(rows, length):
        return False
    if len(batch) <= 1 and src.strides[-2] == F32.itemsize:
        ones = b.constant(np.ones((*[1] * len(batch), 1, length), F32))
        views = {"src": ones, "weights": src.mT, "dst": dst.mT}
        by_gemm = rows >= machine.SHORT_ROW
    elif not batch and src.is_dense and machine.dots_pay(rows, 1, length):
        twice = b.temp((2, rows))  # that kernel needs two vectors
        views = {"src": b.constant(np.ones((2, length), F32)), "weights": src.mT, "dst": twice}
        if found := b.try_kernel("matmul", views, skip="brg"):
            copy(b, dst.mT, twice.narrow(0, 0, 1))
        return found
    elif not batch and src.strides[-1] == F32.itemsize and (rows >= 16 or not src.is_dense):
        views = {"src": src, "weights": b.constant(np.ones((length, 1), F32)), "dst": dst}
        by_gemm = True
    else:
        return False
    return b.try_kernel("matmul", views, skip="brg" if by_gemm else None)


def _along(b: Builder, dst: View, src: View, algorithm: str) -> None:
    """Reduce dense rows with oneDNN's reduction."""
    views = {"src": as_matrix(src), "dst": as_matrix(dst)}
    watch = INVALID * (algorithm in ("max", "min"))
    if not b.try_kernel("reduction", views, algorithm, 0, 0, watch=watch):
        why = "oneDNN has no fast kernel"
        b.numpy(partial(_by_numpy, algorithm), [dst, src], algorithm, why)


def _by_numpy(algorithm: str, dst: Array, src: Array) -> None:
    dst[...] = formulas.reduction(algorithm, src, (-1,), 0, 0)


def _across(b: Builder, dst: View, src: View, link: Link) -> None:
    """Combine slices of the rows elementwise, a few at a time, which needs no transposition."""
    while (length := src.shape[-1]) > 1:
        width = ceil_div(length, SLICES)
        whole, tail = divmod(length, width)
        first, *others = (src.narrow(-1, index * width, width) for index in range(whole))
        combined = dst if width == 1 else b.temp(first.shape, F32, src.order)
        elementwise(b, combined, first, [(link, other) for other in others])
        head = combined.narrow(-1, 0, tail)
        elementwise(b, head, head, [(link, src.narrow(-1, whole * width, tail))])
        src = combined
