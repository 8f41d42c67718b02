"""The matmul primitive itself, in the forms that it gets right and runs fast."""

from functools import cache, lru_cache

from ..._core.dtypes import BF16, BYTES, F16, F32, INTEGERS, S8, S32, DType
from ..._ffi.descs import Desc, format_tags, with_tag
from ..._ffi.features import has_vnni, isa
from ..._ffi.kernels import MAX_POST_OPS, Kernel, Spec, fast_kernel
from ..._ffi.programs import INEXACT, INVALID
from ..._plan.builder import Builder
from ..._plan.views import View
from ..chains import (
    ADD,
    SUB,
    Chain,
    as_post_ops,
    can_be_post_op,
    operands_of,
    raises_false_alarms,
    watch_for,
)
from ..elementwise.lowering import elementwise
from .product import Factor, Product

LONGEST_AXIS = 1 << 22


@cache
def is_fast(dtype: DType) -> bool:
    """Whether this CPU multiplies the dtype natively, and exactly if it is an integer."""
    if dtype in BYTES:
        return has_vnni()
    square = View.dense(0, (64, 64), dtype).desc
    kernel = fast_kernel(Spec("matmul", tuple((n, square) for n in ("src", "weights", "dst"))))
    return dtype == F32 or (kernel is not None and _is_brgemm(kernel))


def _is_brgemm(kernel: Kernel) -> bool:
    return kernel.impl.startswith("brg")


def operand_dtypes(p: Product) -> tuple[DType, DType]:
    """The dtypes in which the kernel takes the two factors. Anything awkward is widened."""
    left, right = p.left.view.dtype, p.right.view.dtype
    if (
        right == S8
        and left in BYTES
        and is_fast(S8)
        and all(map(_is_shifted_evenly, (p.left, p.right)))
    ):
        return left, right
    narrow = right in (BF16, F16) and left == right and is_fast(right)
    return (right, right) if narrow and not p.left.before and not p.right.before else (F32, F32)


def _is_shifted_evenly(factor: Factor) -> bool:
    return all(
        link == SUB and view is not None and view.dtype == S32 and not any(view.strides)
        for link, view in factor.before
    )


def multiply(b: Builder, p: Product) -> bool:
    """Add the kernel, with as much of `after` as it can fuse, and then the rest. False if slow."""
    dense = View.dense(0, p.dst.shape, p.partial_dtype)
    for count in dict.fromkeys((0 if b.careful else _fusable(p), 0)):
        head, rest = p.after[:count], p.after[count:]
        direct = can_hold_partial(p.dst, rest) if rest else not (b.careful and p.dst.dtype in BYTES)
        if direct and (found := _find(b, p._replace(after=head))):
            b.kernel(*found)
            if rest:
                elementwise(b, p.dst, p.dst, rest)
            return True
        accumulates = any(link.name == "sum" for link, _ in head)
        if not accumulates and _find(b, p._replace(dst=dense, after=head)):
            partial = b.temp(dense.shape, dense.dtype)
            multiply(b, p._replace(dst=partial, after=head))
            elementwise(b, p.dst, partial, rest)
            return True
    return False


def can_hold_partial(dst: View, rest: Chain) -> bool:
    """Whether dst may hold the result so far while `rest` is still to run."""
    return dst.dtype == F32 and not any(view.aliases(dst) for view in operands_of(rest))


def _fusable(p: Product) -> int:
    """How many leading links can be post-ops."""
    for index, (link, view) in enumerate(p.after[:MAX_POST_OPS]):
        if not can_be_post_op(link) or raises_false_alarms(p.after[: index + 1]):
            return index
        if link.name == "sum":
            first = all(earlier.name != "sum" for earlier, _ in p.after[:index])
            if not (view and view.aliases(p.dst) and first):
                return index
        elif view is not None and (view.aliases(p.dst) or not _is_post_operand(view, p.dst)):
            return index
    return min(len(p.after), MAX_POST_OPS)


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


def _find(b: Builder, p: Product) -> tuple[Kernel, list[View], int] | None:
    after, rank = p.after, p.dst.ndim
    views = {"src": p.left.view, "weights": p.right.view, "dst": p.dst}
    link, first = after[0] if after else (None, None)
    if link == ADD and first and first.dtype == F32 and _is_row(first):
        views["bias"], after = first, after[1:]
    post_ops, post_views = as_post_ops(after)
    views = {name: _own(view) for name, view in {**views, **post_views}.items()}
    # brgemm reads a column only at rank 3, and heads interleaved by row only at rank 4.
    has_column = any(views[name].shape[0] > 1 == views[name].shape[1] for name in post_views)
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
        post_ops=tuple(post_ops),
        masks=tuple((name, 0, ()) for name in shifts),
        fpmath=p.fpmath,
        threads=b.threads_for(p.nanoseconds),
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
    # The gemm kernels run post-ops as a second pass, round or saturate 8-bit sums, and get small
    # or strided bfloat16 products wrong.
    trusts_gemm = not p.after and (p.right.view.dtype == F32 or _prefers_gemm(p))
    if kernel is None or not (_is_brgemm(kernel) or trusts_gemm):
        return None
    may_lose_nan = bool(p.after) and p.dst.dtype in INTEGERS
    may_round = p.is_exact and p.right.view.dtype == S8  # widened sums are short enough to be exact
    watch = watch_for(p.after) | INVALID * may_lose_nan | INEXACT * may_round
    return kernel, list(views.values()), watch


def _prefers_gemm(p: Product) -> bool:
    """Where oneDNN's older gemm is faster: up to 3 times on a few vectors, else by a tenth."""
    m, n, k = p.sizes
    left, right = p.left.view, p.right.view
    if p.batch or right.blocked or max(m, n) * k < 1 << 13:
        return False
    if right.dtype != F32:
        large = min(m, n, k) >= 512 and left.is_dense and right.is_dense and p.dst.is_dense
        return right.dtype == BF16 and large and "amx" not in isa()
    # brgemm walks down the columns of b, which is slow out of cache or if the rows collide in it.
    walks_well = right.is_dense and n % 256 > 0 and n * k < 1 << 22
    if 1 in (m, n):
        return n == 1 or not walks_well
    few_rows = left.is_dense and m <= (8 if right.is_dense else 4) and n * k >= 1 << 17
    copies_b = min(m, n, k) >= 256 and (not right.is_dense or n % 1024 == 0)
    plain = left.is_dense and right.is_dense
    has_short_blocks = plain and m >= 32 and n > 16 and n % 64 > 0 and n * k <= 1 << 17
    return few_rows or copies_b or has_short_blocks or (min(m, n) >= 512 and k > 1024)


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
