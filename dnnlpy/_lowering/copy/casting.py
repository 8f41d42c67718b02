"""Stores by NumPy, for what oneDNN cannot convert."""

import numpy as np

from ..._core.arrays import Array
from ..._core.dtypes import F16, F32, NIBBLES
from ..._core.formulas import saturate

_DENORMAL = np.int32(1).view(np.float32)


def assign(dst: Array, src: Array) -> None:
    """NumPy's version of a reorder: to an integer dtype, it rounds to even and saturates."""
    if (dst.dtype.kind in "iu" or dst.dtype in NIBBLES) and not np.can_cast(src.dtype, dst.dtype):
        src = saturate(src, dst.dtype)
    cast(dst, src)


def cast(dst: Array, src: Array) -> None:
    is_large_f16 = src.dtype == F16 and dst.dtype == F32 and dst.size >= 8192
    if not (is_large_f16 and _widen_finite_halves(dst, src)):
        np.copyto(dst, src, casting="unsafe")


def _widen_finite_halves(dst: Array, src: Array) -> bool:
    """NumPy converts float16 one element at a time. These passes are three times as fast."""
    halves, bits = src.view(np.int16), dst.view(np.int32)
    keeps_denormals = _DENORMAL * np.float32(2) > 0  # another library may have turned them off
    if not keeps_denormals or halves.max() >= 0x7C00 or src.view(np.uint16).max() >= 0xFC00:
        return False
    bits[...] = halves
    bits <<= 13
    bits &= ~0x7000_0000  # the copies of the sign
    dst *= np.float32(2.0**112)  # the difference of the exponent biases
    return True
