"""Rewrites of a product's batch axes."""

import math

from ..._core.arrays import Shape
from ..._core.dtypes import F32
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.loops import tiled
from ..._plan.machine import optional
from ..._plan.sharing import chunk_for
from ..._plan.views import View, merge_axes
from ..chains import ADD, MUL
from ..copy.copying import copy
from ..elementwise.lowering import elementwise
from .kernel import has_brgemm
from .product import Lower, Product
from .splitting import in_two_steps, with_plain_weights

_LONG_K = 1024


def has_kernel_batch(view: View) -> bool:
    """One batch axis, or two with no broadcast: oneDNN's other broadcasts are not reliable."""
    return bool(view.blocked) or view.ndim <= 3 or (view.ndim == 4 and all(view.strides[:2]))


def suits_kernel(p: Product) -> bool:
    return p.dst.is_describable and all(map(has_kernel_batch, (p.dst, p.left.view, p.right.view)))


def compute_once(b: Builder, p: Product, lower: Lower) -> bool:
    """Multiply once along a batch axis on which both factors repeat. oneDNN refuses that axis."""

    def own_batch(view: View) -> Shape:
        return (view if view.blocked else view.unbroadcast()).shape[:-2] or (1,) * len(p.batch)

    batch = tuple(map(max, zip(*map(own_batch, p.left.views() + p.right.views()))))
    if batch == p.batch:
        return False

    def shrink(view: View) -> View:
        return view if view.blocked else view.laid_out((*batch, *view.shape[-2:]), view.strides)

    once = b.temp((*batch, *p.dst.shape[-2:]), p.partial_dtype)
    lower(b, p.with_parts(once, p.left.map(shrink), p.right.map(shrink)).broadcast())
    elementwise(b, p.dst, once, p.after)
    return True


def fold(b: Builder, p: Product, lower: Lower) -> bool:
    """Merge batch axes, and fold them into the rows if they all share the weights."""
    blocked = p.right.view.blocked
    if not p.batch or (blocked and blocked.ndim > 2):
        return False
    by_row = [p.dst, *p.left.views()]
    shape = merge_axes([*by_row, *p.right.views()[1 if blocked else 0 :]], keep=2)[0].shape
    rows = math.prod(p.dst.shape[:-1])
    shared = blocked or not any(any(view.strides[:-2]) for view in p.right.views())
    as_rows = shared and all(view.reshape((rows, view.shape[-1])) for view in by_row)
    if not as_rows and shape == p.dst.shape:
        return False

    def folded(view: View) -> Shape:
        return (rows, view.shape[-1]) if as_rows else (*shape[:-1], view.shape[-1])

    def fold_rows(view: View) -> View:
        return view.regroup(folded(view))

    def fold_weights(view: View) -> View:
        if view.blocked:
            return view
        if as_rows:
            return view.laid_out(view.shape[-2:], view.strides[-2:])
        return view.regroup((*shape[:-2], *view.shape[-2:]))

    for index, (_, view) in enumerate(p.after):
        if view and not view.reshape(folded(view)):
            in_two_steps(b, p, index, lower)
            return True
    after = [(link, view and fold_rows(view)) for link, view in p.after]
    left, right = p.left.map(fold_rows), p.right.map(fold_weights)
    lower(b, p.with_parts(fold_rows(p.dst), left, right, after).broadcast())
    return True


@optional
def loop(b: Builder, p: Product, lower: Lower) -> bool:
    """Leave the kernel only the last batch axis, if its matrices repay a call each."""
    count = math.prod(p.batch[:-1])
    if count == 1 or suits_kernel(p) or p.cost.nanoseconds < machine.LOOP_NANOSECONDS * count:
        return False
    p.tiled(b, (*[1] * (len(p.batch) - 1), p.batch[-1], *p.sizes), lower, shared=True)
    return True


@optional
def loop_over_dots(b: Builder, p: Product, lower: Lower) -> bool:
    """Take few rows by a transposed matrix singly. For a batch, the kernel copies each matrix."""
    (m, n, k), right = p.sizes, p.right.view
    is_flipped = right.dtype == F32 and not right.blocked and right.strides[-2] == F32.itemsize
    if math.prod(p.batch) == 1 or not (is_flipped and has_brgemm(F32)):
        return False
    if pays := machine.single_dots_pay(m, n, k):
        p.tiled(b, (*[1] * len(p.batch), m, n, k), lower, shared=True)
    return pays


@optional
def across_the_batch(b: Builder, p: Product, lower: Lower) -> bool:
    """Multiply tiny matrices with vectors that run along the batch: a call each costs more."""
    m, n, k = p.sizes
    elements = m * k + k * n + m * n
    pays = machine.across_batch_pays(m, n, k, has_brgemm(F32))
    if len(p.batch) != 1 or p.batch[0] < 1024 or not (pays and p.has_plain_floats):
        return False

    def batch_last(b: Builder, view: View) -> View:
        return b.temp(view.shape, F32, (1, 2, 0))

    def multiply_add(b: Builder, total: View, column: View, row: View) -> None:
        elementwise(b, total, row, [(MUL, column), (ADD, total)])

    def multiply(b: Builder, total: View, column: View, row: View) -> None:
        elementwise(b, total, row, [(MUL, column)])

    def tile(b: Builder, p: Product) -> None:
        total, left, right = (batch_last(b, view) for view in (p.dst, p.left.view, p.right.view))
        copy(b, left, p.left.view)
        copy(b, right, p.right.view)
        grid = (*total.shape, k)
        terms = (total.expand_dims(3), left.expand_dims(2), right.mT.expand_dims(1))
        for start, count, body in ((0, 1, multiply), (1, k - 1, multiply_add)):
            if count:
                views = [view.broadcast_to(grid).narrow(3, start, count) for view in terms]
                tiled(b, views[0].shape, (grid[0], 1, n, 1), views, body)
        elementwise(b, p.dst, total, p.after)

    lanes = b.lanes_for(p.cost)
    p.tiled(
        b,
        (*chunk_for(p.batch, machine.TINY_MATRICES_TILE // elements, lanes), m, n, k),
        tile,
        shared=True,
    )
    return True


def loop_if_k_is_long(b: Builder, p: Product, lower: Lower) -> bool:
    """Give a threaded kernel one matrix at a time if K is long.

    oneDNN may share K among threads, and then adds up only the first matrix's parts.
    """
    if math.prod(p.batch) == 1 or p.sizes[2] < _LONG_K or b.lanes_for(p.cost) == 1:
        return False
    p = with_plain_weights(b, p) if p.right.view.ndim > 2 else p
    p.tiled(b, (*[1] * len(p.batch), *p.sizes), lower, shared=True)
    return True
