"""Choosing between two arrays by a condition."""

import numpy as np

from ..._core.arrays import Array
from ..._core.dtypes import F32
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import Cost
from ..._plan.views import View
from ..chains import Chain
from ..copy.copying import dense_copy
from .lowering import elementwise


def select(b: Builder, dst: View, condition: View, chosen: View, other: View, after: Chain) -> None:
    """dst = after(chosen where the condition is not zero, else other)."""
    sources = {"src0": chosen, "src1": other, "condition": condition}
    dense = {
        name: dense_copy(b, view.broadcast_to(dst.shape), view.dtype).regroup((dst.size,))
        for name, view in sources.items()
    }
    result = b.temp((dst.size,), chosen.dtype if chosen.dtype == other.dtype else F32)
    threads = b.team_for(Cost(dst.size * 2 * machine.SIMPLE))
    is_exact = result.dtype == F32 and dst.size  # integers would pass through float32
    if not (
        is_exact and b.try_kernel("binary", {**dense, "dst": result}, "select", threads=threads)
    ):
        b.numpy(_where, [result, *dense.values()], "select", "oneDNN has no exact, fast kernel")
    elementwise(b, dst, result.regroup(dst.shape), after)


def _where(dst: Array, chosen: Array, other: Array, condition: Array) -> None:
    dst[...] = other
    np.copyto(dst, chosen, casting="unsafe", where=condition != 0)
