"""The reductions, `where`, `rms_norm` and `attention` in plain NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import attention as formula
from .._core import statistics
from .._core.arrays import Array, ArrayLike, as_array
from .._core.formulas import as_floats, widen
from .._core.naming import named
from .._core.scalars import is_python_scalar, scalar_beside
from .._core.statistics import Axis
from .functions import _finish


def _statistic(name: str, x: Any, axis: Axis, keepdims: bool, ddof: float, out: Any) -> Array:
    x = widen(as_array(x, "x"))
    axes = statistics.reduced_axes(name, axis, x.shape)
    result = statistics.statistic(name, x, axes, ddof)
    return _finish(result if keepdims else result.squeeze(axes), out)


def _reduction(name: str) -> Callable[..., Array]:
    def function(
        x: ArrayLike, axis: Axis = None, keepdims: bool = False, *, out: Array | None = None
    ) -> Array:
        return _statistic(name, x, axis, keepdims, 0, out)

    return named(function, name, f"`dn.{name}` in plain NumPy.")


def _spread(name: str) -> Callable[..., Array]:
    def function(
        x: ArrayLike,
        axis: Axis = None,
        keepdims: bool = False,
        *,
        ddof: float = 0,
        out: Array | None = None,
    ) -> Array:
        return _statistic(name, x, axis, keepdims, ddof, out)

    return named(function, name, f"`dn.{name}` in plain NumPy.")


sum, mean, max, min = map(_reduction, ("sum", "mean", "max", "min"))
argmax, argmin = map(_reduction, ("argmax", "argmin"))
var, std = map(_spread, ("var", "std"))


def where(condition: ArrayLike, a: ArrayLike, b: ArrayLike, *, out: Array | None = None) -> Array:
    """`dn.where` in plain NumPy."""
    arrays = [as_array(x, "a") for x in (a, b) if not is_python_scalar(x)]
    dtype = arrays[0].dtype if arrays else np.result_type(*filter(is_python_scalar, (a, b)))
    a, b = (
        widen(scalar_beside(x, dtype, "where") if is_python_scalar(x) else as_array(x, "a"))
        for x in (a, b)
    )
    return _finish(np.where(as_array(condition, "condition"), a, b), out)


def rms_norm(
    x: ArrayLike, scale: ArrayLike | None = None, eps: float = 1e-5, *, out: Array | None = None
) -> Array:
    """`dn.rms_norm` in plain NumPy."""
    scale = None if scale is None else as_floats(as_array(scale, "scale"))
    return _finish(statistics.rms_norm(as_floats(as_array(x, "x")), scale, eps), out)


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """`dn.attention` in plain NumPy."""
    q, k, v = (as_floats(as_array(x, name)) for x, name in zip((q, k, v), "qkv"))
    mask = None if mask is None else as_array(mask, "mask")
    return _finish(formula.attention(q, k, v, mask, causal, scale), out)
