"""The Pooling, Resampling, BatchNorm and Concat primitives."""

from collections.abc import Sequence
from typing import Any, get_args

from .._core.algorithms import PrintedPooling, PrintedResampling, choose
from .._core.arguments import as_axis, as_tolerance
from .._core.arrays import ArrayLike, Output, Shape
from .._core.attributes import Attr
from .._core.dtypes import BYTES, FLOATS, INTEGERS, DType
from .._core.errors import InvalidArgumentsError, InvalidTypeError, UnimplementedError
from .._core.geometry import Padding, Sizes, channels_last, geometry_of, spatial_rank
from .._core.sampling import PoolingAlgorithm, ResizeMode
from .._ops import channel_norms
from .._ops.joining import Concatenate, joined_shape
from .._ops.operation import Operation
from .._ops.pooling import Pool, Resize, check_resizable, pooled_sizes
from .base import OneSource, Primitive
from .desc import MemoryDesc
from .memory import Memory
from .operands import Operand, require_desc


def _checked(desc: Any, name: str, dtypes: tuple[DType, ...] = FLOATS + BYTES) -> MemoryDesc:
    if require_desc(desc, name).has_runtime_dims:
        raise UnimplementedError(f"{name} has runtime dims, which oneDNN does not take here")
    if desc.dtype not in dtypes:
        raise UnimplementedError(f"{name} is {desc.dtype}, for which oneDNN has no exact kernel")
    return desc


class _ImagePrimitive(Primitive):
    """A primitive whose "any" is the layout of its other operands, or else channels-last."""

    _shape: Shape  # of the result

    def _dst(self, dst: Any, src: MemoryDesc, name: str, *dtypes: tuple[DType, ...]) -> MemoryDesc:
        if dst is None:
            return MemoryDesc(self._shape, src.dtype, "any")
        return _checked(dst, f"{name}: dst", *dtypes)

    def _dst_shape(self, shapes: dict[str, Shape]) -> Shape:
        return self._shape

    def _choose_layout(self, name: str) -> MemoryDesc:
        desc = self._descs[name]
        if name.startswith("post"):
            return super()._choose_layout(name)
        images = [d for n, d in self._descs.items() if n.startswith(("src", "part", "dst"))]
        tags = [d.tag for d in images if d.tag != "any"]
        last = "".join(chr(ord("a") + axis) for axis in channels_last(desc.ndim)[: desc.ndim])
        return MemoryDesc(desc.shape, desc.dtype, tags[0] if tags else last)


class Pooling(_ImagePrimitive, OneSource):
    """The maximum or the mean of each window of an image, (N, C, ...).

    `algorithm` is "max", "avg_include_padding" or "avg_exclude_padding". `kernel`, `strides`,
    `padding` and `dilations` are as in `dn.max_pool`, so dilations count from 1.
    """

    _kind = "pooling_forward"

    def __init__(
        self,
        algorithm: PoolingAlgorithm | PrintedPooling,
        src: MemoryDesc,
        dst: MemoryDesc | None = None,
        kernel: Sizes | None = None,
        strides: Sizes | None = None,
        padding: Padding = 0,
        dilations: Sizes = 1,
        attr: Attr | None = None,
        *,
        raw: bool = False,
        impl: str | int | None = None,
    ) -> None:
        algorithm = choose(algorithm, "pooling", get_args(PoolingAlgorithm))
        spatial_rank(_checked(src, "Pooling: src").shape, "Pooling: src")
        if kernel is None:
            raise InvalidTypeError("Pooling needs kernel, the size of its window")
        strides = kernel if strides is None else strides
        g = geometry_of("Pooling", src.shape[2:], kernel, strides, padding, dilations)
        sizes = pooled_sizes("Pooling", algorithm, g, src.shape[2:])
        self._shape = (*src.shape[:2], *sizes)
        arguments = (algorithm, src, dst, g.window, g.strides, g.padding, g.dilations, attr)
        super().__init__(
            arguments, {"src": src, "dst": self._dst(dst, src, "Pooling")}, attr, raw, impl
        )
        self._settings = (algorithm, g.strides, g.window, g.gaps, g.before, g.after)
        chained = self._chained(["src"], self._after())
        self._finish(Pool(**chained, sizes=sizes, algorithm=algorithm, geometry=g))


class Resampling(_ImagePrimitive, OneSource):
    """Resizes an image, (N, C, ...), to the shape of `dst`, by "nearest" or "linear"."""

    _kind = "resampling_forward"

    def __init__(
        self,
        algorithm: ResizeMode | PrintedResampling,
        src: MemoryDesc,
        dst: MemoryDesc,
        attr: Attr | None = None,
        *,
        raw: bool = False,
        impl: str | int | None = None,
    ) -> None:
        algorithm = choose(algorithm, "resampling", get_args(ResizeMode))
        spatial_rank(_checked(src, "Resampling: src").shape, "Resampling: src")
        if _checked(dst, "Resampling: dst").ndim != src.ndim:
            raise InvalidArgumentsError(
                f"Resampling: src {src.shape} and dst {dst.shape} differ in rank"
            )
        check_resizable("Resampling: src", src.shape[2:])
        self._shape = (*src.shape[:2], *dst.shape[2:])
        super().__init__((algorithm, src, dst, attr), {"src": src, "dst": dst}, attr, raw, impl)
        self._settings = (algorithm,)
        chained = self._chained(["src"], self._after())
        self._finish(Resize(**chained, sizes=dst.shape[2:], mode=algorithm))


class BatchNorm(_ImagePrimitive):
    """(src - mean) / sqrt(variance + eps) * scale + shift, with given values for each channel.

    `src` is (N, C, ...). `mean` and `variance` are float32.
    """

    _kind = "batch_normalization_forward"
    _optional = ("scale", "shift")

    def __init__(
        self,
        src: MemoryDesc,
        dst: MemoryDesc | None = None,
        eps: float = 1e-5,
        attr: Attr | None = None,
        *,
        raw: bool = False,
        impl: str | int | None = None,
    ) -> None:
        self._shape = _checked(src, "BatchNorm: src").shape
        if not 2 <= src.ndim <= 5:
            raise InvalidArgumentsError(
                f"BatchNorm: src has shape {src.shape}, not (N, C) and up to 3 spatial axes"
            )
        vector, result = MemoryDesc(src.shape[1:2]), self._dst(dst, src, "BatchNorm")
        descs = {"src": src, "mean": vector, "variance": vector, "dst": result}
        super().__init__((src, dst, eps, attr), dict(descs), attr, raw, impl)
        eps = as_tolerance(eps, "BatchNorm: eps")
        self._settings = (eps, "use_global_stats")
        self._ops: dict[tuple[str, ...], Operation] = {
            names: channel_norms.BatchNorm(
                **self._chained(["src", "mean", "variance", *names], self._after()), eps=eps
            )
            for names in ((), ("scale",), ("shift",), ("scale", "shift"))
        }
        self._finish(self._ops[()])

    def __call__(
        self,
        src: ArrayLike,
        mean: ArrayLike,
        variance: ArrayLike,
        scale: ArrayLike | None = None,
        shift: ArrayLike | None = None,
        *,
        post_args: Sequence[ArrayLike] = (),
        out: Output | Memory | None = None,
    ) -> Any:
        """Normalize `src`, which may also be `out`."""
        given = {"src": src, "mean": mean, "variance": variance, "scale": scale, "shift": shift}
        return self._call(given, post_args, out)

    def _operation(self, operands: dict[str, Operand]) -> Operation:
        return self._ops[self._vectors(operands, self._shape[1])]


class Concat(_ImagePrimitive):
    """Joins `srcs` end to end along `axis`. Its arguments are named part0, part1 and so on.

    `dst` has by default the dtype and layout of the first part. An integer dtype rounds to even
    and saturates.
    """

    _kind = "concat"

    def __init__(
        self,
        srcs: Sequence[MemoryDesc],
        dst: MemoryDesc | None = None,
        axis: int = 0,
        *,
        raw: bool = False,
        impl: str | int | None = None,
    ) -> None:
        if not isinstance(srcs, list | tuple) or not srcs:
            raise InvalidTypeError(f"Concat: srcs must list one or more descriptors, not {srcs!r}")
        dtypes = FLOATS + INTEGERS
        parts = {f"part{i}": _checked(d, f"Concat: part{i}", dtypes) for i, d in enumerate(srcs)}
        self._shape = joined_shape("Concat", {name: d.shape for name, d in parts.items()}, axis)
        self._parts, axis = tuple(parts), as_axis(axis, len(self._shape))
        result = self._dst(dst, srcs[0], "Concat", dtypes)
        super().__init__((tuple(srcs), dst, axis), {**parts, "dst": result}, None, raw, impl)
        self._settings = (axis,)
        self._finish(Concatenate(**self._chained(self._parts, []), axis=axis))

    def __call__(self, srcs: Sequence[ArrayLike], *, out: Output | Memory | None = None) -> Any:
        """Join `srcs`, a list with one operand for each part."""
        if not isinstance(srcs, list | tuple) or len(srcs) != len(self._parts):
            raise InvalidArgumentsError(f"Concat: srcs must list {len(self._parts)} operands")
        return self._call(dict(zip(self._parts, srcs)), (), out)
