"""Rewrites of the broadcasts on which oneDNN's binary kernel is slow."""

import math
from functools import partial

import numpy as np

from ..._core.algorithms import Link
from ..._core.arrays import ceil_div, round_up
from ..._core.dtypes import F32
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.loops import tiled
from ..._plan.machine import LARGEST_EXPANSION, LONG_ROW, SHORT_ROW, Cost, optional
from ..._plan.sharing import is_even
from ..._plan.views import View, simplify
from ..chains import ADD, MUL, SUB, Chain, Lower, operands_of, rebind
from ..copy.copying import copy, dense_copy

# In an outer product, what multiplies the row and the column. A plain product needs no such terms.
_OUTER = {MUL: (), ADD: (1, 1), SUB: (1, -1), SUB.swap(): (-1, 1)}
_SAME = Link("pow", 1, 1)


def _repeats(view: View) -> int:
    return view.size // view.unbroadcast().size


def fullest_first(src: View, chain: Chain) -> tuple[View, Chain]:
    """The same result, with the input that broadcasts least as the first, which must be whole."""

    def awkwardness(view: View) -> tuple[bool, int]:
        return view.strides[-1:] == (0,), _repeats(view)

    link, first = chain[0]
    if first is not None and link.name != "sum" and awkwardness(src) > awkwardness(first):
        src, chain = first, [(link.swap(), src), *chain[1:]]
    rewritten: list[tuple[Link, View | None]] = []
    for link, view in chain:
        if link == SUB.swap() and rewritten:  # -(x - y) can be a post-op
            rewritten += [(SUB, view), (Link("linear", -1), None)]
        else:
            rewritten.append((link, view))
    return src, rewritten


@optional
def as_outer_product(b: Builder, dst: View, row: View, chain: Chain) -> bool:
    """Compute row + column as the exact product [column, 1] @ [1; row], which mostly writes."""
    link, column = chain[0]
    is_large_matrix = dst.ndim == 2 and dst.size >= machine.SMALLEST_OUTER_PRODUCT
    if len(chain) > 1 or link not in _OUTER or column is None or not is_large_matrix:
        return False
    rows, columns = dst.shape
    crossed = row.unbroadcast().shape == (1, columns) and column.unbroadcast().shape == (rows, 1)
    # The kernel writes several rows at once, and at these widths they evict each other.
    if not crossed or not dst.is_dense or dst.dtype != F32 or columns < 64 or columns % 512 == 0:
        return False
    b.note("a row and a column, as a product that reads almost nothing")
    factors = [dense_copy(b, column.unbroadcast().mT), dense_copy(b, row.unbroadcast())]
    for index, (source, sign) in enumerate(zip(factors, _OUTER[link])):
        factors[index] = pair = b.temp((2, source.size))
        copy(b, pair.narrow(0, index, 1), source)
        copy(b, pair.narrow(0, 1 - index, 1), b.constant(np.full(source.size, sign, F32)))

    def band(b: Builder, *views: View) -> None:
        b.sure_kernel("matmul", dict(zip(("src", "weights", "dst"), views)), skip="brg")

    # Left to itself, gemm may give threads neighbouring columns, and takes half as long again.
    lanes = b.lanes_for(Cost(dst.size * machine.SIMPLE))
    views = [dense_copy(b, factors[0].mT), factors[1], dst]
    tiled(
        b,
        (rows,),
        (ceil_div(rows, lanes),),
        views,
        band,
        lanes,
        [(0, None), (None, None), (0, None)],
    )
    return True


@optional
def _with_a_row_each(b: Builder, dst: View, src: View, chain: Chain) -> bool:
    """Combine each matrix of a batch with its own row, in one kernel call."""
    (link, rows), *rest = chain
    if rest or link not in (ADD, SUB, MUL) or rows is None or dst.ndim != 3 or b.threads > 1:
        return False
    views = {"src0": src, "src1": rows.unbroadcast(), "dst": dst}
    suits = all(view.is_dense and view.dtype == F32 for view in views.values())
    suits &= views["src1"].shape == (dst.shape[0], 1, dst.shape[2]) and dst.size < 1 << 28
    return suits and b.try_kernel("binary", views, link.name)


@optional
def with_longer_rows(b: Builder, dst: View, src: View, chain: Chain, lower: Lower) -> bool:
    """Expand small operands over the inner axes, so that those axes merge into long rows."""
    # Where the first input broadcasts too, it becomes one whole tile that serves them all.
    spread = _repeats(src) > 1
    length = min(max(dst.size // 32, LONG_ROW), LARGEST_EXPANSION // 2) if spread else LONG_ROW
    if dst.ndim > 1 and dst.shape[-1] * machine.MANY_ROWS <= dst.size < 8 * LONG_ROW:
        length = dst.size // 8
    if dst.ndim < 2 or dst.size < 8 * length or not (spread or dst.shape[-1] < SHORT_ROW):
        return False
    axis = max(a for a in range(dst.ndim) if math.prod(dst.shape[a:]) >= length)
    size = dst.shape[axis]
    group = ceil_div(length, math.prod(dst.shape[axis + 1 :]))
    if group > 16:  # whole vectors, and few short rows left over
        group = min(range(round_up(group, 16), group * 3 // 2 + 16, 16), key=lambda n: size % n)
    group = size if size < 4 * group else group
    whole = size // group * group

    def grouped(view: View) -> View:
        shape = (*view.shape[:axis], size // group, group, *view.shape[axis + 1 :])
        return view.narrow(axis, 0, whole).regroup(shape)

    def expanded(view: View) -> View | None:
        inner = view.strides[axis + 1 :]
        shape = (*view.unbroadcast().shape[: axis + 1], *view.shape[axis + 1 :])
        wanted = any(inner) and math.prod(shape) <= min(view.size // 4, LARGEST_EXPANSION)
        return view.laid_out(shape, view.strides) if wanted else None

    def prepared(b: Builder, view: View) -> View:
        small = expanded(view)
        if small is None:
            return view
        if small.strides[-1] or small.shape[-1] < 16:
            return dense_copy(b, small).broadcast_to(view.shape)
        whole = b.temp(small.shape)  # a reorder would repeat a column one element at a time
        target, column = simplify([whole, small])
        lower(b, target, column, [(_SAME, None)])
        return whole.broadcast_to(view.shape)

    def part(b: Builder, dst: View, *inputs: View) -> None:
        dst, first, *operands = simplify([dst, *(prepared(b, view) for view in inputs)])
        if not _with_a_row_each(b, dst, first, rebind(chain, operands)):
            lower(b, dst, first, rebind(chain, operands))

    main, inputs = grouped(dst), [grouped(view) for view in (src, *operands_of(chain))]
    if not any(map(expanded, inputs)):
        return False
    # Each thread expands what it will read, if they can share the first axis evenly enough.
    count, lanes = main.shape[0], b.lanes_for(Cost(dst.size * machine.SIMPLE))
    share = ceil_div(count, lanes)
    chunk = (share if is_even((count,), (share,), lanes) else count, *main.shape[1:])
    tiled(b, main.shape, chunk, [main, *inputs], part, lanes)
    if whole < size:
        rest = partial(View.narrow, axis=axis, start=whole, count=size - whole)
        last, first, *operands = simplify([*map(rest, (dst, src, *operands_of(chain)))])
        lower(b, last, first, rebind(chain, operands))
    return True
