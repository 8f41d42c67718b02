"""Transposes, layout changes and casts."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from .._core.arguments import layout_axes
from .._core.arrays import Array
from .._core.dtypes import DType, as_dtype, is_number
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .dispatch import as_operand, single
from .operations import Copy

COPY = Copy("transpose", ("x",))


def transpose(x: Any, axes: Sequence[int] | None = None, *, out: Any = None) -> Array:
    """A C-contiguous, bit-exact copy of np.transpose(x, axes), for any fixed-size dtype."""
    x = as_operand(x, "transpose: x", numbers=False)
    try:
        view = x.transpose(axes)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentsError(
            f"transpose: axes {axes!r} for shape {x.shape}: {error}"
        ) from None
    return single(COPY, view, out)


def convert_layout(x: Any, source: str, target: str, *, out: Any = None) -> Array:
    """A copy of x, whose axes `source` names, with its axes as in `target`: "nhwc" to "nchw"."""
    x = as_operand(x, "convert_layout: x", numbers=False)
    return transpose(x, layout_axes(source, target, x.ndim), out=out)


@lru_cache(64)
def _cast(dtype: DType) -> Copy:
    if not is_number(dtype):
        raise InvalidTypeError(f"astype: dtype {dtype} does not hold numbers")
    return Copy("astype", ("x",), dtype)


def astype(x: Any, dtype: Any, *, out: Any = None) -> Array:
    """A copy of x in another dtype, as ndarray.astype: a float truncates to an integer."""
    return single(_cast(as_dtype(dtype)), x, out)
