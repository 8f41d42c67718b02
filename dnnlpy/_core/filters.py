"""What a pack of filters holds, whichever layer convolves with it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import formulas
from .arrays import Array, as_array
from .dtypes import BF16, F32, S8, DType, as_dtype
from .errors import InvalidArgumentsError, InvalidTypeError
from .quantized import Quantized
from .weights import pair_limited_scales


class FrozenFilters:
    """What `pack` returns for filters: their values, and the dtype in which they are applied."""

    __array_ufunc__ = None

    def __init__(self, weights: Array | Quantized) -> None:
        self._weights = weights
        self.shape, self.dtype = weights.shape, weights.dtype

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        raise InvalidTypeError(
            "packed filters are not an array: use dn.conv(x, pack), or pack.weights"
        )

    @property
    def weights(self) -> Array | Quantized:
        """The plain filters, read-only: an array, or a Quantized for an int8 pack."""
        return self._weights


def are_filters(weights: Any) -> bool:
    """Whether `pack` was given filters, which have 3 to 5 axes."""
    shape = getattr(weights, "shape", None)
    return 3 <= len(as_array(weights, "pack: weights").shape if shape is None else shape) <= 5


def paired_rows(w: Array) -> Array:
    """A column for each filter, in which rows 2k and 2k + 1 are neighbouring input channels."""
    even = np.pad(np.moveaxis(w, 1, -1), [(0, 0)] * (w.ndim - 1) + [(0, w.shape[1] % 2)])
    return even.reshape(len(w), math.prod(even.shape[1:])).T


def frozen_filters(
    weights: Any, dtype: Any, quantize: Callable[..., Quantized], astype: Callable[..., Array]
) -> Array | Quantized:
    """The checked arguments of `pack` as the filters that it holds."""
    dtype = F32 if dtype is None else as_dtype(dtype)
    if dtype not in (F32, BF16, S8):
        raise InvalidTypeError(f"pack: dtype is float32, bfloat16 or int8, not {dtype}")
    if isinstance(weights, FrozenFilters):
        weights = weights.weights
    if isinstance(weights, Quantized):
        if dtype == weights.dtype and not weights.axis and not weights.zero_point.any():
            return weights
        weights = formulas.dequantize(weights).astype(F32)
    weights = as_array(weights, "pack: weights")
    if weights.dtype.kind == "c" or not 3 <= weights.ndim <= 5:
        raise InvalidArgumentsError(
            f"pack: filters must be real, with 3 to 5 axes, not {weights.dtype} {weights.shape}"
        )
    if dtype != S8:
        return weights if weights.dtype == dtype else astype(weights, dtype)
    try:
        return quantize(weights, S8, axis=0, scale=pair_limited_scales(paired_rows(weights)))
    except InvalidArgumentsError:
        raise InvalidArgumentsError("pack: weights hold NaN or infinity, as int8 cannot") from None


def as_pack_reads(x: Array, dtype: DType) -> Array:
    """Images as a pack of this dtype takes them: rounded to bfloat16, or each one quantized."""
    if dtype != S8:
        return formulas.as_floats(x.astype(BF16) if dtype == BF16 else x)
    rows = x.astype(F32).reshape(len(x), math.prod(x.shape[1:]))
    whole, zero_points, scales = formulas.quantize_rows(rows)
    return ((formulas.as_floats(whole) - zero_points) * scales).reshape(x.shape)
