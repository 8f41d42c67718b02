"""Choosing between two arrays by a condition."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core import formulas
from .._core.arrays import Array, ArrayLike, Output
from .._core.dtypes import float_result
from .._core.scalars import is_python_scalar
from .._lowering.elementwise.selecting import select
from .._plan.builder import Builder
from .._plan.views import View
from .dispatch import apply, as_operand
from .elementwise import Broadcasting, scalar, shared_order
from .operation import Operation, Result


@dataclass(frozen=True, eq=False)
class Select(Broadcasting):
    """The operands are the condition, then the values where it holds, and those where not."""

    def result(self, views: Sequence[View]) -> Result:
        shape = self.shape(views)
        order = shared_order(views, shape)
        if (dtype := self.dtype or float_result(views[1].dtype, views[2].dtype)) is not None:
            return Result(shape, dtype, order)
        sample = self.attempt(self.formula, *(np.ones(1, view.dtype) for view in views))
        values = Operation(self.name, self.operands[1:])
        return Result(shape, sample.dtype, order, values.fallback(views[1:], 2))

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        select(b, dst, views[0], views[1], views[2], self.epilogue(views))

    def formula(self, *arrays: Array) -> Array:
        return formulas.chain(self.links, np.where(arrays[0], arrays[1], arrays[2]), *arrays[3:])


_WHERE = Select("where", ("condition", "a", "b"))


def where(condition: ArrayLike, a: ArrayLike, b: ArrayLike, *, out: Output | None = None) -> Array:
    """`a` where `condition` is true or not zero, and `b` elsewhere, as np.where.

    Takes arrays or scalars that broadcast together. The result, in `out` if given, holds the chosen
    values exactly: a NaN on the other side has no effect.
    """
    if is_python_scalar(b):
        a = scalar(a, np.result_type(a, b), "where") if is_python_scalar(a) else a
        a = as_operand(a, "where: a")
        b = scalar(b, a.dtype, "where")
    elif is_python_scalar(a):
        b = as_operand(b, "where: b")
        a = scalar(a, b.dtype, "where")
    return apply(_WHERE, (condition, a, b), out)
