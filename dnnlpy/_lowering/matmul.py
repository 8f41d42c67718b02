"""Matrix products of any layout, batch shape and dtype."""

import math

import numpy as np

from .._ffi.features import isa
from .._plan.builder import Builder, chunk_for
from .._plan.views import View, merge_axes
from ..algorithms import Link
from ..arrays import Shape
from ..dtypes import BYTES, F32, FLOATS, S32, DType
from .chains import ADD, MUL
from .copying import copy, dense_copy
from .elementwise import elementwise
from .matmul_kernel import can_hold_partial, multiply, operand_dtypes
from .product import Factor, Product
from .rows import reduce_rows

# Sums pass through float32, which is exact for this many products of 8-bit values.
_EXACT_LENGTH = 2**24 // (256 * 256)
LONGEST_INT32_SUM = 2**31 // (256 * 256)
_LONG_DOT = 2048
_WORTH_A_CALL = 2000  # nanoseconds


def matmul(b: Builder, p: Product) -> None:
    """dst = after(left @ right). The views broadcast as in np.matmul, and have two axes or more."""
    if p.dst.size == 0:
        return
    if p.sizes[2] == 0:  # oneDNN reports success and writes nothing
        elementwise(b, p.dst, b.constant(0), p.after)
        return
    p = _with_scales_last(p.broadcast())
    if p.after and _is_exact(p._replace(after=())):
        exact = b.temp(p.dst.shape, S32)
        matmul(b, p._replace(dst=exact, after=()))
        elementwise(b, p.dst, exact, p.after)
    elif _is_exact(p) and p.sizes[2] > _EXACT_LENGTH and (b.careful or F32 in operand_dtypes(p)):
        # An 8-bit kernel is tried on the whole of K first, and watched for rounding.
        _split_k(b, p, _EXACT_LENGTH)
    elif (
        p.sizes[2] > LONGEST_INT32_SUM
        and F32 not in operand_dtypes(p)
        and p.left.view.dtype in BYTES
    ):
        _split_k(b, p, LONGEST_INT32_SUM)
    else:
        _lower(b, p)


def _with_scales_last(p: Product) -> Product:
    """A scale that is constant along K can wait until after the sum."""
    scales: list[tuple[Link, View | None]] = []
    factors = []
    for factor, k in ((p.left, -1), (p.right, -2)):
        link, scale = factor.before[-1] if factor.before else (None, None)
        if link == MUL and scale is not None and scale.strides[k] == 0:
            scales.append((MUL, scale.unbroadcast().broadcast_to(p.dst.shape)))
            factor = Factor(factor.view, factor.before[:-1])
        factors.append(factor)
    return p._replace(left=factors[0], right=factors[1], after=[*scales, *p.after])


def _split_k(b: Builder, p: Product, length: int) -> None:
    """Add up the products of parts of K."""
    exact = _is_exact(p)
    total = b.temp(p.dst.shape, S32 if exact else F32)
    copy(b, total, b.constant(np.zeros((), total.dtype)))

    def add_part(b: Builder, p: Product) -> None:
        part = b.temp(p.dst.shape, total.dtype)
        _lower(b, p._replace(dst=part))
        if exact:
            why = "oneDNN rounds integer sums above 2 ** 24"
            b.numpy(lambda total, part: np.add(total, part, out=total), [p.dst, part], "add", why)
        else:
            elementwise(b, p.dst, part, [(ADD, p.dst)])

    parts = _with_plain_weights(b, p)._replace(dst=total, after=())
    parts.tiled(b, (*p.dst.shape, length), add_part)
    elementwise(b, p.dst, total, p.after)


def _is_exact(p: Product) -> bool:
    integers = all(f.view.dtype in BYTES and MUL not in dict(f.before) for f in (p.left, p.right))
    return integers and p.dst.dtype == S32 and not p.after


def _with_plain_weights(b: Builder, p: Product) -> Product:
    view = p.right.view
    plain = dense_copy(b, view, view.dtype) if view.blocked else view
    return p._replace(right=Factor(plain, p.right.before)).broadcast()


def _is_read_as_stored(p: Product) -> bool:
    dtype = p.right.view.dtype
    plain_values = not (p.right.before and dtype == F32)
    return operand_dtypes(p)[1] == dtype and plain_values and p.right.view.ndim <= 3


def _lower(b: Builder, p: Product) -> None:
    blocked = p.right.view.blocked
    if blocked and not _is_read_as_stored(p):
        p, blocked = _with_plain_weights(b, p), None
    distinct = tuple(
        map(max, zip(*(_own_batch(view, p) for view in p.left.views() + p.right.views())))
    )
    if distinct != p.batch:  # both factors repeat along a batch axis, which oneDNN refuses
        once = b.temp((*distinct, *p.dst.shape[-2:]), S32 if _is_exact(p) else F32)
        left, right = (
            f.map(lambda v: v if v.blocked else _with_batch(v, distinct)) for f in p[1:3]
        )
        _lower(b, Product(once, left, right, (), p.fpmath).broadcast())
        elementwise(b, p.dst, once, p.after)
        return
    if p.batch and not (blocked and blocked.ndim > 2):
        if _fold_batch(b, p):
            return
        if len(p.batch) > 1 and not _is_kernel_batch(p) and _loop_over_batch(b, p):
            return
    if (
        p.sizes[:2] == (1, 1)
        and p.sizes[2] >= _LONG_DOT
        and not (blocked or p.right.before or _is_exact(p))
    ):
        # A matmul kernel would use one lane of each vector register.
        terms = [*p.left.before, (MUL, p.right.view.mT)]
        elementwise(b, p.dst, reduce_rows(b, p.left.view, "sum", terms), p.after)
        return
    if not blocked and not p.batch and p.right.view.dtype in FLOATS and _is_better_transposed(p):
        p = p.transposed()
        if not p.dst.is_dense:
            _in_two_steps(b, p, 0)
            return
    if _as_two_vectors(b, p) or _convert(b, p, strict=False):
        return
    if not _is_kernel_batch(p):
        _in_two_steps(b, p, 0)
    elif not multiply(b, p) and not _convert(b, p, strict=True):
        assert blocked, "oneDNN has a fast kernel for any dense product"
        _lower(b, _with_plain_weights(b, p))


def _is_better_transposed(p: Product) -> bool:
    """A kernel copies a transposed factor. With few rows or columns, that is most of its time."""
    m, n, _ = p.sizes

    def is_flipped(view: View) -> bool:
        return view.mT.is_dense and not view.is_dense

    few_rows = 4 < m <= 64 and n >= 16 * m and is_flipped(p.right.view)
    few_columns = 1 < n <= 64 and m >= 16 * n and is_flipped(p.left.view)
    return few_rows or few_columns or is_flipped(p.dst)


def _as_two_vectors(b: Builder, p: Product) -> bool:
    """With AVX-512, oneDNN dots a matrix's rows with two vectors faster than with one."""
    p = p.transposed() if p.sizes[1] == 1 and not p.right.view.blocked else p
    (m, n, k), matrix = p.sizes, p.right.view
    plain = not (p.batch or p.left.before or p.right.before or matrix.blocked)
    if m > 1 or min(n, k) < 128 or n * k < 1 << 20 or not plain or "avx512" not in isa():
        return False
    if matrix.dtype != F32 or not matrix.mT.is_dense:
        return False
    both = b.temp((2, n))
    _lower(b, Product(both, Factor(p.left.view.broadcast_to((2, k))), p.right))
    elementwise(b, p.dst, both.narrow(0, 0, 1), p.after)
    return True


def _own_batch(view: View, p: Product) -> Shape:
    shape = view.shape if view.blocked else view.unbroadcast().shape
    return shape[:-2] or (1,) * len(p.batch)


def _with_batch(view: View, batch: Shape) -> View:
    return view.laid_out((*batch, *view.shape[-2:]), view.strides)


def _fold_batch(b: Builder, p: Product) -> bool:
    """Merge batch axes, and fold them into the rows if they all share the weights."""
    blocked = p.right.view.blocked
    main = [p.dst, *p.left.views(), *p.right.views()[1 if blocked else 0 :]]
    shape = merge_axes(main, keep=2)[0].shape
    rows_shape = (math.prod(p.dst.shape[:-1]),)
    shared = blocked or not any(any(view.strides[:-2]) for view in p.right.views())
    as_rows = shared and all(
        v.reshape((*rows_shape, v.shape[-1])) for v in (p.dst, *p.left.views())
    )
    if not as_rows and shape == p.dst.shape:
        return False

    def fold(view: View) -> View | None:
        return view.reshape((*(rows_shape if as_rows else shape[:-1]), view.shape[-1]))

    def fold_right(view: View) -> View:
        if view.blocked:
            return view
        if as_rows:
            return view.laid_out(view.shape[-2:], view.strides[-2:])
        return view.regroup((*shape[:-2], *view.shape[-2:]))

    after = [(link, view and fold(view)) for link, view in p.after]
    stuck = [i for i, (link, view) in enumerate(after) if link.row.operands and view is None]
    if stuck:
        _in_two_steps(b, p, stuck[0])
    else:
        dst, left = fold(p.dst), p.left.map(lambda view: fold(view) or view)
        assert dst is not None
        _lower(b, Product(dst, left, p.right.map(fold_right), after, p.fpmath).broadcast())
    return True


def _in_two_steps(b: Builder, p: Product, count: int) -> None:
    """The product with `count` links into a dense place, then the rest of `after`."""
    head, rest = p.after[:count], p.after[count:]
    exact = p.dst.dtype == S32 and not p.after
    in_place = rest and p.dst.is_dense and can_hold_partial(p.dst, rest)
    partial = p.dst if in_place else b.temp(p.dst.shape, S32 if exact else F32)
    _lower(b, p._replace(dst=partial, after=head))
    elementwise(b, p.dst, partial, rest)


def _is_kernel_batch(p: Product) -> bool:
    """One batch axis, or two with no broadcast: oneDNN's other broadcasts are not reliable."""
    return p.dst.is_describable and all(_has_kernel_batch(v) for v in p.views()[:1] + _factors(p))


def _factors(p: Product) -> list[View]:
    return [p.left.view, p.right.view]


def _has_kernel_batch(view: View) -> bool:
    return bool(view.blocked) or view.ndim <= 3 or (view.ndim == 4 and all(view.strides[:2]))


def _loop_over_batch(b: Builder, p: Product) -> bool:
    outer = p.batch[:-1]
    if p.nanoseconds < _WORTH_A_CALL * math.prod(outer):
        return False
    chunk = (*[1] * len(outer), p.batch[-1], *p.sizes)
    p.tiled(b, chunk, _lower, _lanes(b, p, math.prod(outer)))
    return True


def _lanes(b: Builder, p: Product, tiles: int) -> int:
    """Threads share out the tiles if that is even enough, else each kernel gets them all."""
    threads = b.threads_for(p.nanoseconds)
    return threads if tiles % threads == 0 or tiles >= 4 * threads else 1


def _is_readable(view: View, dtype: DType, strict: bool) -> bool:
    if view.blocked:
        return True
    rows, columns = view.shape[-2:]
    down, across = (0 if n == 1 else s for n, s in zip((rows, columns), view.strides[-2:]))
    repeats = (rows > 1 and not down) or (columns > 1 and not across)
    if view.dtype != dtype or repeats or not (_has_kernel_batch(view) or view.is_dense):
        return False
    if strict:
        return view.unbroadcast().is_dense
    return view.is_describable and (dtype.itemsize in (down, across) or not (down and across))


def _convert(b: Builder, p: Product, strict: bool) -> bool:
    """Lower the product with a converted copy of a factor, if a kernel cannot read one."""
    dtypes = operand_dtypes(p)
    awkward = [
        (factor.view.unbroadcast().size, side)
        for side, (factor, dtype) in enumerate(zip((p.left, p.right), dtypes))
        if not _is_readable(factor.view, dtype, strict) or (factor.before and dtype == F32)
    ]
    if not awkward:
        return False
    side = min(awkward)[1]
    factor = (p.left, p.right)[side]
    matrix = factor.view.shape[-2:]
    sizes = zip(*(view.unbroadcast().shape[:-2] for view in factor.views()))
    shape = (*(map(max, sizes) if len(p.batch) < 2 else p.batch), *matrix)
    # A part stays in cache while few rows use it, and is large enough to repay many.
    most = min(max(p.sizes[1 - side] << 11, 1 << 17), 1 << 21)
    if math.prod(shape) > 2 * most:
        _in_parts(b, p, side, shape, most)
        return True
    part = factor.map(lambda view: view.laid_out(shape, view.strides))
    dtype = dtypes[side]
    # Keeping a transposed matrix transposed makes its conversion a linear pass.
    keep_order = (
        not strict and dtype == F32 and 0 < abs(part.view.strides[-2]) < abs(part.view.strides[-1])
    )
    dense = b.temp((*shape[:-2], *matrix[::-1]), dtype).mT if keep_order else b.temp(shape, dtype)
    if dtype == F32:
        elementwise(b, dense, part.view, part.before)
    else:
        copy(b, dense, part.view)
    converted = Factor(dense, () if dtype == F32 else factor.before)
    _lower(b, (p._replace(right=converted) if side else p._replace(left=converted)).broadcast())
    return True


def _in_parts(b: Builder, p: Product, side: int, shape: tuple[int, ...], most: int) -> None:
    """Cut the product so that no part of factor `side`, of this shape, has over `most` elements."""
    *batch, rows, columns = shape
    chunk = [*p.batch, *p.sizes]
    free, k = len(batch) + side, len(batch) + 2
    blocked = p.right.view.blocked
    if blocked and blocked.ndim > 2:
        _lower(b, _with_plain_weights(b, p))
        return
    if math.prod(batch) > 1:
        parts = chunk_for(tuple(batch), most // (rows * columns))
        chunk[: len(batch)] = [
            part if n > 1 else full for part, n, full in zip(parts, batch, p.batch)
        ]
    elif chunk[free] >= chunk[k] or (chunk[free] > 1 and (blocked or p.dst.size > most)):
        (chunk[free],) = chunk_for((chunk[free],), most // chunk[k])
    else:
        _split_k(b, p, *chunk_for((chunk[k],), most // chunk[free]))
        return
    tiles = math.prod(-(-size // part) for size, part in zip((*p.batch, *p.sizes), chunk))
    p.tiled(b, tuple(chunk), _lower, _lanes(b, p, tiles))
