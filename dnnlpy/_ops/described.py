"""Operations on operands that descriptors describe, which is what the objects run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._core.algorithms import Link
from .._core.arrays import Array
from .._core.dtypes import DType
from .._lowering.copy.copying import clear, copy, dense_copy
from .._lowering.elementwise.in_blocks import in_blocks
from .._plan.blocked import is_whole
from .._plan.builder import Builder
from .._plan.machine import Cost
from .._plan.views import View
from .operation import Operation, Result


@dataclass(frozen=True, eq=False)
class Described(Operation):
    """Another operation, with a given result, on operands that may be blocked.

    No array can have a blocked layout. Such an operand comes as a buffer of bytes instead, and its
    entry in `layouts` says what the buffer holds.
    """

    inner: Operation
    made: Result
    layouts: tuple[View | None, ...]  # of the result, then of each operand
    clears: bool = False  # whether the result is a new buffer with padding or gaps

    def result(self, views: Sequence[View]) -> Result:
        return self.made

    def interpret(self, dst: View, views: Sequence[View]) -> tuple[View, Sequence[View]]:
        dst, *views = (
            layout.at(view.slot, view.offset + layout.offset) if layout else view
            for view, layout in zip((dst, *views), self.layouts)
        )
        return dst, views

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        has_no_gaps = not self.clears or (dst.blocked and is_whole(dst.blocked))
        if self.inner.as_epilogue(0) and has_no_gaps and in_blocks(b, self.inner.lower, dst, views):
            return
        if self.clears and self.layouts[0]:
            buffer = self.made.view(dst.slot).at(dst.slot, dst.offset - self.layouts[0].offset)
            clear(b, buffer)
        plain = [
            dense_copy(b, v, v.dtype) if v.blocked and not self.inner.takes_blocked(index) else v
            for index, v in enumerate(views)
        ]
        if dst.blocked and not self.inner.takes_blocked(None):
            self.inner.lower(b, staged := b.temp(dst.shape, dst.dtype), plain)
            copy(b, dst, staged)
        else:
            self.inner.lower(b, dst, plain)

    def reference(self, *arrays: Array) -> Array:
        return self.inner.reference(*arrays)

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        axes = None if self.layouts[0] else self.inner.follows(axis, *self.interpret(dst, views))
        cuts_a_buffer = axes and any(v and a is not None for v, a in zip(self.layouts[1:], axes))
        return None if cuts_a_buffer else axes

    def cost(self, dst: View, views: Sequence[View]) -> Cost:
        return self.inner.cost(*self.interpret(dst, views))

    @property
    def first_reusable(self) -> int:
        is_staged = self.layouts[0] and not self.inner.takes_blocked(None)
        return len(self.operands) if is_staged else self.inner.first_reusable

    def as_epilogue(self, index: int) -> tuple[Link, ...] | None:
        return None if any(self.layouts) else self.inner.as_epilogue(index)

    def with_epilogue(
        self, links: Sequence[Link], operands: Sequence[str], dtype: DType
    ) -> Operation | None:
        if self.layouts[0] or not (inner := self.inner.with_epilogue(links, operands, dtype)):
            return None
        layouts = (*self.layouts, *[None] * len(operands))
        return replace(
            self, operands=inner.operands, links=inner.links, inner=inner, layouts=layouts
        )
