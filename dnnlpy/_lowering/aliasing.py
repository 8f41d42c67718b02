"""Outputs that share memory with inputs."""

from collections.abc import Callable, Sequence

import numpy as np

from .._ffi.programs import address_of
from .._plan.builder import Builder
from .._plan.views import View
from ..arrays import Array
from ..errors import InvalidArgumentsError
from .copying import copy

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


def lower_safely(
    b: Builder,
    lower: Lower,
    dst: View,
    inputs: Sequence[View],
    relations: Sequence[int],
    first_reusable: int,
) -> None:
    """Write to dst directly if that is safe, else through a temporary.

    The inputs from index `first_reusable` on are read element by element, so they may be dst.
    """
    if not any(relations):
        lower(b, dst, inputs)
        return
    if OVERLAPS not in relations and not any(relations[:first_reusable]) and not b.careful:
        direct = [
            view._replace(slot=dst.slot) if same else view for view, same in zip(inputs, relations)
        ]
        trial = Builder(b.threads, careful=False)
        lower(trial, dst, direct)
        # A plan that may stop half way must leave the inputs whole for the careful one.
        if not trial.finish().is_watched:
            lower(b, dst, direct)
            return
    staged = b.temp(dst.shape, dst.dtype, None if dst.blocked else dst.order)
    lower(b, staged, inputs)
    copy(b, dst, staged)
