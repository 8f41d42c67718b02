"""The Softmax, LayerNorm and Reduction primitives."""

import math
from typing import Any

from .._core.algorithms import REDUCTIONS
from .._core.arguments import as_axis, as_float, as_tolerance
from .._core.arrays import Shape, broadcasts_to
from .._core.dtypes import BYTES, FLOATS, INTEGERS, DType
from .._core.errors import InvalidArgumentsError, UnimplementedError
from .._ffi.descs import RUNTIME_DIM
from .._lowering.reduce import normalizing, reducing
from .._plan.builder import Builder
from .._plan.views import View
from .base import Primitive, Views
from .desc import MemoryDesc, show
from .elementwise import like
from .operands import agree, require_desc


class _RowPrimitive(Primitive):
    def _finish_with(self, dtypes: tuple[DType, ...]) -> None:
        self._finish()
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
        self._axis, self._log = as_axis(axis, src.ndim, "Softmax: axis"), bool(log)
        self._finish_with(FLOATS + BYTES)

    def __call__(self, src: Any, *, out: Any = None) -> Any:
        """Normalize `src`, which may also be `out`."""
        return self._call({"src": src}, (), out)

    def _lower(self, b: Builder, dst: View, views: Views) -> None:
        normalizing.softmax(b, dst, views["src"], self._axis, self._log)

    def _separable(self, ndim: int) -> int:
        return self._axis


class LayerNorm(_RowPrimitive):
    """(src - mean) / sqrt(variance + eps) * scale + shift, over the last axis."""

    _kind = "layer_normalization_forward"
    _optional = ("scale", "shift")

    def __init__(self, src: MemoryDesc, dst: MemoryDesc | None = None, eps: float = 1e-5) -> None:
        super().__init__((src, dst, eps), {"src": src, "dst": like(src, dst, "LayerNorm")}, None)
        self._eps = as_tolerance(eps, "LayerNorm: eps")
        self._finish_with(FLOATS + BYTES)

    def __call__(self, src: Any, scale: Any = None, shift: Any = None, *, out: Any = None) -> Any:
        """Normalize `src`, which may also be `out`."""
        return self._call({"src": src, "scale": scale, "shift": shift}, (), out)

    def _lower(self, b: Builder, dst: View, views: Views) -> None:
        for name, view in views.items():
            if name != "src" and (
                view.dtype.kind == "c" or not broadcasts_to(view.shape, dst.shape[-1:])
            ):
                raise InvalidArgumentsError(
                    f"LayerNorm: {name} is {view.dtype} {view.shape}, not {dst.shape[-1]} reals"
                )
        normalizing.layer_norm(b, dst, views["src"], views.get("scale"), views.get("shift"), self._eps)

    def _separable(self, ndim: int) -> int:
        return ndim - 1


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
        self._settings = (
            algorithm,
            as_float(p, "Reduction: p"),
            as_tolerance(eps, "Reduction: eps"),
        )
        if not 1 <= self._settings[1] < math.inf:
            raise InvalidArgumentsError(f"Reduction: p must be finite and at least 1, not {p}")
        self._finish_with(FLOATS + INTEGERS)

    def __call__(self, src: Any, *, out: Any = None) -> Any:
        """Reduce `src`."""
        return self._call({"src": src}, (), out)

    def _dst_shape(self, shapes: dict[str, Shape]) -> Shape:
        pairs = zip(self.dst_desc.shape, shapes["src"])
        return tuple(size if own == RUNTIME_DIM else own for own, size in pairs)

    def _check(self, shapes: dict[str, Shape]) -> None:
        src, dst = shapes["src"], shapes["dst"]
        kept = (agree(a, b) for a, b, own in zip(src, dst, self.dst_desc.shape) if own != 1)
        if len(src) != len(dst) or not all(kept):
            raise InvalidArgumentsError(
                f"Reduction: dst {show(dst)} must be src {show(src)} with 1 on the reduced axes"
            )

    def _lower(self, b: Builder, dst: View, views: Views) -> None:
        reducing.reduction(b, dst, views["src"], *self._settings)
