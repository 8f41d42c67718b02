"""Products done in parts."""

import math

import numpy as np

from ..._core.arrays import ceil_div
from ..._plan.builder import Builder
from ..chains import ADD
from ..copy.copying import copy, dense_copy
from ..elementwise.lowering import elementwise
from .kernel import LONGEST_AXIS, can_hold_partial
from .product import Factor, Lower, Product

_WEIGHTS_IN_L2 = 768 << 10  # bytes


def rows_a_thread(b: Builder, p: Product) -> int:
    """How many rows each thread should take for its own, or 0 if the kernel should share them out.

    The kernel splits the columns too, unevenly, and then threads write to the same cache lines.
    """
    m, n, k = p.sizes
    threads = b.threads_for(p.nanoseconds)
    rows = ceil_div(m, threads)
    in_l2 = n * k * p.right.view.dtype.itemsize <= _WEIGHTS_IN_L2
    suits = threads > 1 and math.prod(p.batch) == 1 and p.left.view.is_dense and p.dst.is_dense
    return rows if suits and rows >= (16 if in_l2 else 192) else 0


def share_rows(b: Builder, p: Product, lower: Lower) -> bool:
    rows = rows_a_thread(b, p)
    weights = p.right.view
    if not rows or not (weights.blocked or weights.size * 4 <= 2 * _WEIGHTS_IN_L2):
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
    copy(b, total, b.constant(np.zeros((), total.dtype)))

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


def split_long_axes(b: Builder, p: Product, lower: Lower) -> bool:
    """oneDNN keeps sizes and offsets in 32 bits, and crashes beyond them."""
    *others, k = sizes = (*p.batch, *p.sizes)
    if max(sizes) <= LONGEST_AXIS:
        return False
    if max(others) <= LONGEST_AXIS:
        split_k(b, p, LONGEST_AXIS, lower)
    else:
        p = with_plain_weights(b, p) if max(*p.batch, p.sizes[1], 0) > LONGEST_AXIS else p
        p.tiled(b, (*(min(size, LONGEST_AXIS) for size in others), k), lower)
    return True
