"""The reductions that NumPy has, and the RMS norm, as NumPy formulas that give no warnings."""

import math

import numpy as np

from .arguments import as_axis
from .arrays import Array, Shape
from .errors import InvalidArgumentsError

Axis = int | tuple[int, ...] | None
EXTREMES = ("max", "min", "argmax", "argmin")


def reduced_axes(name: str, axis: Axis, shape: Shape) -> Shape:
    """The axes that a call reduces, counted from the front."""
    if axis is None or (not shape and axis in (0, -1)):  # NumPy gives a scalar one axis
        return _with_values(name, tuple(range(len(shape))), shape)
    given = axis if isinstance(axis, tuple) else (axis,)
    axes = {as_axis(each, len(shape), f"{name}: axis") for each in given}
    if len(axes) < len(given):
        raise InvalidArgumentsError(f"{name}: axis {axis} names an axis twice")
    return _with_values(name, tuple(sorted(axes)), shape)


def _with_values(name: str, axes: Shape, shape: Shape) -> Shape:
    if name in EXTREMES and any(shape[axis] == 0 for axis in axes):
        raise InvalidArgumentsError(f"{name}: x has shape {shape}, and an empty axis has no {name}")
    return axes


def statistic(name: str, x: Array, axes: Shape, ddof: float = 0) -> Array:
    """np.sum, np.var or the like, with the reduced axes kept."""
    if name in ("argmax", "argmin"):
        is_narrow = x.itemsize <= 2 and x.dtype.kind in "fV"  # which NumPy compares slowly
        search = getattr(x.astype(np.float32) if is_narrow else x, name)
        return np.asarray(search(axes[0] if len(axes) == 1 else None, keepdims=True))
    with np.errstate(all="ignore"):
        if name in ("sum", "max", "min"):
            return np.asarray(getattr(x, name)(axes, keepdims=True))
        if name == "norm":
            return np.asarray(np.sqrt(np.square(x).sum(axes, keepdims=True)))
        count = math.prod(x.shape[axis] for axis in axes)
        dtype = np.float64 if x.dtype.kind in "biuV" else None
        mean = x.sum(axes, dtype, keepdims=True) / count
        if name == "mean":
            return np.asarray(mean)
        distances = np.abs(x - mean) if x.dtype.kind == "c" else x - mean
        variance = np.square(distances).sum(axes, keepdims=True) / max(count - ddof, 0)
        return np.asarray(np.sqrt(variance) if name == "std" else variance)


def rms_norm(x: Array, scale: Array | None, eps: float) -> Array:
    with np.errstate(all="ignore"):
        normal = x / np.sqrt(np.square(x).sum(-1, keepdims=True) / x.shape[-1] + eps)
        return normal if scale is None else normal * scale
