"""Operations: what a function computes, apart from its operands. Fusion joins the same objects."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core import formulas
from .._core.algorithms import Link, with_operands
from .._core.arguments import as_axis
from .._core.arrays import Array, Shape, broadcasts_to, check_dtype
from .._core.dtypes import BOOL, FLOATS, INTEGERS, U8, DType, float_result
from .._core.errors import Error, InvalidArgumentsError, InvalidTypeError, OutOfMemoryError
from .._lowering.copy.casting import cast
from .._lowering.copy.copying import copy, in_numpy_tiles
from .._lowering.elementwise.lowering import elementwise
from .._lowering.reduce import normalizing
from .._plan.builder import Builder
from .._plan.views import View, broadcast_shapes, dense_strides


class Result(NamedTuple):
    shape: Shape
    dtype: DType
    order: Shape | None = None  # of the axes in memory, if not row-major
    fallback: str = ""  # the warning, if NumPy computes it

    def view(self, slot: int) -> View:
        if math.prod(n for n in self.shape if n) * self.dtype.itemsize >= 1 << 62:
            raise OutOfMemoryError(f"a result of shape {self.shape} is too large to address")
        strides = dense_strides(self.shape, self.dtype.itemsize, self.order)
        return View(slot, 0, self.shape, strides, self.dtype)


# Compared by identity, which is quick. The functions make each distinct operation once.
@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    operands: tuple[str, ...]  # their names, for messages

    @property
    def takes_numbers(self) -> bool:
        return True

    @property
    def first_reusable(self) -> int:
        """From this operand on, the output may be the operand itself."""
        return len(self.operands)

    def separable(self, ndim: int) -> int:
        """Along this many leading axes, each part of the result needs only that of the operands."""
        return 0

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        """To compute a slice along `axis`, where to slice each operand. None if that cannot be."""
        if axis >= self.separable(dst.ndim):
            return None
        return [view.aligned_axis(axis, dst) for view in views]

    def checked_result(self, views: Sequence[View]) -> Result:
        for name, view in zip(self.operands, views):
            check_dtype(view.dtype, f"{self.name}: {name}", self.takes_numbers)
        return self.result(views)

    def result(self, views: Sequence[View]) -> Result:
        """Check that the operands go together, and describe the result."""
        raise NotImplementedError

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        raise NotImplementedError

    def formula(self, *arrays: Array) -> Array:
        """The result by NumPy alone, in the precision of the operands."""
        raise NotImplementedError

    def reference(self, *arrays: Array) -> Array:
        return self.formula(*map(formulas.widen, arrays))

    def by_numpy(self, b: Builder, dst: View, views: Sequence[View], why: str) -> None:
        def compute(dst: Array, *arrays: Array) -> None:
            np.copyto(dst, self.attempt(self.formula, *arrays), casting="unsafe")

        b.numpy(compute, [dst, *views], self.name, why)

    def attempt(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """Call NumPy, and give its refusals as ours."""
        try:
            with np.errstate(all="ignore"):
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


def _shared_order(views: Sequence[View], shape: Shape) -> Shape | None:
    """As NumPy does, a result keeps the memory order of its operands if they agree."""
    whole = [view for view in views if view.unbroadcast().shape == shape]
    orders = {tuple(axis for axis in view.order if shape[axis] > 1) for view in whole}
    if len(orders) != 1 or whole[0].size == 0:
        return None
    (order,) = orders
    return None if list(order) == sorted(order) else whole[0].order


@dataclass(frozen=True, eq=False)
class Elementwise(Operation):
    links: tuple[Link, ...]
    dtype: DType | None = None  # if given, the chain runs in float32 whatever its operands are

    @property
    def first_reusable(self) -> int:
        return 0

    def separable(self, ndim: int) -> int:
        return ndim

    def result(self, views: Sequence[View]) -> Result:
        shape = broadcast_shapes(*(view.shape for view in views))
        if shape is None:
            given = " and ".join(f"{n} of shape {v.shape}" for n, v in zip(self.operands, views))
            raise InvalidArgumentsError(f"{self.name}: {given} do not broadcast together")
        order = _shared_order(views, shape)
        if self.dtype is not None:
            return Result(shape, self.dtype, order)
        if (dtype := float_result(*(view.dtype for view in views))) is not None:
            return Result(shape, BOOL if self.links[-1].row.compares else dtype, order)
        sample = self.attempt(self.formula, *(np.ones(1, view.dtype) for view in views))
        return Result(shape, sample.dtype, order, self.fallback(views, len(views)))

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        dst = dst._replace(dtype=U8) if dst.dtype == BOOL else dst
        elementwise(b, dst, views[0], list(with_operands(self.links, views[1:])))

    def formula(self, *arrays: Array) -> Array:
        return formulas.chain(self.links, *arrays)


@dataclass(frozen=True, eq=False)
class Copy(Operation):
    """To a row-major array, or with `dtype` to that dtype, as ndarray.astype."""

    dtype: DType | None = None

    @property
    def takes_numbers(self) -> bool:
        return self.dtype is not None

    def separable(self, ndim: int) -> int:
        return ndim

    def result(self, views: Sequence[View]) -> Result:
        (src,) = views
        if self.dtype is None:
            return Result(src.shape, src.dtype)
        return Result(src.shape, self.dtype, _shared_order(views, src.shape))

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        (src,) = views
        if dst.dtype == src.dtype or (dst.dtype in FLOATS and src.dtype in FLOATS + INTEGERS):
            copy(b, dst, src)
        elif dst.size:
            why = "oneDNN lacks this dtype, or rounds and saturates where NumPy truncates and wraps"
            in_numpy_tiles(b, cast, dst, src, why)

    def reference(self, *arrays: Array) -> Array:
        return arrays[0] if self.dtype is None else arrays[0].astype(self.dtype)


@dataclass(frozen=True, eq=False)
class RowOperation(Operation):
    def result(self, views: Sequence[View]) -> Result:
        x = views[0]
        if x.dtype.kind == "c":
            raise InvalidTypeError(f"{self.name}: x is complex")
        if (dtype := float_result(x.dtype)) is not None:
            return Result(x.shape, dtype)
        dtype = np.result_type(x.dtype, np.float64)
        return Result(x.shape, dtype, fallback=self.fallback(views, 1))


@dataclass(frozen=True, eq=False)
class Softmax(RowOperation):
    axis: int
    log: bool

    def separable(self, ndim: int) -> int:
        return self.axis % max(ndim, 1)

    def result(self, views: Sequence[View]) -> Result:
        as_axis(self.axis, views[0].ndim or 1, f"{self.name}: axis")
        return super().result(views)

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        dst, src = (view if view.ndim else view.expand_dims(0) for view in (dst, *views))
        normalizing.softmax(b, dst, src, self.axis % src.ndim, self.log)

    def formula(self, *arrays: Array) -> Array:
        return formulas.softmax(formulas.as_floats(arrays[0]), self.axis, self.log)


@dataclass(frozen=True, eq=False)
class LayerNorm(RowOperation):
    eps: float

    def separable(self, ndim: int) -> int:
        return ndim - 1

    def result(self, views: Sequence[View]) -> Result:
        if views[0].ndim == 0:
            raise InvalidArgumentsError("layer_norm: x has no axis to normalize")
        result = super().result(views)
        for index, view in enumerate(views[1:], 1):
            self.check_broadcast(index, view, views[0].shape[-1:])
            self.check_real(index, view, result.dtype)
        return result

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        named = dict(zip(self.operands, views))
        normalizing.layer_norm(b, dst, views[0], named.get("scale"), named.get("shift"), self.eps)

    def formula(self, *arrays: Array) -> Array:
        named = dict(zip(self.operands, map(formulas.as_floats, arrays)))
        return formulas.layer_norm(named["x"], named.get("scale"), named.get("shift"), self.eps)
