"""The Eltwise, Binary and Reorder primitives."""

from collections.abc import Sequence
from typing import Any

from .. import post
from .._core.algorithms import BINARY, BinaryName, EltwiseName, Link, SelectName, find
from .._core.arrays import ArrayLike, Output, Shape, broadcasts_to
from .._core.attributes import Attr, PerGroup
from .._core.dtypes import S8
from .._core.errors import InvalidArgumentsError, UnimplementedError
from .._ffi.features import optional_features
from .._ops.dispatch import apply
from .._ops.elementwise import Elementwise
from .._ops.operation import Operation
from .._ops.selection import Select
from .._plan.views import broadcast_shapes
from .base import OneSource, Primitive, as_is
from .desc import MemoryDesc
from .memory import Memory, described
from .operands import Operand, require_desc

_SCALED = Elementwise("Binary", ("src", "scale"), links=(Link("mul"),))


def like(src: MemoryDesc, dst: MemoryDesc | None, name: str) -> MemoryDesc:
    """`dst`, or by default the layout of `src` without its gaps."""
    require_desc(src, f"{name}: src")
    if dst is not None:
        return dst
    if src.has_runtime_dims:
        return src._with_shape(src.shape)
    return MemoryDesc(src.shape, src.dtype, src.tag)


class Eltwise(OneSource):
    """dst = algorithm(src), for any forward algorithm of oneDNN, with its `alpha` and `beta`."""

    _kind = "eltwise_forward"

    def __init__(
        self,
        algorithm: EltwiseName,
        src: MemoryDesc,
        dst: MemoryDesc | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        attr: Attr | None = None,
        *,
        raw: bool = False,
        impl: str | int | None = None,
    ) -> None:
        self._link = post.eltwise(algorithm, alpha, beta).link
        descs: dict[str, MemoryDesc | None] = {"src": src, "dst": like(src, dst, "Eltwise")}
        super().__init__((algorithm, src, dst, *self._link[1:3], attr), descs, attr, raw, impl)
        self._settings = self._link[:3]
        self._finish(
            Elementwise(**self._chained(["src"], [(as_is(self._link), None), *self._after()]))
        )
        self._require_kernel(f"Eltwise {algorithm}")


def _binary_algorithm(name: str) -> str:
    if isinstance(name, str) and name.removeprefix("binary_") == "select":
        return "select"
    offered = [row.name for row in BINARY.values() if row.in_onednn]
    row = find(name, BINARY, offered + ["select"] * ("select" in optional_features()))
    if not row.in_onednn:
        raise UnimplementedError(f"Binary: oneDNN has no {row.name} of two tensors. Use dn.power")
    return row.name


class Binary(Primitive):
    """dst = post_ops(algorithm(src0 * src0_scale, src1 * src1_scale)). Size-1 axes broadcast.

    Integer results saturate, and comparisons give 1 or 0. "select", on a newer oneDNN than 3.2,
    gives src0 where the int8 `condition` is not zero and src1 elsewhere.
    """

    _kind = "binary"

    def __init__(
        self,
        algorithm: BinaryName | SelectName,
        src0: MemoryDesc,
        src1: MemoryDesc,
        dst: MemoryDesc | None = None,
        attr: Attr | None = None,
        condition: MemoryDesc | None = None,
        *,
        raw: bool = False,
        impl: str | int | None = None,
    ) -> None:
        name = _binary_algorithm(algorithm)
        if condition is not None and name != "select":
            raise InvalidArgumentsError(f"Binary: {algorithm} takes no condition")
        sources = {
            "src0": require_desc(src0, "Binary: src0"),
            "src1": require_desc(src1, "Binary: src1"),
        }
        descs = {**sources, "condition": condition, "dst": dst}
        super().__init__((algorithm, src0, src1, dst, attr, condition), descs, attr, raw, impl)
        self._settings = (name,)
        shape = self._default_shape()
        if dst is None:
            self._descs["dst"] = (
                like(src0, None, "Binary") if shape == src0.shape else MemoryDesc(shape, src0.dtype)
            )
        op: Operation
        if name == "select":
            self._descs.setdefault("condition", MemoryDesc(shape, S8))
            op = Select(**self._chained(["condition", *sources], self._after()))
        else:
            steps = [*self._before("src0"), (Link(name), "src1"), *self._after()]
            op = Elementwise(**self._chained(["src0"], steps))
        self._finish(op, ("src0", "src1"))
        self._require_kernel(f"Binary {algorithm}")

    def __call__(
        self,
        src0: ArrayLike,
        src1: ArrayLike,
        condition: ArrayLike | None = None,
        *,
        src0_scale: ArrayLike | None = None,
        src1_scale: ArrayLike | None = None,
        post_args: Sequence[ArrayLike] = (),
        out: Output | Memory | None = None,
    ) -> Any:
        """Apply the algorithm. `out` may be either source."""
        given = {"src0": src0, "src1": src1, "condition": condition}
        return self._call(
            {**given, "src0_scale": src0_scale, "src1_scale": src1_scale}, post_args, out
        )

    def _dst_shape(self, shapes: dict[str, Shape]) -> Shape:
        sources = {name: shapes[name] for name in ("src0", "src1", "condition") if name in shapes}
        shape = broadcast_shapes(shapes["src0"], shapes["src1"])
        if not shape or not all(
            len(s) == len(shape) and broadcasts_to(s, shape) for s in sources.values()
        ):
            given = ", ".join(f"{name} {own}" for name, own in sources.items())
            raise InvalidArgumentsError(f"Binary: {given} do not broadcast at one rank")
        return shape

    def _operation(self, operands: dict[str, Operand]) -> Operation:
        for name in () if self._raw else ("src0", "src1"):
            if (key := f"{name}_scale") in operands and key not in self._op.operands:
                x, layout = operands[name]
                op = described(_SCALED, MemoryDesc((layout or x).shape), False, None, layout, None)
                operands[name] = apply(op, (x, operands[key][0])), None
        return self._op


class Reorder(Primitive):
    """Copies between any two layouts and dtypes. An integer dtype rounds to even and saturates.

    With `attr`, dst = post_ops((src - src_zero_point) * src_scale) / dst_scale + dst_zero_point.
    """

    _kind = "reorder"

    def __init__(
        self,
        src: MemoryDesc,
        dst: MemoryDesc,
        attr: Attr | None = None,
        *,
        raw: bool = False,
        impl: str | int | None = None,
    ) -> None:
        require_desc(src, "Reorder: src")
        require_desc(dst, "Reorder: dst")
        super().__init__((src, dst, attr), {"src": src, "dst": dst}, attr, raw, impl)
        if any(isinstance(granularity, PerGroup) for granularity in self._parameters.values()):
            raise UnimplementedError("Reorder has no grouped scales: reshape groups into an axis")
        op = Elementwise(**self._chained(["src"], [*self._before("src"), *self._after()]))
        self._finish(op, ("src", "dst"), ("src", "dst"))

    def __call__(
        self,
        src: ArrayLike,
        *,
        src_scale: ArrayLike | None = None,
        dst_scale: ArrayLike | None = None,
        src_zero_point: ArrayLike | None = None,
        dst_zero_point: ArrayLike | None = None,
        post_args: Sequence[ArrayLike] = (),
        out: Output | Memory | None = None,
    ) -> Any:
        """Copy `src`."""
        scales = {"src_scale": src_scale, "dst_scale": dst_scale}
        zero_points = {"src_zero_point": src_zero_point, "dst_zero_point": dst_zero_point}
        return self._call({"src": src, **scales, **zero_points}, post_args, out)
