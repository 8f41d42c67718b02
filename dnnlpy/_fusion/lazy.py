"""The ndarray interface of the values inside a fused function."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy import ndarray

from .._core.arrays import Array
from .._core.dtypes import BOOL, F32, FLOATS, float_result
from .._ops import elementwise
from .._ops.dispatch import warn
from .._ops.matmul import PLAIN_PRODUCT, Packed, matmul
from .._ops.movement import COPY, astype
from .graph import Layout, viewed
from .trace import ARRAY_TYPES, Recorded, unwrap

_SAME_NAME = (
    *("abs", "exp", "log", "negative", "reciprocal", "sqrt", "square", "tanh"),
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "power"),
    *("greater", "greater_equal", "less", "less_equal", "equal", "not_equal"),
)
_UFUNCS: dict[Any, Callable[..., Any]] = {
    np.matmul: matmul,
    np.clip: elementwise.clip,
    np.rint: elementwise.round,
    **{getattr(np, name): getattr(elementwise, name) for name in _SAME_NAME},
}
_WIDE_FLOATS = tuple(map(np.dtype, "dgFDG"))
_VIEW_FUNCTIONS = {np.reshape: 2, np.transpose: 2, np.squeeze: 2, np.swapaxes: 3}  # most arguments


@lru_cache(1024)
def _agrees(ufunc: Callable[..., Any], *kinds: Any) -> bool:
    """Whether dnnlpy's function gives the dtype that NumPy's would, on dtypes or scalar types."""
    ours = float_result(*(kind for kind in kinds if isinstance(kind, np.dtype)))
    if ours is None or not all(kind in (int, float) for kind in kinds if isinstance(kind, type)):
        return False
    samples = [np.ones(1, kind) if isinstance(kind, np.dtype) else kind(1) for kind in kinds]
    try:
        return ufunc(*samples).dtype in (ours, BOOL)
    except (TypeError, ValueError):
        return False


def _kind(value: Any) -> Any:
    kind = type(value)
    return (
        value.dtype
        if kind is Lazy or kind in ARRAY_TYPES or isinstance(value, np.generic)
        else kind
    )


def _scalar_if_0d(result: Any) -> Any:
    return result if result.shape else unwrap(result)[()]


def _attribute(name: str) -> Any:
    """An attribute whose assignment, if NumPy allows that, changes the array itself."""

    def assign(self: "Lazy", value: Any) -> None:
        self.trace.by_numpy(name, setattr, self, name, value)

    return property(operator.attrgetter(f"state.{name}"), assign)


class Lazy(Recorded):
    """Stands for an array inside a fused function."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    shape = _attribute("shape")
    dtype = _attribute("dtype")
    flat = _attribute("flat").getter(
        lambda self: self.trace.by_numpy("flat", getattr, self, "flat")
    )
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))

    def viewed_as(self, state: Any) -> Any:
        return super().viewed_as(state) if self.trace.is_open else state

    def _view(self, method: str, *arguments: Any) -> Any:
        with self.trace.lock:
            if type(self.state) is not Layout:
                return self.viewed_as(getattr(self.state, method)(*unwrap(arguments)))
            try:
                place = viewed(self.state, method, *arguments)
            except TypeError:  # a list or an array, which cannot be a key
                place = viewed(self.state, method, *map(_hashable, arguments))
            if place is None:
                return self.copy()._view(method, *arguments)
            return self.viewed_as(place)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        if options:
            return self.trace.by_numpy("reshape", ndarray.reshape, self, *shape, **options)
        return self._view("reshape", *shape)

    def transpose(self, *axes: Any) -> Any:
        return self._view("transpose", *axes)

    def swapaxes(self, first: int, second: int) -> Any:
        return self._view("swapaxes", first, second)

    def squeeze(self, axis: Any = None) -> Any:
        return self._view("squeeze", axis)

    T = property(transpose)
    mT = property(lambda self: self.swapaxes(-1, -2))

    def copy(self, order: str = "C") -> Any:
        if order != "C" or self.dtype.hasobject:
            return self.trace.by_numpy("copy", ndarray.copy, self, order)
        return self.record(COPY, (self,), None)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if args or options or self.dtype not in FLOATS or np.dtype(dtype) not in FLOATS:
            return self.trace.by_numpy("astype", ndarray.astype, self, dtype, *args, **options)
        return astype(self, np.dtype(dtype))

    def __len__(self) -> int:
        return len(np.broadcast_to(False, self.shape))

    def __getitem__(self, index: Any) -> Any:
        items = index if type(index) is tuple else (index,)
        parts = [(i.start, i.stop, i.step) if type(i) is slice else i for i in items]
        bounds = [b for i, p in zip(items, parts) for b in (p if type(i) is slice else [p])]
        basic = all(type(bound) is int or bound is None or bound is Ellipsis for bound in bounds)
        with self.trace.lock:
            if basic and type(self.state) is not Layout:
                part = self.state[index]
                return self.viewed_as(part) if type(part) is ndarray else part
            if basic and sum(type(item) is int for item in items) < self.ndim:
                return self._view("index", *parts)
        return self.trace.by_numpy("indexing", operator.getitem, self, index)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return unwrap(self.trace.by_numpy("asarray", np.array, self, dtype, copy=copy))

    def _records(self, ufunc: Any, *inputs: Any) -> bool:
        """Whether dnnlpy's function can stand for NumPy's. It warns of a wide product."""
        if not self.trace.is_open or ufunc not in _UFUNCS:
            return False
        kinds = [*map(_kind, inputs)]
        if ufunc is np.matmul and (
            wide := [k for k in kinds if isinstance(k, np.dtype) and k in _WIDE_FLOATS]
        ):
            warn(
                f"matmul: an operand is {wide[0]}, for which oneDNN has no kernel, so NumPy "
                "computes this. For oneDNN's speed, use float32"
            )
        return _agrees(ufunc, *kinds)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and self._records(ufunc, *inputs):
            return _scalar_if_0d(_UFUNCS[ufunc](*inputs))
        return self.trace.by_numpy(ufunc.__name__, getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not kwargs and len(args) <= _VIEW_FUNCTIONS.get(function, 0) and args[0] is self:
            return getattr(self, function.__name__)(*args[1:])
        if function is np.clip and len(args) == 3 and not kwargs and self._records(np.clip, *args):
            return _scalar_if_0d(elementwise.clip(*args))
        if function in (np.shape, np.ndim):
            return getattr(self, function.__name__)
        return self.trace.by_numpy(function.__name__, function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        attribute = getattr(ndarray, name)
        if callable(attribute):
            return partial(self.trace.by_numpy, name, attribute, self)
        return self.trace.by_numpy(name, getattr, self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.release(),)


def _is_laid_out_as(first: Any, second: Any) -> bool:
    return (first.shape, first.strides, first.dtype) == (second.shape, second.strides, second.dtype)


def _hashable(argument: Any) -> Any:
    plain = np.asarray(argument).tolist() if argument is not None else None
    return tuple(plain) if isinstance(plain, list) else plain


def _install_operator(name: str, ufunc: np.ufunc | None = None) -> None:
    """Record the operator where `ufunc` can be recorded, and else leave it to the real arrays."""
    python = getattr(operator, f"__{name}__", divmod)
    in_place = getattr(operator, f"__i{name}__", None)

    def call(self: Lazy, *inputs: Any) -> Any:
        if ufunc and self._records(ufunc, *inputs):
            return _scalar_if_0d(_UFUNCS[ufunc](*inputs))
        return self.trace.by_numpy(ufunc.__name__ if ufunc else name, python, *inputs)

    def update(self: Lazy, other: Any) -> Any:
        with self.trace.lock:
            is_alone = self.owner is None and self.is_private and not self.has_views
            if is_alone and self._records(ufunc, self, other):
                result = call(self, self, other)
                if type(result) is Lazy and _is_laid_out_as(result.state, self.state):
                    self.become(result)
                    return self
        return self.trace.by_numpy(name, in_place, self, other)  # type: ignore[arg-type]

    setattr(Lazy, f"__{name}__", lambda self, *other: call(self, self, *other))
    if hasattr(ndarray, f"__r{name}__"):
        setattr(Lazy, f"__r{name}__", lambda self, other: call(self, other, self))
    if in_place:
        setattr(Lazy, f"__i{name}__", update)


def _install_shortcut(name: str, ufunc: np.ufunc) -> None:
    """The usual operands of the usual operators, recorded in the fewest steps."""
    general = getattr(Lazy, f"__{name}__")
    is_product = ufunc is np.matmul
    fewest_axes = 2 if is_product else 1
    op = PLAIN_PRODUCT if is_product else elementwise.BINARY_OPERATIONS[ufunc.__name__]

    def method(self: Lazy, other: Any) -> Any:
        kind, state = type(other), self.state
        if kind is Packed and is_product:
            return self.record(other._product, (self, other._array), None)
        if len(state.shape) >= fewest_axes:  # so the result is no scalar
            if kind is Lazy or kind is ndarray:
                if other.dtype is state.dtype and (
                    other.dtype is F32 or _agrees(ufunc, other.dtype, other.dtype)
                ):
                    return self.record(op, (self, other), None)
            elif kind is float and state.dtype is F32 and not is_product:
                return self.record(op, (self, elementwise.scalar(other, F32, "")), None)
        return general(self, other)

    setattr(Lazy, f"__{name}__", method)


def _install_conversion(name: str) -> None:
    def method(self: Lazy, *args: Any, **options: Any) -> Any:
        return self.trace.by_numpy(name, getattr(ndarray, f"__{name}__"), self, *args, **options)

    setattr(Lazy, f"__{name}__", method)


_COMMON = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "matmul": np.matmul,
}
_OTHERS = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "pow": np.power, "neg": np.negative, "abs": np.abs},
}
for _name, _ufunc in (_COMMON | _OTHERS).items():
    _install_operator(_name, _ufunc)
for _name, _ufunc in _COMMON.items():
    _install_shortcut(_name, _ufunc)
for _name in ("floordiv", "mod", "divmod", "lshift", "rshift", "and", "or", "xor", "pos", "invert"):
    _install_operator(_name)
for _name in (
    *("bool", "float", "int", "index", "complex", "repr", "str", "format", "contains", "setitem"),
    *("copy", "deepcopy", "dlpack", "dlpack_device", "array_namespace"),
):
    _install_conversion(_name)
