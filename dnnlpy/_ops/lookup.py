"""Reading and writing at integer indices: `take`, a pack's columns, and `x[:, indices] = y`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from .._core.arguments import as_axis, as_int
from .._core.arrays import Array, along_axis
from .._core.dtypes import F32
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._lowering.copy.indexing import copy_by_index
from .._plan.builder import Builder
from .._plan.views import View
from .dispatch import apply, as_operand
from .operation import Operation, Result
from .packing import PackLayout


@dataclass(frozen=True, eq=False)
class Lookup(Operation):
    """The first operand at the indices of the second."""

    axis: int
    pack: PackLayout | None = None  # if the first operand stands for one

    takes_numbers = False

    def result(self, views: Sequence[View]) -> Result:
        table, indices = views
        if indices.dtype.kind not in "iu" and indices.size:  # an empty list comes as floats
            raise InvalidTypeError(f"{self.name}: indices must be integers, not {indices.dtype}")
        axis = as_axis(self.axis, table.ndim, f"{self.name}: axis")
        shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
        # A column is stored in one piece, so that `packed[:, ids].T` is dense.
        return (
            Result(shape, F32, (*range(1, len(shape)), 0))
            if self.pack
            else Result(shape, table.dtype)
        )

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        table, indices = views
        if self.pack or not copy_by_index(b, table, self.axis % table.ndim, indices, dst, False):
            self.by_numpy(b, dst, views, "oneDNN has no lookup")

    def formula(self, *arrays: Array) -> Array:
        table, indices = arrays
        indices = indices if indices.size else indices.astype(int)
        try:
            if self.pack:
                return self.pack.load_columns(table, indices)
            return table[along_axis(self.axis % table.ndim, indices)]
        except IndexError as error:
            raise InvalidIndexError(f"{self.name}: {error}") from None

    def reference(self, *arrays: Array) -> Array:
        return self.formula(*arrays)


@dataclass(frozen=True, eq=False)
class Store(Operation):
    """Writes the third operand to the first, at the indices of the second. It has no result."""

    axis: int

    takes_numbers = False

    def result(self, views: Sequence[View]) -> Result:
        return Result((0,), F32)

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        table, indices, values = views
        shape = (*table.shape[: self.axis], *indices.shape, *table.shape[self.axis + 1 :])
        if not copy_by_index(b, table, self.axis, indices, values.broadcast_to(shape), True):
            b.numpy(self._store, views, self.name, "oneDNN has no store by index")

    def _store(self, table: Array, indices: Array, values: Array) -> None:
        table[along_axis(self.axis, indices)] = values


@lru_cache(64)
def store_along(axis: int) -> Store:
    return Store("assignment", ("x", "indices", "values"), axis, writes=True)


class InvalidIndexError(InvalidArgumentsError, IndexError):
    """An index is out of range."""


lookup_of = lru_cache(256)(Lookup)


def take(x: Any, indices: Any, axis: int = 0, *, out: Any = None) -> Array:
    """The slices of `x` along `axis` at integer `indices`, whose shape takes that axis's place.

    It is np.take, but with 0 as the default axis. Unlike `table[indices]`, it lets `freeze` record
    a lookup in an array that the body captures.
    """
    operands = as_operand(x, "take: x", numbers=False), as_operand(indices, "take: indices")
    return apply(lookup_of("take", ("x", "indices"), as_int(axis, "take: axis")), operands, out)
