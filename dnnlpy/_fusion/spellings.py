"""The table of NumPy's functions that become kernels or views. Methods and operators use it too.

Each entry takes NumPy's arguments, as far as it knows them, and gives NumPy's result. It returns
NotImplemented for a call that it must leave to NumPy.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from .._core.dtypes import BOOL, F32, float_result
from .._ops import elementwise, reduction
from .._ops.dispatch import warn
from .._ops.joining import concatenate
from .._ops.matmul import Packed, matmul
from .._ops.selection import where
from .einsum import contraction
from .recorded import Recorded
from .trace import ARRAY_TYPES

Spelling = Callable[..., Any]
_WIDE_FLOATS = tuple(map(np.dtype, "dgFDG"))


@lru_cache(1024)
def agrees(function: Spelling, *kinds: Any) -> bool:
    """Whether dnnlpy's function gives the dtype that NumPy's would, on dtypes or scalar types."""
    ours = float_result(*(kind for kind in kinds if isinstance(kind, np.dtype)))
    if ours is None or not all(kind in (int, float) for kind in kinds if isinstance(kind, type)):
        return False
    samples = [np.ones(1, kind) if isinstance(kind, np.dtype) else kind(1) for kind in kinds]
    try:
        return function(*samples).dtype in (ours, BOOL)
    except (TypeError, ValueError):
        return False


def _is_array(value: Any) -> bool:
    return type(value) in ARRAY_TYPES or isinstance(value, Recorded)


def _kind(value: Any) -> Any:
    return value.dtype if _is_array(value) or isinstance(value, np.generic) else type(value)


def _is_float32(value: Any) -> bool:
    return _is_array(value) and value.dtype == F32


def _in_float32(*values: Any) -> bool:
    return all(map(_is_float32, values))


def _same_as(theirs: Spelling, ours: Spelling) -> Spelling:
    return lambda *xs: ours(*xs) if agrees(theirs, *map(_kind, xs)) else NotImplemented


def _matmul(a: Any, b: Any) -> Any:
    kinds = _kind(a), _kind(b)
    if wide := [kind for kind in kinds if isinstance(kind, np.dtype) and kind in _WIDE_FLOATS]:
        warn(
            f"matmul: an operand is {wide[0]}, for which oneDNN has no kernel, so NumPy computes "
            "this. For oneDNN's speed, use float32"
        )
    return matmul(a, b) if type(b) is Packed or agrees(np.matmul, *kinds) else NotImplemented


def _dot(a: Any, b: Any) -> Any:
    is_product = (
        _is_array(a) and a.ndim and (type(b) is Packed or (_is_array(b) and 0 < b.ndim < 3))
    )
    return _matmul(a, b) if is_product else NotImplemented


def _clip(x: Any, low: Any, high: Any) -> Any:
    return _same_as(np.clip, elementwise.clip)(x, low, high)


def _divide(a: Any, b: Any) -> Any:
    if type(a) in (int, float) and a == 1 and _is_float32(b):
        return elementwise.reciprocal(b)  # which can be a post-op
    return _same_as(np.divide, elementwise.divide)(a, b)


def _round(x: Any, decimals: int = 0) -> Any:
    return NotImplemented if decimals else _same_as(np.round, elementwise.round)(x)


def _reduce(
    ours: Spelling, x: Any, axis: Any = None, *, keepdims: bool = False, **more: Any
) -> Any:
    known = {"ddof"} if ours in (reduction.var, reduction.std) else set()
    if not _is_float32(x) or more.keys() - known or not x.size or type(axis) in (list, bool):
        return NotImplemented
    return ours(x, axis, keepdims, **more)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_euclidean = ord is None or (ord == 2 and (type(axis) is int or x.ndim == 1))
    if not _is_float32(x) or not is_euclidean or type(axis) in (tuple, list):
        return NotImplemented
    return reduction.norm(x, axis, keepdims)


def _where(condition: Any, a: Any, b: Any) -> Any:
    if not (
        _is_array(condition) and condition.dtype == BOOL and agrees(np.add, _kind(a), _kind(b))
    ):
        return NotImplemented
    has_axes = any(map(np.ndim, (condition, a, b)))  # else NumPy gives a 0-d array, not a scalar
    return where(condition, a, b) if has_axes else NotImplemented


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Any:
    return concatenate(arrays, axis) if _in_float32(*arrays) else NotImplemented


def _stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    if not _in_float32(*arrays) or len({x.shape for x in arrays}) > 1:
        return NotImplemented
    return concatenate([np.expand_dims(x, axis) for x in arrays], axis)


def _hstack(arrays: Sequence[Any]) -> Any:
    return _concatenate(arrays, int(np.ndim(arrays[0]) > 1))


def _vstack(arrays: Sequence[Any]) -> Any:
    return _concatenate([np.atleast_2d(x) for x in arrays])


def _recorded(*arrays: Any) -> list[Any]:
    """Lazy values for all, so that a copy or a sum of a captured array is made at each call."""
    trace = next(x.trace for x in arrays if isinstance(x, Recorded))
    return [*map(trace.wrap, arrays)]


def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    suits = type(subscripts) is str and len(operands) <= 2 and _in_float32(*operands)
    function = contraction(subscripts, *[x.shape for x in operands]) if suits else None
    if function is None or not all(x.shape for x in operands):
        return NotImplemented
    result = function(*_recorded(*operands))
    return result if result.shape else result.copy()  # a scalar is no view


def _outer(a: Any, b: Any) -> Any:
    if not _in_float32(a, b):
        return NotImplemented
    a, b = _recorded(a, b)
    return a.reshape(-1, 1) * b.reshape(-1)


def _ravel(x: Any) -> Any:
    return (x if x.is_dense else x.copy()).reshape(-1)


def _view(function: Spelling, x: Any, *args: Any, **options: Any) -> Any:
    """NumPy's own function finds the view, from the layout alone."""
    return x.view_by(function, *args, **options) if isinstance(x, Recorded) else NotImplemented


def _each(function: Spelling, *arrays: Any) -> Any:
    """For a function that gives a view of each of its arguments."""
    return _view(function, *arrays) if len(arrays) == 1 else tuple(map(function, arrays))


def _by_dtypes(function: Spelling, *xs: Any) -> Any:
    return function(*[np.empty(0, x.dtype) if isinstance(x, Recorded) else x for x in xs])


UFUNCS = (
    *("abs", "exp", "log", "negative", "reciprocal", "sqrt", "square", "tanh"),
    *("add", "subtract", "multiply", "maximum", "minimum", "power"),
    *("greater", "greater_equal", "less", "less_equal", "equal", "not_equal"),
)
REDUCTIONS = ("sum", "mean", "max", "min", "var", "std")
_VIEWS = (
    *(np.transpose, np.permute_dims, np.matrix_transpose, np.swapaxes, np.moveaxis, np.squeeze),
    *(np.expand_dims, np.flip, np.fliplr, np.flipud),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.unstack, np.broadcast_to),
)
SPELLINGS: dict[Any, Spelling] = {
    **{getattr(np, n): _same_as(getattr(np, n), getattr(elementwise, n)) for n in UFUNCS},
    **{getattr(np, n): partial(_reduce, getattr(reduction, n)) for n in REDUCTIONS},
    **{function: partial(_view, function) for function in _VIEWS},
    **{f: partial(_each, f) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)},
    **{f: partial(_by_dtypes, f) for f in (np.result_type, np.iscomplexobj, np.isrealobj)},
    np.amax: partial(_reduce, reduction.max),
    np.amin: partial(_reduce, reduction.min),
    np.clip: _clip,
    np.divide: _divide,
    np.rint: _round,
    np.round: _round,
    np.around: _round,
    np.matmul: _matmul,
    np.dot: _dot,
    np.outer: _outer,
    np.einsum: _einsum,
    np.linalg.norm: _norm,
    np.where: _where,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.hstack: _hstack,
    np.vstack: _vstack,
    np.ravel: _ravel,
    np.reshape: lambda x, shape: x.reshape(shape),
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x, axis=None: np.size(np.broadcast_to(0, x.shape), axis),
}
# The methods that are the function of the same name, on the array.
METHODS = (*REDUCTIONS, "clip", "round", "dot", "ravel", "squeeze", "swapaxes")
