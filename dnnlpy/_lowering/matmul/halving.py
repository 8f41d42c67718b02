"""8-bit products on CPUs without VNNI, whose kernels add pairs of terms in 16 bits."""

from ..._core.algorithms import Link
from ..._core.dtypes import BYTES, S8, U8
from ..._ffi.features import has_vnni
from ..._plan import machine
from ..._plan.builder import Builder
from ..chains import ADD, SUB
from ..elementwise.lowering import elementwise
from .batches import fold
from .product import Factor, Lower, Product


def in_narrow_halves(b: Builder, p: Product, lower: Lower) -> bool:
    """Multiply two halves of the left factor, each at most 128, whose pairs cannot saturate.

    That is twice the rows. For a few, it is much less work than widening the weights.
    """
    x, weights = p.left.view, p.right.view
    in_bytes = x.dtype in BYTES and weights.dtype == S8 and not (p.left.before or p.right.before)
    if not in_bytes or has_vnni() or p.safe_pairs != "none" or p.widened or b.careful:
        return False
    if p.batch:
        return fold(b, p, lower)
    if not weights.blocked and not (machine.REWRITES and machine.halves_pay(*p.sizes)):
        return False
    m, n, k = p.sizes
    halves, sums = b.temp((2 * m, k), U8), b.temp((2 * m, n), p._replace(after=()).partial_dtype)
    first, second = (halves.narrow(0, start, m) for start in (0, m))
    if x.dtype == U8:
        elementwise(b, first, x, [(Link("clip", 0, 128), None)])
        elementwise(b, second, x, [(Link("linear", 1, -128), None)])  # the store saturates at 0
    else:
        elementwise(b, first, x, [(Link("linear", 1), None)])
        elementwise(b, second, x, [(Link("linear", -1), None)])
    lower(b, p.with_parts(sums, Factor(halves), p.right)._replace(safe_pairs="any"))
    join = ADD if x.dtype == U8 else SUB, sums.narrow(0, m, m)
    elementwise(b, p.dst, sums.narrow(0, 0, m), [join, *p.after])
    return True
