"""How a pack is stored: the matrix in its kernel's layout, and for int8 three rows after it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .._core.arrays import Array, Shape
from .._core.dtypes import F32, S8, U8, DType
from .._core.quantized import Quantized
from .._ffi.descs import Desc, with_tag
from .._ffi.kernels import Kernel, Spec
from .._ffi.programs import address_of
from .._lowering.copy.copying import copy
from .._lowering.matmul.kernel import LONGEST_AXIS, is_fast
from .._lowering.matmul.lowering import LONGEST_INT32_SUM
from .._lowering.matmul.packed import column_constants
from .._plan.blocked import read_blocked
from .._plan.buffers import allocate, frozen, round_up
from .._plan.routines import Routine
from .._plan.views import View

_NOMINAL_ROWS = 128  # oneDNN's choice of layout depends on M; this one is fast for every M


@dataclass(frozen=True, eq=False)
class PackLayout:
    shape: Shape
    dtype: DType
    stored: DType  # float32 where this CPU has no exact, fast kernel for `dtype`
    blocked: Desc | None

    @property
    def _matrix_bytes(self) -> int:
        k, n = self.shape
        return round_up(self.blocked.size if self.blocked else k * n * self.stored.itemsize)

    @property
    def nbytes(self) -> int:
        return self._matrix_bytes + 12 * self.shape[1]

    def column_views(self, matrix: View) -> list[View]:
        """Where the `column_constants` of an int8 pack lie."""
        n = self.shape[1]
        start = matrix.offset + self._matrix_bytes
        return [View.dense(matrix.slot, (n,), F32, start + 4 * n * row) for row in range(3)]

    def _columns(self, stored: Array) -> list[Array]:
        return [
            view.resolve([address_of(stored)]) for view in self.column_views(View.of(stored, 0))
        ]

    def store(self, weights: Array | Quantized) -> Array:
        """A read-only array of the matrix's shape. If it is blocked, it only marks the start."""
        matrix = weights.values if isinstance(weights, Quantized) else weights
        raw = allocate(self.nbytes)
        stored = np.ndarray(self.shape, self.stored, raw, strides=(0, 0) if self.blocked else None)
        dst = View.of(stored, 1)._replace(blocked=self.blocked)
        Routine(lambda b: copy(b, dst, View.of(matrix, 2))).run((stored, matrix))
        if isinstance(weights, Quantized):
            for row, values in zip(self._columns(stored), column_constants(matrix, weights.scale)):
                row[...] = values
        return np.ndarray(self.shape, self.stored, frozen(raw), strides=stored.strides)

    def load(self, stored: Array) -> Array | Quantized:
        matrix = read_blocked(address_of(stored), self.blocked) if self.blocked else stored
        plain = matrix.astype(self.dtype)
        return Quantized(plain, self._columns(stored)[0], axis=1) if self.dtype == S8 else plain


@lru_cache(256)
def layout_for(shape: Shape, dtype: DType) -> PackLayout:
    k, n = shape
    stored = dtype if is_fast(dtype) and not (dtype == S8 and k > LONGEST_INT32_SUM) else F32
    if 0 in shape or max(shape) > LONGEST_AXIS:
        return PackLayout(shape, dtype, stored, None)
    src = View.dense(0, (_NOMINAL_ROWS, k), U8 if stored == S8 else stored)
    dst = View.dense(0, (_NOMINAL_ROWS, n), F32)
    descs = (("src", src.desc), ("weights", with_tag(shape, stored, "any")), ("dst", dst.desc))
    chosen = Kernel(Spec("matmul", descs)).desc("weights")
    return PackLayout(shape, dtype, stored, chosen if chosen.blocks else None)
