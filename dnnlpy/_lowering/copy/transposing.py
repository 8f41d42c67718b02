"""Tiles for copies whose two sides run along different axes."""

import math
from collections.abc import Callable

from ..._core.arrays import Shape, ceil_div, round_up
from ..._core.dtypes import F32
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import LONGEST_BAND, TRANSPOSE_BAND, optional
from ..._plan.sharing import chunk_for
from ..._plan.views import View

CopyTile = Callable[[Builder, View, View], None]

_BLOCK = 16


def _source_axis(dst: View, src: View) -> int | None:
    """The source's inner axis, if the copy transposes 4-byte matrices that are worth blocking."""
    if dst.dtype != src.dtype or dst.dtype.itemsize != 4 or 4 not in src.strides[:-1]:
        return None
    axis = src.strides.index(4)
    rows, columns = dst.shape[axis], dst.shape[-1]
    large = min(rows, columns) > 8 and rows * columns >= 4096
    return axis if large and dst.strides[-1] == 4 and src.strides[-1] else None


def copy_chunk(dst: View, src: View, lanes: int) -> Shape:
    """A tile that is long in the inner axis of both sides."""
    shape, itemsize = dst.shape, dst.dtype.itemsize
    moving = [axis for axis in src.order if src.strides[axis]]
    has_long_runs = bool(shape) and src.strides[-1] == itemsize and shape[-1] * itemsize >= 128
    if moving == sorted(moving) or has_long_runs:
        return chunk_for(shape, machine.STREAM_BYTES // itemsize, lanes)
    chunk = [1] * len(shape)
    if (axis := _source_axis(dst, src)) is not None:
        size = shape[axis] * shape[-1]
        ways = lanes if size == dst.size else 1
        # In a small matrix, threads that split the columns would share too many cache lines.
        by_rows, by_columns = (ways, 1) if size < 4 * TRANSPOSE_BAND else (1, ways)
        rows = shape[axis] if shape[axis] <= 2 * LONGEST_BAND else LONGEST_BAND
        (chunk[axis],) = chunk_for((shape[axis],), rows, by_rows)
        band = TRANSPOSE_BAND if size < 32 * TRANSPOSE_BAND else 4 * TRANSPOSE_BAND
        (columns,) = chunk_for(shape[-1:], max(band // chunk[axis], 4 * _BLOCK), by_columns)
        chunk[-1] = min(round_up(columns, _BLOCK), shape[-1])
        return tuple(chunk)
    # Enough tiles that an odd one out does not leave a thread waiting for long.
    room = min(
        machine.TRANSPOSE_TILE_BYTES // itemsize,
        max(dst.size // (8 * lanes), TRANSPOSE_BAND // 2),
        ceil_div(dst.size, lanes),
    )

    def grow(axes: list[int], run: int) -> None:
        for axis in reversed(axes):
            most = max(1, min(run, room * chunk[axis] // math.prod(chunk)))
            pieces = ceil_div(shape[axis], most)
            even = ceil_div(shape[axis], pieces)
            even = even if even < _BLOCK else round_up(even, _BLOCK)
            chunk[axis] = max(chunk[axis], min(shape[axis], even))
            run //= shape[axis]

    grow(moving, machine.TRANSPOSE_EDGE_BYTES // itemsize)
    grow(list(range(len(shape))), room)
    return tuple(chunk)


@optional
def through_blocks(b: Builder, dst: View, src: View, copy_tile: CopyTile) -> bool:
    """Transpose by way of blocks of 16. Into any other layout, oneDNN moves single elements."""
    if dst.ndim != 2 or dst.dtype != F32 or _source_axis(dst, src) is None:
        return False
    # The blocks run along a long axis, of a side that is dense.
    if dst.shape[1] < 2 * _BLOCK:
        if not dst.is_dense:
            return False
    else:
        dst, src = dst.mT, src.mT
        if not src.is_dense:
            if src.shape[1] < 2 * _BLOCK:
                return False
            src, strided = b.temp(src.shape), src
            copy_tile(b, src, strided)
    (count, tail), width = divmod(dst.shape[0], _BLOCK), dst.shape[1]

    def in_blocks(view: View) -> View:
        return view.narrow(0, 0, count * _BLOCK).regroup((count, _BLOCK, width))

    blocks = b.temp((count, _BLOCK, width), F32, (0, 2, 1))
    copy_tile(b, blocks, in_blocks(src))
    copy_tile(b, in_blocks(dst), blocks)
    if tail:
        copy_tile(b, *(view.narrow(0, count * _BLOCK, tail) for view in (dst, src)))
    return True
