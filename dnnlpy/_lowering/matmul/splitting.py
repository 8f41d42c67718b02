"""Products done in parts."""

import numpy as np

from ..._plan.builder import Builder
from ..chains import ADD
from ..copying import copy, dense_copy
from ..elementwise import elementwise
from .kernel import LONGEST_AXIS, can_hold_partial
from .product import Factor, Lower, Product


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
