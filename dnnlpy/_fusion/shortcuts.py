"""Records the commonest spellings on float32 arrays in the fewest steps.

A fused body pays for recording at every call. Each shortcut records what the table of spellings
would, and passes anything unusual on to a `general` function of the same arguments.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray

from .._core.dtypes import F32
from .._core.errors import InvalidArgumentsError
from .._ops.elementwise import OPERATIONS, POWERS
from .._ops.matmul import PLAIN_PRODUCT, Packed
from .._ops.operation import Operation
from .._ops.reduction import reduction_operation
from .._plan.cache import memoized
from .graph import Constant, Layout, Signature, signature
from .spellings import UFUNCS
from .trace import Function

_OPERATIONS: dict[Any, Operation] = {
    **{getattr(np, name): OPERATIONS[name] for name in (*UFUNCS, "divide")},
    np.matmul: PLAIN_PRODUCT,
}
_RECIPROCAL = OPERATIONS["reciprocal"]  # which, unlike 1 / x, can be a post-op
_POWERS = {exponent: op for exponent, op in POWERS.items() if len(op.operands) == 1}


@lru_cache(256, typed=True)
def _constant(number: float) -> Constant | None:
    """None for one out of range, and for 0.0, which a cache would take for -0.0."""
    return Constant(number) if abs(number) < 1e38 and (number or type(number) is int) else None


@memoized
def _usual(op: Operation, *inputs: Layout) -> Signature | None:
    """None unless the operands are float32 and not empty, fit together, and give no scalar."""
    if not all(place.dtype == F32 and place.view.size for place in inputs):
        return None
    try:
        call = signature(op, *inputs)
    except InvalidArgumentsError:
        return None
    return call if call and call.output.shape else None


def unary(ufunc: Any, general: Function) -> Function:
    op = _OPERATIONS[ufunc]

    def method(x: Any) -> Any:
        result = x.trace.record(_usual, op, x) if x.state.dtype is F32 else None
        return general(x) if result is None else result

    return method


def binary(ufunc: Any, general: Function) -> Function:
    """For a lazy value as the first operand."""
    op, is_power, is_product = _OPERATIONS[ufunc], ufunc is np.power, ufunc is np.matmul

    def method(x: Any, other: Any) -> Any:
        kind, result = type(other), None
        if kind is Packed and is_product:
            return x.record(other._product, (x, other._array), None)
        if x.state.dtype is not F32:
            pass
        elif kind is type(x) or (kind is ndarray and other.dtype is F32):
            result = x.trace.record(_usual, op, x, other)
        elif kind is float or kind is int:
            if is_power and other in _POWERS:
                result = x.trace.record(_usual, _POWERS[other], x)
            elif not is_power and (number := _constant(other)):
                result = x.trace.record(_usual, op, x, number)
        return general(x, other) if result is None else result

    return method


def reflected(ufunc: Any, general: Function) -> Function:
    """For a lazy value as the second operand. It still comes first, as `self`."""
    op, is_quotient = _OPERATIONS[ufunc], ufunc is np.divide

    def method(x: Any, other: Any) -> Any:
        kind, result = type(other), None
        if x.state.dtype is not F32:
            pass
        elif kind is ndarray and other.dtype is F32:
            result = x.trace.record(_usual, op, other, x)
        elif kind is float or kind is int:
            if is_quotient and other == 1:
                result = x.trace.record(_usual, _RECIPROCAL, x)
            elif number := _constant(other):
                result = x.trace.record(_usual, op, number, x)
        return general(x, other) if result is None else result

    return method


def reduction(name: str, general: Function) -> Function:
    """For a method such as `sum`, along one axis."""

    def method(x: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
        keepdims = options.get("keepdims", False)
        is_plain = not args and len(options) == ("keepdims" in options) and type(keepdims) is bool
        if is_plain and type(axis) is int and x.state.dtype is F32:
            result = x.trace.record(_usual, reduction_operation(name, axis, keepdims, 0), x)
            if result is not None:
                return result
        return general(x, axis, *args, **options)

    return method


def _or_none(make: Callable[[Any, Function], Function], operands: int) -> dict[Any, Function]:
    return {u: make(u, lambda *_: None) for u in _OPERATIONS if u.nin == operands}


# By ufunc, for a lazy first operand and else for a lazy second one.
FOR_FIRST, FOR_SECOND = _or_none(unary, 1) | _or_none(binary, 2), _or_none(reflected, 2)
