"""What a pack holds, whichever layer multiplies by it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import Array, as_array, ceil_div
from .dtypes import BF16, F32, S8, DType, as_dtype
from .errors import InvalidArgumentsError, InvalidTypeError
from .quantized import Quantized, positive_scale

_PAIR_LIMIT = 128 - 2.0**-14  # with a margin, so that rounding the two cannot reach 129
_BLOCK = 1 << 16  # elements to look at in one go


class PackedWeights:
    """What `pack` returns: a (K, N) matrix, and the dtype in which products with it are taken."""

    __array_ufunc__ = None

    def __init__(self, weights: Array | Quantized, activations: DType | None) -> None:
        self._weights, self.activations = weights, activations
        self.shape, self.dtype = weights.shape, weights.dtype

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        raise InvalidTypeError("a pack is not an array: use dn.matmul(x, pack), or pack.weights")

    @property
    def weights(self) -> Array | Quantized:
        """The plain matrix: an array, or a Quantized for an int8 pack."""
        return self._weights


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
) -> Array | Quantized:
    """The checked arguments of `pack` as the matrix that it holds."""
    dtype = F32 if dtype is None else as_dtype(dtype)
    if dtype not in (F32, BF16, S8):
        raise InvalidTypeError(f"pack: dtype is float32, bfloat16 or int8, not {dtype}")
    if isinstance(weights, PackedWeights):
        weights = weights.weights
    if not isinstance(weights, Quantized):
        weights = as_array(weights, "pack: weights")
    if len(weights.shape) != 2 or weights.dtype.kind == "c":
        raise InvalidArgumentsError(
            f"pack: weights must be a real (K, N) matrix, not {weights.dtype} {weights.shape}"
        )
    if isinstance(weights, Quantized):
        if dtype == weights.dtype and weights.axis != 0 and not weights.zero_point.any():
            return weights
        weights = dequantize(weights)
    if dtype == S8:
        try:
            return quantize(weights, S8, axis=1, scale=pair_limited_scales(weights))
        except InvalidArgumentsError:
            raise InvalidArgumentsError(
                "pack: weights hold NaN or infinity, as int8 cannot"
            ) from None
    return weights if weights.dtype == dtype else astype(weights, dtype)
