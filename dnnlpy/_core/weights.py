"""What a pack holds, whichever layer multiplies or convolves with it."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from . import formulas
from .arrays import Array, as_array, ceil_div
from .dtypes import BF16, F32, S8, DType, as_dtype
from .errors import InvalidArgumentsError, InvalidTypeError
from .quantized import Quantized, positive_scale

_PAIR_LIMIT = 128 - 2.0**-14  # with a margin, so that rounding the two cannot reach 129
_BLOCK = 1 << 16  # elements to look at in one go


class Pack:
    """What `pack` returns: weights, and the dtype in which products with them are taken."""

    __array_ufunc__ = None
    _function: str  # the one that takes it

    def __init__(self, weights: Array | Quantized, activations: DType | None = None) -> None:
        self._weights, self.activations = weights, activations
        self.shape, self.dtype = weights.shape, weights.dtype

    if not TYPE_CHECKING:  # to which this would make it look like an array

        def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
            raise InvalidTypeError(
                f"a pack is not an array: use dn.{self._function}(x, pack), or pack.weights"
            )

    @property
    def weights(self) -> Array | Quantized:
        """The plain weights: an array, or a Quantized for an int8 pack."""
        return self._weights


class PackedWeights(Pack):
    """A pack of a (K, N) matrix."""

    _function = "matmul"


class PackedFilterWeights(Pack):
    """A pack of filters."""

    _function = "conv"


def are_filters(weights: Any) -> bool:
    """Whether `pack` was given filters, which have 3 to 5 axes."""
    shape = getattr(weights, "shape", None)
    return 3 <= len(as_array(weights, "pack: weights").shape if shape is None else shape) <= 5


def paired_rows(w: Array) -> Array:
    """A column for each filter, in which rows 2k and 2k + 1 are neighbouring input channels."""
    even = np.pad(np.moveaxis(w, 1, -1), [(0, 0)] * (w.ndim - 1) + [(0, w.shape[1] % 2)])
    return even.reshape(len(w), math.prod(even.shape[1:])).T


def checked_activations(activations: Any, dtype: DType) -> DType | None:
    """int16 if a pack of this dtype is to keep 16 bits of its other factor, and else None."""
    asked = None if activations is None else as_dtype(activations)
    if asked is not None and (dtype != S8 or asked not in (S8, np.int16)):
        raise InvalidTypeError(
            f"pack: activations is int8 or int16 for an int8 pack, not {asked} for {dtype}"
        )
    return None if asked == S8 else asked


def is_pair_limited(values: Array) -> bool:
    """Whether int8 weights keep the limit that `pair_limited_scales` describes."""
    sums = np.add(values[:-1:2], values[1::2], dtype=np.int16)
    return bool(np.abs(sums).max(initial=0) <= 128)


def has_extreme_columns(values: Array, scales: Array) -> bool:
    """Whether a scale times its int8 column's sum might overflow float32, or be denormal."""
    extreme = (scales < 1e-30) | (scales > 1e36 / max(len(values), 1))
    return bool(values[:, np.broadcast_to(extreme, values.shape[1:])].any())


def pair_limited_scales(weights: Array) -> Array:
    """A scale for each column, with which its int8 values are exact on CPUs without VNNI too.

    Those add the products of rows 2k and 2k + 1 in 16 bits. With factors up to 255, that cannot
    saturate if the two weights sum to at most 128 in size. A weight alone stays within 127.
    """
    largest = np.zeros(weights.shape[1])
    step = 2 * ceil_div(_BLOCK, max(weights.shape[1], 1))
    with np.errstate(all="ignore"):
        for start in range(0, len(weights), step):
            rows = weights[start : start + step].astype(F32).astype(np.float64)
            pairs = np.abs(rows[:-1:2] + rows[1::2]).max(0, initial=0)
            largest = np.maximum(
                largest, np.maximum(np.abs(rows).max(0) / 127, pairs / _PAIR_LIMIT)
            )
        return positive_scale(largest) + 0 * largest.astype(F32)  # NaN stays NaN


def pack_form(
    weights: Any,
    dtype: Any,
    quantize: Callable[..., Quantized],
    dequantize: Callable[..., Array],
    astype: Callable[..., Array],
    filters: bool = False,
) -> Array | Quantized:
    """The checked arguments of `pack` as the matrix, or the `filters`, that it holds."""
    dtype = F32 if dtype is None else as_dtype(dtype)
    if dtype not in (F32, BF16, S8):
        raise InvalidTypeError(f"pack: dtype is float32, bfloat16 or int8, not {dtype}")
    if isinstance(weights, Pack):
        weights = weights.weights
    if not isinstance(weights, Quantized):
        weights = as_array(weights, "pack: weights")
    if len(weights.shape) not in ((3, 4, 5) if filters else (2,)) or weights.dtype.kind == "c":
        wanted = "real filters with 3 to 5 axes" if filters else "a real (K, N) matrix"
        raise InvalidArgumentsError(
            f"pack: weights must be {wanted}, not {weights.dtype} {weights.shape}"
        )
    axis = 0 if filters else 1  # of the outputs, each of which may have its own scale
    if isinstance(weights, Quantized):
        if dtype == weights.dtype and weights.axis in (None, axis) and not weights.zero_point.any():
            return weights
        weights = dequantize(weights)
    if dtype != S8:
        return weights if weights.dtype == dtype else astype(weights, dtype)
    scale = pair_limited_scales(paired_rows(weights) if filters else weights)
    try:
        return quantize(weights, S8, axis=axis, scale=scale)
    except InvalidArgumentsError:
        raise InvalidArgumentsError("pack: weights hold NaN or infinity, as int8 cannot") from None


def as_pack_reads(x: Array, dtype: DType) -> Array:
    """Images as a pack of this dtype takes them: rounded to bfloat16, or each one quantized."""
    if dtype != S8:
        return formulas.as_floats(x.astype(BF16) if dtype == BF16 else x)
    rows = x.astype(F32).reshape(len(x), math.prod(x.shape[1:]))
    whole, zero_points, scales = formulas.quantize_rows(rows)
    return ((formulas.as_floats(whole) - zero_points) * scales).reshape(x.shape)
