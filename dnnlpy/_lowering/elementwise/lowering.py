"""Elementwise chains over any broadcast, layout and dtype, as one pass over memory.

oneDNN is fast on a dense matrix whose other operands are whole, one row, one column or one value.
So the work is cut into tiles of that form, and what does not fit is gathered while in cache.
"""

import math

from ..._core.algorithms import Link
from ..._core.dtypes import F32, S32
from ..._plan.builder import Builder, chunk_for
from ..._plan.views import View, simplify
from ..chains import (
    Chain,
    can_be_post_op,
    has_kernel,
    operands_of,
    raises_false_alarms,
    rebind,
)
from ..copy.copying import NUMPY_TILE, conversion_cost, copy, is_read_by_numpy
from .broadcasting import as_outer_product, fullest_first, with_longer_rows
from .composed import COMPOSED
from .tiles import form_of, is_short_column, lower_tile

TILE = 32 << 10  # elements; a few float32 tiles fit in L2
WHOLE = 16 << 20  # for a single kernel, which has no intermediate to keep in cache
_MAX = Link("max", trusted=True)


def elementwise(b: Builder, dst: View, src: View, chain: Chain) -> None:
    """dst = chain(src), in float32. Any input may broadcast, or be `dst` itself."""
    if dst.size == 0:
        return
    if not chain:
        copy(b, dst, src)
        return
    if dst.aliases(src) and [link for link, _ in chain] == [Link("relu")] and not b.careful:
        # A watched kernel cannot run in place. With a NaN, max gives its second operand.
        chain = [(_MAX, b.constant(0)), (_MAX, src)]
    dst, src, *operands = simplify([dst, src, *operands_of(chain)])
    chain = rebind(chain, operands)
    if dst.dtype != S32:
        src, chain = fullest_first(src, chain)
        if as_outer_product(b, dst, src, chain) or with_longer_rows(b, dst, src, chain, _in_tiles):
            return
    _in_tiles(b, dst, src, chain)


def _in_tiles(b: Builder, dst: View, src: View, chain: Chain) -> None:
    views = [dst, src, *operands_of(chain)]
    cost = sum(0.05 if link.row.ieee or link.name == "relu" else 0.15 for link, _ in chain)
    converting = sum(view.unbroadcast().size * conversion_cost(view) for view in views)
    lanes = b.threads_for(dst.size * cost + converting)
    block = math.prod(dst.shape[-2:])
    first_tile = (
        [v.laid_out(v.shape[-2:], v.strides[-2:]) for v in views] if block >= 2048 else views
    )
    one_kernel = (
        not b.careful
        and (not chain[0][0].swapped or chain[0][0].name == "sub")
        and has_kernel(chain[0][0])
        and chain[0][0].name != "sum"
        and all(can_be_post_op(link) and not link.row.operands for link, _ in chain[1:])
        and not raises_false_alarms(chain)
        and all(view.is_dense for view in first_tile[:2])
        and not any(map(is_short_column, first_tile))
        and all(view.dtype == F32 and view.ndim <= 2 and form_of(view) for view in first_tile)
    )
    by_numpy = any(not has_kernel(link) and link.name not in COMPOSED for link, _ in chain)
    by_numpy = by_numpy or b.careful or any(map(is_read_by_numpy, views))
    elements = WHOLE if one_kernel else NUMPY_TILE if by_numpy else TILE
    # A tile of one matrix keeps each operand in a form that needs no gathering.
    chunk = chunk_for(dst.shape, min(elements, block) if block >= 2048 else elements, lanes)

    def body(b: Builder, dst: View, src: View, *operands: View) -> None:
        lower_tile(b, dst, src, rebind(chain, operands))

    b.tiled(dst.shape, chunk, views, body, lanes)
