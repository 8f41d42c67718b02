"""How a pack is stored: slabs of rows in their kernel's layout, and for int8 three rows more."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .._core.arrays import Array, Shape, ceil_div, round_up
from .._core.dtypes import F32, S8, U8, DType
from .._core.quantized import Quantized
from .._ffi.programs import address_of
from .._lowering.copy.copying import copy
from .._lowering.matmul.kernel import is_fast
from .._lowering.matmul.layouts import weights_layout
from .._lowering.matmul.lowering import LONGEST_INT32_SUM
from .._lowering.matmul.packed import column_constants
from .._lowering.matmul.splitting import LONGEST_FLOAT_SUM
from .._plan.blocked import read_view
from .._plan.buffers import allocate, sealed
from .._plan.builder import Builder
from .._plan.machine import NOMINAL_ROWS
from .._plan.routines import Routine
from .._plan.views import View

_MOST_SLABS = 16  # each is a step of every plan; a longer K is stored plain


@dataclass(frozen=True, eq=False)
class PackLayout:
    shape: Shape
    dtype: DType
    slabs: tuple[View, ...]  # each has as many rows as one kernel can sum accurately
    columns: tuple[View, ...]  # the `column_constants` of an int8 pack
    nbytes: int

    def parts(self, stored: View) -> tuple[list[View], list[View]]:
        """The slabs and the column constants of the pack that starts at `stored`."""

        def placed(views: tuple[View, ...]) -> list[View]:
            return [view.at(stored.slot, stored.offset + view.offset) for view in views]

        return placed(self.slabs), placed(self.columns)

    def store(self, weights: Array | Quantized) -> Array:
        """An array of the matrix's shape and dtype, which only marks where the pack starts."""
        matrix = weights.values if isinstance(weights, Quantized) else weights
        raw = allocate(self.nbytes)

        def lower(b: Builder) -> None:
            start = 0
            for slab in self.slabs:
                copy(b, slab.at(1, slab.offset), View.of(matrix, 2).narrow(0, start, slab.shape[0]))
                start += slab.shape[0]

        Routine(lower).run((raw, matrix))
        if isinstance(weights, Quantized):
            for view, values in zip(self.columns, column_constants(matrix, weights.scale)):
                view.resolve([address_of(raw)])[...] = values
        return np.ndarray(self.shape, self.dtype, sealed(raw), strides=(0, 0))

    def load(self, stored: Array) -> Array | Quantized:
        bases = [address_of(stored)]
        plain = np.concatenate([read_view(slab, bases).astype(self.dtype) for slab in self.slabs])
        return Quantized(plain, self.columns[0].resolve(bases), axis=1) if self.columns else plain


@lru_cache(256)
def layout_for(shape: Shape, dtype: DType) -> PackLayout:
    k, n = shape
    stored = dtype if is_fast(dtype) else F32  # where this CPU has no exact, fast kernel
    count = ceil_div(k, LONGEST_INT32_SUM if stored == S8 else LONGEST_FLOAT_SUM)
    height = round_up(ceil_div(k, count)) if 1 < count <= _MOST_SLABS else max(k, 1)
    slabs, offset = [], 0
    for start in range(0, max(k, 1), height):
        slab = View.dense(0, (min(height, k - start), n), stored, offset)
        src = View.dense(0, (NOMINAL_ROWS, slab.shape[0]), U8 if stored == S8 else stored)
        blocked = weights_layout(src, slab.shape, stored, View.dense(0, (NOMINAL_ROWS, n), F32))
        slabs.append(slab._replace(blocked=blocked))
        offset += round_up(blocked.size if blocked else slab.size * stored.itemsize)
    columns = [View.dense(0, (n,), F32, offset + 4 * n * row) for row in range(3 * (dtype == S8))]
    return PackLayout(
        shape, dtype, tuple(slabs), tuple(columns), offset + 4 * n * len(columns) + 64
    )
