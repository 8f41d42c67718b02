"""The Eltwise, Binary and Reorder primitives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import post
from .._core.algorithms import BINARY, Link, find
from .._core.arrays import Array, Shape
from .._core.attributes import Attr, PerGroup
from .._core.dtypes import F32, S8
from .._core.errors import InvalidArgumentsError, UnimplementedError
from .._lowering.copy.copying import dense_copy
from .._lowering.elementwise.lowering import elementwise
from .._plan.builder import Builder
from .._plan.views import View
from .base import Primitive, Views, as_is
from .desc import MemoryDesc, show
from .operands import agree, fits, joined, require_desc
from .support import require_kernel


def like(src: MemoryDesc, dst: MemoryDesc | None, name: str) -> MemoryDesc:
    """`dst`, or by default the layout of `src` without its gaps."""
    require_desc(src, f"{name}: src")
    if dst is not None:
        return dst
    if src.has_runtime_dims:
        return src._with_shape(src.shape)
    return MemoryDesc(src.shape, src.dtype, src.tag)


class Eltwise(Primitive):
    """dst = algorithm(src), for any forward algorithm of oneDNN, with its `alpha` and `beta`."""

    _kind = "eltwise_forward"
    _reusable = ("src",)

    def __init__(
        self,
        algorithm: str,
        src: MemoryDesc,
        dst: MemoryDesc | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        attr: Attr | None = None,
    ) -> None:
        self._link = post.eltwise(algorithm, alpha, beta).link
        descs: dict[str, MemoryDesc | None] = {"src": src, "dst": like(src, dst, "Eltwise")}
        super().__init__((algorithm, src, dst, *self._link[1:3], attr), descs, attr)
        self._finish()
        require_kernel(f"Eltwise {algorithm}", self._spec(*self._link[:3]))

    def __call__(self, src: Any, *, post_args: Sequence[Any] = (), out: Any = None) -> Any:
        """Apply the algorithm. `out` may be `src`."""
        return self._call({"src": src}, post_args, out)

    def _lower(self, b: Builder, dst: View, views: Views) -> None:
        elementwise(b, dst, views["src"], [(as_is(self._link), None), *self._after(views)])


class Binary(Primitive):
    """dst = post_ops(algorithm(src0 * src0_scale, src1 * src1_scale)). Size-1 axes broadcast.

    Integer results saturate, and comparisons give 1 or 0. "select", on a newer oneDNN than 3.2,
    gives src0 where the int8 `condition` is not zero and src1 elsewhere.
    """

    _kind = "binary"
    _reusable = ("src0", "src1")

    def __init__(
        self,
        algorithm: str,
        src0: MemoryDesc,
        src1: MemoryDesc,
        dst: MemoryDesc | None = None,
        attr: Attr | None = None,
        condition: MemoryDesc | None = None,
    ) -> None:
        self._algorithm = algorithm if algorithm == "select" else find(algorithm, BINARY).name
        require_desc(src0, "Binary: src0")
        require_desc(src1, "Binary: src1")
        if src0.ndim != src1.ndim:
            raise InvalidArgumentsError(
                f"Binary: src0 {show(src0.shape)} and src1 {show(src1.shape)} need one rank"
            )
        shape = joined(src0.shape, src1.shape)
        result = (
            like(src0, dst, "Binary")
            if dst is not None or shape == src0.shape
            else MemoryDesc(shape, src0.dtype)
        )
        if algorithm == "select":
            condition = MemoryDesc(shape, S8) if condition is None else condition
        elif condition is not None:
            raise InvalidArgumentsError(f"Binary: {algorithm} takes no condition")
        descs = {"src0": src0, "src1": src1, "condition": condition, "dst": result}
        super().__init__((algorithm, src0, src1, dst, attr, condition), descs, attr)
        self._finish(("src0", "src1"))
        if algorithm == "power":
            raise UnimplementedError("Binary: oneDNN has no power of two tensors. Use dn.power")
        require_kernel(f"Binary {algorithm}", self._spec(self._algorithm))

    def __call__(
        self,
        src0: Any,
        src1: Any,
        condition: Any = None,
        *,
        src0_scale: Any = None,
        src1_scale: Any = None,
        post_args: Sequence[Any] = (),
        out: Any = None,
    ) -> Any:
        """Apply the algorithm. `out` may be either source."""
        given = {"src0": src0, "src1": src1, "condition": condition}
        return self._call(
            {**given, "src0_scale": src0_scale, "src1_scale": src1_scale}, post_args, out
        )

    def _dst_shape(self, shapes: dict[str, Shape]) -> Shape:
        return joined(shapes["src0"], shapes["src1"])

    def _check(self, shapes: dict[str, Shape]) -> None:
        dst = shapes["dst"]
        sources = {name: shapes[name] for name in ("src0", "src1", "condition") if name in shapes}
        fitting = all(len(shape) == len(dst) and fits(shape, dst) for shape in sources.values())
        if not fitting or not all(map(agree, dst, self._dst_shape(shapes))):
            given = ", ".join(f"{name} {show(shape)}" for name, shape in sources.items())
            raise InvalidArgumentsError(
                f"Binary: {given} do not broadcast to dst {show(dst)} at one rank"
            )

    def _lower(self, b: Builder, dst: View, views: Views) -> None:
        if self._algorithm == "select":
            elementwise(b, dst, self._select(b, dst, views), self._after(views))
            return
        second = self._scaled(b, "src1", views)
        chain = [*self._before("src0", views), (Link(self._algorithm), second), *self._after(views)]
        elementwise(b, dst, views["src0"], chain)

    def _scaled(self, b: Builder, name: str, views: Views) -> View:
        if not (before := self._before(name, views)):
            return views[name]
        scaled = b.temp(views[name].shape)
        elementwise(b, scaled, views[name], before)
        return scaled

    def _select(self, b: Builder, dst: View, views: Views) -> View:
        sources = {name: self._scaled(b, name, views) for name in ("src0", "src1", "condition")}
        dense = {
            name: dense_copy(b, view.broadcast_to(dst.shape), view.dtype).regroup((dst.size,))
            for name, view in sources.items()
        }
        same = dense["src0"].dtype == dense["src1"].dtype
        result = b.temp((dst.size,), dense["src0"].dtype if same else F32)
        # Integers would pass through float32.
        if (
            result.dtype != F32
            or not dst.size
            or not b.try_kernel(
                "binary", {**dense, "dst": result}, "select", threads=b.threads_for(dst.size / 10)
            )
        ):
            b.numpy(_where, [result, *dense.values()], "select", "oneDNN has no exact, fast kernel")
        return result.regroup(dst.shape)


def _where(dst: Array, chosen: Array, other: Array, condition: Array) -> None:
    dst[...] = other
    np.copyto(dst, chosen, casting="unsafe", where=condition != 0)


class Reorder(Primitive):
    """Copies between any two layouts and dtypes. An integer dtype rounds to even and saturates.

    With `attr`, dst = post_ops((src - src_zero_point) * src_scale) / dst_scale + dst_zero_point.
    """

    _kind = "reorder"
    _reusable = ("src",)

    def __init__(self, src: MemoryDesc, dst: MemoryDesc, attr: Attr | None = None) -> None:
        require_desc(src, "Reorder: src")
        require_desc(dst, "Reorder: dst")
        super().__init__((src, dst, attr), {"src": src, "dst": dst}, attr)
        if any(isinstance(granularity, PerGroup) for granularity in self._parameters.values()):
            raise UnimplementedError("Reorder has no grouped scales: reshape groups into an axis")
        self._finish(("src", "dst"), ("src", "dst"))

    def __call__(
        self,
        src: Any,
        *,
        src_scale: Any = None,
        dst_scale: Any = None,
        src_zero_point: Any = None,
        dst_zero_point: Any = None,
        post_args: Sequence[Any] = (),
        out: Any = None,
    ) -> Any:
        """Copy `src`."""
        scales = {"src_scale": src_scale, "dst_scale": dst_scale}
        zero_points = {"src_zero_point": src_zero_point, "dst_zero_point": dst_zero_point}
        return self._call({"src": src, **scales, **zero_points}, post_args, out)

    def _keeps_blocked(self, name: str) -> bool:
        return not self._parameters and not self._attr.post_ops

    def _lower(self, b: Builder, dst: View, views: Views) -> None:
        elementwise(b, dst, views["src"], [*self._before("src", views), *self._after(views)])
