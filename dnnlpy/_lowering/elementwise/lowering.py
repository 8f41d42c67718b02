"""Elementwise chains over any broadcast, layout and dtype, as one pass over memory.

oneDNN is fast on a dense matrix whose other operands are whole, one row, one column or one value.
So the work is cut into tiles of that form, and what does not fit is gathered while in cache.
"""

import math

from ..._core.dtypes import F32, S32
from ..._plan.builder import Builder
from ..._plan.loops import tiled
from ..._plan.machine import LONE_KERNEL_TILE, LONE_ROW, NUMPY_TILE, TILE, Cost
from ..._plan.sharing import chunk_for
from ..._plan.views import View, simplify
from ..chains import (
    Chain,
    can_be_post_op,
    flops_of,
    has_kernel,
    operands_of,
    raises_false_alarms,
    rebind,
)
from ..copy.copying import conversion_flops, copy, is_read_by_numpy
from .broadcasting import as_outer_product, fullest_first, with_longer_rows
from .composed import COMPOSED, with_exp_inline
from .tiles import form_of, is_short_column, lower_tile


def elementwise(b: Builder, dst: View, src: View, chain: Chain) -> None:
    """dst = chain(src), in float32. Any input may broadcast, or be `dst` itself."""
    if dst.size == 0:
        return
    if not chain:
        copy(b, dst, src)
        return
    dst, src, *operands = simplify([dst, src, *operands_of(chain)])
    chain = rebind(chain, operands)
    if dst.dtype != S32:
        chain = chain if b.careful else with_exp_inline(chain)
        src, chain = fullest_first(src, chain)
        if as_outer_product(b, dst, src, chain) or with_longer_rows(b, dst, src, chain, _in_tiles):
            return
    _in_tiles(b, dst, src, chain)


def _in_tiles(b: Builder, dst: View, src: View, chain: Chain) -> None:
    views = [dst, src, *operands_of(chain)]
    converting = sum(view.unbroadcast().size * conversion_flops(view) for view in views)
    lanes = b.lanes_for(Cost(dst.size * flops_of(link for link, _ in chain) + converting))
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
    elements = LONE_KERNEL_TILE if one_kernel else NUMPY_TILE if by_numpy else TILE
    has_gaps = any(v.ndim > 1 and v.strides[-1] == F32.itemsize and not form_of(v) for v in views)
    if has_gaps and dst.shape[-1] >= LONE_ROW and not by_numpy:
        block = dst.shape[-1]
    # A tile of one matrix keeps each operand in a form that needs no gathering.
    chunk = chunk_for(dst.shape, min(elements, block) if block >= 2048 else elements, lanes)

    def body(b: Builder, dst: View, src: View, *operands: View) -> None:
        lower_tile(b, dst, src, rebind(chain, operands))

    tiled(b, dst.shape, chunk, views, body, lanes)
