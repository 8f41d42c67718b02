"""The Operation: what a call computes, apart from its operands.

Functions, objects and fusion all go through it. To add one, subclass it: see docs/architecture.md.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from .._core import formulas
from .._core.algorithms import Link, with_operands
from .._core.arrays import Array, Shape, broadcasts_to, check_dtype
from .._core.dtypes import FLOATS, DType
from .._core.errors import Error, InvalidArgumentsError, InvalidTypeError, OutOfMemoryError
from .._ffi.floats import CallersFlagsKept
from .._lowering.chains import flops_of
from .._plan.builder import Builder
from .._plan.machine import SIMPLE, Cost
from .._plan.views import View

T = TypeVar("T")


class Result(NamedTuple):
    shape: Shape
    dtype: DType
    order: Shape | None = None  # of the axes in memory, if not row-major
    fallback: str = ""  # the warning, if NumPy computes it

    def view(self, slot: int) -> View:
        if math.prod(n for n in self.shape if n) * self.dtype.itemsize >= 1 << 62:
            raise OutOfMemoryError(f"a result of shape {self.shape} is too large to address")
        return View.dense(slot, self.shape, self.dtype, order=self.order)


@dataclass(frozen=True, eq=False)
class Operation:
    """Compared by identity, which is quick. So each distinct operation is made only once."""

    name: str
    operands: tuple[str, ...]  # their names, for messages
    _: KW_ONLY
    links: tuple[Link, ...] = ()  # the epilogue, whose operands come last
    dtype: DType | None = None  # of the result, if the caller has asked for one
    writes: bool = False  # whether it changes an operand, so that it must run, and in its place

    takes_epilogue: ClassVar[bool] = False  # whether `lower` applies the links
    takes_numbers: ClassVar[bool] = True  # or any dtype of a fixed size
    only_copies: ClassVar[bool] = False
    runs_in_numpy: ClassVar[bool] = False  # whether it has no kernel, and so no plan to keep

    def result(self, views: Sequence[View]) -> Result:
        """Check that the operands go together, and describe the result."""
        raise NotImplementedError

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        """Add the steps that compute dst. Every view may have any strides."""
        raise NotImplementedError

    def formula(self, *arrays: Array) -> Array:
        """The result by NumPy alone, in the precision of the operands."""
        raise NotImplementedError

    def reference(self, *arrays: Array) -> Array:
        """The result that `compare` expects."""
        return self.formula(*map(formulas.widen, arrays))

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        """To compute a slice of dst along `axis`, the axis along which to slice each operand.

        An operand that is needed whole has None. The answer is None if dst cannot be sliced so.
        """
        return None

    def with_padding(
        self, axis: int, dst: View, views: Sequence[View]
    ) -> tuple["Operation", list[int | None]] | None:
        """The operation that ignores what is appended to this axis, and the operands' own axes.

        If it has one more operand, that is 0 at each real index and -inf at each appended one.
        """
        axes = self.follows(axis, dst, views)
        return None if axes is None else (self, axes)

    def cost(self, dst: View, views: Sequence[View]) -> Cost:
        return Cost(max(view.size for view in (dst, *views)) * (SIMPLE + flops_of(self.links)))

    def interpret(self, dst: View, views: Sequence[View]) -> tuple[View, Sequence[View]]:
        """The views that `lower` takes, given those of the arrays, which may be mere buffers."""
        return dst, views

    def takes_blocked(self, index: int | None) -> bool:
        """Whether `lower` takes a blocked layout for this operand, or with None for dst."""
        return False

    @property
    def first_reusable(self) -> int:
        """From this operand on, each element is read just before its place in dst is written."""
        return len(self.operands) - sum(link.row.operands for link in self.links)

    def epilogue(self, operands: Sequence[T]) -> list[tuple[Link, T | None]]:
        """Each link with its operand, out of all the operands."""
        count = sum(link.row.operands for link in self.links)
        return list(with_operands(self.links, operands[len(operands) - count :]))

    def as_epilogue(self, index: int) -> tuple[Link, ...] | None:
        """The links that do this to the value of operand `index`, if it is so simple."""
        return None

    def with_epilogue(
        self, links: Sequence[Link], operands: Sequence[str], dtype: DType
    ) -> "Operation | None":
        """This and then the links, as one operation with a result of this dtype, if it can be."""
        if not self.takes_epilogue or dtype not in FLOATS:
            return None
        return self._extended(links, operands, dtype)

    def _extended(self, links: Sequence[Link], names: Sequence[str], dtype: DType) -> "Operation":
        links, operands = (*self.links, *links), (*self.operands, *names)
        return replace(self, operands=operands, links=links, dtype=dtype)

    def checked_result(self, views: Sequence[View]) -> Result:
        for name, view in zip(self.operands, views):
            check_dtype(view.dtype, f"{self.name}: {name}", self.takes_numbers)
        return self.result(views)

    def by_numpy(self, b: Builder, dst: View, views: Sequence[View], why: str) -> None:
        def compute(dst: Array, *arrays: Array) -> None:
            np.copyto(dst, self.attempt(self.formula, *arrays), casting="unsafe")

        b.numpy(compute, [dst, *views], self.name, why)

    def attempt(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """Call NumPy, and give its refusals as ours."""
        try:
            with CallersFlagsKept(), np.errstate(all="ignore"):
                return np.asarray(function(*arrays))
        except Error:
            raise
        except MemoryError as error:
            raise OutOfMemoryError(f"{self.name}: {error}") from None
        except (TypeError, ValueError) as error:
            kind = InvalidTypeError if isinstance(error, TypeError) else InvalidArgumentsError
            given = ", ".join(f"{n} of dtype {a.dtype}" for n, a in zip(self.operands, arrays))
            raise kind(f"{self.name} of {given}: {error}") from None

    def fallback(self, views: Sequence[View], count: int) -> str:
        """The warning for a call that the first `count` operands keep from oneDNN."""
        pairs = list(zip(self.operands, views))[:count]
        name, view = max(pairs, key=lambda p: (p[1].dtype not in FLOATS, p[1].dtype.itemsize))
        return (
            f"{self.name}: {name} is {view.dtype}, for which oneDNN has no exact kernel, so NumPy "
            f"computes this. For oneDNN's speed, pass dn.astype({name}, np.float32)"
        )

    def check_broadcast(self, index: int, view: View, shape: Shape) -> None:
        if not broadcasts_to(view.shape, shape):
            raise InvalidArgumentsError(
                f"{self.name}: {self.operands[index]} has shape {view.shape}, which does not "
                f"broadcast to {shape}"
            )

    def check_real(self, index: int, view: View, result: DType) -> None:
        if view.dtype.kind == "c" and result.kind != "c":
            raise InvalidTypeError(
                f"{self.name}: {self.operands[index]} is complex; the rest is not"
            )
