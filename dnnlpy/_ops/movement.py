"""Transposes, layout changes and casts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from .._core.algorithms import Link
from .._core.arguments import layout_axes
from .._core.arrays import Array, ArrayLike, Output, check_dtype
from .._core.dtypes import BOOL, F32, FLOATS, INTEGERS, S32, DType, DTypeLike, as_dtype, is_number
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._lowering.copy.casting import cast
from .._lowering.copy.copying import copy, in_numpy_tiles
from .._plan.builder import Builder
from .._plan.views import View
from .dispatch import apply_unary, as_operand
from .elementwise import Elementwise, as_numbers, shared_order
from .operation import Operation, Result


@dataclass(frozen=True, eq=False)
class Copy(Operation):
    """A copy into a row-major array, or with `dtype` into that dtype, as ndarray.astype."""

    takes_numbers = False
    only_copies = True

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        return [axis]

    def result(self, views: Sequence[View]) -> Result:
        (src,) = views
        if self.dtype is None:
            return Result(src.shape, src.dtype)
        check_dtype(src.dtype, "astype: x", numbers=True)
        return Result(src.shape, self.dtype, shared_order(views, src.shape))

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        src = views[0] if dst.dtype == BOOL else as_numbers(views[0])
        if dst.dtype == src.dtype or (dst.dtype in FLOATS and src.dtype in FLOATS + INTEGERS):
            copy(b, dst, src)
        elif dst.size:
            why = "oneDNN lacks this dtype, or rounds and saturates where NumPy truncates and wraps"
            in_numpy_tiles(b, cast, dst, src, why)

    def with_epilogue(
        self, links: Sequence[Link], operands: Sequence[str], dtype: DType
    ) -> Operation | None:
        """A chain converts to float32 as it reads."""
        if self.dtype != F32 or dtype == S32:
            return None
        return Elementwise(self.name, self.operands).with_epilogue(links, operands, dtype)

    def reference(self, *arrays: Array) -> Array:
        return arrays[0] if self.dtype is None else arrays[0].astype(self.dtype)


COPY = Copy("transpose", ("x",))


def transpose(
    x: ArrayLike, axes: Sequence[int] | None = None, *, out: Output | None = None
) -> Array:
    """A C-contiguous, bit-exact copy of np.transpose(x, axes), for any fixed-size dtype.

    `axes` lists the axes of `x` in their new order, by default reversed. The result goes to `out`
    if given.
    """
    x = as_operand(x, "transpose: x", numbers=False)
    try:
        view = x.transpose(axes)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentsError(
            f"transpose: axes {axes!r} for shape {x.shape}: {error}"
        ) from None
    return apply_unary(COPY, view, out)


def convert_layout(x: ArrayLike, source: str, target: str, *, out: Output | None = None) -> Array:
    """A copy of x, whose axes `source` names, with its axes as in `target`: "nhwc" to "nchw".

    Each name has one letter for each axis. The result is C-contiguous, or goes to `out` if given.
    """
    x = as_operand(x, "convert_layout: x", numbers=False)
    return transpose(x, layout_axes(source, target, x.ndim), out=out)


@lru_cache(64)
def _cast(dtype: DType) -> Copy:
    if not is_number(dtype):
        raise InvalidTypeError(f"astype: dtype {dtype} does not hold numbers")
    return Copy("astype", ("x",), dtype=dtype)


def astype(x: ArrayLike, dtype: DTypeLike, *, out: Output | None = None) -> Array:
    """A copy of x in another dtype, as ndarray.astype: a float truncates to an integer.

    The result, in `out` if given, has the shape of `x`, and its memory order if new.
    """
    return apply_unary(_cast(as_dtype(dtype)), x, out)
