"""Pooling and resizing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from .._core import formulas, sampling
from .._core.arrays import Array, ArrayLike, Output, Shape
from .._core.dtypes import BYTES, native
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._core.geometry import Geometry, Padding, Sizes, geometry_of, per_axis, spatial_rank
from .._core.sampling import PoolingAlgorithm, ResizeMode
from .._lowering.images import pooling, resizing
from .._lowering.images.layouts import order_like, ordered_like, then_chain
from .._plan.builder import Builder
from .._plan.machine import Cost
from .._plan.views import View
from .dispatch import apply_unary, as_operand
from .operation import Operation, Result


@dataclass(frozen=True, eq=False)
class Sampling(Operation):
    """An operation that makes an image of other `sizes` from each channel of its first operand."""

    sizes: Shape

    @property
    def selects(self) -> bool:
        """Whether each element of the result is one of the operand's."""
        raise NotImplementedError

    def sample(self, x: Array) -> Array:
        """The formula, with nothing rounded."""
        raise NotImplementedError

    def lower_plain(self, b: Builder, dst: View, src: View) -> None:
        """As `lower`, with no epilogue and no blocked view."""
        raise NotImplementedError

    def result(self, views: Sequence[View]) -> Result:
        x = views[0]
        if x.dtype.kind == "c":
            raise InvalidTypeError(f"{self.name}: x is complex")
        shape, dtype = (*x.shape[:2], *self.sizes), native(x.dtype)
        if sampling.has_kernels(dtype):
            return Result(shape, dtype, order_like(x))
        dtype = dtype if self.selects else np.result_type(dtype, np.float64)
        return Result(shape, dtype, order_like(x), self.fallback(views, 1))

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        then_chain(b, dst, views[0], self.epilogue(views), partial(self.lower_plain, b))

    def formula(self, *arrays: Array) -> Array:
        x, *operands = arrays
        result = formulas.chain(self.links, self.sample(x), *operands)
        if (dtype := native(x.dtype) if self.dtype is None else self.dtype) in BYTES:
            result = formulas.saturate(result, dtype).astype(dtype)
        return ordered_like(result, x)

    def reference(self, *arrays: Array) -> Array:
        return formulas.widen(self.formula(arrays[0], *map(formulas.as_floats, arrays[1:])))

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        return None if axis else [0, *(view.aligned_axis(0, dst) for view in views[1:])]

    def takes_blocked(self, index: int | None) -> bool:
        return not index


@dataclass(frozen=True, eq=False)
class Pool(Sampling):
    algorithm: PoolingAlgorithm
    geometry: Geometry

    @property
    def selects(self) -> bool:
        return self.algorithm == "max"

    def sample(self, x: Array) -> Array:
        x = formulas.as_floats(x) if self.dtype is not None else x
        return sampling.pool(x, self.algorithm, self.geometry, self.sizes)

    def lower_plain(self, b: Builder, dst: View, src: View) -> None:
        pooling.pool(b, dst, src, self.algorithm, self.geometry)

    def cost(self, dst: View, views: Sequence[View]) -> Cost:
        return pooling.pooling_cost(dst, views[0], self.geometry)


@dataclass(frozen=True, eq=False)
class Resize(Sampling):
    mode: ResizeMode

    @property
    def selects(self) -> bool:
        return self.mode == "nearest"

    def sample(self, x: Array) -> Array:
        in_float32 = sampling.has_kernels(x.dtype)
        x = formulas.as_floats(x) if self.dtype is not None else x
        return sampling.resize(x, self.mode, self.sizes, in_float32)

    def lower_plain(self, b: Builder, dst: View, src: View) -> None:
        resizing.resize(b, dst, src, self.mode, len(self.sizes))

    def cost(self, dst: View, views: Sequence[View]) -> Cost:
        return resizing.resizing_cost(dst, views[0])


def pooled_sizes(
    name: str, algorithm: PoolingAlgorithm, g: Geometry, sizes: Shape, ceil_mode: bool = False
) -> Shape:
    """The spatial sizes of the result. Raises if a mean would have nothing to average."""
    places = g.output(sizes, name, ceil_mode)
    for axis, (size, count) in enumerate(zip(sizes, places)):
        if algorithm == "avg_exclude_padding" and (
            g.before[axis] >= g.extents[axis]
            or (count - 1) * g.strides[axis] >= size + g.before[axis]
            or not sampling.divisors(g, axis, size, count, False).all()
        ):
            raise InvalidArgumentsError(
                f"{name}: axis {axis + 2} has size {sizes[axis]} and padding {g.padding[axis]}, so "
                f"a window of {g.window[axis]} holds only padding, which does not count"
            )
    return places


def check_resizable(name: str, sizes: Shape) -> None:
    if 0 in sizes:
        raise InvalidArgumentsError(f"{name}: axis {sizes.index(0) + 2} has size 0, so no pixels")


@lru_cache(512)
def _pool_of(
    name: str, algorithm: PoolingAlgorithm, g: Geometry, sizes: Shape, ceil_mode: bool
) -> Pool:
    return Pool(name, ("x",), pooled_sizes(name, algorithm, g, sizes, ceil_mode), algorithm, g)


_geometry_of_ints = lru_cache(512)(geometry_of)
_resize_of = lru_cache(512)(Resize)


def _pool(
    name: str, algorithm: PoolingAlgorithm, x: Any, ceil_mode: bool, out: Any, *numbers: Any
) -> Array:
    x = as_operand(x, f"{name}: x")
    spatial_rank(x.shape, f"{name}: x")
    parse = _geometry_of_ints if {*map(type, numbers)} == {int} else geometry_of
    g = parse(name, x.shape[2:], *numbers)
    return apply_unary(_pool_of(name, algorithm, g, x.shape[2:], bool(ceil_mode)), x, out)


def max_pool(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    out: Output | None = None,
) -> Array:
    """The largest value in each window of an image. A NaN in a window gives NaN.

    Args:
        x: (N, C, ...) with one to three spatial axes, of floats or 8-bit integers.
        kernel_size: the window. Like the next three, one number or one for each spatial axis.
        stride: the step between windows. By default, `kernel_size`.
        padding: also "same", or a (before, after) pair for each axis. Padding never wins: a window
            that holds nothing else gives -inf, or the lowest integer.
        dilation: the step between the elements of a window.
        ceil_mode: keep a last window that hangs over the end.
        out: an array to write the result to.

    Returns:
        An image of x's dtype, channels-last in memory if x is.
    """
    stride = kernel_size if stride is None else stride
    return _pool("max_pool", "max", x, ceil_mode, out, kernel_size, stride, padding, dilation)


def avg_pool(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    out: Output | None = None,
) -> Array:
    """The mean of each window of an image.

    Args:
        x: (N, C, ...) with one to three spatial axes, of floats or 8-bit integers.
        kernel_size: the window. Like the next two, one number or one for each spatial axis.
        stride: the step between windows. By default, `kernel_size`.
        padding: also "same", or a (before, after) pair for each axis.
        ceil_mode: keep a last window that hangs over the end. What hangs over does not count.
        count_include_pad: whether the padding counts, as zeros.
        out: an array to write the result to.

    Returns:
        An image of x's dtype, channels-last in memory if x is. An 8-bit mean rounds to even.
    """
    stride = kernel_size if stride is None else stride
    kind: PoolingAlgorithm = "avg_include_padding" if count_include_pad else "avg_exclude_padding"
    return _pool("avg_pool", kind, x, ceil_mode, out, kernel_size, stride, padding)


def resize(
    x: ArrayLike, size: Sizes, mode: ResizeMode = "nearest", *, out: Output | None = None
) -> Array:
    """An image with other spatial sizes. Pixel centres lie at halves, and nothing is blurred first.

    Args:
        x: (N, C, ...) with one to three spatial axes, of floats or 8-bit integers.
        size: the new size, one number or one for each spatial axis.
        mode: "nearest" is PyTorch's "nearest-exact". "linear" is its linear, bilinear or
            trilinear mode with align_corners=False.
        out: an array to write the result to.

    Returns:
        An image of x's dtype, channels-last in memory if x is.
    """
    x = as_operand(x, "resize: x")
    sizes = per_axis(size, spatial_rank(x.shape, "resize: x"), "resize: size")
    check_resizable("resize", x.shape[2:])
    mode = sampling.one_of(mode, ResizeMode, "resize: mode")
    return apply_unary(_resize_of("resize", ("x",), sizes, mode), x, out)
