"""Copies from or to the slices of an array that integer indices pick."""

import numpy as np

from ..._ffi.programs import Axis, Loop, Pick
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import optional
from ..._plan.routines import make_plan
from ..._plan.steps import LoopStep
from ..._plan.views import View
from .copying import copy


@optional
def copy_by_index(
    b: Builder,
    table: View,
    axis: int,
    indices: View,
    rows: View,
    stores: bool,
    in_a_tile: bool = False,
) -> bool:
    """rows = table[..., indices, ...]; or if it `stores`, the reverse. False if NumPy is better.

    This spares a plan the way back to Python. An index out of range stops it before any write.
    That always pays `in_a_tile`, where a NumPy step would take all tiles off their threads.
    """
    suits = indices.dtype == np.int64 and indices.aligned and indices.ndim == 1 and not b.careful
    if not suits or not rows.size or not table.size or table.dtype != rows.dtype:
        return False
    if not (in_a_tile or machine.indexing_pays(indices.size, rows.size * rows.dtype.itemsize)):
        return False
    parts = [view.narrow(axis, 0, 1).at(slot, 0) for slot, view in enumerate((table, rows), 1)]
    dst, src = parts if stores else parts[::-1]
    body = make_plan(lambda b: copy(b, dst, src), 1, careful=False, recovers=False)
    if body.is_native:
        walk = [Axis(indices.size, 0, [0, 0, rows.strides[axis], indices.strides[0]])]
        pick = Pick(3, 1, table.shape[axis], table.strides[axis])
        loop = Loop(walk, body.arena_bytes, 1, False, pick)
        b.add(LoopStep([body], loop, (b.borrow(body.arena_bytes), table, rows, indices)))
    return body.is_native
