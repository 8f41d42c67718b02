"""The primitives in plain NumPy, made and called as dnnlpy's are.

Of a descriptor they read only `shape` and `dtype`. They return float64, or int64 for an integer
destination, and leave `out` as it is: it only gives an accumulate post-op its operand.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import post
from .._core import formulas, statistics
from .._core.algorithms import (
    BINARY,
    BinaryName,
    EltwiseName,
    Link,
    ReductionName,
    SelectName,
    find,
)
from .._core.arrays import Array
from .._core.attributes import Attr, values_shape
from .._core.dtypes import BYTES, F32, INTEGERS, NIBBLES, S32, DType
from .._core.formulas import as_floats


class _Primitive:
    def __init__(self, dtype: DType, attr: Attr | None = None) -> None:
        self._dtype, self._attr = dtype, attr or Attr()

    def _parameter(self, name: str, what: str, given: dict[str, Any], shape: Any) -> Any:
        table = self._attr.scales if what == "scale" else self._attr.zero_points
        if name not in table:
            return 1.0 if what == "scale" else 0.0
        values = as_floats(np.asarray(given[f"{name}_{what}"])).reshape(
            values_shape(table[name], shape)
        )
        return formulas.ungrouped(values, shape)

    def _real(self, name: str, operand: Any, given: dict[str, Any]) -> Array:
        x = as_floats(np.asarray(operand))
        zero_point, scale = (
            self._parameter(name, w, given, x.shape) for w in ("zero_point", "scale")
        )
        with np.errstate(all="ignore"):
            return (x - zero_point) * scale

    def _store(
        self, x: Array, post_args: Sequence[Any] = (), out: Any = None, **given: Any
    ) -> Array:
        operands = iter(post_args)
        for link, _ in self._attr.post_ops:
            operand = out if link.name == "sum" else next(operands) if link.row.operands else None
            x = formulas.apply(
                link, as_floats(x), None if operand is None else as_floats(np.asarray(operand))
            )
        zero_point, scale = (
            self._parameter("dst", w, given, x.shape) for w in ("zero_point", "scale")
        )
        x = as_floats(x) / scale + zero_point
        if self._dtype in INTEGERS + NIBBLES:
            return formulas.saturate(x, self._dtype).astype(np.int64)
        return x


class Matmul(_Primitive):
    """The reference for dn.Matmul."""

    def __init__(
        self, src: Any, weights: Any, dst: Any = None, bias: Any = None, attr: Attr | None = None
    ) -> None:
        exact = src.dtype in BYTES and not (attr and (attr.scales or attr.post_ops))
        super().__init__(dst.dtype if dst else S32 if exact else F32, attr)

    def __call__(self, src: Any, weights: Any, bias: Any = None, **given: Any) -> Array:
        with np.errstate(all="ignore"):
            product = self._real("src", src, given) @ self._real("weights", weights, given)
            return self._store(
                product + (0 if bias is None else as_floats(np.asarray(bias))), **given
            )


class Eltwise(_Primitive):
    """The reference for dn.Eltwise."""

    def __init__(
        self,
        algorithm: EltwiseName,
        src: Any,
        dst: Any = None,
        alpha: float | None = None,
        beta: float | None = None,
        attr: Attr | None = None,
    ) -> None:
        super().__init__((dst or src).dtype, attr)
        self._link = post.eltwise(algorithm, alpha, beta).link

    def __call__(self, src: Any, **given: Any) -> Array:
        return self._store(formulas.apply(self._link, self._real("src", src, given)), **given)


class Binary(_Primitive):
    """The reference for dn.Binary."""

    def __init__(
        self,
        algorithm: BinaryName | SelectName,
        src0: Any,
        src1: Any,
        dst: Any = None,
        attr: Attr | None = None,
        condition: Any = None,
    ) -> None:
        super().__init__((dst or src0).dtype, attr)
        self._algorithm = algorithm.removeprefix("binary_")

    def __call__(self, src0: Any, src1: Any, condition: Any = None, **given: Any) -> Array:
        first, second = self._real("src0", src0, given), self._real("src1", src1, given)
        if self._algorithm == "select":
            return self._store(np.where(np.asarray(condition), first, second), **given)
        return self._store(
            formulas.apply(Link(find(self._algorithm, BINARY).name), first, second), **given
        )


class Reorder(_Primitive):
    """The reference for dn.Reorder."""

    def __init__(self, src: Any, dst: Any, attr: Attr | None = None) -> None:
        super().__init__(dst.dtype, attr)

    def __call__(self, src: Any, **given: Any) -> Array:
        return self._store(self._real("src", src, given), **given)


class _Normalization(_Primitive):
    def _scaled(self, normal: Array, given: dict[str, Any]) -> Array:
        """oneDNN multiplies the normalized values by src_scale."""
        return self._store(self._real("src", normal, given), **given)


class Softmax(_Normalization):
    """The reference for dn.Softmax."""

    def __init__(
        self, src: Any, dst: Any = None, axis: int = -1, log: bool = False, attr: Attr | None = None
    ) -> None:
        super().__init__((dst or src).dtype, attr)
        self._settings = (axis, log)

    def __call__(self, src: Any, **given: Any) -> Array:
        return self._scaled(formulas.softmax(self._real("", src, {}), *self._settings), given)


class LayerNorm(_Normalization):
    """The reference for dn.LayerNorm."""

    def __init__(
        self,
        src: Any,
        dst: Any = None,
        eps: float = 1e-5,
        attr: Attr | None = None,
        stats: Any = None,
        rms: bool = False,
    ) -> None:
        super().__init__((dst or src).dtype, attr)
        self._eps, self._rms = eps, rms

    def __call__(
        self,
        src: Any,
        scale: Any = None,
        shift: Any = None,
        mean: Any = None,
        variance: Any = None,
        **given: Any,
    ) -> Array:
        x = self._real("", src, {})
        with np.errstate(all="ignore"):
            if mean is not None:
                mean, variance = (self._real("", v, {})[..., None] for v in (mean, variance))
                x = (x - mean) / np.sqrt(variance + self._eps)
            elif self._rms:
                x = statistics.rms_norm(x, None, self._eps)
            else:
                x = formulas.layer_norm(x, None, None, self._eps)
            x = x if scale is None else x * self._real("", scale, {})
            return self._scaled(x if shift is None else x + self._real("", shift, {}), given)


class Reduction(_Primitive):
    """The reference for dn.Reduction."""

    def __init__(
        self,
        algorithm: ReductionName,
        src: Any,
        dst: Any,
        p: float = 2.0,
        eps: float = 0.0,
        attr: Attr | None = None,
    ) -> None:
        super().__init__(dst.dtype, attr)
        axes = tuple(axis for axis, size in enumerate(dst.shape) if size == 1)
        self._algorithm, self._settings = algorithm.removeprefix("reduction_"), (axes, p, eps)

    def __call__(self, src: Any, **given: Any) -> Array:
        x = self._real("src", src, {})
        return self._store(formulas.reduction(self._algorithm, x, *self._settings), **given)
