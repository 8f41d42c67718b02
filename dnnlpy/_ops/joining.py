"""Concatenation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .._core.arguments import as_axis, as_int
from .._core.arrays import Array, ArrayLike, Output, Shape
from .._core.dtypes import FLOATS, INTEGERS, U8
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._lowering.copy.casting import cast
from .._lowering.copy.copying import copy, in_numpy_tiles
from .._lowering.images.layouts import with_plain_views
from .._plan import machine
from .._plan.builder import Builder
from .._plan.views import View
from .dispatch import apply
from .operation import Operation, Result


def joined_shape(name: str, shapes: dict[str, Shape], axis: int) -> Shape:
    """The shape of these parts, end to end along the axis. Raises unless their others agree."""
    first, shape = next(iter(shapes.items()))
    axis = as_axis(axis, len(shape), f"{name}: axis")
    before, after = shape[:axis], shape[axis + 1 :]
    for part, own in shapes.items():
        if len(own) != len(shape) or (own[:axis], own[axis + 1 :]) != (before, after):
            raise InvalidArgumentsError(
                f"{name}: {first} has shape {shape} and {part} has {own}, which may differ only "
                f"on axis {axis}"
            )
    return (*before, sum(own[axis] for own in shapes.values()), *after)


@dataclass(frozen=True, eq=False)
class Concatenate(Operation):
    """The operands end to end. With a `dtype`, they are stored as a reorder stores them."""

    axis: int | None

    takes_numbers = False

    def result(self, views: Sequence[View]) -> Result:
        try:
            dtype = np.result_type(*{view.dtype: None for view in views})
        except TypeError:
            given = ", ".join({str(view.dtype): None for view in views})
            raise InvalidTypeError(f"{self.name}: NumPy has no dtype for all of {given}") from None
        if self.axis is None:
            return Result((sum(view.size for view in views),), dtype)
        shapes = {name: view.shape for name, view in zip(self.operands, views)}
        shape = joined_shape(self.name, shapes, self.axis)
        return Result(shape, dtype, _numpys_order(views, self.axis))

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        def plain(target: View, parts: list[View]) -> None:
            axis = self.axis and self.axis % dst.ndim
            self._join(b, target, parts, axis and axis + (target.ndim - dst.ndim) * (axis > 1))

        with_plain_views(b, dst, views, plain)

    def _join(self, b: Builder, dst: View, parts: list[View], axis: int | None) -> None:
        are_alike = all(part.dtype == dst.dtype for part in parts)
        if are_alike and len(parts) > machine.MANY_PARTS and dst.size < len(parts) * machine.TILE:

            def join(dst: Array, *parts: Array) -> None:
                np.concatenate(parts, axis, dst)

            b.numpy(join, [dst, *parts], self.name, "the parts are many and small")
            return
        start = 0
        for part in parts:
            length = part.size if axis is None else part.shape[axis]
            place, start = dst.narrow(axis or 0, start, length), start + length
            if not part.size:
                continue
            place = place.regroup(part.shape)
            is_exact = dst.dtype in FLOATS and part.dtype in FLOATS + INTEGERS
            if is_exact or part.dtype == dst.dtype or self.dtype is not None:
                copy(b, place, part)
            else:
                in_numpy_tiles(b, cast, place, part, "oneDNN has no such conversion")

    def formula(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axis)

    def reference(self, *arrays: Array) -> Array:
        return self.formula(*arrays) if self.dtype is None else super().reference(*arrays)

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        return None if self.axis is None or axis == self.axis % dst.ndim else [axis] * len(views)

    def takes_blocked(self, index: int | None) -> bool:
        return True


def _numpys_order(views: Sequence[View], axis: int) -> Shape | None:
    """The memory order of NumPy's result, from parts with the same order of axes and few bytes."""
    if all(view.is_dense for view in views) or views[0].ndim > 12:
        return None
    sizes = [min(size, 2) for size in views[0].shape]
    corners = []
    for order, length in {(view.order, min(view.shape[axis], 2)): None for view in views}:
        sizes[axis] = length
        corners.append(np.empty([sizes[a] for a in order], U8).transpose(np.argsort(order)))
    return View.of(np.concatenate(corners * 2, axis), 0).order


@lru_cache(256)
def _concatenate_of(count: int, axis: int | None) -> Concatenate:
    return Concatenate("concatenate", tuple(f"arrays[{i}]" for i in range(count)), axis)


def concatenate(
    arrays: Iterable[ArrayLike], axis: int | None = 0, *, out: Output | None = None
) -> Array:
    """Join arrays end to end, as np.concatenate does.

    Args:
        arrays: one or more, of any fixed-size dtypes. Their shapes may differ only on `axis`.
        axis: the axis to join along. With None, each array is flattened first.
        out: an array to write the result to.

    Returns:
        A new array with NumPy's shape and dtype, in the memory order that the arrays share.
    """
    try:
        parts = list(arrays)
    except TypeError:
        raise InvalidTypeError(
            f"concatenate: arrays must be a sequence, not {type(arrays).__name__}"
        ) from None
    if not parts:
        raise InvalidArgumentsError("concatenate needs at least one array")
    axis = None if axis is None else as_int(axis, "concatenate: axis")
    return apply(_concatenate_of(len(parts), axis), parts, out)
