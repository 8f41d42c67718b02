"""Products done in parts."""

import math

import numpy as np

from ..._core.arrays import ceil_div, round_up
from ..._core.dtypes import BYTES
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import optional
from ..._plan.sharing import fewest_rows
from ..._plan.views import View
from ..chains import ADD
from ..copy.copying import clear, dense_copy
from ..elementwise.lowering import elementwise
from ..epilogue import can_hold_partial
from ..reduce.reducing import reduce_rows
from .kernel import LONGEST_AXIS, operand_dtypes
from .product import Factor, Lower, Product

# Added one by one in float32, n like terms may be off by n * 2.2e-8 of their sum.
LONGEST_FLOAT_SUM = 4096


def rows_a_thread(b: Builder, p: Product) -> int:
    """How many rows each thread should take for its own, or 0 if the kernel should share them out.

    The kernel splits the columns too, unevenly, and then threads write to the same cache lines.
    """
    lanes = b.lanes_for(p.cost)
    rows, nbytes = ceil_div(p.sizes[0], lanes), p.cost.weight_bytes
    suits = lanes > 1 and math.prod(p.batch) == 1 and p.left.view.is_dense and p.dst.is_dense
    fewest = max(fewest_rows(nbytes, cached=nbytes <= machine.WEIGHTS_IN_L2), 16)
    return rows if suits and rows >= fewest else 0


@optional
def share_rows(b: Builder, p: Product, lower: Lower) -> bool:
    rows = rows_a_thread(b, p)
    weights = p.right.view
    if not rows or not (weights.blocked or weights.size * 4 <= 2 * machine.WEIGHTS_IN_L2):
        return False
    p.tiled(b, (*p.batch, rows, *p.sizes[1:]), lower, shared=True)
    return True


def with_plain_weights(b: Builder, p: Product) -> Product:
    view = p.right.view
    if not view.blocked:
        return p
    return p._replace(right=Factor(dense_copy(b, view, view.dtype), p.right.before)).broadcast()


def in_two_steps(b: Builder, p: Product, count: int, lower: Lower) -> None:
    """The product with `count` links into a dense place, then the rest of `after`."""
    head, rest = p.after[:count], p.after[count:]
    in_place = rest and p.dst.is_dense and can_hold_partial(p.dst, rest)
    partial = p.dst if in_place else b.temp(p.dst.shape, p.partial_dtype)
    lower(b, p._replace(dst=partial, after=head))
    elementwise(b, p.dst, partial, rest)


def split_k(b: Builder, p: Product, length: int, lower: Lower) -> None:
    """Add up the products of parts of K."""
    total = b.temp(p.dst.shape, p.partial_dtype)
    clear(b, total)

    def add_part(b: Builder, p: Product) -> None:
        part = b.temp(p.dst.shape, total.dtype)
        lower(b, p._replace(dst=part))
        if p.is_exact:
            why = "oneDNN rounds integer sums above 2 ** 24"
            b.numpy(lambda total, part: np.add(total, part, out=total), [p.dst, part], "add", why)
        else:
            elementwise(b, p.dst, part, [(ADD, p.dst)])

    parts = with_plain_weights(b, p)._replace(dst=total, after=())
    parts.tiled(b, (*p.dst.shape, length), add_part)
    elementwise(b, p.dst, total, p.after)


def split_long_sums(b: Builder, p: Product, lower: Lower) -> bool:
    """Take a long float sum in parts. A kernel adds its terms in a row, and the error grows."""
    k = p.sizes[2]
    if k <= LONGEST_FLOAT_SUM or operand_dtypes(p)[0] in BYTES:
        return False
    count = ceil_div(k, LONGEST_FLOAT_SUM)
    if count * p.dst.size > machine.PARTIAL_SUMS:
        split_k(b, p, round_up(ceil_div(k, count), 16), lower)
        return True
    length = k // round_up(count, min(b.lanes_for(p.cost), count))
    count, tail = divmod(k, length)
    # The parts are one more batch axis, which threads can share.
    p, (*batch, m, n) = with_plain_weights(b, p), p.dst.shape
    sums = b.temp((*batch, count + (tail > 0), m, n))

    def parts(index: int, count: int, size: int) -> Product:
        def rows(view: View) -> View:
            return view.narrow(-2, index * length, count * size).regroup((*batch, count, size, -1))

        left = p.left.map(lambda view: rows(view.mT).mT)
        return p.with_parts(sums.narrow(-3, index, count), left, p.right.map(rows))

    lower(b, parts(0, count, length).broadcast())
    if tail:
        lower(b, parts(count, 1, tail).broadcast())
    total = reduce_rows(b, sums.transpose([*range(len(batch)), -2, -1, -3]), "sum")
    elementwise(b, p.dst, total.regroup(p.dst.shape), p.after)
    return True


def split_long_axes(b: Builder, p: Product, lower: Lower) -> bool:
    """Cut any very long axis. oneDNN keeps sizes and offsets in 32 bits, and crashes beyond."""
    *others, k = sizes = (*p.batch, *p.sizes)
    if max(sizes) <= LONGEST_AXIS:
        return False
    if max(others) <= LONGEST_AXIS:
        split_k(b, p, LONGEST_AXIS, lower)
    else:
        p = with_plain_weights(b, p) if max(*p.batch, p.sizes[1], 0) > LONGEST_AXIS else p
        p.tiled(b, (*(min(size, LONGEST_AXIS) for size in others), k), lower)
    return True
