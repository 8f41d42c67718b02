"""Reductions."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._core import formulas
from .._core.arrays import Array, Shape
from .._lowering.reduce.reducing import reduction
from .._plan.builder import Builder
from .._plan.views import View
from .operation import Operation, Result


@dataclass(frozen=True, eq=False)
class Reduce(Operation):
    """One of oneDNN's reductions. The result keeps the reduced axes, with size 1."""

    algorithm: str
    axes: Shape
    p: float = 2.0
    eps: float = 0.0

    def result(self, views: Sequence[View]) -> Result:
        shape = (1 if axis in self.axes else size for axis, size in enumerate(views[0].shape))
        return Result(tuple(shape), views[0].dtype)

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        return None if axis in self.axes else [axis]

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        reduction(b, dst, views[0], self.algorithm, self.p, self.eps)

    def formula(self, *arrays: Array) -> Array:
        x = formulas.as_floats(arrays[0])
        return formulas.reduction(self.algorithm, x, self.axes, self.p, self.eps)
