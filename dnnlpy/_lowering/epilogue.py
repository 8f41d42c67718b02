"""Fits the chain that follows a kernel, its epilogue, into that kernel's post-ops."""

from collections.abc import Callable
from typing import NamedTuple

from .._core.dtypes import BYTES, F32, INTEGERS, DType
from .._ffi.floats import INVALID
from .._ffi.kernels import MAX_POST_OPS, Kernel
from .._plan.builder import Builder
from .._plan.views import View
from .chains import Chain, can_be_post_op, operands_of, raises_false_alarms, watch_for
from .elementwise.lowering import elementwise


class Found(NamedTuple):
    """A kernel with its operands, and the flags that it needs watched apart from its post-ops."""

    kernel: Kernel
    views: list[View]
    watch: int = 0


def with_epilogue(
    b: Builder,
    dst: View,
    after: Chain,
    find: Callable[[View, Chain], Found | None],
    can_read: Callable[[View], bool],
    partial_dtype: DType = F32,
    order: tuple[int, ...] | None = None,
) -> bool:
    """Add a kernel with as much of `after` as it can fuse, and then the rest. False if slow.

    `find` looks for the kernel that writes a destination through some post-ops, and `can_read` says
    whether those can take an operand. If it cannot write dst, it gets a temporary of this dtype and
    memory order.
    """

    def add(target: View, head: Chain) -> bool:
        if found := find(target, head):
            may_lose_nan = bool(head) and target.dtype in INTEGERS
            b.kernel(
                found.kernel, found.views, found.watch | watch_for(head) | INVALID * may_lose_nan
            )
        return found is not None

    for count in dict.fromkeys((0 if b.careful else _fusable(dst, after, can_read), 0)):
        head, rest = after[:count], after[count:]
        direct = can_hold_partial(dst, rest) if rest else not (b.careful and dst.dtype in BYTES)
        if direct and add(dst, head):
            if rest:
                elementwise(b, dst, dst, rest)
            return True
        accumulates = any(link.name == "sum" for link, _ in head)
        if not accumulates and find(View.dense(0, dst.shape, partial_dtype, order=order), head):
            add(partial := b.temp(dst.shape, partial_dtype, order), head)
            elementwise(b, dst, partial, rest)
            return True
    return False


def can_hold_partial(dst: View, rest: Chain) -> bool:
    """Whether dst may hold the result so far while `rest` is still to run."""
    return dst.dtype == F32 and not any(view.aliases(dst) for view in operands_of(rest))


def _fusable(dst: View, after: Chain, can_read: Callable[[View], bool]) -> int:
    """How many leading links can be post-ops."""
    for index, (link, view) in enumerate(after[:MAX_POST_OPS]):
        if not can_be_post_op(link) or raises_false_alarms(after[: index + 1]):
            return index
        if link.name == "sum":
            first = all(earlier.name != "sum" for earlier, _ in after[:index])
            if not (view and view.aliases(dst) and first):
                return index
        elif view is not None and (view.aliases(dst) or not can_read(view)):
            return index
    return min(len(after), MAX_POST_OPS)
