"""Pooling, resizing and the normalizations of images, as NumPy formulas."""

import math
from collections.abc import Iterator
from typing import Any, Literal, get_args

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from . import formulas
from .arrays import Array, Shape, along_axis, integer_range
from .convolving import by_channel
from .dtypes import BYTES, F32, DType, float_result, native
from .errors import InvalidArgumentsError
from .geometry import Geometry

PoolingAlgorithm = Literal["max", "avg_include_padding", "avg_exclude_padding"]
ResizeMode = Literal["nearest", "linear"]

# How far float32 may misplace a sample, in pixels. Along a longer axis, positions are exact.
_LARGEST_SHIFT = 2.0**-9


def one_of(value: Any, choices: Any, name: str) -> Any:
    """The value, if the Literal `choices` has it."""
    if not isinstance(value, str) or value not in get_args(choices):
        options = ", ".join(get_args(choices))
        raise InvalidArgumentsError(f"{name} {value!r} is unknown: choose from {options}")
    return value


def has_kernels(dtype: DType) -> bool:
    """Whether oneDNN pools and resizes images of this dtype."""
    return native(dtype) in BYTES or float_result(dtype) is not None


def divisors(g: Geometry, axis: int, size: int, places: int, with_padding: bool) -> Array:
    """How many elements each window along a spatial axis covers. What overhangs never counts."""
    low, high = (-g.before[axis], size + g.after[axis]) if with_padding else (0, size)
    starts = np.arange(places) * g.strides[axis] - g.before[axis]
    first, end = (
        np.clip(-((starts - edge) // g.dilations[axis]), 0, g.window[axis]) for edge in (low, high)
    )
    return end - first


def pool(x: Array, algorithm: PoolingAlgorithm, g: Geometry, places: Shape) -> Array:
    """Pool the last axes of x into these sizes. A maximum keeps the dtype; a mean is float64."""
    is_max, total = algorithm == "max", np.ones(())
    wide = formulas.as_floats(np.empty(0, x.dtype)).dtype
    for own, count in enumerate(places):
        axis, extent = own - len(places), g.extents[own]
        size, reach = x.shape[axis], (count - 1) * g.strides[own] + extent
        widths = [(0, 0)] * x.ndim
        widths[axis] = (g.before[own], max(reach - size - g.before[own], 0))
        if any(widths[axis]):
            x = np.pad(x, widths, constant_values=_lowest(x.dtype) if is_max else 0)
        windows = np.moveaxis(sliding_window_view(x, extent, axis), axis - 1, 0)
        windows = windows[: reach - extent + 1 : g.strides[own], ..., :: g.dilations[own]]
        with np.errstate(all="ignore"):
            x = np.moveaxis(windows.max(-1) if is_max else windows.sum(-1, wide), 0, axis)
        counts = divisors(g, own, size, count, algorithm == "avg_include_padding")
        total = np.multiply.outer(total, counts)
    return x if is_max else x / total


def _lowest(dtype: DType) -> Array:
    is_whole = dtype.kind in "iu" or "int" in dtype.name
    return np.array(dtype.kind != "b" and (integer_range(dtype)[0] if is_whole else -np.inf), dtype)


def nearest(size: int, count: int, new: Array) -> Array:
    """For these of `count` new pixels, the old one that holds its centre: the later one of two."""
    return (2 * new + 1) * size // (2 * count)


def centres(size: int, count: int, new: Array, dtype: Any = np.float64) -> Array:
    """Where these new pixels lie among the old ones, computed in this dtype."""
    return ((new.astype(dtype) + 0.5) * size / count - 0.5).astype(np.float64)


def in_pieces(count: int, length: int = 1 << 16) -> Iterator[Array]:
    """The indices below `count`, so few at a time that what is computed from them stays small."""
    return (np.arange(start, min(start + length, count)) for start in range(0, count, length))


def float32_places_well(mode: ResizeMode, size: int, count: int) -> bool:
    """Whether positions in float32, which oneDNN uses, are good enough for this axis."""

    def places_well(new: Array) -> bool:
        rounded = centres(size, count, new, F32)
        if mode == "nearest":
            return np.array_equal(np.floor(rounded + 0.5), nearest(size, count, new))
        return bool(np.abs(rounded - centres(size, count, new)).max() <= _LARGEST_SHIFT)

    return all(map(places_well, in_pieces(count)))


def linear_taps(size: int, count: int, new: Array, rounds: bool) -> tuple[Array, Array]:
    """For these new pixels, the old one at or before each, and the weight of the next.

    If it `rounds`, positions are computed in float32.
    """
    at = centres(size, count, new, F32 if rounds else np.float64)
    weights, whole = np.modf(at.clip(0, size - 1))
    return whole.astype(np.int64), weights


def resize(x: Array, mode: ResizeMode, sizes: Shape, in_float32: bool = False) -> Array:
    """Resize the last axes of x. With `in_float32`, linear positions are rounded as a kernel's."""
    axes = enumerate(sizes, -len(sizes))
    for axis, count in sorted(axes, key=lambda new: new[1] > x.shape[new[0]]):  # shrinking first
        rounds = in_float32 and float32_places_well(mode, x.shape[axis], count)
        x = resized_at(x, mode, axis, count, np.arange(count), rounds)
    return x


def resized_at(
    x: Array, mode: ResizeMode, axis: int, count: int, new: Array, rounds: bool = False
) -> Array:
    """These of the `count` new pixels along one axis, which counts from the end."""
    size, own = x.shape[axis], x.ndim + axis
    if mode == "nearest":
        return x[along_axis(own, nearest(size, count, new))]
    first, weights = linear_taps(size, count, new, rounds and size != count)
    second = np.minimum(first + 1, size - 1)
    left, right = (formulas.as_floats(x[along_axis(own, at)]) for at in (first, second))
    weights = weights.reshape(-1, *[1] * (-1 - axis))
    with np.errstate(all="ignore"):  # a pixel with no weight adds nothing, even an infinite one
        return np.where(weights == 0, left, left * (1 - weights) + right * weights)


def _by_channel(values: Array, ndim: int) -> Array:
    return by_channel(formulas.as_floats(values), ndim)


def affine(x: Array, scale: Array | None, shift: Array | None) -> Array:
    with np.errstate(all="ignore"):
        x = x if scale is None else x * _by_channel(scale, x.ndim)
        return x if shift is None else x + _by_channel(shift, x.ndim)


def group_norm(
    x: Array, groups: int, scale: Array | None, shift: Array | None, eps: float
) -> Array:
    rows = formulas.as_floats(x).reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    return affine(formulas.layer_norm(rows, None, None, eps).reshape(x.shape), scale, shift)


def batch_norm(
    x: Array, mean: Array, variance: Array, scale: Array | None, shift: Array | None, eps: float
) -> Array:
    with np.errstate(all="ignore"):
        normal = (x - _by_channel(mean, x.ndim)) / np.sqrt(_by_channel(variance, x.ndim) + eps)
    return affine(normal, scale, shift)
