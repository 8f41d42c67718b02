"""Reductions: NumPy's, and those of oneDNN's primitive."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from .._core import formulas, statistics
from .._core.arguments import as_float, as_int, as_ints
from .._core.arrays import Array, ArrayLike, Output, Shape
from .._core.dtypes import DType, float_result
from .._core.naming import named
from .._core.statistics import Axis
from .._lowering.chains import flops_of
from .._lowering.reduce.statistics import reduction, statistic
from .._plan import machine
from .._plan.builder import Builder
from .._plan.machine import Cost
from .._plan.views import View
from .dispatch import apply_unary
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


@dataclass(frozen=True, eq=False)
class AxisOperation(Operation):
    """The NumPy reduction of this name, on the first operand."""

    axis: Axis
    keepdims: bool
    ddof: float = 0

    def axes(self, shape: Shape) -> Shape:
        return statistics.reduced_axes(self.name, self.axis, shape)

    def kept(self, shape: Shape) -> list[int]:
        """For each axis of the result, the axis of x that it stands for."""
        axes = self.axes(shape)
        return [axis for axis in range(len(shape)) if self.keepdims or axis not in axes]

    def reduced(self, x: View, dtype: DType) -> Result:
        """The result in this dtype. As in NumPy, its axes lie in memory as those of x do."""
        axes, kept = self.axes(x.shape), self.kept(x.shape)
        shape = tuple(1 if axis in axes else x.shape[axis] for axis in kept)
        order = tuple(kept.index(axis) for axis in x.order if axis in kept)
        is_row_major = x.is_dense or x.unbroadcast().size < x.size
        return Result(shape, dtype, None if is_row_major else order)

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        x, *rest = views
        own = self.kept(x.shape)[axis]
        return (
            None if own in self.axes(x.shape) else [own, *(v.aligned_axis(axis, dst) for v in rest)]
        )

    def cost(self, dst: View, views: Sequence[View]) -> Cost:
        passes = 4 if self.name in ("var", "std") else 1
        return Cost(views[0].size * passes * machine.REDUCE + dst.size * flops_of(self.links))

    def formula(self, *arrays: Array) -> Array:
        axes = self.axes(arrays[0].shape)
        value = statistics.statistic(self.name, arrays[0], axes, self.ddof)
        return formulas.chain(
            self.links, value if self.keepdims else value.squeeze(axes), *arrays[1:]
        )


@dataclass(frozen=True, eq=False)
class Statistic(AxisOperation):
    """A sum, mean, max, min, var, std or norm."""

    takes_epilogue = True

    def result(self, views: Sequence[View]) -> Result:
        x = views[0]
        if (dtype := float_result(x.dtype)) is not None:
            return self.reduced(x, self.dtype or dtype)
        sample = self.attempt(
            lambda x: statistics.statistic(self.name, x, (0,)), np.ones(1, x.dtype)
        )
        return self.reduced(x, sample.dtype)._replace(fallback=self.fallback(views, 1))

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        def with_all_axes(view: View) -> View:
            view = view.broadcast_to(dst.shape)
            for axis in () if self.keepdims else self.axes(views[0].shape):
                view = view.expand_dims(axis)
            return view

        after = [(link, view and with_all_axes(view)) for link, view in self.epilogue(views)]
        statistic(b, with_all_axes(dst), views[0], self.name, after, self.ddof)


@dataclass(frozen=True, eq=False)
class Search(AxisOperation):
    """An argmax or argmin. NumPy's is fast, so it comes with no warning."""

    def result(self, views: Sequence[View]) -> Result:
        return self.reduced(views[0], np.dtype(np.intp))._replace(order=None)

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        return None  # one NumPy step in a tile would take the steps before it off their threads

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        self.by_numpy(b, dst, views, "oneDNN gives no indices")


@lru_cache(512)
def reduction_operation(name: str, axis: Axis, keepdims: bool, ddof: float) -> AxisOperation:
    kind = Search if name.startswith("arg") else Statistic
    return kind(name, ("x",), axis, keepdims, ddof)


def _as_axis(name: str, axis: Any) -> Axis:
    if isinstance(axis, (tuple, list)) and not name.startswith("arg"):
        return as_ints(axis, f"{name}: axis")
    return None if axis is None else as_int(axis, f"{name}: axis")


class Reduction(Protocol):
    def __call__(
        self, x: ArrayLike, axis: Axis = None, keepdims: bool = False, *, out: Output | None = None
    ) -> Array: ...


class Spread(Protocol):
    def __call__(
        self,
        x: ArrayLike,
        axis: Axis = None,
        keepdims: bool = False,
        *,
        ddof: float = 0,
        out: Output | None = None,
    ) -> Array: ...


_DOC = """{}

`axis` is {}, or None for all of `x`. With `keepdims`, each reduced axis
stays, with size 1. The result is an array, which goes to `out` if given."""
_ANY_AXES = "an axis, a tuple of axes"


def _reduction(name: str, summary: str, axes: str = _ANY_AXES) -> Reduction:
    def function(
        x: ArrayLike, axis: Axis = None, keepdims: bool = False, *, out: Output | None = None
    ) -> Array:
        if axis is not None and type(axis) is not int:
            axis = _as_axis(name, axis)
        return apply_unary(reduction_operation(name, axis, bool(keepdims), 0), x, out)

    return named(function, name, _DOC.format(summary, axes))


def _spread(name: str, summary: str) -> Spread:
    def function(
        x: ArrayLike,
        axis: Axis = None,
        keepdims: bool = False,
        *,
        ddof: float = 0,
        out: Output | None = None,
    ) -> Array:
        ddof = as_float(ddof, f"{name}: ddof")
        return apply_unary(
            reduction_operation(name, _as_axis(name, axis), bool(keepdims), ddof), x, out
        )

    return named(function, name, _DOC.format(summary, _ANY_AXES))


sum = _reduction("sum", "The sum of the values, which is 0 if there are none.")
mean = _reduction("mean", "The mean of the values, which is NaN if there are none.")
max = _reduction("max", "The largest value, or NaN if any is. An empty axis is an error.")
min = _reduction("min", "The smallest value, or NaN if any is. An empty axis is an error.")
norm = _reduction("norm", "The Euclidean norm, which the decorators record for NumPy's.")
argmax = _reduction("argmax", "The index of the first largest value, or of a NaN.", "one axis")
argmin = _reduction("argmin", "The index of the first smallest value, or of a NaN.", "one axis")
var = _spread("var", "The variance: the squared distances from the mean, over count - `ddof`.")
std = _spread("std", "The standard deviation: the root of `var`, with the same `ddof`.")
