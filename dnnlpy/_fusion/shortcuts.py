"""Records the commonest spellings on float32 arrays in the fewest steps.

A fused body pays for recording at every call. Each shortcut records what the table of spellings
would, and gives None for anything unusual, such as a result that NumPy makes a scalar.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy import ndarray

from .._core.dtypes import F32
from .._ops.elementwise import OPERATIONS, POWERS
from .._ops.matmul import PLAIN_PRODUCT, Packed
from .._ops.operation import Operation
from .._ops.reduction import reduction_operation
from .graph import Constant
from .spellings import UFUNCS
from .trace import Trace

_known_constant = lru_cache(256)(Constant)
_ZERO = Constant(0)


def _operand(x: Any) -> Any:
    """What to record for a number or a float32 ndarray beside a float32 value, or else None."""
    kind = type(x)
    if kind is ndarray:
        return x if x.dtype is F32 else None
    if (kind is float or kind is int) and -1e38 < x < 1e38:
        # 0.0 and -0.0 are one key to a cache, and divide differently.
        return _known_constant(x) if x else _ZERO if kind is int else Constant(x)
    return None


def _unary(op: Operation, trace: Trace, x: Any) -> Any:
    state = x.state
    return trace.record(op, x) if state.dtype is F32 and state.shape else None


def _binary(op: Operation, trace: Trace, a: Any, b: Any) -> Any:
    lazy = trace.value_type
    if type(a) is lazy:
        state = a.state
        if type(b) is not lazy:
            b = _operand(b)
        elif b.state.dtype is not F32:
            return None
    else:
        state, a = b.state, _operand(a)
    if a is None or b is None or state.dtype is not F32 or not state.shape:
        return None
    return trace.record(op, a, b)


def _divide(trace: Trace, a: Any, b: Any) -> Any:
    if (type(a) is int or type(a) is float) and a == 1:
        return _unary(OPERATIONS["reciprocal"], trace, b)
    return _binary(OPERATIONS["divide"], trace, a, b)


def _power(trace: Trace, a: Any, b: Any) -> Any:
    op = POWERS.get(b) if type(b) is int or type(b) is float else None
    return _unary(op, trace, a) if op and len(op.operands) == 1 else None


def _matmul(trace: Trace, a: Any, b: Any) -> Any:
    if type(b) is Packed:
        return trace.record(b._product, a, b._array)
    kinds = trace.value_type, ndarray
    if type(a) not in kinds or type(b) not in kinds or len(a.shape) + len(b.shape) < 3:
        return None
    return trace.record(PLAIN_PRODUCT, a, b) if a.dtype is F32 and b.dtype is F32 else None


def reduction_of(name: str, state: Any, args: Any, options: Any) -> Operation | None:
    """The operation for a method such as `sum`, with these arguments, if it leaves an axis."""
    axis = args[0] if args else options.get("axis")
    keepdims = options.get("keepdims", False)
    shape = state.shape
    is_usual = (
        type(axis) is int
        and type(keepdims) is bool
        and len(args) + len(options) == 1 + ("keepdims" in options)
        and state.dtype is F32
        and -len(shape) <= axis < len(shape) > 1
        and 0 not in shape
    )
    return reduction_operation(name, axis, keepdims, 0) if is_usual else None


SHORTCUTS: dict[Any, Callable[..., Any]] = {
    **{
        ufunc: partial(_unary if ufunc.nin == 1 else _binary, OPERATIONS[name])
        for name, ufunc in zip(UFUNCS, map(vars(np).__getitem__, UFUNCS))
    },
    np.divide: _divide,
    np.power: _power,
    np.matmul: _matmul,
}
