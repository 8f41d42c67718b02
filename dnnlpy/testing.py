"""Compare results with the reference."""

from typing import Any

import ml_dtypes
import numpy as np

from ._core.arrays import as_array
from ._core.dtypes import BF16, F16, F32, DType, as_dtype, native

__all__ = ["assert_close", "tolerance"]

_TOLERANCES = {F32: 2e-5, BF16: 1.6e-2, F16: 2e-3}


def tolerance(dtype: Any) -> float:
    """The relative error that `assert_close` allows in this dtype. Integers must be exact."""
    found: DType = native(as_dtype(dtype))
    if found.kind in "biu" or "int" in found.name:
        return 0.0
    if found.kind == "c":
        return tolerance(np.finfo(found).dtype)
    return _TOLERANCES.get(found) or max(float(ml_dtypes.finfo(found).eps), 1e-12)


def assert_close(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: Any = None
) -> None:
    """Raise AssertionError unless |actual - expected| <= atol + rtol * |expected| everywhere.

    The shapes must be equal, and NaN and infinities must stand in the same places. `rtol` defaults
    to `tolerance(actual.dtype)`. `atol` defaults to rtol times the mean finite magnitude of
    `expected`, because the error of a sum follows the size of its terms and not of its result.
    """
    actual, expected = as_array(actual, "actual"), as_array(expected, "expected")
    if actual.shape != expected.shape:
        raise AssertionError(f"shapes differ: actual {actual.shape}, expected {expected.shape}")
    rtol = tolerance(actual.dtype) if rtol is None else rtol
    with np.errstate(all="ignore"):
        got, want = (x.astype(np.result_type(x, np.float64)) for x in (actual, expected))
        same = (actual == expected) if rtol == 0 else (got == want)
        if rtol and tolerance(actual.dtype):  # a value beyond the dtype's range has to overflow
            same = same | (actual == expected.astype(actual.dtype))
        finite = np.isfinite(want)
        if atol is None:
            atol = rtol * np.abs(want[finite]).mean() if rtol and finite.any() else 0.0
        error = np.abs(got - want)
        near = finite & (error <= atol + rtol * np.abs(want))
        if rtol == 0:  # large integers that differ can be equal in float64
            near &= error > 0
        wrong = ~(same | near | (np.isnan(got) & np.isnan(want)))
    if wrong.any():
        worst = np.where(wrong, np.nan_to_num(error, nan=np.inf), -1).argmax()
        index = tuple(map(int, np.unravel_index(worst, actual.shape)))
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} elements differ (rtol {rtol:g}). At {index}, "
            f"actual is {actual[index]} and expected is {expected[index]}"
        )
