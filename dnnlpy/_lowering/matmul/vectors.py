"""Rewrites of products with very few rows or columns."""

from functools import partial

from ..._core.algorithms import FINITE_OR_NAN
from ..._core.dtypes import F32, FLOATS
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import flipping_pays, optional
from ..._plan.sharing import chunk_for
from ..._plan.views import View
from ..chains import MUL, map_operands
from ..copy.copying import clear, copy, dense_copy
from ..elementwise.lowering import elementwise
from ..epilogue import can_hold_partial
from ..reduce.reducing import reduce_rows
from .product import Factor, Lower, Product
from .splitting import in_two_steps


@optional
def as_sums(b: Builder, p: Product, lower: Lower) -> bool:
    """Sum the terms of a long dot product, of which a matmul kernel would take one at a time."""
    m, n, k = p.sizes
    if (
        m > 1
        or n > 1
        or k < machine.LONG_DOT
        or p.right.view.blocked
        or p.right.before
        or p.is_exact
    ):
        return False
    terms = [*p.left.before, (MUL, p.right.view.mT)]
    elementwise(b, p.dst, reduce_rows(b, p.left.view, "sum", terms), p.after)
    return True


def _is_flipped(view: View) -> bool:
    return view.mT.is_dense and not view.is_dense


@optional
def transpose(b: Builder, p: Product, lower: Lower) -> bool:
    """Compute right.T @ left.T, where the kernel would spend its time copying a flipped factor."""
    m, n, k = p.sizes
    if p.right.view.blocked or p.right.view.dtype not in FLOATS:
        return False
    few_rows = m > 4 and not p.batch and _is_flipped(p.right.view)
    few_columns = (n <= 8 if p.batch else n > 1) and _is_flipped(p.left.view)
    pays = (few_rows and flipping_pays(m, n, k)) or (few_columns and flipping_pays(n, m, k))
    if (_is_flipped(p.dst) and not p.batch) or (pays and n == 1):
        lower(b, p.transposed())
    elif pays:
        in_two_steps(b, p.transposed(), 0, lower)
    else:
        return False
    return True


@optional
def as_dots(b: Builder, p: Product, lower: Lower) -> bool:
    """Compute a few columns as rows, for which AVX-512 has a kernel that fills its registers."""
    if p.batch or p.left.before or p.right.before or p.right.view.blocked:
        return False
    p = p.transposed() if p.sizes[0] == 1 else p
    (m, n, k), matrix = p.sizes, p.left.view
    if not machine.dots_pay(m, n, k) or not matrix.is_dense or matrix.dtype != F32:
        return False

    def tile(b: Builder, p: Product) -> None:
        count = max(n, 2)  # it is faster on two vectors than on one
        vectors = dense_copy(b, p.right.view.mT.broadcast_to((count, k)))
        flipped = b.temp((count, p.sizes[0]))
        lower(b, Product(flipped, Factor(vectors), Factor(p.left.view.mT)))
        elementwise(b, p.dst, flipped.narrow(0, 0, n).mT, p.after)

    (rows,) = chunk_for((m,), machine.DOTS_TILE, b.lanes_for(p.cost))
    p.tiled(b, (rows, n, k), tile, shared=True)
    return True


@optional
def short_rows_together(b: Builder, p: Product, lower: Lower) -> bool:
    """Multiply several short rows as one, by copies of the weights along a diagonal."""
    (m, n, k), x = p.sizes, p.left.view
    group = machine.rows_together(m, n, k)
    if (
        group == 1
        or p.batch
        or p.left.before
        or p.right.before
        or p.right.view.blocked
        or b.careful
    ):
        return False
    if not x.is_dense or x.dtype != F32 or p.right.view.dtype not in FLOATS:
        return False
    diagonal = b.temp((group * k, group * n))
    clear(b, diagonal)
    down, across = diagonal.strides
    copy(b, diagonal.laid_out((group, k, n), (k * down + n * across, down, across)), p.right.view)

    def tile(b: Builder, p: Product, diagonal: View) -> None:
        whole = p.sizes[0] // group * group
        sums = p.dst if p.dst.is_dense and can_hold_partial(p.dst, p.after) else b.temp(p.dst.shape)
        for start, count, rows in ((0, whole, group), (whole, p.sizes[0] - whole, 1)):
            if count:
                dst, left = (
                    v.narrow(0, start, count).regroup((count // rows, -1))
                    for v in (sums, p.left.view)
                )
                weights = diagonal.narrow(0, 0, rows * k).narrow(1, 0, rows * n)
                # The zeros would spread a NaN or an infinity to the rows beside it.
                lower(b, Product(dst, Factor(left), Factor(weights), [(FINITE_OR_NAN, None)]))
        if p.after or sums is not p.dst:
            elementwise(b, p.dst, sums, p.after)

    (rows,) = chunk_for((m,), machine.TILE // n, b.lanes_for(p.cost))
    p.tiled(b, (rows, n, k), tile, shared=True, whole=[diagonal])
    return True


@optional
def batch_as_rows(b: Builder, p: Product, lower: Lower) -> bool:
    """Make one product of the vectors along a batch axis that all meet the same matrix."""
    if p.right.view.blocked or 1 not in p.sizes[:2]:
        return False
    p = p if p.sizes[0] == 1 else p.transposed()
    shared = [
        a for a, n in enumerate(p.batch) if n > 1 and not any(v.strides[a] for v in p.right.views())
    ]
    if not shared:
        return False
    axes = list(range(p.dst.ndim))
    axes[shared[0]], axes[-2] = axes[-2], shared[0]
    swap = partial(View.transpose, axes=axes)
    right = p.right.map(lambda view: view.narrow(shared[0], 0, 1))
    lower(b, p.with_parts(swap(p.dst), p.left.map(swap), right, map_operands(p.after, swap)))
    return True
