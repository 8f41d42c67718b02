"""The ndarray interface of the values inside a fused function."""

import math
import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from .._core.arrays import Array
from .._core.dtypes import BOOL, FLOATS, INTEGERS
from .._core.errors import InvalidArgumentsError
from .._ops.dispatch import users_line
from .._ops.movement import COPY, astype
from .containers import mapped
from .graph import Layout, indexed, reshaped, viewed
from .numpy_steps import WRITERS, has_fixed_shape
from .recorded import Recorded, unwrap
from .shortcuts import FOR_FIRST, FOR_SECOND, reduction
from .spellings import METHODS, REDUCTIONS, SPELLINGS

_FLOATS, _CONVERTED = {*FLOATS}, {*FLOATS, *INTEGERS, BOOL}
_ADVANCED = object()  # an item of an index that makes no view
_KEEP_AXES = {slice, type(None), type(...)}
_BOUND = (int, type(None), np.integer)


def _attribute(name: str) -> Any:
    """An attribute whose assignment, if NumPy allows that, changes the array itself."""

    def assign(self: "Lazy", value: Any) -> None:
        self.trace.by_numpy(f"setting {name}", setattr, self, name, value)

    return property(operator.attrgetter(f"state.{name}"), assign)


class Lazy(Recorded):
    """Stands for an array inside a fused function. `operators.py` gives it Python's operators."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    shape = _attribute("shape")
    dtype = _attribute("dtype")
    strides = _attribute("strides")
    flat = _attribute("flat").getter(lambda x: x.trace.by_numpy("flat", getattr, x, "flat"))
    ndim = property(lambda self: len(self.state.shape))
    size = property(lambda self: math.prod(self.state.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)

    @property
    def is_dense(self) -> bool:
        state = self.state
        return bool((state.view.phantom() if type(state) is Layout else state).flags.c_contiguous)

    def spelled(self, function: Any, *args: Any, **options: Any) -> Any:
        """The result of a NumPy function by the table of spellings, or NotImplemented."""
        spelling = SPELLINGS.get(function) if self.trace.is_open else None
        try:
            result = spelling(*args, **options) if spelling else NotImplemented
        except InvalidArgumentsError:  # NumPy will say it in its own words
            return NotImplemented
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            return NotImplemented  # the table does not know one of the arguments
        is_scalar = type(result) is Lazy and not result.state.shape and result.owner is None
        return self.trace.as_scalar(result) if is_scalar else result

    def by_numpy(self, name: str, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Leave a function or method to NumPy, as the kind of step that it is."""
        if function in WRITERS:
            named = [options[key] for key in ("dst", "a", "arr") if key in options]
            return self.trace.write(name, function, args, options, args[:1] or named)
        if self.is_scalar and function is getattr(ndarray, name, None):
            function = getattr(self.dtype.type, name, function)
        if not has_fixed_shape(name, args, options):
            return self.trace.by_numpy(name, function, *args, **options)
        if options.get("out") is not None:
            return self.trace.write(name, function, args, options, [options["out"]])
        return self.trace.compute(name, function, args, options)

    def view_by(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if self.is_scalar:  # which has no views
            return self.trace.compute(function.__name__, function, (self, *args), options)
        args = args and mapped(args, Lazy, Lazy.release)
        with self.trace.lock:
            if type(self.state) is not Layout:
                return mapped(function(self.state, *args, **options), ndarray, self.viewed_as)
            return mapped(viewed(self.state, function, *args, **options), Layout, self.viewed_as)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        if Lazy in map(type, shape):
            return self.trace.by_numpy("reshape", ndarray.reshape, self, *shape, **options)
        if options or self.is_scalar:
            return self.by_numpy("reshape", ndarray.reshape, self, *shape, **options)
        with self.trace.lock:
            is_pending = type(state := self.state) is Layout
            if not is_pending and (state.flags.c_contiguous or not self.trace.is_open):
                return self.viewed_as(state.reshape(*shape))
            if not (place := reshaped(state if is_pending else Layout.of(state), *shape)):
                return self.copy().reshape(*shape)
            return self.viewed_as(place if is_pending else state.reshape(*shape))

    def transpose(self, *axes: Any) -> Any:
        return self if self.is_scalar else self.view_by(ndarray.transpose, *axes)

    @property
    def T(self) -> Any:
        state = self.state
        return self.viewed_as(state.T) if type(state) is ndarray else self.transpose()

    real = _attribute("real").getter(lambda x: x.by_numpy("real", np.real, x))
    imag = _attribute("imag").getter(lambda x: x.by_numpy("imag", np.imag, x))
    mT = property(lambda self: self.view_by(np.matrix_transpose))

    def copy(self, order: str = "C") -> Any:
        if order != "C" or self.is_scalar or self.dtype.hasobject:
            return self.by_numpy("copy", ndarray.copy, self, order)
        return self.record(COPY, (self,), None)

    def flatten(self, order: str = "C") -> Any:
        if order != "C":
            return self.by_numpy("flatten", ndarray.flatten, self, order)
        return self.copy().reshape(-1)

    def astype(self, dtype: Any, *args: Any, copy: bool = True, **options: Any) -> Any:
        if not (copy or args or options) and self.dtype == np.dtype(dtype):
            return self
        converts = self.state.dtype in _CONVERTED and np.dtype(dtype) in _FLOATS
        if args or options or self.is_scalar or not converts:
            options |= {} if copy or not (args or options) else {"copy": False}
            return self.by_numpy("astype", ndarray.astype, self, dtype, *args, **options)
        return astype(self, np.dtype(dtype))

    def __len__(self) -> int:
        return shape[0] if (shape := self.state.shape) else len(np.empty(()))

    def __getitem__(self, index: Any) -> Any:
        items = index if type(index) is tuple else (index,)
        if type(state := self.state) is ndarray and items and {*map(type, items)} <= _KEEP_AXES:
            return self.viewed_as(state[index])
        parts = [*map(_index_part, items)]
        is_basic = not self.is_scalar and _ADVANCED not in parts
        if is_basic and (len(parts) < len(self.state.shape) or {*map(type, parts)} - {int}):
            with self.trace.lock:
                state = self.state
                view = self.viewed_as(
                    indexed(state, *parts) if type(state) is Layout else state[index]
                )
            if type(index) is int:
                self.trace.last_row = id(self), index, *_callers_position()
            return view
        if any(type(item) is Lazy and item.dtype == BOOL for item in items):
            return self.trace.by_numpy("indexing by a mask", operator.getitem, self, index)
        if any(type(item) is slice and part is _ADVANCED for item, part in zip(items, parts)):
            return self.trace.by_numpy("slicing", operator.getitem, self, index)
        return self.trace.compute("indexing", operator.getitem, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        # NumPy shuffles what is no ndarray by `x[i], x[j] = x[j], x[i]`, which loses a row. Only
        # such compiled code reads and then writes a row while its caller stands still.
        is_row = type(index) is int and type(value) is Lazy and value.owner is not None
        if is_row and self.trace.last_row == (id(self), index, *_callers_position()):
            raise InvalidArgumentsError(
                f"{users_line()}: a shuffle in place would lose rows of a recorded value. Write "
                "x[rng.permutation(len(x))], or under dn.fuse shuffle np.asarray(x)"
            )
        self.trace.write("assignment", operator.setitem, (self, index, value), {}, [self])

    def __round__(self, *digits: Any) -> Any:
        if digits in ((), (None,)):
            return self.trace.by_numpy("round", round, self)
        return self.trace.compute("round", round, (self, *digits), {})

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return unwrap(self.trace.by_numpy("asarray", np.array, self, dtype, copy=copy))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if not options and function in FOR_FIRST:
            is_first = inputs[0] is self
            result = FOR_FIRST[ufunc](*inputs) if is_first else FOR_SECOND[ufunc](self, inputs[0])
            if result is not None:
                return result
        if not options and (result := self.spelled(function, *inputs)) is not NotImplemented:
            return result
        if outs := options.get("out", inputs[:1] * (method == "at")):
            return self.trace.write(ufunc.__name__, function, inputs, options, outs)
        return self.trace.compute(ufunc.__name__, function, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if (result := self.spelled(function, *args, **kwargs)) is not NotImplemented:
            return result
        return self.by_numpy(function.__name__, function, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.release(),)


def _callers_position() -> tuple[int, int]:
    """The frame and the instruction that have called a method of a lazy value."""
    frame = sys._getframe(2)
    return id(frame.f_code), frame.f_lasti


def _index_part(item: Any) -> Any:
    """An item of a basic index as a key, which a slice is only from Python 3.12 on."""
    if type(item) is slice:
        start, stop, step = bounds = item.start, item.stop, item.step
        is_basic = (
            isinstance(start, _BOUND) and isinstance(stop, _BOUND) and isinstance(step, _BOUND)
        )
        return bounds if is_basic else _ADVANCED
    if item is None or type(item) is int or item is Ellipsis:
        return item
    return int(item) if isinstance(item, np.integer) else _ADVANCED


def _install_method(name: str) -> None:
    function, own = getattr(np, name), getattr(ndarray, name)

    def method(self: Lazy, *args: Any, **options: Any) -> Any:
        result = self.spelled(function, self, *args, **options)
        return (
            self.by_numpy(name, own, self, *args, **options) if result is NotImplemented else result
        )

    setattr(Lazy, name, reduction(name, method) if name in REDUCTIONS else method)


def _left_to_numpy(name: str) -> property:
    if callable(own := getattr(ndarray, name, None)):
        return property(lambda self: partial(self.by_numpy, name, own, self))
    return property(lambda self: self.trace.by_numpy(name, getattr, self, name))


for _name in METHODS:
    _install_method(_name)
# A `__getattr__` would slow down every use of the other attributes.
for _name in {*dir(ndarray)} - {*dir(Lazy)}:
    if not _name.startswith("_"):
        setattr(Lazy, _name, _left_to_numpy(_name))
