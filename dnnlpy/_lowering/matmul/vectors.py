"""Rewrites of products with very few rows or columns."""

from ..._ffi.features import isa
from ..._plan.builder import Builder
from ..._plan.views import View
from ...dtypes import F32, FLOATS
from ..chains import MUL
from ..elementwise import elementwise
from ..reducing import reduce_rows
from .product import Factor, Lower, Product
from .splitting import in_two_steps


def as_sums(b: Builder, p: Product, lower: Lower) -> bool:
    """For a long dot product, a matmul kernel would use one lane of each vector register."""
    m, n, k = p.sizes
    if m > 1 or n > 1 or k < 2048 or p.right.view.blocked or p.right.before or p.is_exact:
        return False
    terms = [*p.left.before, (MUL, p.right.view.mT)]
    elementwise(b, p.dst, reduce_rows(b, p.left.view, "sum", terms), p.after)
    return True


def _is_flipped(view: View) -> bool:
    return view.mT.is_dense and not view.is_dense


def transpose(b: Builder, p: Product, lower: Lower) -> bool:
    """A kernel copies a transposed factor. With few rows or columns, that is most of its time."""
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


def as_two_vectors(b: Builder, p: Product, lower: Lower) -> bool:
    """With AVX-512, oneDNN dots a matrix's rows with two vectors faster than with one."""
    if p.batch or p.left.before or p.right.before or p.right.view.blocked:
        return False
    p = p.transposed() if p.sizes[1] == 1 else p
    (m, n, k), matrix = p.sizes, p.right.view
    suits = matrix.dtype == F32 and matrix.mT.is_dense and "avx512" in isa()
    if m > 1 or min(n, k) < 128 or n * k < 1 << 20 or not suits:
        return False
    both = b.temp((2, n))
    lower(b, Product(both, Factor(p.left.view.broadcast_to((2, k))), p.right))
    elementwise(b, p.dst, both.narrow(0, 0, 1), p.after)
    return True
