"""Gives lazy values Python's operators and conversions."""

import operator
from typing import Any

import numpy as np
from numpy import ndarray

from .._core.dtypes import F32
from .._ops import elementwise
from .._ops.matmul import PLAIN_PRODUCT, Packed
from .lazy import Lazy


def _install_operator(name: str, ufunc: np.ufunc | None = None) -> None:
    """Record the operator as `ufunc` where that can be recorded, and else leave it to NumPy."""
    python = getattr(operator, f"__{name}__", divmod)
    in_place: Any = getattr(operator, f"__i{name}__", None)
    title = ufunc.__name__ if ufunc else name

    def call(self: Lazy, *inputs: Any) -> Any:
        result = self.spelled(ufunc, *inputs)
        return self.trace.compute(title, python, inputs, {}) if result is NotImplemented else result

    def update(self: Lazy, other: Any) -> Any:
        if self.is_scalar:
            return call(self, self, other)
        with self.trace.lock:
            # If nothing else can see the memory, a new value does as well as a write.
            if self.owner is None and self.is_private and not self.has_views:
                result = self.spelled(ufunc, self, other)
                if type(result) is Lazy and _is_laid_out_as(result.state, self.state):
                    self.become(result)
                    return self
        return self.trace.write(title, in_place, (self, other), {}, [self])

    setattr(Lazy, f"__{name}__", lambda self, *other: call(self, self, *other))
    if hasattr(ndarray, f"__r{name}__"):
        setattr(Lazy, f"__r{name}__", lambda self, other: call(self, other, self))
    if in_place:
        setattr(Lazy, f"__i{name}__", update)


def _is_laid_out_as(first: Any, second: Any) -> bool:
    return (first.shape, first.strides, first.dtype) == (second.shape, second.strides, second.dtype)


def _install_shortcut(name: str, ufunc: np.ufunc) -> None:
    """Record an operator on its usual operands, which are float32, in the fewest steps."""
    general, general_reflected = (getattr(Lazy, f"__{r}{name}__") for r in ("", "r"))
    is_product = ufunc is np.matmul
    fewest_axes = 2 if is_product else 1
    op = PLAIN_PRODUCT if is_product else elementwise.BINARY_OPERATIONS[ufunc.__name__]

    def method(self: Lazy, other: Any) -> Any:
        kind, state = type(other), self.state
        if kind is Packed and is_product:
            return self.record(other._product, (self, other._array), None)
        if state.dtype is F32 and len(state.shape) >= fewest_axes:  # so the result is no scalar
            if (kind is Lazy or kind is ndarray) and other.dtype is F32:
                return self.record(op, (self, other), None)
            if (kind is float or kind is int) and not is_product:
                return self.record(op, (self, elementwise.scalar(other, F32, "")), None)
        return general(self, other)

    def reflected(self: Lazy, other: Any) -> Any:
        if type(other) is float and self.state.dtype is F32 and self.state.shape:
            return self.record(op, (elementwise.scalar(other, F32, ""), self), None)
        return general_reflected(self, other)

    setattr(Lazy, f"__{name}__", method)
    if name in ("add", "sub", "mul"):
        setattr(Lazy, f"__r{name}__", reflected)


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
    *("bool", "float", "int", "index", "complex", "repr", "str", "format", "contains"),
    *("copy", "deepcopy", "dlpack", "dlpack_device", "array_namespace"),
):
    _install_conversion(_name)
