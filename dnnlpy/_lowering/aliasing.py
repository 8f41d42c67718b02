"""Outputs that share memory with inputs."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from .._core.arrays import Array
from .._core.errors import InvalidArgumentsError
from .._ffi.programs import address_of
from .._plan import machine
from .._plan.builder import Builder
from .._plan.loops import Axes, tiled
from .._plan.machine import Cost
from .._plan.routines import make_plan
from .._plan.sharing import chunk_for
from .._plan.views import View
from .copy.copying import copy

APART, SAME, OVERLAPS = range(3)

Lower = Callable[[Builder, View, Sequence[View]], None]


def check_writable(view: View, name: str) -> None:
    if not view.blocked and view.size > view.unbroadcast().size:
        raise InvalidArgumentsError(f"{name} has a zero stride, so its elements overlap")


def relation(out: Array, operand: Array) -> int:
    if operand is out:
        return SAME
    if not np.may_share_memory(out, operand):
        return APART
    same = View.of(out, 0) == View.of(operand, 0) and address_of(out) == address_of(operand)
    return SAME if same else OVERLAPS


def in_place(b: Builder, lower: Lower, dst: View, inputs: Sequence[View]) -> bool:
    """Write over the inputs that are dst, unless the plan may stop half way. Then return False.

    The careful plan would need those inputs whole.
    """
    trial = make_plan(lambda b: lower(b, dst, inputs), b.threads, b.careful, recovers=False)
    if b.careful or trial.is_watched:
        return False
    lower(b, dst, inputs)
    return True


def staged(lower: Lower, b: Builder, dst: View, *inputs: View) -> None:
    """Write to a temporary, and then copy that to dst."""
    temporary = b.temp(dst.shape, dst.dtype, None if dst.blocked else dst.order)
    lower(b, temporary, inputs)
    copy(b, dst, temporary)


def staged_in_tiles(
    b: Builder,
    lower: Lower,
    dst: View,
    inputs: Sequence[View],
    cuts: Mapping[int, Axes],
    cost: Cost,
) -> None:
    """As `staged`, a tile at a time, so that the temporary stays in cache.

    `cuts` has, for each axis of dst that tiles may divide, the matching axis of each input.
    """
    order, lanes = [axis for axis in dst.order if axis in cuts], b.lanes_for(cost)
    grid = tuple(dst.shape[axis] for axis in order)
    chunk = chunk_for(grid, machine.TILE * math.prod(grid) // dst.size, lanes)
    axes = []
    for index, view in enumerate((dst, *inputs)):
        followed = {(axis, *cuts[axis])[index]: place for place, axis in enumerate(order)}
        axes.append([followed.get(axis) for axis in range(view.ndim)])
    tiled(b, grid, chunk, [dst, *inputs], partial(staged, lower), lanes, axes, redoable=True)
