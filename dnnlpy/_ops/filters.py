"""Packed filters."""

import weakref
from typing import Any

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.convolving import by_channel
from .._core.dtypes import F32, DTypeLike
from .._core.naming import public
from .._core.quantized import Quantized
from .._core.weights import (
    Pack,
    PackedFilterWeights,
    has_extreme_columns,
    is_pair_limited,
    pack_form,
    paired_rows,
)
from .._lowering.convolution.filters import Store
from .._plan.buffers import sealed
from .movement import astype
from .quantization import dequantize, quantize


class FilterPack(Store):
    """What a convolution knows of a pack, apart from its values."""

    def __init__(self, values: Array, scale: Array | None) -> None:
        if scale is None:
            super().__init__(values, bool(np.isfinite(values).all()), False)
            return
        rows = paired_rows(values)
        super().__init__(values, True, is_pair_limited(rows))
        scales = np.broadcast_to(scale, len(values))
        self.scales = by_channel(scales.copy(), values.ndim)
        self.sums: Array | None = None  # of each filter's real values, if float32 holds those
        if not has_extreme_columns(rows, scales):
            sums = scales * rows.sum(0, dtype=np.int64)
            self.sums = by_channel(sums.astype(F32), values.ndim)


class PackedFilters(PackedFilterWeights):
    """Packed filters for `conv` and `conv_transpose`. Make them with `pack`.

    They keep each layout that a kernel has asked for, so a call never has to rearrange them again.
    """

    def __init__(
        self, weights: ArrayLike | Quantized | Pack, dtype: DTypeLike | None = None
    ) -> None:
        weights = pack_form(weights, dtype, quantize, dequantize, astype, filters=True)
        scale = weights.scale if isinstance(weights, Quantized) else None
        values = np.array(weights.values if isinstance(weights, Quantized) else weights, order="C")
        self._array = sealed(values)
        self._pack = FilterPack(self._array, scale)
        # A recording may keep the array and not this object.
        weakref.finalize(values, self._pack.forms.clear).atexit = False
        super().__init__(self._array if scale is None else Quantized(self._array, scale, axis=0))

    @property
    def nbytes(self) -> int:
        """The memory that it takes now: the plain filters, and each layout in use."""
        return self._array.nbytes + sum(form.nbytes for form in [*self._pack.forms.values()])

    def __reduce__(self) -> tuple[Any, ...]:
        return public("pack"), (self.weights, self.dtype.name)

    def __repr__(self) -> str:
        return f"<PackedFilters {self.dtype} {self.shape}>"
