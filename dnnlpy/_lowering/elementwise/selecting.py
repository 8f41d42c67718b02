"""Choosing between two arrays by a condition.

With a ceiling of +inf where the condition holds and -inf elsewhere, the choice is
max(min(chosen, ceiling), min(other, -ceiling)). That rounds nothing, and a NaN stops the plan.
"""

import math
from functools import partial

import numpy as np

from ..._core.algorithms import Link
from ..._core.arrays import Array
from ..._core.dtypes import BF16, BOOL, BYTES, F32, FLOATS, INTEGERS, S8, U8
from ..._ffi.features import optional_features
from ..._ffi.floats import DENORMAL
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.loops import tiled
from ..._plan.machine import TILE, Cost, optional
from ..._plan.sharing import chunk_for
from ..._plan.views import View, simplify
from ..chains import Chain, flops_of, operands_of, rebind
from .flags import stop_on
from .lowering import elementwise

_MIN, _MAX = Link("min"), Link("max")


def select(b: Builder, dst: View, condition: View, chosen: View, other: View, after: Chain) -> None:
    """dst = after(chosen where the condition is not zero, else other)."""
    if dst.size == 0:
        return
    condition = condition._replace(dtype=U8) if condition.dtype == BOOL else condition
    fits_float32 = all(view.dtype in FLOATS + BYTES for view in (chosen, other))
    if b.careful or not fits_float32 or condition.dtype not in FLOATS + INTEGERS:
        dtype = chosen.dtype if chosen.dtype == other.dtype else F32
        result = dst if dst.dtype == dtype and not after else b.temp(dst.shape, dtype, dst.order)
        why = "kernels mishandle NaN" if b.careful else "oneDNN has no exact kernel"
        b.numpy(_where, [result, condition, chosen, other], "where", why)
        if result is not dst:
            elementwise(b, dst, result, after)
        return
    views = simplify([dst, condition, chosen, other, *operands_of(after)])
    dst, condition, chosen, other = views[:4]
    # Limits that serve many elements each are made once. The others are made a tile at a time.
    shared = min(math.prod(_joint_shape(condition, view)) for view in (chosen, other))
    is_small = shared <= min(dst.size // 4, machine.LARGEST_EXPANSION) and dst.dtype != BF16
    lanes = b.lanes_for(Cost(dst.size * (4 * machine.SIMPLE + flops_of(k for k, _ in after))))
    chunk = dst.shape if is_small else chunk_for(dst.shape, TILE // 2, lanes)
    tiled(b, dst.shape, chunk, views, partial(_tile, after), lanes)


def _where(dst: Array, condition: Array, chosen: Array, other: Array) -> None:
    if chosen.dtype != other.dtype:
        chosen, other = chosen.astype(dst.dtype, copy=False), other.astype(dst.dtype, copy=False)
    dst[...] = np.where(condition, chosen, other)


def _joint_shape(*views: View) -> tuple[int, ...]:
    return tuple(map(max, zip(*(view.unbroadcast().shape for view in views))))


def signed_infinity(sign: float = 1) -> Chain:
    """The chain that turns 0 into -inf and 1 or more into +inf, times the sign."""
    return [(Link("linear", 1, -0.5), None), (Link("linear", sign * math.inf), None)]


def _tile(
    after: Chain, b: Builder, dst: View, condition: View, chosen: View, other: View, *rest: View
) -> None:
    after = rebind(after, rest)
    if not after and _by_select(b, dst, condition, chosen, other):
        return
    sign = 1
    if chosen.unbroadcast().size < other.unbroadcast().size:
        chosen, other, sign = other, chosen, -1
    truth: Chain = [] if condition.dtype == U8 else [(Link("ne"), b.constant(0))]
    ceiling, floor = b.temp(_joint_shape(condition)), b.temp(_joint_shape(condition, other))
    elementwise(b, ceiling, condition.unbroadcast(), [*truth, *signed_infinity(sign)])
    elementwise(b, floor, ceiling, [(Link("linear", -1), None), (_MIN, other.unbroadcast())])
    flushes = dst.dtype == BF16 and not after
    result = b.temp(dst.shape) if flushes else dst
    elementwise(b, result, chosen, [(_MIN, ceiling), (_MAX, floor), *after])
    if flushes:  # the conversion would turn a denormal into 0
        stop_on(b, DENORMAL, result, factor=0.5)
        elementwise(b, dst, result, ())


@optional
def _by_select(b: Builder, dst: View, condition: View, chosen: View, other: View) -> bool:
    """Use the select kernel of a newer oneDNN, which takes whole operands only."""
    floats = {"src0": chosen, "src1": other, "dst": dst}
    views = {**floats, "condition": condition._replace(dtype=S8)}
    suits = condition.dtype in BYTES and all(view.dtype == F32 for view in floats.values())
    if not (suits and all(v.is_dense for v in views.values()) and "select" in optional_features()):
        return False
    return b.try_kernel("binary", {n: v.regroup((dst.size,)) for n, v in views.items()}, "select")
