"""Pooling, resizing, concatenation and the normalizations of images, in plain NumPy."""

from collections.abc import Iterable, Sequence
from typing import Any, get_args

import numpy as np

from .._core import formulas, sampling
from .._core.algorithms import choose
from .._core.arrays import Array, ArrayLike, as_array
from .._core.attributes import Attr
from .._core.dtypes import BYTES
from .._core.geometry import Padding, Sizes, geometry_of, per_axis, spatial_rank
from .._core.sampling import PoolingAlgorithm, ResizeMode
from .functions import _finish
from .primitives import _Primitive


def _pooled(x: Array, algorithm: PoolingAlgorithm, ceil_mode: bool, *numbers: Any) -> Array:
    spatial_rank(x.shape, "x")
    window, stride, *rest = numbers
    g = geometry_of("pool", x.shape[2:], window, window if stride is None else stride, *rest)
    return sampling.pool(x, algorithm, g, g.output(x.shape[2:], "pool", ceil_mode))


def _like(x: Array, result: Array, out: Array | None) -> Array:
    if x.dtype in BYTES:
        result = formulas.saturate(result, x.dtype).astype(x.dtype)
    return _finish(result, out)


def _arrays(*values: Any) -> list[Any]:
    return [None if value is None else as_array(value, "an operand") for value in values]


def max_pool(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """The reference for dn.max_pool."""
    x = as_array(x, "x")
    return _finish(_pooled(x, "max", ceil_mode, kernel_size, stride, padding, dilation), out)


def avg_pool(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    out: Array | None = None,
) -> Array:
    """The reference for dn.avg_pool."""
    x = as_array(x, "x")
    kind: PoolingAlgorithm = "avg_include_padding" if count_include_pad else "avg_exclude_padding"
    return _like(x, _pooled(x, kind, ceil_mode, kernel_size, stride, padding), out)


def resize(
    x: ArrayLike, size: Sizes, mode: ResizeMode = "nearest", *, out: Array | None = None
) -> Array:
    """The reference for dn.resize. Its linear positions are rounded to float32 where those are."""
    x, mode = as_array(x, "x"), sampling.one_of(mode, ResizeMode, "mode")
    sizes = per_axis(size, spatial_rank(x.shape, "x"), "size")
    return _like(x, sampling.resize(x, mode, sizes, sampling.has_kernels(x.dtype)), out)


def group_norm(
    x: ArrayLike,
    groups: int,
    scale: ArrayLike | None = None,
    shift: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
) -> Array:
    """The reference for dn.group_norm."""
    x, scale, shift = _arrays(x, scale, shift)
    return _finish(sampling.group_norm(x, groups, scale, shift, eps), out)


def concatenate(arrays: Iterable[Any], axis: int | None = 0, *, out: Array | None = None) -> Array:
    """The reference for dn.concatenate. It keeps NumPy's dtype."""
    return np.concatenate([as_array(x, "arrays", numbers=False) for x in arrays], axis, out=out)


class Pooling(_Primitive):
    """The reference for dn.Pooling."""

    def __init__(
        self,
        algorithm: PoolingAlgorithm,
        src: Any,
        dst: Any = None,
        kernel: Any = None,
        strides: Any = None,
        padding: Any = 0,
        dilations: Any = 1,
        attr: Attr | None = None,
    ) -> None:
        super().__init__((dst or src).dtype, attr)
        algorithm = choose(algorithm, "pooling", get_args(PoolingAlgorithm))
        self._settings = (algorithm, False, kernel, strides, padding, dilations)

    def __call__(self, src: Any, **given: Any) -> Array:
        return self._store(_pooled(self._real("src", src, {}), *self._settings), **given)


class Resampling(_Primitive):
    """The reference for dn.Resampling."""

    def __init__(self, algorithm: ResizeMode, src: Any, dst: Any, attr: Attr | None = None) -> None:
        super().__init__(dst.dtype, attr)
        algorithm = choose(algorithm, "resampling", get_args(ResizeMode))
        self._settings = (algorithm, tuple(dst.shape[2:]), True)

    def __call__(self, src: Any, **given: Any) -> Array:
        return self._store(sampling.resize(self._real("src", src, {}), *self._settings), **given)


class BatchNorm(_Primitive):
    """The reference for dn.BatchNorm."""

    def __init__(
        self, src: Any, dst: Any = None, eps: float = 1e-5, attr: Attr | None = None
    ) -> None:
        super().__init__((dst or src).dtype, attr)
        self._eps = eps

    def __call__(
        self, src: Any, mean: Any, variance: Any, scale: Any = None, shift: Any = None, **given: Any
    ) -> Array:
        x, mean, variance, scale, shift = _arrays(src, mean, variance, scale, shift)
        return self._store(sampling.batch_norm(x, mean, variance, scale, shift, self._eps), **given)


class Concat(_Primitive):
    """The reference for dn.Concat."""

    def __init__(self, srcs: Sequence[Any], dst: Any = None, axis: int = 0) -> None:
        super().__init__((dst or srcs[0]).dtype)
        self._axis = axis

    def __call__(self, srcs: Sequence[Any], *, out: Any = None) -> Array:
        return self._store(np.concatenate([self._real("src", x, {}) for x in srcs], self._axis))
