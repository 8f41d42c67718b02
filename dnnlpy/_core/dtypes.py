"""oneDNN's data types as NumPy dtypes."""

from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np
from ml_dtypes import bfloat16 as bfloat16

from .errors import InvalidTypeError

DType = np.dtype[Any]
DTypeLike = DType | type[Any] | str  # such as np.float32, "float32" or "f32"

F64: DType = np.dtype(np.float64)
F32: DType = np.dtype(np.float32)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(bfloat16)
S32: DType = np.dtype(np.int32)
S8: DType = np.dtype(np.int8)
U8: DType = np.dtype(np.uint8)
BOOL: DType = np.dtype(np.bool_)
UNDEFINED: DType = np.dtype("V0")  # of the empty descriptor

FLOATS = (F32, BF16, F16)
BYTES = (S8, U8)
INTEGERS = (S32, S8, U8)

BY_NAME: dict[str, DType] = {
    "f64": F64,
    "f32": F32,
    "f16": F16,
    "bf16": BF16,
    "s32": S32,
    "s8": S8,
    "u8": U8,
    "f8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "f8_e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "s4": np.dtype(ml_dtypes.int4),
    "u4": np.dtype(ml_dtypes.uint4),
}
NAMES = {dtype: name for name, dtype in BY_NAME.items()}
FP8 = (BY_NAME["f8_e5m2"], BY_NAME["f8_e4m3"])
# NumPy gives each of these a byte; oneDNN stores two in one.
NIBBLES = (BY_NAME["s4"], BY_NAME["u4"])


def as_dtype(spec: Any) -> DType:
    """The NumPy dtype for a oneDNN name such as "bf16", or for anything np.dtype takes."""
    if isinstance(spec, str) and spec in BY_NAME:
        return BY_NAME[spec]
    try:
        return np.dtype(spec)
    except (TypeError, ValueError):
        raise InvalidTypeError(
            f"unknown dtype {spec!r}: give a NumPy dtype or one of {', '.join(BY_NAME)}"
        ) from None


def native(dtype: DType) -> DType:
    """The same dtype in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_number(dtype: DType) -> bool:
    """Whether arithmetic is defined on the dtype. Those of ml_dtypes have kind "V"."""
    return dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"


@lru_cache(256)
def float_result(*dtypes: DType) -> DType | None:
    """The one of oneDNN's floats in which these operands meet, if there is one."""
    floats = [native(dtype) for dtype in dtypes if native(dtype) in FLOATS]
    for candidate in (*floats[:1], F32) if floats else ():
        if all(np.can_cast(dtype, candidate) for dtype in dtypes if native(dtype) != candidate):
            return candidate if len(set(floats)) == 1 else F32
    return None


def label(dtype: DType) -> str:
    """oneDNN's name for the dtype if it has one, else NumPy's."""
    return NAMES.get(dtype) or str(dtype)
