"""Group norm and batch norm, which scale and shift each channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .._core import formulas, sampling
from .._core.arguments import as_int, as_tolerance
from .._core.arrays import Array, ArrayLike, Output
from .._core.dtypes import float_result
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._lowering.images import normalizing
from .._lowering.images.layouts import order_like, ordered_like
from .._plan import machine
from .._plan.builder import Builder
from .._plan.machine import Cost
from .._plan.views import View
from .dispatch import apply
from .operation import Operation, Result


@dataclass(frozen=True, eq=False)
class GroupNorm(Operation):
    groups: int
    eps: float

    def result(self, views: Sequence[View]) -> Result:
        x = views[0]
        if x.ndim < 2:
            raise InvalidArgumentsError(f"group_norm: x has shape {x.shape}, not (N, C, ...)")
        if self.groups < 1 or x.shape[1] % self.groups:
            raise InvalidArgumentsError(
                f"group_norm: {x.shape[1]} channels do not make {self.groups} equal groups"
            )
        for index, view in enumerate(views):
            if view.dtype.kind == "c":
                raise InvalidTypeError(f"group_norm: {self.operands[index]} is complex")
            if index:
                self.check_broadcast(index, view, x.shape[1:2])
        if (dtype := float_result(x.dtype)) is not None:
            return Result(x.shape, dtype, order_like(x))
        dtype = np.result_type(x.dtype, np.float64)
        return Result(x.shape, dtype, order_like(x), self.fallback(views, 1))

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        scale, shift = map(dict(zip(self.operands, views)).get, ("scale", "shift"))
        normalizing.group_norm(b, dst, views[0], self.groups, scale, shift, self.eps)

    def formula(self, *arrays: Array) -> Array:
        scale, shift = map(dict(zip(self.operands, arrays)).get, ("scale", "shift"))
        return ordered_like(
            sampling.group_norm(arrays[0], self.groups, scale, shift, self.eps), arrays[0]
        )

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        return None if axis else [0, *[None] * (len(views) - 1)]

    def cost(self, dst: View, views: Sequence[View]) -> Cost:
        return Cost(dst.size * machine.GROUP_NORM)


@dataclass(frozen=True, eq=False)
class BatchNorm(Operation):
    """What the BatchNorm object runs, which has checked the operands."""

    eps: float

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        given = dict(zip(self.operands, views))
        normalizing.batch_norm(b, dst, views[0], given, self.eps, self.epilogue(views))

    def formula(self, *arrays: Array) -> Array:
        scale, shift = map(dict(zip(self.operands, arrays)).get, ("scale", "shift"))
        normal = sampling.batch_norm(arrays[0], arrays[1], arrays[2], scale, shift, self.eps)
        return formulas.chain(self.links, normal, *arrays[self.first_reusable :])

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        after = [view.aligned_axis(0, dst) for view in views[self.first_reusable :]]
        return None if axis else [0, *[None] * (self.first_reusable - 1), *after]

    def takes_blocked(self, index: int | None) -> bool:
        return not index


_group_norm_of = lru_cache(64)(GroupNorm)


def group_norm(
    x: ArrayLike,
    groups: int,
    scale: ArrayLike | None = None,
    shift: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    out: Output | None = None,
) -> Array:
    """(x - mean) / sqrt(variance + eps) * scale + shift, over each group of each image's channels.

    Args:
        x: (N, C, ...).
        groups: into how many runs of equal length the channels divide.
        scale: one number for each channel, or one for all.
        shift: likewise.
        eps: keeps the divisor above zero.
        out: an array to write the result to.

    Returns:
        An array of x's shape and dtype, channels-last in memory if x is.
    """
    given = {name: v for name, v in (("scale", scale), ("shift", shift)) if v is not None}
    settings = as_int(groups, "group_norm: groups"), as_tolerance(eps, "group_norm: eps")
    return apply(_group_norm_of("group_norm", ("x", *given), *settings), [x, *given.values()], out)
