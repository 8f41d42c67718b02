"""Rewrites of products with very few rows or columns."""

from ..._core.dtypes import F32, FLOATS
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import optional
from ..._plan.sharing import chunk_for
from ..._plan.views import View
from ..chains import MUL
from ..copy.copying import dense_copy
from ..elementwise.lowering import elementwise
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
    m, n, _ = p.sizes
    if p.batch or p.right.view.blocked or p.right.view.dtype not in FLOATS:
        return False
    few_rows = 4 < m <= 64 and n >= 16 * m and _is_flipped(p.right.view)
    few_columns = 1 < n <= 64 and m >= 16 * n and _is_flipped(p.left.view)
    if _is_flipped(p.dst):
        lower(b, p.transposed())
    elif few_rows or few_columns:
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
