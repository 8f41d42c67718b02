"""Reductions of any size and layout, in stages and tiles."""

from collections.abc import Sequence
from functools import partial

from ..._core.arrays import ceil_div, round_up
from ..._core.dtypes import F32
from ..._ffi.features import vector_lanes
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import TILE, Cost
from ..._plan.views import View, merge_axes
from ..chains import Chain, map_operands, operands_of, rebind
from ..elementwise.lowering import elementwise
from .rows import for_rows
from .tiles import SLICES, columns_of, reduce_tile

# A kernel adds values one after another in float32, and the error grows. So sums go in stages.
_LONGEST_SUM = 1024  # along a row, where each lane of a vector takes a share
_LONGEST_COLUMN = 256
_LONGEST_ROW = 1 << 16  # for the other algorithms, so that threads can share one row


def reduce_axes(
    b: Builder, dst: View, src: View, axes: Sequence[int], algorithm: str, before: Chain = ()
) -> None:
    """Reduce before(src) into dst, which is float32 and has size 1 on the axes.

    As in `reduce_rows`, a max or min may stop at the largest finite value.
    """
    views = [src, *(view.broadcast_to(src.shape) for view in operands_of(before))]
    kept = [axis for axis in src.order if axis not in axes]
    order = [*(axis for axis in src.order if axis in axes), *kept]
    views = merge_axes([view.transpose(order) for view in views], keep=len(kept))
    if views[0].ndim == len(kept):
        views = [view.expand_dims(0) for view in views]
    count = views[0].ndim - len(kept)
    dst = dst.laid_out([dst.shape[a] for a in kept], [dst.strides[a] for a in kept])
    # The longest axis goes first, which leaves the least for the others.
    first = max(range(count), key=lambda axis: views[0].shape[axis])
    last = [*(axis for axis in range(views[0].ndim) if axis != first), first]
    src, *operands = (view.transpose(last) for view in views)
    if count == 1:
        reduce_rows(b, src, algorithm, rebind(before, operands), dst.expand_dims(-1))
        return
    parts = b.temp((*src.shape[:-1], 1), F32, src.order)
    reduce_rows(b, src, algorithm, rebind(before, operands), parts)
    dst = dst.expand_dims(-1).broadcast_to((*[1] * (count - 1), *dst.shape, 1))
    reduce_axes(b, dst, parts, range(count - 1), algorithm)


def reduce_rows(
    b: Builder, src: View, algorithm: str, before: Chain = (), dst: View | None = None
) -> View:
    """The max, min, sum or mul of each row of before(src), as a float32 column: dst, or a new one.

    oneDNN starts a max from the lowest finite value, so that may stand for -inf. Likewise a min.
    """
    before = map_operands(before, lambda view: view.broadcast_to(src.shape))
    *outer, length = src.shape
    columns, inputs = columns_of(src), [src, *operands_of(before)]
    order = src.order if columns > 1 else None
    dst = dst or b.temp((*outer, 1), F32, order)
    if _folded(b, dst, src, algorithm, before):
        return dst
    longest, elements = _piece(b, src, algorithm, is_staged=bool(before) or src.dtype != F32)

    def tile(b: Builder, dst: View, src: View, *operands: View) -> None:
        if before or src.dtype != F32:
            src, raw = b.temp(src.shape, F32, src.order if order else None), src
            elementwise(b, src, raw, rebind(before, operands))
        reduce_tile(b, dst, src, algorithm)

    in_tiles = partial(for_rows, b, body=tile, flops=machine.REDUCE, elements=elements)
    if algorithm == "sum":
        in_tiles = partial(in_tiles, row_flops=machine.SUMMED_ROW_FLOPS)
    if length <= longest:
        in_tiles([dst, *inputs])
        return dst
    pieces, tail = divmod(length, longest)
    parts_order = order
    if tail and columns == 1 and not before:
        # The tails leave gaps. A kernel needs no copy if a tile is a matrix: the same piece of many
        # rows, or many pieces of the same row.
        if algorithm == "sum" and dst.size > pieces:
            parts_order, elements = (
                (len(outer), *range(len(outer))),
                min(elements, dst.size * longest),
            )
        elif length >= TILE // 4:
            elements = min(elements, length - tail)
    in_tiles = partial(in_tiles, elements=elements)
    parts = b.temp((*outer, pieces + (tail > 0)), F32, parts_order)
    split = (v.narrow(-1, 0, length - tail).regroup((*outer, pieces, longest)) for v in inputs)
    in_tiles([parts.narrow(-1, 0, pieces).expand_dims(-1), *split])
    if tail:
        in_tiles(
            [parts.narrow(-1, pieces, 1), *(v.narrow(-1, length - tail, tail) for v in inputs)]
        )
    return reduce_rows(b, parts, algorithm, dst=dst)


def _piece(b: Builder, src: View, algorithm: str, is_staged: bool) -> tuple[int, int]:
    """How much of a row one stage takes, and the elements of a tile."""
    length, columns = src.shape[-1], columns_of(src)
    if columns >= 16:  # a tile is one piece of all neighbouring rows, so one block of memory
        limit = _LONGEST_COLUMN if algorithm == "sum" else _LONGEST_ROW
        unit, most = (SLICES * 2, 4 * TILE) if is_staged else (SLICES**2, 16 * TILE)
        longest = min(round_up(ceil_div(2 * TILE, columns), unit), limit)
        longest = min(length, limit) if length < 2 * longest else longest
        pieces, lanes = ceil_div(length, longest), b.lanes_for(Cost(src.size * machine.REDUCE))
        if (is_staged or algorithm != "sum") and length > 4 * SLICES and pieces < 4 * lanes:
            # Lanes that shared a piece would each have to gather their part of it.
            longest = max(length // round_up(pieces, lanes), 2 * SLICES)
        return longest, min(max(longest * columns, TILE), most)
    limit = _LONGEST_SUM if algorithm == "sum" else _LONGEST_ROW
    elements = TILE if is_staged or columns > 1 or length < 16 else 4 * TILE
    if length <= limit or algorithm != "sum":
        return min(limit, elements), elements
    # Pieces that leave no tail save a kernel. In a very long row, whole vectors save more.
    step = -16 if length >= 4 * TILE else -1
    most = 64 * vector_lanes()  # terms for each lane, as the errors of the stages add up
    even = (n for n in range(most, most // 2 if step < -1 else 64, step) if length % n == 0)
    return next(even, most), elements


@machine.optional
def _folded(b: Builder, dst: View, src: View, algorithm: str, before: Chain) -> bool:
    """Reduce a few long columns as many shorter ones, which fill the vectors."""
    *outer, length = src.shape
    columns = columns_of(src)
    group = round_up(ceil_div(machine.SHORT_ROW, columns), 16)
    is_gapless = src.strides[-1] == columns * src.dtype.itemsize
    most = 16 if before and src.size > TILE else 128
    if not (1 < columns < most and is_gapless and length >= 8 * group):
        return False
    count, tail = divmod(length, group)
    parts = b.temp((*outer, group + tail), F32, src.order)

    def fold(view: View) -> View:
        return view.narrow(-1, 0, count * group).regroup((*outer, count, group)).mT

    def rest(view: View) -> View:
        return view.narrow(-1, count * group, tail)

    head = parts.narrow(-1, 0, group).expand_dims(-1)
    reduce_rows(b, fold(src), algorithm, map_operands(before, fold), head)
    elementwise(b, parts.narrow(-1, group, tail), rest(src), map_operands(before, rest))
    reduce_rows(b, parts, algorithm, dst=dst)
    return True


def runs_across_rows(view: View) -> bool:
    """Whether the rows lie side by side in memory, as the columns of a row-major matrix do."""
    side_by_side = columns_of(view) >= 16 and view.dtype.itemsize in view.strides[:-1]
    return side_by_side and view.size >= 4096
