"""The matmul operation: its shapes, its dtypes and its ways to the lowering."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core import formulas
from .._core.algorithms import Link, with_operands
from .._core.arrays import Array, Shape, ceil_div
from .._core.dtypes import BOOL, DType
from .._core.errors import InvalidArgumentsError
from .._lowering.matmul.compressed import Compression, compressed_matmul
from .._lowering.matmul.lowering import matmul
from .._lowering.matmul.packed import packed_matmul
from .._lowering.matmul.product import Factor, Product
from .._plan.builder import Builder
from .._plan.machine import UNPACKED_READS, Cost, product_cost
from .._plan.sharing import chunk_for
from .._plan.views import View, broadcast_shapes
from .contraction import Contraction, rounded_for
from .operation import Result
from .packing import PackLayout

_NUMPY_BLOCK = 1 << 20  # elements that NumPy may convert at a time


@dataclass(frozen=True, eq=False, kw_only=True)
class MatMul(Contraction):
    pack: PackLayout | None = None
    compression: Compression | None = None

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        left, right, _ = self._split(views)
        if self.compression or left[0].ndim < 2 or (right[0].ndim > 1 and axis == dst.ndim - 1):
            return None
        axes = [view.aligned_axis(axis, dst) for view in views]
        if right[0].ndim == 1:  # the result lacks the last axis of a
            axes[: len(left)] = [v.aligned_axis(axis, dst.expand_dims(-1)) for v in left]
        if right[0].ndim == 1 or axis == dst.ndim - 2:
            axes[len(left) : self.first_reusable] = [None] * len(right)
        return axes

    def cost(self, dst: View, views: Sequence[View]) -> Cost:
        (a, *_), (b, *_), _ = self._split(views)
        m, n = (a.shape[-2] if a.ndim > 1 else 1), (b.shape[-1] if b.ndim > 1 else 1)
        count, shared = dst.size // max(m * n, 1), math.prod(b.shape[:-2]) == 1
        sizes = (1, count * m, n) if shared else (count, m, n)
        cost = product_cost(*sizes, a.shape[-1], b.dtype.itemsize)
        copies = 1 if self.pack or b.blocked else UNPACKED_READS
        return cost._replace(weight_bytes=cost.weight_bytes * copies * shared)

    def takes_blocked(self, index: int | None) -> bool:
        return index == 1 + len(self.before_a)

    def result(self, views: Sequence[View]) -> Result:
        (a, *_), (b, *_), rest = self._split(views)
        shape = product_shape(
            f"matmul: a has shape {a.shape} and b has shape {b.shape}", a.shape, b.shape
        )
        result = self._result(views, shape)
        for index, view in enumerate(rest, self.first_reusable):
            self.check_broadcast(index, view, shape)
            self.check_real(index, view, result.dtype)
        return result

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        left, right, rest = self._split(views)
        rest = [view.broadcast_to(dst.shape) for view in rest]
        # As in NumPy, a vector is a matrix whose added axis is not in the result.
        if right[0].ndim == 1:
            right = [view.broadcast_to(right[0].shape).expand_dims(-1) for view in right]
            dst, *rest = (view.expand_dims(-1) for view in (dst, *rest))
        if left[0].ndim == 1:
            left = [view.broadcast_to(left[0].shape).expand_dims(0) for view in left]
            dst, *rest = (view.expand_dims(-2) for view in (dst, *rest))
        product = Product(
            dst,
            Factor(left[0], list(zip(self.before_a, left[1:]))),
            Factor(right[0], list(zip(self.before_b, right[1:]))),
            list(with_operands(self._links_into(dst.dtype, views), rest)),
            self.fpmath,
        )
        if self.pack:
            packed_matmul(b, product, self.pack.kind, *self.pack.parts(right[0]))
        elif self.compression:
            compressed_matmul(b, product, self.compression)
        else:
            matmul(b, product)

    def formula(self, *arrays: Array) -> Array:
        (a,), (b,), rest = self._split(arrays)
        product = _numpy_matmul(a, b, self._summing_dtype(a, b))
        dtype = product.dtype if self.dtype is None else self.dtype
        if self.links and product.dtype.kind in "biu" and not _are_whole(self.links, rest):
            product = formulas.as_floats(product)
        value = product
        for link, operand in with_operands(self._links_into(dtype, arrays), rest):
            value = formulas.apply(link, value, operand)
            value = value.astype(product.dtype) if value.dtype == BOOL else value
        return rounded_for(dtype, value)

    def reference(self, *arrays: Array) -> Array:
        left, right, rest = self._split(arrays)
        a = _real(self.before_a, *left)
        if self.pack:
            product = formulas.packed_product(a, self.pack.load(right[0]), self.pack.kind.is_fine)
        else:
            product = a @ _real(self.before_b, *right)
        return formulas.chain(self.links, np.asarray(product), *map(formulas.as_floats, rest))


def _real(before: Sequence[Link], values: Array, *parameters: Array) -> Array:
    spread = (formulas.ungrouped(parameter, values.shape) for parameter in parameters)
    return formulas.chain(before, formulas.as_floats(values), *spread)


def _are_whole(links: Sequence[Link], operands: Sequence[Array]) -> bool:
    exact = all(link.name in ("add", "sub", "mul", "max", "min") for link in links)
    return exact and all(operand.dtype.kind in "biu" for operand in operands)


def product_shape(given: str, a: Shape, b: Shape) -> Shape:
    """The shape of a @ b. An error starts with `given`, which names the two."""
    if not a or not b:
        raise InvalidArgumentsError(f"{given}, but a scalar is no matrix: use dn.multiply")
    k, columns = (b[0], ()) if len(b) == 1 else (b[-2], b[-1:])
    if a[-1] != k:
        raise InvalidArgumentsError(
            f"{given}, so their K differs: K is {a[-1]} in one and {k} in the other"
        )
    batch = broadcast_shapes(a[:-2], b[:-2])
    if batch is None:
        raise InvalidArgumentsError(f"{given}: the batch axes do not broadcast")
    return (*batch, *a[-2:-1], *columns)


def _numpy_matmul(a: Array, b: Array, dtype: DType) -> Array:
    """np.matmul, which would convert a large operand whole, a block at a time."""
    for x, axis, result_axis in ((a, -2, -2 if b.ndim > 1 else -1), (b, -1, -1)):
        if x.size > 2 * _NUMPY_BLOCK and x.ndim > 1 and x.dtype != dtype and x.shape[axis] > 1:
            (step,) = chunk_for((x.shape[axis],), _NUMPY_BLOCK * x.shape[axis] // x.size)
            blocks = np.array_split(x, ceil_div(x.shape[axis], step), axis)
            pairs = [(block, b) if axis == -2 else (a, block) for block in blocks]
            parts = [_numpy_matmul(left, right, dtype) for left, right in pairs]
            return np.concatenate(parts, result_axis)
    return np.asarray(np.matmul(a.astype(dtype, copy=False), b.astype(dtype, copy=False)))
