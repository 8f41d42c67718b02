"""Resizes a large image a band of rows at a time, so that no image between the axes is whole.

oneDNN places pixels by the sizes of its operands, so it cannot make a band. Here the rows are
picked by index and weighed, and it resizes the other axes.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..._core import sampling
from ..._core.arrays import Array, along_axis, ceil_div
from ..._core.dtypes import F32, DType
from ..._core.sampling import ResizeMode
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.loops import Axes, tiled
from ..._plan.views import View
from ..chains import ADD, MUL
from ..copy.copying import copy
from ..copy.indexing import copy_by_index
from ..elementwise.lowering import elementwise

Rest = Callable[[Builder, View, View], None]  # resizes the later axes of src into dst


def resize_in_bands(
    b: Builder, dst: View, src: View, mode: ResizeMode, axis: int, rest: Rest, lanes: int
) -> None:
    """`axis` is the first spatial one."""
    size, count = src.shape[axis], dst.shape[axis]
    row = max(src.size // size, dst.size // count)
    height = min(max(machine.IMAGE_TILE // row, 1), count)
    indices, weights = _taps(mode, size, count)
    # Where the rows grow in number, `rest` has its turn first, on those that a band reads.
    starts, ends = indices[0][::height], np.append(indices[-1][height - 1 :: height], size - 1)
    reach = int((ends[: len(starts)] - starts).max()) + 1
    if rest_first := reach < height:
        starts = np.repeat(np.minimum(starts, size - reach), height)
        window = starts + np.tile(np.arange(height), ceil_div(count, height))
        indices = [*(own - starts[:count] for own in indices), window]
    dtype = F32 if weights or src.dtype != dst.dtype else src.dtype

    def temp(b: Builder, like: View, rows: int, dtype: DType) -> View:
        return b.temp((*like.shape[:axis], rows, *like.shape[axis + 1 :]), dtype)

    def picked(b: Builder, table: View, at: View) -> View:
        rows = temp(b, table, at.size, table.dtype)
        if not copy_by_index(b, table, axis, at, rows, False, in_a_tile=True):
            b.numpy(partial(_take, axis), [rows, table, at], "take", "oneDNN has no lookup")
        return rows

    def weigh(b: Builder, dst: View, table: View, taps: list[View], shares: list[View]) -> None:
        parts = [picked(b, table, at) for at in taps]
        if not shares:
            copy(b, dst, *parts)
            return
        left, right = (view.regroup((-1, *[1] * (dst.ndim - axis - 1))) for view in shares)
        elementwise(b, second := b.temp(dst.shape), parts[1], [(MUL, right)])
        elementwise(b, dst, parts[0], [(MUL, left), (ADD, second)])

    def band(b: Builder, dst: View, src: View, *tables: View) -> None:
        taps, shares = list(tables[: len(indices)]), list(tables[len(indices) :])
        if rest_first:
            at = taps.pop()
            read = picked(b, src, at.laid_out((reach,), at.strides))
            rest(b, between := temp(b, dst, reach, dtype), read)
            weigh(b, dst, between, taps, shares)
        else:
            weigh(b, between := temp(b, src, dst.shape[axis], dtype), src, taps, shares)
            rest(b, dst, between)

    tables = [b.constant(table).narrow(0, 0, count) for table in (*indices, *weights)]
    axes: list[Axes] = [[0 if own == axis else None for own in range(dst.ndim)], [None] * src.ndim]
    axes += [[0]] * len(tables)
    tiled(b, (count,), (height,), [dst, src, *tables], band, lanes, axes)


def _take(axis: int, rows: Array, table: Array, indices: Array) -> None:
    rows[...] = table[along_axis(axis, indices)]


def _taps(mode: ResizeMode, size: int, count: int) -> tuple[list[Array], list[Array]]:
    """For each new row, the one or two old rows that make it, and the weights of two."""
    new = np.arange(count)
    if mode == "nearest" or size == count:
        return [sampling.nearest(size, count, new)], []
    rounds = sampling.float32_places_well(mode, size, count)
    first, share = sampling.linear_taps(size, count, new, rounds)
    # A row that counts alone is taken as two halves, as 0 times an infinity would be NaN.
    second, share = first + (share > 0), np.where(share > 0, share, 0.5)
    return [first, second], [(1 - share).astype(F32), share.astype(F32)]
