"""The ndarray interface of the values inside a fused function."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..arrays import Array
from ..dtypes import BOOL, F32, FLOATS, float_result
from ..functions import elementwise
from ..functions.matmul import PLAIN_PRODUCT, Packed, matmul
from ..functions.movement import COPY, astype
from .graph import viewed
from .trace import Recorded, unwrap

_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.matmul: matmul,
    np.rint: elementwise.round,
    np.absolute: elementwise.abs,
    **{
        getattr(np, name): getattr(elementwise, name)
        for name in dir(elementwise)
        if isinstance(getattr(np, name, None), np.ufunc)
    },
}


@lru_cache(1024)
def _records(ufunc: np.ufunc, *kinds: Any) -> bool:
    """Whether dnnlpy's function gives the dtype that NumPy's would, on dtypes or scalar types."""
    dtypes = [kind for kind in kinds if isinstance(kind, np.dtype)]
    ours = float_result(*dtypes)
    if ours is None or not all(kind in (int, float) for kind in kinds if isinstance(kind, type)):
        return False
    samples = [np.ones(1, kind) if isinstance(kind, np.dtype) else kind(1) for kind in kinds]
    try:
        return ufunc(*samples).dtype in (ours, BOOL)
    except (TypeError, ValueError):
        return False


def _kind(value: Any) -> Any:
    kind = type(value)
    return value.dtype if kind is Lazy or kind is ndarray or isinstance(value, np.generic) else kind


class Lazy(Recorded, NDArrayOperatorsMixin):
    """Stands for an array inside a fused function."""

    __slots__ = ()

    def _view(self, method: str, *arguments: Any) -> Any:
        if self.array is not None:
            return self.trace.wrap(getattr(self.array, method)(*arguments))
        if arguments and type(arguments[0]) in (list, ndarray, Lazy):
            arguments = (tuple(arguments[0]), *arguments[1:])
        place = viewed(self.layout, method, *arguments)
        if place is None:
            return self.copy()._view(method, *arguments)
        self.is_shared = True
        return self._pending(self.root, place, True)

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

    def copy(self, order: str = "C") -> Any:
        if order != "C" or self.dtype.hasobject:
            return self.trace.by_numpy("copy", ndarray.copy, self, order)
        return self.record(COPY, (self,), None)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if args or options or self.dtype not in FLOATS or np.dtype(dtype) not in FLOATS:
            return self.trace.by_numpy("astype", ndarray.astype, self, dtype, *args, **options)
        return astype(self, np.dtype(dtype))

    T = property(transpose)
    mT = property(lambda self: self.swapaxes(-1, -2))
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))

    def __len__(self) -> int:
        return len(np.broadcast_to(False, self.shape))

    def __getitem__(self, index: Any) -> Any:
        items = index if type(index) is tuple else (index,)
        basic = all(type(i) in (int, slice) or i is None or i is Ellipsis for i in items)
        if self.array is not None and basic:
            return self.trace.wrap(self.array[index])
        if not basic or sum(type(i) is int for i in items) >= len(self.shape):
            return self.trace.by_numpy("indexing", operator.getitem, self, index)
        return self._view(
            "index", *((i.start, i.stop, i.step) if type(i) is slice else i for i in items)
        )

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return unwrap(self.trace.by_numpy("asarray", np.array, self, dtype, copy=copy))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and self._can_record(ufunc, *inputs):
            return _UFUNCS[ufunc](*inputs)
        return self.trace.by_numpy(ufunc.__name__, getattr(ufunc, method), *inputs, **options)

    def _can_record(self, ufunc: np.ufunc, *inputs: Any) -> bool:
        return self.trace.is_open and ufunc in _UFUNCS and _records(ufunc, *map(_kind, inputs))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if (
            name in ("reshape", "transpose", "swapaxes", "squeeze")
            and not kwargs
            and len(args) <= 3 - (name == "reshape")
        ):
            return getattr(args[0], name)(*args[1:])
        if function in (np.shape, np.ndim):
            return getattr(self, name)
        return self.trace.by_numpy(name, function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        attribute = getattr(ndarray, name)
        if callable(attribute):
            return partial(self.trace.by_numpy, name, attribute, self)
        return self.trace.by_numpy(name, getattr, self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.compute(),)


def _install_operator(name: str, ufunc: np.ufunc) -> None:
    """Operators skip NumPy's dispatch, which costs more than recording does."""
    function = _UFUNCS[ufunc]
    forward, backward, in_place = (getattr(Lazy, f"__{side}{name}__") for side in ("", "r", "i"))

    op = PLAIN_PRODUCT if function is matmul else elementwise.BINARY_OPERATIONS[function.__name__]
    takes_scalars = name not in ("pow", "matmul")

    def left(self: Lazy, other: Any) -> Any:
        kind = type(other)
        if self.dtype is F32:  # the usual cases, in the fewest steps
            if (kind is Lazy or kind is ndarray) and other.dtype is F32:
                return self.record(op, (self, other), None)
            if kind is float and takes_scalars:
                return self.record(op, (self, elementwise.scalar(other, F32, False)), None)
        if kind is Packed and function is matmul:
            return self.record(other._product, (self, other._array), None)
        if self.trace.is_open and _records(ufunc, self.dtype, _kind(other)):
            return function(self, other)
        return forward(self, other)

    def right(self: Lazy, other: Any) -> Any:
        if self.trace.is_open and _records(ufunc, _kind(other), self.dtype):
            return function(other, self)
        return backward(self, other)

    def update(self: Lazy, other: Any) -> Any:
        if self.array is None and not self.is_shared and self._can_record(ufunc, self, other):
            result = function(self, other)
            if result.array is None and (result.shape, result.dtype) == (self.shape, self.dtype):
                self.root, self.layout = result.root, result.layout
                return self
        in_place(self, other)
        return self

    for side, method in (("", left), ("r", right), ("i", update)):
        setattr(Lazy, f"__{side}{name}__", method)


def _install_conversion(name: str) -> None:
    def method(self: Lazy, *args: Any, **options: Any) -> Any:
        return self.trace.by_numpy(name.strip("_"), getattr(ndarray, name), self, *args, **options)

    setattr(Lazy, name, method)


for _name, _ufunc in {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "pow": np.power,
    "matmul": np.matmul,
}.items():
    _install_operator(_name, _ufunc)
for _name in ("bool", "float", "int", "index", "complex", "repr", "str", "format", "contains"):
    _install_conversion(f"__{_name}__")
for _name in ("__setitem__", "__dlpack__", "__dlpack_device__"):
    _install_conversion(_name)
