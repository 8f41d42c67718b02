"""Scaled dot-product attention."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .._core import attention as formula
from .._core.arguments import as_float
from .._core.arrays import Array, ArrayLike, Output
from .._core.dtypes import FLOATS, float_result, native
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._core.formulas import as_floats
from .._lowering import attention as lowering
from .._plan.builder import Builder
from .._plan.machine import Cost
from .._plan.views import View
from .dispatch import apply
from .operation import Operation, Result


@dataclass(frozen=True, eq=False)
class Attention(Operation):
    """The operands are q, k and v, and then the mask if there is one."""

    causal: bool
    scale: float | None

    def result(self, views: Sequence[View]) -> Result:
        q, k, v, *masks = views
        shape, _ = formula.attention_shape(q.shape, k.shape, v.shape)
        for name, view in zip(self.operands, views):
            if view.dtype.kind == "c":
                raise InvalidTypeError(f"attention: {name} is complex")
        for mask in masks:
            self.check_broadcast(3, mask, (*shape[:-1], k.shape[-2]))
            if mask.dtype.kind not in "bf" and native(mask.dtype) not in FLOATS:
                raise InvalidTypeError(
                    f"attention: mask is {mask.dtype}. Pass booleans, which say what a query "
                    "sees, as in mask != 0, or floats, which are added to the scores"
                )
        if (dtype := float_result(q.dtype, k.dtype, v.dtype)) is None:
            dtype = np.result_type(*(np.result_type(x.dtype, np.float64) for x in (q, k, v)))
            return Result(shape, dtype, fallback=self.fallback(views, 3))
        last = q.ndim - 1
        has_order = q.shape[:-1] == shape[:-1] and q.unbroadcast().size == q.size
        return Result(
            shape, dtype, (*(a for a in q.order if a != last), last) if has_order else None
        )

    def _group(self, views: Sequence[View]) -> int:
        return formula.attention_shape(views[0].shape, views[1].shape, views[2].shape)[1]

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        if axis > dst.ndim - 3 or (axis == dst.ndim - 3 and self._group(views) > 1):
            return None
        return [view.aligned_axis(axis, dst) for view in views]

    def with_padding(
        self, axis: int, dst: View, views: Sequence[View]
    ) -> tuple[Operation, list[int | None]] | None:
        """A sequence that attends to itself may grow, if the new keys are hidden."""
        if axis != dst.ndim - 2 or len(views) > 3 or views[1].shape[-2] != dst.shape[-2]:
            return super().with_padding(axis, dst, views)
        op = self if self.causal else _attention(True, False, self.scale)
        return op, [view.ndim - 2 for view in views]

    def cost(self, dst: View, views: Sequence[View]) -> Cost:
        group = self._group(views)
        heads = math.prod(dst.shape[:-2]) // group
        return lowering.attention_cost(heads, group * dst.shape[-2], views[1], views[2])

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        q, k, v, *masks = views
        scale = formula.default_scale(q.shape[-1]) if self.scale is None else self.scale
        mask = masks[0] if masks else None
        lowering.attention(b, dst, (q, k, v), mask, self._group(views), self.causal, scale)

    def formula(self, *arrays: Array) -> Array:
        q, k, v = map(as_floats, arrays[:3])
        mask = arrays[3] if len(arrays) > 3 else None
        return formula.attention(q, k, v, mask, self.causal, self.scale)


@lru_cache(64)
def _attention(masked: bool, causal: bool, scale: float | None) -> Attention:
    if scale is not None and abs(scale) > float(np.finfo(np.float32).max):
        raise InvalidArgumentsError(f"attention: scale must be finite in float32, not {scale}")
    return Attention("attention", ("q", "k", "v", "mask")[: 3 + masked], causal, scale)


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    *,
    out: Output | None = None,
) -> Array:
    """softmax(scale * q @ k.mT + mask) @ v, without ever holding all the scores.

    `q`, `k` and `v` are (..., heads, length, width). `k` and `v` may have fewer heads, each of
    which serves a run of neighbouring heads of `q`. `mask` broadcasts to (..., heads, queries,
    keys): booleans say which keys a query sees, and floats are added to the scores. With `causal`,
    a query sees no later key, and the last query sees the last key. `scale` defaults to
    1 / sqrt(width).

    The result, in `out` if given, has the width of `v` and the memory order of `q`. A query that
    sees no key gives zeros.
    """
    scale = None if scale is None else as_float(scale, "attention: scale")
    op = _attention(mask is not None, bool(causal), scale)
    return apply(op, (q, k, v) if mask is None else (q, k, v, mask), out)
