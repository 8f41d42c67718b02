"""Gives lazy values Python's operators and conversions."""

import operator
from typing import Any

import numpy as np
from numpy import ndarray

from . import shortcuts
from .lazy import Lazy


def _install_operator(name: str, ufunc: np.ufunc | None = None) -> None:
    """Record the operator as `ufunc` where that can be recorded, and else leave it to NumPy."""
    python = getattr(operator, f"__{name}__", divmod)
    in_place: Any = getattr(operator, f"__i{name}__", None)
    title = ufunc.__name__ if ufunc else name

    def call(self: Lazy, *inputs: Any) -> Any:
        result = self.spelled(ufunc, *inputs)
        return self.trace.compute(title, python, inputs, {}) if result is NotImplemented else result

    def direct(self: Lazy, *other: Any) -> Any:
        return call(self, self, *other)

    def reflected(self: Lazy, other: Any) -> Any:
        return call(self, other, self)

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

    shortcut = shortcuts.unary if ufunc and ufunc.nin == 1 else shortcuts.binary
    setattr(Lazy, f"__{name}__", shortcut(ufunc, direct) if ufunc else direct)
    if hasattr(ndarray, f"__r{name}__"):
        setattr(Lazy, f"__r{name}__", shortcuts.reflected(ufunc, reflected) if ufunc else reflected)
    if in_place:
        setattr(Lazy, f"__i{name}__", update)


def _is_laid_out_as(first: Any, second: Any) -> bool:
    return (first.shape, first.strides, first.dtype) == (second.shape, second.strides, second.dtype)


def _install_conversion(name: str) -> None:
    def method(self: Lazy, *args: Any, **options: Any) -> Any:
        return self.trace.by_numpy(name, getattr(ndarray, f"__{name}__"), self, *args, **options)

    setattr(Lazy, f"__{name}__", method)


_UFUNCS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "pow": np.power, "matmul": np.matmul},
    **{"neg": np.negative, "abs": np.abs},
}
for _name, _ufunc in _UFUNCS.items():
    _install_operator(_name, _ufunc)
for _name in ("floordiv", "mod", "divmod", "lshift", "rshift", "and", "or", "xor", "pos", "invert"):
    _install_operator(_name)
for _name in (
    *("bool", "float", "int", "index", "complex", "repr", "str", "format", "contains"),
    *("copy", "deepcopy", "dlpack", "dlpack_device", "array_namespace"),
):
    _install_conversion(_name)
