"""The Softmax, LayerNorm and Reduction primitives."""

import math
from typing import Any

from .._core.algorithms import REDUCTIONS
from .._core.arguments import as_axis, as_float, as_tolerance
from .._core.arrays import Shape
from .._core.dtypes import BYTES, FLOATS, INTEGERS, DType
from .._core.errors import InvalidArgumentsError, UnimplementedError
from .._ffi.descs import RUNTIME_DIM
from .._ops import normalization
from .._ops.operation import Operation
from .._ops.reduction import Reduce
from .base import Primitive
from .desc import MemoryDesc, show
from .elementwise import like
from .operands import Operand, require_desc


class _RowPrimitive(Primitive):
    def _finish_with(self, op: Operation, dtypes: tuple[DType, ...]) -> None:
        self._finish(op)
        for name, desc in self._descs.items():
            if desc.dtype not in dtypes:
                raise UnimplementedError(
                    f"{self._name}: oneDNN has no kernel for {name} {desc.dtype}"
                )


class Softmax(_RowPrimitive):
    """Softmax along `axis`, or its logarithm if `log`."""

    _kind = "softmax_forward"

    def __init__(
        self, src: MemoryDesc, dst: MemoryDesc | None = None, axis: int = -1, log: bool = False
    ) -> None:
        super().__init__(
            (src, dst, axis, log), {"src": src, "dst": like(src, dst, "Softmax")}, None
        )
        axis = as_axis(axis, src.ndim, "Softmax: axis")
        self._finish_with(
            normalization.Softmax("Softmax", ("src",), axis, bool(log)), FLOATS + BYTES
        )

    def __call__(self, src: Any, *, out: Any = None) -> Any:
        """Normalize `src`, which may also be `out`."""
        return self._call({"src": src}, (), out)


class LayerNorm(_RowPrimitive):
    """(src - mean) / sqrt(variance + eps) * scale + shift, over the last axis."""

    _kind = "layer_normalization_forward"
    _optional = ("scale", "shift")

    def __init__(self, src: MemoryDesc, dst: MemoryDesc | None = None, eps: float = 1e-5) -> None:
        super().__init__((src, dst, eps), {"src": src, "dst": like(src, dst, "LayerNorm")}, None)
        self._eps = as_tolerance(eps, "LayerNorm: eps")
        self._finish_with(
            normalization.layer_norm_of("LayerNorm", ("src",), self._eps), FLOATS + BYTES
        )

    def __call__(self, src: Any, scale: Any = None, shift: Any = None, *, out: Any = None) -> Any:
        """Normalize `src`, which may also be `out`."""
        return self._call({"src": src, "scale": scale, "shift": shift}, (), out)

    def _operation(self, operands: dict[str, Operand]) -> Operation:
        names = [name for name in self._optional if name in operands]
        length = (operands["src"][1] or operands["src"][0]).shape[-1]
        for name in names:
            x = operands[name][0]
            if x.dtype.kind == "c" or x.shape not in ((), (1,), (length,)):
                raise InvalidArgumentsError(
                    f"LayerNorm: {name} is {x.dtype} {x.shape}, not {length} reals"
                )
        return normalization.layer_norm_of("LayerNorm", ("src", *names), self._eps)


class Reduction(_RowPrimitive):
    """Reduces the axes on which `dst` has size 1.

    The algorithms are max, min, sum, mul and mean, and with `p` and `eps` norm_lp_max, norm_lp_sum,
    norm_lp_power_p_max and norm_lp_power_p_sum.
    """

    _kind = "reduction"

    def __init__(
        self, algorithm: str, src: MemoryDesc, dst: MemoryDesc, p: float = 2.0, eps: float = 0.0
    ) -> None:
        if algorithm not in REDUCTIONS:
            raise InvalidArgumentsError(
                f"unknown reduction {algorithm!r}: choose from {REDUCTIONS}"
            )
        descs = {
            name: require_desc(d, f"Reduction: {name}") for name, d in (("src", src), ("dst", dst))
        }
        super().__init__((algorithm, src, dst, p, eps), dict(descs), None)
        p, eps = as_float(p, "Reduction: p"), as_tolerance(eps, "Reduction: eps")
        if not 1 <= p < math.inf:
            raise InvalidArgumentsError(f"Reduction: p must be finite and at least 1, not {p}")
        axes = tuple(axis for axis, size in enumerate(dst.shape) if size == 1)
        self._finish_with(Reduce("Reduction", ("src",), algorithm, axes, p, eps), FLOATS + INTEGERS)

    def __call__(self, src: Any, *, out: Any = None) -> Any:
        """Reduce `src`."""
        return self._call({"src": src}, (), out)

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
