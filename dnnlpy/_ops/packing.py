"""How a pack is stored: slabs of rows in their kernel's layout, and for int8 three rows more."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .._core.arrays import Array, Shape, ceil_div, round_up
from .._core.dtypes import BF16, F32, S8
from .._core.quantized import Quantized
from .._ffi.programs import address_of
from .._lowering.copy.copying import copy
from .._lowering.matmul.kernel import is_fast
from .._lowering.matmul.layouts import longest_sum, pack_layout
from .._lowering.matmul.packed import PackKind, column_constants
from .._plan.blocked import read_columns, read_view
from .._plan.buffers import allocate, sealed
from .._plan.builder import Builder
from .._plan.routines import Routine
from .._plan.views import View

_MOST_SLABS = 16  # each is a step of every plan; a longer K is stored plain


@dataclass(frozen=True, eq=False)
class PackLayout:
    shape: Shape
    kind: PackKind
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
                with np.errstate(over="ignore"):  # an extreme pack uses only the scales
                    view.resolve([address_of(raw)])[...] = values
        return np.ndarray(self.shape, self.kind.dtype, sealed(raw), strides=(0, 0))

    def load(self, stored: Array) -> Array | Quantized:
        bases = [address_of(stored)]
        plain = np.concatenate(
            [read_view(slab, bases).astype(self.kind.dtype) for slab in self.slabs]
        )
        return Quantized(plain, self.columns[0].resolve(bases), axis=1) if self.columns else plain

    def load_columns(self, stored: Array, indices: Array) -> Array:
        """The real values of the columns at these indices."""
        bases = [address_of(stored)]
        parts = [read_columns(slab, bases, indices) for slab in self.slabs]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return values * self.columns[0].resolve(bases)[indices] if self.columns else values


@lru_cache(256)
def layout_for(shape: Shape, kind: PackKind) -> PackLayout:
    (k, n), dtype = shape, kind.dtype
    stored = F32 if dtype == BF16 and not is_fast(dtype) else dtype
    count = ceil_div(k, longest_sum(stored))
    height = round_up(ceil_div(k, count)) if 1 < count <= _MOST_SLABS else max(k, 1)
    slabs, offset = [], 0
    for start in range(0, max(k, 1), height):
        slab = View.dense(0, (min(height, k - start), n), stored, offset)
        if blocked := pack_layout(slab.shape[0], n, stored):
            slab = slab._replace(
                blocked=blocked, strides=(0, blocked.padded_shape[0] * stored.itemsize)
            )
        slabs.append(slab)
        offset += round_up(blocked.size if blocked else slab.size * stored.itemsize)
    columns = [View.dense(0, (n,), F32, offset + 4 * n * row) for row in range(3 * (dtype == S8))]
    return PackLayout(shape, kind, tuple(slabs), tuple(columns), offset + 4 * n * len(columns) + 64)
