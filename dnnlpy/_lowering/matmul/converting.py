"""Copies of the factors that a kernel cannot read, never of a large one at once."""

import math

from ..._core.arrays import Shape
from ..._core.dtypes import F32, DType
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.sharing import chunk_for
from ..._plan.views import View
from ..copy.copying import copy
from ..elementwise.lowering import elementwise
from .batches import has_kernel_batch
from .kernel import operand_dtypes
from .product import Factor, Lower, Product
from .splitting import split_k, with_plain_weights


def _is_readable(view: View, dtype: DType, strict: bool) -> bool:
    if view.blocked:
        return True
    rows, columns = view.shape[-2:]
    down, across = (0 if n == 1 else s for n, s in zip((rows, columns), view.strides[-2:]))
    repeats = (rows > 1 and not down) or (columns > 1 and not across)
    if view.dtype != dtype or repeats or not (has_kernel_batch(view) or view.is_dense):
        return False
    if strict:
        return view.unbroadcast().is_dense
    return view.is_describable and (dtype.itemsize in (down, across) or not (down and across))


def convert(b: Builder, p: Product, lower: Lower, strict: bool = False) -> bool:
    """Replace the smaller awkward factor by a copy. With `strict`, all but row-major is awkward."""
    dtypes = operand_dtypes(p)
    awkward = [
        (factor.view.unbroadcast().size, side)
        for side, (factor, dtype) in enumerate(zip((p.left, p.right), dtypes))
        if not _is_readable(factor.view, dtype, strict) or (factor.before and dtype == F32)
    ]
    if not awkward:
        return False
    side = min(awkward)[1]
    factor, dtype = (p.left, p.right)[side], dtypes[side]
    matrix = factor.view.shape[-2:]
    sizes = zip(*(view.unbroadcast().shape[:-2] for view in factor.views()))
    shape = (*(map(max, sizes) if len(p.batch) < 2 else p.batch), *matrix)
    most = machine.converted_part(p.sizes[1 - side])
    if math.prod(shape) > 2 * most:
        _in_parts(b, p, side, shape, most, lower)
        return True
    if factor.view.dtype != dtype:
        b.note("widened, because oneDNN has no fast and exact kernel for these operands here")
    part = factor.map(lambda view: view.laid_out(shape, view.strides))
    down, across = map(abs, part.view.strides[-2:])
    # Left transposed, the conversion is a linear pass. Batch axes merge more surely row-major.
    if dtype == F32 and 0 < down < across and not strict and len(p.batch) < 2:
        dense = b.temp((*shape[:-2], *matrix[::-1])).mT
    else:
        dense = b.temp(shape, dtype)
    if dtype == F32:
        elementwise(b, dense, part.view, part.before)
    else:
        copy(b, dense, part.view)
    converted = Factor(dense, () if dtype == F32 else factor.before)
    lower(b, (p._replace(right=converted) if side else p._replace(left=converted)).broadcast())
    return True


def _in_parts(b: Builder, p: Product, side: int, shape: Shape, most: int, lower: Lower) -> None:
    """Cut the product so that no part of factor `side`, of this shape, has over `most` elements."""
    *batch, rows, columns = shape
    chunk = [*p.batch, *p.sizes]
    free, k = len(batch) + side, len(batch) + 2
    blocked = p.right.view.blocked
    if blocked and blocked.ndim > 2:
        lower(b, with_plain_weights(b, p))
        return
    if math.prod(batch) > 1:
        parts = zip(chunk_for(tuple(batch), most // (rows * columns)), batch, p.batch)
        chunk[: len(batch)] = [part if own > 1 else full for part, own, full in parts]
    elif chunk[free] >= chunk[k] or (chunk[free] > 1 and (blocked or p.dst.size > most)):
        (chunk[free],) = chunk_for((chunk[free],), most // chunk[k])
    else:
        split_k(b, p, chunk_for((chunk[k],), most // chunk[free])[0], lower)
        return
    p.tiled(b, tuple(chunk), lower, shared=True)
