"""Matrix products of any layout, batch shape and dtype."""

from functools import partial

from ..._core import formulas
from ..._core.algorithms import FINITE_OR_NAN, Link
from ..._core.arrays import Array
from ..._core.dtypes import BF16, BYTES, F32, F64, S32
from ..._core.errors import UnimplementedError
from ..._plan.blocked import is_whole
from ..._plan.builder import Builder
from ..._plan.views import View
from ..chains import MUL, RESCALE, map_operands
from ..copy.copying import conversion_flops, dense_copy
from ..elementwise.composed import with_exp_inline
from ..elementwise.lowering import elementwise
from . import batches, converting, stacks, vectors
from .halving import in_narrow_halves
from .kernel import multiply, operand_dtypes
from .product import Factor, Product
from .splitting import (
    in_two_steps,
    share_rows,
    split_k,
    split_long_axes,
    split_long_sums,
    with_plain_weights,
)

# Sums pass through float32, which is exact for this many products of 8-bit values.
_EXACT_LENGTH = 2**24 // (256 * 256)
LONGEST_INT32_SUM = 2**31 // (256 * 256)


def matmul(b: Builder, p: Product) -> None:
    """dst = after(left @ right). The views broadcast as in np.matmul, and have two axes or more."""
    k = p.sizes[2]
    if p.dst.size == 0 or k == 0:  # for an empty K, oneDNN reports success and writes nothing
        elementwise(b, p.dst, b.constant(0), p.after)
        return
    if p.right.view.blocked and not is_whole(p.right.view.blocked):
        p = with_plain_weights(b, p)
    p = p.broadcast() if b.careful else _with_scales_last(p.broadcast())
    if p.dst.dtype != S32:
        after = p.after if b.careful else with_exp_inline(p.after)
        p = p._replace(after=map_operands(after, partial(_fusable_if_small, b, p)))
    if in_narrow_halves(b, p, matmul):
        return
    in_bytes = operand_dtypes(p)[0] in BYTES
    if p.after and p._replace(after=()).is_exact:
        exact = b.temp(p.dst.shape, p.dst.dtype)
        matmul(b, p._replace(dst=exact, after=()))
        elementwise(b, p.dst, exact, p.after)
    elif p.dst.dtype == S32 and not p.is_exact and p.has_bytes:
        _in_float64(b, with_plain_weights(b, p))
    elif p.is_exact and k > _EXACT_LENGTH and (b.careful or not in_bytes):
        # An 8-bit kernel is first tried on the whole of K, and watched for rounding.
        split_k(b, p, _EXACT_LENGTH, _lower)
    elif in_bytes and k > LONGEST_INT32_SUM:
        split_k(b, p, LONGEST_INT32_SUM, _lower)
    else:
        _lower(b, p)


def _in_float64(b: Builder, p: Product) -> None:
    """An int32 result of 8-bit values with scales that change along K, and so cannot wait."""
    count = len(p.left.views())

    def multiply(sums: Array, *arrays: Array) -> None:
        left, right = (
            formulas.chain([link for link, _ in factor.before], *map(formulas.as_floats, own))
            for factor, own in ((p.left, arrays[:count]), (p.right, arrays[count:]))
        )
        sums[...] = left @ right

    sums = b.temp(p.dst.shape, F64)
    why = "oneDNN sums scaled values in float32, which holds only 24 bits"
    b.numpy(multiply, [sums, *p.left.views(), *p.right.views()], "matmul", why)
    elementwise(b, p.dst, sums, p.after)


def _fusable_if_small(b: Builder, p: Product, view: View) -> View:
    """A vector or a scalar in float32, so that a post-op can read it."""
    own = view.unbroadcast()
    readable = own.dtype in (F32, BF16) and own.is_dense and not conversion_flops(own)
    if readable or own.size > max(p.dst.shape) or view.aliases(p.dst):
        return view
    return dense_copy(b, own).broadcast_to(view.shape)


def _with_scales_last(p: Product) -> Product:
    """Apply the scales that are constant along K after the sum, which is less work.

    A value on the way may then overflow although the result does not, so that is watched for.
    """
    scales: list[tuple[Link, View | None]] = []
    factors = []
    for factor, k in ((p.left, -1), (p.right, -2)):
        link, scale = factor.before[-1] if factor.before else (None, None)
        if link == MUL and scale is not None and scale.strides[k] == 0:
            scales.append((RESCALE, scale.unbroadcast().broadcast_to(p.dst.shape)))
            factor = Factor(factor.view, factor.before[:-1])
        factors.append(factor)
    if scales and not p.has_bytes:
        scales.append((FINITE_OR_NAN, None))  # the sum itself may have overflowed
    return p._replace(left=factors[0], right=factors[1], after=[*scales, *p.after])


_REWRITES = (
    batches.compute_once,
    batches.fold,
    vectors.batch_as_rows,
    stacks.as_groups,
    batches.across_the_batch,
    batches.loop_over_dots,
    batches.loop,
    vectors.as_sums,
    split_long_axes,
    split_long_sums,
    batches.loop_if_k_is_long,
    vectors.short_rows_together,
    vectors.transpose,
    vectors.as_dots,
    converting.convert,
)


def _lower(b: Builder, p: Product) -> None:
    dtype = p.right.view.dtype
    needs_work = operand_dtypes(p)[1] != dtype or (p.right.before and dtype == F32)
    if needs_work or p.right.view.ndim > 3:
        p = with_plain_weights(b, p)
    if any(rewrite(b, p, _lower) for rewrite in _REWRITES):
        return
    if not batches.suits_kernel(p):
        in_two_steps(b, p, 0, _lower)
    elif not share_rows(b, p, _by_kernel):
        _by_kernel(b, p)


def _by_kernel(b: Builder, p: Product) -> None:
    """Add the kernel. Where oneDNN has none, bring the operands nearer to a form that has one."""
    if multiply(b, p) or converting.convert(b, p, _lower, strict=True):
        return
    if p.right.view.blocked:
        _lower(b, with_plain_weights(b, p))
    elif not p.widened:
        matmul(b, p._replace(widened=True))
    else:
        raise UnimplementedError(f"oneDNN has no fast kernel for a float32 product of {p.sizes}")
