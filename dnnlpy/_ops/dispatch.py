"""From an operation and its operands to a result, through the cache."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
from numpy import ndarray

from .._core.arrays import Array, as_array, as_output
from .._core.dtypes import F32, FLOATS, native
from .._core.errors import FallbackWarning, InvalidArgumentsError, InvalidTypeError
from .._ffi.programs import run_three
from .._lowering.aliasing import (
    OVERLAPS,
    check_writable,
    in_place,
    relation,
    staged,
    staged_in_tiles,
)
from .._lowering.copy.casting import cast
from .._plan.buffers import allocator
from .._plan.builder import Builder
from .._plan.cache import ENTRIES, remember
from .._plan.machine import TILE
from .._plan.reports import LISTENERS
from .._plan.routines import Routine
from .._plan.views import View
from .operation import Operation, Result

_LIBRARIES = tuple(os.path.dirname(p) + os.sep for p in (os.path.dirname(__file__), np.__file__))
_cached = ENTRIES.get


class Deferred:
    """A value that a higher layer computes later. It is handed each operation that uses it."""

    __slots__ = ()
    shape: tuple[int, ...]
    dtype: Any

    def record(self, op: Operation, operands: Sequence[Any], out: Any) -> Any:
        raise NotImplementedError

    def view_by(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """The result of a function that gives views of its first argument, and never reads it."""
        raise NotImplementedError


class Call(Routine):
    """An operation on operands of given layouts. Slot 1 is the output, and the inputs follow."""

    def __init__(
        self, op: Operation, views: list[View], out: View | None, relations: Sequence[int]
    ) -> None:
        result = op.checked_result(views)
        dst = result.view(1) if out is None else _checked_out(op, out, result)
        self.new_result = allocator(dst)
        self.warning, self.dtype = result.fallback, dst.dtype
        super().__init__(partial(_lower_safely, op, result, dst, views, relations))


def _lower_safely(
    op: Operation,
    result: Result,
    out: View,
    given: list[View],
    relations: Sequence[int],
    b: Builder,
) -> None:
    """Write to the output directly, unless that would spoil an input that is still needed."""
    lower = (
        partial(_lower, op, result) if out.dtype != result.dtype or result.fallback else op.lower
    )
    dst, views = op.interpret(out, given)
    shared = [index for index, related in enumerate(relations) if related]
    if not shared:
        lower(b, dst, views)
        return
    if OVERLAPS in relations or not all(views[index].is_laid_out_as(dst) for index in shared):
        staged(lower, b, dst, *views)
        return
    aliased = [dst if index in shared else view for index, view in enumerate(views)]
    if shared[0] >= op.first_reusable and in_place(b, lower, dst, aliased):
        return
    cuts = {axis: axes for axis in range(out.ndim) if (axes := op.follows(axis, out, given))}
    cuts = {axis: axes for axis, axes in cuts.items() if all(axes[i] == axis for i in shared)}
    cost = op.cost(out, given)
    if cuts and dst.size > 2 * TILE and not cost.weight_bytes:
        staged_in_tiles(b, lower, dst, views, cuts, cost)
    else:
        staged(lower, b, dst, *views)


def _lower(op: Operation, result: Result, b: Builder, dst: View, views: Sequence[View]) -> None:
    """Lower a call that NumPy computes, or whose `out` has another dtype than its result."""
    # A narrow dtype that was asked for must round the values, even on their way to a wider out.
    stores_any_float = result.dtype == F32 or (result.dtype in FLOATS and op.dtype is None)
    if dst.dtype != result.dtype and not (dst.dtype in FLOATS and stores_any_float):
        is_swapped = native(dst.dtype) in FLOATS and stores_any_float
        exact = b.temp(dst.shape, native(dst.dtype) if is_swapped else result.dtype)
        _lower(op, result, b, exact, views)
        b.numpy(cast, [dst, exact], "cast", "out has another dtype than the result")
    elif result.fallback:
        op.by_numpy(b, dst, views, "oneDNN has no exact kernel for this dtype")
    else:
        op.lower(b, dst, views)


def _checked_out(op: Operation, out: View, result: Result) -> View:
    if out.shape != result.shape:
        raise InvalidArgumentsError(
            f"{op.name}: out has shape {out.shape}, and the result has {result.shape}"
        )
    floats = all(native(d) in FLOATS or d.kind == "f" for d in (out.dtype, result.dtype))
    if not floats and not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise InvalidTypeError(f"{op.name}: out is {out.dtype}, and the result is {result.dtype}")
    check_writable(out, f"{op.name}: out")
    return out


def users_frame() -> tuple[FrameType, int]:
    """The nearest caller outside this package and NumPy, and how many frames up it is."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    return frame, level


def users_line() -> str:
    frame = users_frame()[0]
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


def warn(message: str) -> None:
    """Give a FallbackWarning at the user's line."""
    warnings.warn(message, FallbackWarning, stacklevel=users_frame()[1])


def as_operand(value: Any, name: str, numbers: bool = True) -> Any:
    """An ndarray, or a deferred value as it is."""
    if type(value) is ndarray or isinstance(value, Deferred):
        return value
    return as_array(value, name, numbers=numbers)


def apply(op: Operation, operands: Sequence[Any], out: Any = None) -> Array:
    """The general way from an operation to its result."""
    signature: list[Any] = [op]
    for x in operands:
        if type(x) is not ndarray:
            if isinstance(x, Deferred):
                return x.record(op, operands, out)
            return _apply_to_foreign(op, operands, out)
        signature += (x.shape, x.strides, x.dtype, x.flags.aligned)
    target, relations = None, []
    if out is not None:
        if isinstance(out, Deferred):
            return out.record(op, operands, out)
        target = as_output(out, f"{op.name}: out")
        relations = [relation(target, x) for x in operands]
        signature += (target.shape, target.strides, target.dtype, target.flags.aligned, *relations)
    key = tuple(signature)
    call = _cached(key)
    if call is None:
        views = [View.of(x, slot) for slot, x in enumerate(operands, 2)]
        call = Call(op, views, None if target is None else View.of(target, 1), relations)
        remember(key, call)
    else:
        call.hits += 1
    if call.warning:
        warn(call.warning)
        if target is None and not LISTENERS:  # NumPy's own result needs no copy
            return op.attempt(op.formula, *operands).astype(call.dtype, copy=False)
    result = call.new_result() if target is None else target
    call.run((result, *operands))
    return result if out is None else out


def _apply_to_foreign(op: Operation, operands: Sequence[Any], out: Any) -> Array:
    arrays = [
        as_operand(x, f"{op.name}: {name}", op.takes_numbers)
        for name, x in zip(op.operands, operands)
    ]
    return apply(op, arrays, out)


def apply_unary(op: Operation, x: Any, out: Any) -> Array:
    """`apply` to one operand. Cached calls take the fewest steps that Python allows."""
    if type(x) is ndarray and out is None:
        call = _cached((op, x.shape, x.strides, x.dtype, x.flags.aligned))
        if call is not None and not call.warning:
            call.hits += 1
            result = call.new_result()
            if not call.stack_program or LISTENERS:
                call.run((result, x))
            elif status := run_three(call.stack_program, id(result), id(x), id(x)):
                call.resume(status, (result, x))
            return result
    elif isinstance(x, Deferred):
        return x.record(op, (x,), out)
    return apply(op, (x,), out)


def apply_binary(op: Operation, a: Array, b: Array) -> Array:
    """As `apply_unary`, for two exact ndarrays and no `out`."""
    call = _cached(
        (
            op,
            a.shape,
            a.strides,
            a.dtype,
            a.flags.aligned,
            b.shape,
            b.strides,
            b.dtype,
            b.flags.aligned,
        )
    )
    if call is None or call.warning:
        return apply(op, (a, b))
    call.hits += 1
    result = call.new_result()
    if not call.stack_program or LISTENERS:
        call.run((result, a, b))
    elif status := run_three(call.stack_program, id(result), id(a), id(b)):
        call.resume(status, (result, a, b))
    return result
