"""The Softmax, LayerNorm and Reduction primitives."""

import math
from collections.abc import Sequence
from typing import Any

from .._core.algorithms import REDUCTIONS, Link, ReductionName, choose
from .._core.arguments import as_axis, as_float, as_tolerance
from .._core.arrays import ArrayLike, Output, Shape
from .._core.attributes import Attr
from .._core.dtypes import BYTES, F32, FLOATS, INTEGERS, DType
from .._core.errors import InvalidArgumentsError, UnimplementedError
from .._ffi.descs import RUNTIME_DIM
from .._ffi.features import has_rms_norm
from .._lowering.chains import ADD, DIV, MUL, SUB
from .._ops import normalization
from .._ops.elementwise import Elementwise
from .._ops.operation import Operation
from .._ops.reduction import Reduce
from .base import OneSource, Primitive, Steps
from .desc import MemoryDesc, show
from .elementwise import like
from .memory import Memory
from .operands import Operand, require_desc
from .stages import Stage, in_turn


class _RowPrimitive(Primitive):
    def _finish_with(
        self, op: Operation, dtypes: tuple[DType, ...], scaled: Sequence[str] = ("src", "dst")
    ) -> None:
        self._finish(op, scaled)
        for name, desc in self._descs.items():
            if desc.dtype not in dtypes and not name.startswith("post"):
                raise UnimplementedError(
                    f"{self._name}: oneDNN has no kernel for {name} {desc.dtype}"
                )

    def _stage(self, name: str, steps: Steps) -> list[Stage]:
        """The stage that takes these steps on an operand, unless there are none."""
        chained: dict[str, Any] = self._chained([name], steps) | {"dtype": F32}
        return [Stage(Elementwise(**chained), name)] if steps else []

    def _then_attributes(self, *stages: Stage, columns: tuple[str, ...] = ()) -> Operation:
        """The stages, and then the attributes. oneDNN scales the result by src_scale, not src."""
        return in_turn([*stages, *self._stage("src", self._before("src") + self._after())], columns)


class Softmax(_RowPrimitive):
    """Softmax along `axis`, or its logarithm if `log`.

    With `attr`, dst = post_ops(softmax(src) * src_scale) / dst_scale.
    """

    _kind = "softmax_forward"

    def __init__(
        self,
        src: MemoryDesc,
        dst: MemoryDesc | None = None,
        axis: int = -1,
        log: bool = False,
        attr: Attr | None = None,
        *,
        raw: bool = False,
        impl: str | int | None = None,
    ) -> None:
        descs: dict[str, MemoryDesc | None] = {"src": src, "dst": like(src, dst, "Softmax")}
        super().__init__((src, dst, axis, log, attr), descs, attr, raw, impl)
        axis = as_axis(axis, src.ndim, "Softmax: axis")
        self._settings = ("log" if log else "accurate", axis)
        op = normalization.Softmax("Softmax", ("src",), axis, bool(log))
        self._finish_with(self._then_attributes(Stage(op, "src")), FLOATS + BYTES)

    def __call__(
        self,
        src: ArrayLike,
        *,
        src_scale: ArrayLike | None = None,
        dst_scale: ArrayLike | None = None,
        post_args: Sequence[ArrayLike] = (),
        out: Output | Memory | None = None,
    ) -> Any:
        """Normalize `src`, which may also be `out`."""
        given = {"src": src, "src_scale": src_scale, "dst_scale": dst_scale}
        return self._call(given, post_args, out)


class LayerNorm(_RowPrimitive):
    """(src - mean) / sqrt(variance + eps) * scale + shift, over the last axis.

    With `stats`, a float32 descriptor of src's shape less that axis, each call brings `mean` and
    `variance`. With `rms`, the mean counts as 0. `attr` applies as it does to a Softmax.
    """

    _kind = "layer_normalization_forward"
    _optional = ("scale", "shift")

    def __init__(
        self,
        src: MemoryDesc,
        dst: MemoryDesc | None = None,
        eps: float = 1e-5,
        attr: Attr | None = None,
        stats: MemoryDesc | None = None,
        rms: bool = False,
        *,
        raw: bool = False,
        impl: str | int | None = None,
    ) -> None:
        descs = {"src": src, "mean": stats, "variance": stats, "dst": like(src, dst, "LayerNorm")}
        super().__init__((src, dst, eps, attr, stats, rms), descs, attr, raw, impl)
        if stats and (rms or (stats.shape, stats.dtype) != (src.shape[:-1], F32)):
            raise InvalidArgumentsError(
                f"LayerNorm: stats must be float32 {show(src.shape[:-1])}, and rms takes none"
            )
        if rms and raw and not has_rms_norm():
            raise UnimplementedError("LayerNorm: this oneDNN has no rms norm, so it cannot be raw")
        eps = as_tolerance(eps, "LayerNorm: eps")
        self._settings = (eps, *["use_global_stats"] * bool(stats), *["rms_norm"] * bool(rms))
        self._ops: dict[tuple[str, ...], Operation] = {
            names: self._normalization(names, eps, bool(rms))
            for names in ((), ("scale",), ("shift",), ("scale", "shift"))
        }
        self._finish_with(self._ops[()], FLOATS + BYTES)

    def __call__(
        self,
        src: ArrayLike,
        scale: ArrayLike | None = None,
        shift: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        variance: ArrayLike | None = None,
        *,
        src_scale: ArrayLike | None = None,
        dst_scale: ArrayLike | None = None,
        post_args: Sequence[ArrayLike] = (),
        out: Output | Memory | None = None,
    ) -> Any:
        """Normalize `src`, which may also be `out`."""
        given = {"src": src, "scale": scale, "shift": shift, "mean": mean, "variance": variance}
        return self._call(given | {"src_scale": src_scale, "dst_scale": dst_scale}, post_args, out)

    def _normalization(self, names: tuple[str, ...], eps: float, rms: bool) -> Operation:
        affine: Steps = [(MUL if name == "scale" else ADD, name) for name in names]
        if "mean" in self._descs:
            root = self._stage("variance", [(Link("linear", 1, eps), None), (Link("sqrt"), None)])
            normal = self._stage("src", [(SUB, "mean"), (DIV, "variance"), *affine])
            return self._then_attributes(*root, *normal, columns=("mean", "variance"))
        if rms:
            op = normalization.RMSNorm("LayerNorm", ("src",), eps)
            return self._then_attributes(Stage(op, "src"), *self._stage("src", affine))
        return self._then_attributes(
            Stage(normalization.layer_norm_of("LayerNorm", ("src", *names), eps), "src")
        )

    def _role(self, name: str, axis: int) -> Any:
        return axis - (name in ("mean", "variance"))

    def _dst_shape(self, shapes: dict[str, Shape]) -> Shape:
        for name in shapes.keys() & {"mean", "variance"}:
            if shapes[name] != shapes["src"][:-1]:
                raise InvalidArgumentsError(
                    f"LayerNorm: {name} has shape {shapes[name]}, and src {shapes['src']}"
                )
        return shapes["src"]

    def _operation(self, operands: dict[str, Operand]) -> Operation:
        length = (operands["src"][1] or operands["src"][0]).shape[-1]
        return self._ops[self._vectors(operands, length)]


class Reduction(_RowPrimitive, OneSource):
    """Reduces the axes on which `dst` has size 1.

    The algorithms are max, min, sum, mul and mean, and with `p` and `eps` norm_lp_max, norm_lp_sum,
    norm_lp_power_p_max and norm_lp_power_p_sum.
    """

    _kind = "reduction"

    def __init__(
        self,
        algorithm: ReductionName,
        src: MemoryDesc,
        dst: MemoryDesc,
        p: float = 2.0,
        eps: float = 0.0,
        attr: Attr | None = None,
        *,
        raw: bool = False,
        impl: str | int | None = None,
    ) -> None:
        short = choose(algorithm, "reduction", REDUCTIONS)
        descs = {
            name: require_desc(d, f"Reduction: {name}") for name, d in (("src", src), ("dst", dst))
        }
        super().__init__((algorithm, src, dst, p, eps, attr), dict(descs), attr, raw, impl)
        p, eps = as_float(p, "Reduction: p"), as_tolerance(eps, "Reduction: eps")
        if not 1 <= p < math.inf:
            raise InvalidArgumentsError(f"Reduction: p must be finite and at least 1, not {p}")
        axes = tuple(axis for axis, size in enumerate(dst.shape) if size == 1)
        self._settings = (short, p, eps)
        op = Reduce("Reduction", ("src",), short, axes, p, eps)
        self._finish_with(self._then_attributes(Stage(op, "src")), FLOATS + INTEGERS, scaled=())

    def _dst_shape(self, shapes: dict[str, Shape]) -> Shape:
        src, dst = shapes["src"], self.dst_desc.shape
        if len(src) != len(dst) or not all(own in (1, n, RUNTIME_DIM) for own, n in zip(dst, src)):
            raise InvalidArgumentsError(
                f"Reduction: dst {show(dst)} must be src {src} with 1 on the reduced axes"
            )
        return tuple(1 if own == 1 else size for own, size in zip(dst, src))

    def _role(self, name: str, axis: int) -> Any:
        is_reduced = axis >= -self.dst_desc.ndim and self.dst_desc.shape[axis] == 1
        return (name, axis) if is_reduced else axis
