"""The matmul primitive itself, in the forms that it gets right and runs fast."""

from functools import cache, lru_cache

from ..._core.algorithms import Link
from ..._core.arrays import round_up
from ..._core.dtypes import BF16, BYTES, F16, F32, S8, S32, DType
from ..._ffi.descs import Desc, format_tags, with_tag
from ..._ffi.features import has_amx, has_vnni, reads_past_rows
from ..._ffi.floats import INEXACT
from ..._ffi.kernels import Kernel, Spec, fast_kernel
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import optional
from ..._plan.views import View
from ..chains import (
    ADD,
    Chain,
    as_post_ops,
)
from ..copy.copying import copy
from ..epilogue import Found, with_epilogue
from .panels import LARGEST_OPERAND, as_filters, as_image, pointwise_kernel
from .product import Factor, Product

LONGEST_AXIS = 1 << 22
_AMX_ROW = 32  # 16-bit elements


def is_fast(dtype: DType) -> bool:
    """Whether this CPU multiplies the dtype natively, and exactly if it is an integer."""
    return has_vnni() if dtype in BYTES else dtype == F32 or has_brgemm(dtype)


@cache
def has_brgemm(dtype: DType) -> bool:
    """Whether matmul generates a kernel for each shape of this float dtype."""
    square = View.dense(0, (64, 64), dtype).desc
    kernel = fast_kernel(Spec("matmul", tuple((n, square) for n in ("src", "weights", "dst"))))
    return kernel is not None and _is_brgemm(kernel)


def _is_brgemm(kernel: Kernel) -> bool:
    return kernel.impl.startswith("brg")


def operand_dtypes(p: Product) -> tuple[DType, DType]:
    """The dtypes in which the kernel takes the two factors. Anything awkward is widened."""
    left, right = p.left.view.dtype, p.right.view.dtype
    if p.widened:
        return F32, F32
    if (
        right == S8
        and left in BYTES
        and (is_fast(S8) or _cannot_saturate(p))
        and p.left.is_shifted_evenly
        and p.right.is_shifted_evenly
    ):
        return left, right
    narrow = right in (BF16, F16) and left == right and is_fast(right)
    return (right, right) if narrow and not p.left.before and not p.right.before else (F32, F32)


def _cannot_saturate(p: Product) -> bool:
    """Plain weights may go to gemm, which can cut K at an odd index, and so pair other terms."""
    is_safe = p.safe_pairs == "any" or (p.safe_pairs == "even" and bool(p.right.view.blocked))
    return is_safe and not p.left.before and not p.right.before


def multiply(b: Builder, p: Product) -> bool:
    """Add the kernel, with as much of `after` as it can fuse, and then the rest. False if slow."""
    if _may_leak(p):
        *rows, k = p.left.view.unbroadcast().shape
        padded = b.temp((*rows, round_up(k, _AMX_ROW)), p.left.view.dtype).narrow(-1, 0, k)
        copy(b, padded, p.left.view.unbroadcast())
        p = p._replace(left=Factor(padded.broadcast_to(p.left.view.shape)))

    filters = p.right.view.blocked and as_filters(p.right.view.blocked)

    def find(dst: View, after: Chain) -> Found | None:
        part = p._replace(dst=dst, after=after)
        return _find_pointwise(b, part, filters) if filters else _find(b, part)

    def can_read(view: View) -> bool:
        is_column = view.unbroadcast().size > 1 and view.unbroadcast().shape[-1] < p.sizes[1]
        return _is_post_operand(view, p.dst) and not (filters and (is_column or view.dtype != F32))

    return with_epilogue(b, p.dst, p.after, find, can_read, p.partial_dtype)


def _may_leak(p: Product) -> bool:
    """Whether an infinity in one row could make the row before it NaN.

    Where rows have no gaps, an AMX kernel reads whole tiles of K, and multiplies the excess by 0.
    """
    left, k = p.left.view, p.sizes[2]
    return reads_past_rows() and left.dtype in (BF16, F16) and k % _AMX_ROW > 0


def _is_post_operand(view: View, dst: View) -> bool:
    """Any other form falls to a reference kernel, or is read at the wrong offsets."""
    own = view.unbroadcast()
    if not own.is_dense or own.dtype not in (F32, BF16):
        return False
    if own.size == 1 or not dst.is_dense:
        return own.size == 1
    *batch, m, n = dst.shape
    forms = [dst.shape, (*[1] * len(batch), 1, n)]
    if not batch:
        forms.append((m, 1))
    elif len(batch) == 2 and 1 not in dst.shape:
        forms.append((batch[0], 1, 1, n))  # an attention mask
    return own.shape in forms


def _operands(p: Product) -> tuple[dict[str, View], tuple[Link, ...]]:
    """The kernel's views by argument name, and its post-ops. A leading row to add is its bias."""
    after = p.after
    views = {"src": p.left.view, "weights": p.right.view, "dst": p.dst}
    link, first = after[0] if after else (None, None)
    if link == ADD and first and first.dtype == F32 and _is_row(first):
        views["bias"], after = first, after[1:]
    post_ops, post_views = as_post_ops(after)
    return {name: _own(view) for name, view in {**views, **post_views}.items()}, tuple(post_ops)


def _find_pointwise(b: Builder, p: Product, filters: Desc) -> Found | None:
    x, dst = p.left.view, p.dst
    if p.batch or not (x.is_dense and dst.is_dense) or max(x.size, dst.size) > LARGEST_OPERAND:
        return None
    if p.left.before or p.right.before or dst.dtype != F32 or x.dtype == S8:
        return None
    views, post_ops = _operands(p)
    descs = {name: filters if view.blocked else as_image(view) for name, view in views.items()}
    if "bias" in views:
        descs["bias"] = View.dense(0, dst.shape[-1:], F32).desc
    kernel = pointwise_kernel(descs, Spec("", (), post_ops=post_ops, threads=b.team_for(p.cost)))
    return Found(kernel, list(views.values())) if kernel else None


def _find(b: Builder, p: Product) -> Found | None:
    (views, post_ops), rank = _operands(p), p.dst.ndim
    # brgemm reads a column only at rank 3, and heads interleaved by row only at rank 4.
    has_column = any(
        view.shape[0] > 1 == view.shape[1] for name, view in views.items() if "post" in name
    )
    interleaved = any(view.shape[0] > 1 and view.order[0] != 0 for view in views.values())
    if (rank == 2 and has_column) or (rank == 3 and interleaved and not p.right.view.blocked):
        if p.right.view.blocked and not _batched_layout(p.right.view.blocked):
            return None
        views = {name: _batched(view) for name, view in views.items()}
    shifts = {
        f"{name}_zero_point": view.laid_out((1,), (4,))
        for name, factor in (("src", p.left), ("weights", p.right))
        for view in factor.views()[1:]
    }
    views |= shifts
    spec = Spec(
        "matmul",
        tuple((name, view.desc) for name, view in views.items()),
        post_ops=post_ops,
        masks=tuple((name, 0, ()) for name in shifts),
        fpmath=p.fpmath,
        threads=b.team_for(p.cost),
    )
    gemm = spec._replace(skip="brg")
    if any(
        max(view.desc.strides[-2:]) > 2 * LONGEST_AXIS
        for view in views.values()
        if not view.blocked
    ):
        kernel = fast_kernel(gemm)  # brgemm's offsets within a few rows would pass 32 bits
    else:
        kernel = (_prefers_gemm(p) and fast_kernel(gemm)) or fast_kernel(spec)
    if kernel is None or not (_is_brgemm(kernel) or _is_gemm_right(p)):
        return None
    may_round = p.is_exact and p.right.view.dtype == S8  # widened sums are short enough to be exact
    return Found(kernel, list(views.values()), INEXACT * may_round)


def _is_gemm_right(p: Product) -> bool:
    """Whether the older gemm kernels may have the product.

    They run post-ops as a slow second pass, round or saturate 8-bit sums, and get small or strided
    bfloat16 products wrong.
    """
    views = p.left.view, p.right.view, p.dst
    is_large_and_dense = not p.batch and min(p.sizes) >= 512 and all(v.is_dense for v in views)
    dtype = p.right.view.dtype
    is_exact = dtype == S8 and p.safe_pairs == "any" and p.dst.dtype in (S32, F32)
    return not p.after and (dtype == F32 or is_exact or (dtype == BF16 and is_large_and_dense))


@optional
def _prefers_gemm(p: Product) -> bool:
    left, right = p.left.view, p.right.view
    if right.blocked:
        return False
    run_along_k = right.dtype == F32 and left.strides[-1] == right.strides[-2] == F32.itemsize
    if run_along_k and machine.few_dots_pay(*p.sizes):
        return True
    if p.batch:
        return False
    if right.dtype == F32:
        return machine.gemm_pays(*p.sizes, left.is_dense, right.is_dense)
    return right.dtype == BF16 and not has_amx() and _is_gemm_right(p._replace(after=()))


def _is_row(view: View) -> bool:
    return not any(view.strides[:-1]) and view.unbroadcast().size == view.shape[-1]


def _own(view: View) -> View:
    return view if view.blocked else view.unbroadcast()


def _batched(view: View) -> View:
    return view.expand_dims(0)._replace(blocked=view.blocked and _batched_layout(view.blocked))


@lru_cache(256)
def _batched_layout(desc: Desc) -> Desc | None:
    """One of brgemm's own layouts at rank 3. A reshape would not give the strides that it wants."""
    blocks = desc.tag[2:]
    tag, batched = f"BA{blocks}", f"aCB{blocks.translate(str.maketrans('ab', 'bc'))}"
    known = {tag, batched} <= format_tags().keys() and desc == with_tag(desc.shape, desc.dtype, tag)
    return with_tag((1, *desc.shape), desc.dtype, batched) if known else None
