"""The description of a matrix product, and the ways to view it."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from ..._core.arrays import Shape
from ..._core.dtypes import BYTES, F32, FLOATS, S32, DType
from ..._plan.builder import Builder
from ..._plan.loops import tiled
from ..._plan.machine import Cost, product_cost
from ..._plan.sharing import is_even
from ..._plan.views import View
from ..chains import MUL, SUB, Chain, map_operands, operands_of, rebind
from .panels import with_columns


class Factor(NamedTuple):
    """An operand that stands for before(view): less its zero point, then times its scale."""

    view: View
    before: Chain = ()

    def map(self, change: Callable[[View], View]) -> "Factor":
        return Factor(change(self.view), map_operands(self.before, change))

    def views(self) -> list[View]:
        return [self.view, *operands_of(self.before)]

    @property
    def is_shifted_evenly(self) -> bool:
        """Whether `before` at most subtracts one whole number from everything."""
        return all(
            link == SUB and view is not None and view.dtype == S32 and not any(view.strides)
            for link, view in self.before
        )


class Product(NamedTuple):
    """dst = after(left @ right)."""

    dst: View
    left: Factor
    right: Factor
    after: Chain = ()
    fpmath: str = "strict"
    # Which neighbouring 8-bit terms need no VNNI to add up: "any", or those at an "even" index.
    safe_pairs: Literal["none", "even", "any"] = "none"
    widened: bool = False  # asks for float32, because oneDNN has refused the operands as they are

    @property
    def batch(self) -> Shape:
        return self.dst.shape[:-2]

    @property
    def sizes(self) -> tuple[int, int, int]:
        """M, N and K."""
        return self.dst.shape[-2], self.dst.shape[-1], self.left.view.shape[-1]

    @property
    def is_exact(self) -> bool:
        """Whether it is a plain int32 sum of 8-bit values."""
        is_scaled = any(MUL in dict(factor.before) for factor in (self.left, self.right))
        return self.has_bytes and not is_scaled and self.dst.dtype == S32 and not self.after

    @property
    def has_bytes(self) -> bool:
        """Whether both factors are stored in 8 bits."""
        return self.left.view.dtype in BYTES and self.right.view.dtype in BYTES

    @property
    def has_plain_floats(self) -> bool:
        """Whether dst and both factors are floats that are neither blocked nor scaled."""
        views = self.dst, self.left.view, self.right.view
        are_floats = all(not view.blocked and view.dtype in FLOATS for view in views)
        return are_floats and not self.left.before and not self.right.before

    @property
    def partial_dtype(self) -> DType:
        return S32 if self.is_exact else F32

    @property
    def cost(self) -> Cost:
        return product_cost(math.prod(self.batch), *self.sizes, self.right.view.dtype.itemsize)

    def broadcast(self) -> "Product":
        """With every view at the rank and batch shape of dst."""

        def spread(factor: Factor) -> Factor:
            shape = (*self.batch, *factor.view.shape[-2:])
            return factor.map(lambda view: view if view.blocked else view.broadcast_to(shape))

        dst = self.dst.broadcast_to(self.dst.shape)
        after = map_operands(self.after, lambda view: view.broadcast_to(dst.shape))
        return self._replace(dst=dst, left=spread(self.left), right=spread(self.right), after=after)

    def transposed(self) -> "Product":
        """The same product, as right.T @ left.T."""

        def flip(view: View) -> View:
            return view.mT

        left, right = self.right.map(flip), self.left.map(flip)
        return self.with_parts(self.dst.mT, left, right, map_operands(self.after, flip))

    def with_parts(self, dst: View, left: Factor, right: Factor, after: Chain = ()) -> "Product":
        return self._replace(dst=dst, left=left, right=right, after=after)

    def views(self) -> list[View]:
        return [self.dst, *self.left.views(), *self.right.views(), *operands_of(self.after)]

    def rebound(self, views: Sequence[View]) -> "Product":
        """The inverse of `views`."""
        rest = iter(views)
        dst = next(rest)
        left = Factor(next(rest), rebind(self.left.before, rest))
        right = Factor(next(rest), rebind(self.right.before, rest))
        return self.with_parts(dst, left, right, rebind(self.after, rest))

    def tiled(
        self,
        b: Builder,
        chunk: Shape,
        body: Callable[..., None],
        shared: bool = False,
        whole: Sequence[View] = (),
    ) -> None:
        """Run `body` on each part of size `chunk`, which is over the batch axes, M, N and K.

        If `shared`, threads share out the parts where that is even enough. Else kernels get them.
        The body takes a Builder, the part, and then each view that it needs `whole`.
        """
        grid = (*self.batch, *self.sizes)
        lanes = b.lanes_for(self.cost)
        lanes = lanes if shared and is_even(grid, chunk, lanes) else 1
        rank = len(self.batch)
        m, n, k = rank, rank + 1, rank + 2

        def follow(view: View, *matrix: int) -> Sequence[int | None]:
            if view.blocked:  # only a pack's strides say where its columns start
                return [None, n] if view.strides[-1] else [None] * view.ndim
            return [*range(rank), *matrix]

        axes = [
            follow(self.dst, m, n),
            *(follow(view, m, k) for view in self.left.views()),
            *(follow(view, k, n) for view in self.right.views()),
            *(follow(view, m, n) for view in operands_of(self.after)),
            *([None] * view.ndim for view in whole),
        ]

        def on_tile(b: Builder, *views: View) -> None:
            views = tuple(map(_with_own_layout, views))
            body(b, self.rebound(views), *views[len(views) - len(whole) :])

        tiled(b, grid, chunk, [*self.views(), *whole], on_tile, lanes, axes)


def _with_own_layout(view: View) -> View:
    if view.blocked and view.blocked.shape != view.shape:
        return view._replace(blocked=with_columns(view.blocked, view.shape[-1]))
    return view


Lower = Callable[[Builder, Product], None]
