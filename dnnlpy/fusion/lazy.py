"""Lazy values, which record what is done to them, and the trace that they record into."""

import copy
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any
from weakref import ref

import numpy as np
from numpy import ndarray
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._plan.routines import LISTENERS, report
from ..arrays import Array, as_array
from ..dtypes import BOOL, FLOATS, float_result
from ..functions import elementwise
from ..functions.dispatch import Deferred, apply
from ..functions.matmul import Packed, matmul
from ..functions.movement import COPY, astype
from ..functions.operations import Operation
from .graph import Graph, Layout, Node, layout, signature, viewed
from .guard import COPY_UP_TO, Guard, can_change

Evaluate = Callable[[Graph, Sequence[Array]], Sequence[Array]]


class Trace:
    """The operations that one call of a fused function has recorded and not yet run."""

    def __init__(self, evaluate: Evaluate, guard: Guard) -> None:
        self.evaluate = evaluate
        self.guard = guard
        self.is_open = True
        self.nodes: list[Node] = []
        self.inputs: list[Array] = []
        self.pending: list[ref[Lazy]] = []
        self._known: dict[int, tuple[int, Layout]] = {}

    def input(self, array: Array) -> tuple[int, Layout]:
        known = self._known.get(id(array))
        if known is not None:
            return known
        copied = False
        if can_change(array):
            copied = array.nbytes <= COPY_UP_TO
            if copied:
                array = array.copy("K")
            else:
                self.guard.watch(array)
        known = ~len(self.inputs), layout(array.shape, array.strides, array.dtype)
        self.inputs.append(array)
        if not copied:
            self._known[id(array)] = known
        return known

    def flush(self) -> None:
        """Compute every value that something still refers to, and start a new graph."""
        self.guard.verify()
        live = [value for pending in self.pending if (value := pending()) is not None]
        if live:
            roots = tuple(sorted({value.root for value in live}))
            arrays = dict(zip(roots, self.evaluate(Graph(tuple(self.nodes), roots), self.inputs)))
            for value in live:
                value.array = value.layout.within(arrays[value.root])
        self.nodes, self.inputs, self.pending, self._known = [], [], [], {}

    def wrap(self, value: Any) -> Any:
        """A lazy value for an array, so that what is done to it is recorded."""
        if type(value) not in (ndarray, np.memmap) or not self.is_open:
            return value
        lazy = Lazy.__new__(Lazy)
        lazy.trace, lazy.array = self, np.asarray(value)
        lazy.shape, lazy.dtype = value.shape, value.dtype
        return lazy

    def by_numpy(
        self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Run anything on real arrays. It may write to them, so all that is pending runs first."""
        self.flush()
        if LISTENERS and self.is_open:
            report(f"NumPy {name}: not recorded, so the steps before it run first")
        result = function(*unwrap(args), **unwrap(kwargs))
        return tuple(map(self.wrap, result)) if type(result) is tuple else self.wrap(result)


def unwrap(value: Any) -> Any:
    """The value with arrays for lazy values, in any nest of tuples, lists and dicts."""
    kind = type(value)
    if kind is Lazy:
        return value.compute()
    if isinstance(value, tuple | list):
        items = [unwrap(item) for item in value]
        if all(map(operator.is_, items, value)):
            return value
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    if isinstance(value, dict):
        changed = {key: new for key, item in value.items() if (new := unwrap(item)) is not item}
        if changed:
            value = copy.copy(value)
            value.update(changed)
    return value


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


class Lazy(Deferred, NDArrayOperatorsMixin):
    """Stands for an array inside a fused function. `array` is None until it is computed."""

    __slots__ = ("__weakref__", "array", "dtype", "is_shared", "layout", "root", "shape", "trace")
    trace: Trace
    array: Any
    root: int
    layout: Layout
    is_shared: bool  # whether another value is a view of the same memory

    def _pending(self, root: int, place: Layout, is_shared: bool) -> "Lazy":
        lazy = Lazy.__new__(Lazy)
        lazy.trace = trace = self.trace
        lazy.array = None
        lazy.root = root
        lazy.layout = place
        lazy.shape = place.shape
        lazy.dtype = place.dtype
        lazy.is_shared = is_shared
        trace.pending.append(ref(lazy))
        return lazy

    def record(self, op: Operation, operands: Sequence[Any], out: Any) -> Any:
        trace = self.trace
        if out is None and trace.is_open:
            roots, layouts = [], []
            for x in operands:
                if type(x) is Lazy:
                    if x.array is None and x.trace is trace:
                        roots.append(x.root)
                        layouts.append(x.layout)
                        continue
                    x = x.compute()
                elif type(x) is not ndarray:
                    x = as_array(x, f"{op.name}: {op.operands[len(roots)]}")
                root, place = trace.input(x)
                roots.append(root)
                layouts.append(place)
            if call := signature(op, *layouts):
                trace.nodes.append((call, *roots))
                return self._pending(len(trace.nodes) - 1, call.output, False)
        trace.flush()
        return trace.wrap(apply(op, unwrap(list(operands)), unwrap(out)))

    def compute(self) -> Array:
        if self.array is None:
            self.trace.flush()
        return self.array

    def _view(self, method: str, *arguments: Any) -> Any:
        if self.array is not None:
            return self.trace.wrap(getattr(self.array, method)(*arguments))
        flat = [tuple(a) if isinstance(a, list) else a for a in arguments]
        place = viewed(self.layout, method, *flat)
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

    def left(self: Lazy, other: Any) -> Any:
        if self.trace.is_open and _records(ufunc, self.dtype, _kind(other)):
            return function(self, other)
        return (
            matmul(self, other)
            if type(other) is Packed and function is matmul
            else forward(self, other)
        )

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
for _name in [
    "bool",
    "float",
    "int",
    "index",
    "complex",
    "repr",
    "str",
    "format",
    "contains",
    "setitem",
    "dlpack",
    "dlpack_device",
]:
    _install_conversion(f"__{_name}__")
