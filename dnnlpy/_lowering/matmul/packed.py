"""Products with packed weights, which ask for the other factor in their own precision."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._core.algorithms import Link
from ..._core.arrays import Array, ceil_div, round_up
from ..._core.dtypes import BF16, F32, S8, U8, DType
from ..._core.formulas import FINE_STEPS
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import optional
from ..._plan.sharing import chunk_for
from ..._plan.views import View
from ..chains import ADD, MUL, RESCALE, SUB, Chain
from ..copy.copying import as_bfloat16
from ..elementwise.lowering import elementwise
from ..reduce.rows import as_matrix
from .lowering import matmul
from .panels import as_filters, panel_width
from .product import Factor, Product
from .quantizing import quantize
from .splitting import rows_a_thread


class PackKind(NamedTuple):
    dtype: DType
    is_fine: bool = False  # whether an int8 pack keeps 16 bits of the other factor
    is_pair_limited: bool = False  # whether its int8 values are exact without VNNI
    is_extreme: bool = False  # whether float32 cannot hold its `column_constants`


def column_constants(values: Array, scales: Array) -> list[Array]:
    """What an int8 pack needs of each column: its scale, 1 over its sum, and its scaled sum."""
    sums = values.sum(0, dtype=np.int64)
    sums = np.where(sums, sums, 2.0**-20)  # too small to matter, and safe to divide by
    # A column of zeros has no size of its own, beside which that would be small.
    return [scales, 1 / sums, scales * sums * values.any(0)]


def packed_matmul(
    b: Builder, p: Product, kind: PackKind, slabs: list[View], columns: list[View]
) -> None:
    """Multiply by a pack, for which the product's right factor only stands.

    It goes a block of rows at a time, so that no converted copy is large.
    """
    if p.dst.size == 0 or p.sizes[2] == 0:
        elementwise(b, p.dst, b.constant(0), p.after)
        return
    p = p.broadcast()._replace(safe_pairs="even" if kind.is_pair_limited else "none")
    _, n, k = p.sizes
    most = max(machine.CONVERTED_ROWS_TILE // max(n, k), machine.ENOUGH_ROWS)
    body, parts = partial(_block, kind, len(slabs)), [*slabs, *columns]
    if kind.dtype == F32 and p.dst.size <= machine.CONVERTED_ROWS_TILE:
        body(b, p, *parts)
    elif rows := rows_a_thread(b, p):
        rounds = ceil_div(rows, min(most, machine.MOST_ROWS))
        p.tiled(b, (*p.batch, ceil_div(rows, rounds), n, k), body, shared=True, whole=parts)
    else:
        p.tiled(b, (*chunk_for(p.dst.shape[:-1], most), n, k), body, whole=parts)


def _block(kind: PackKind, count: int, b: Builder, p: Product, *parts: View) -> None:
    """`parts` are the `count` slabs, and then the column constants."""
    if kind.dtype == S8:
        _in_bytes(b, p, kind, parts[:count], *parts[count:])
        return
    stored = parts[0].dtype
    if kind.dtype == BF16:
        p = p._replace(left=Factor(as_bfloat16(b, p.left.view, stored)))
    _by_slabs(b, p, parts)


def _by_slabs(b: Builder, p: Product, slabs: Sequence[View]) -> None:
    """Multiply by each slab of the weights' rows, and add up."""
    start = 0
    total: Chain = ()
    for slab in slabs:
        is_last, height = slab is slabs[-1], slab.shape[0]
        dst = p.dst if is_last else b.temp(p.dst.shape)
        left = p.broadcast().left.map(partial(View.narrow, axis=-1, start=start, count=height))
        part = p.with_parts(
            dst, left, Factor(slab, p.right.before), [*total, *p.after] if is_last else total
        )
        if not _share_columns(b, part.broadcast()):
            matmul(b, part)
        start, total = start + height, [(ADD, dst)]


@optional
def _share_columns(b: Builder, p: Product) -> bool:
    """Give each lane some panels of the weights, if there are too few rows to share those."""
    (m, n, k), blocked, lanes = p.sizes, p.right.view.blocked, b.lanes_for(p.cost)
    if lanes == 1 or not blocked or b.careful:
        return False
    if not machine.sharing_columns_pays(math.prod(p.batch) * m, lanes, bool(as_filters(blocked))):
        return False
    width = round_up(ceil_div(n, lanes), math.lcm(panel_width(blocked), 16))
    p.tiled(b, (*p.batch, m, width, k), matmul, shared=True)
    return True


def _in_bytes(
    b: Builder, p: Product, kind: PackKind, slabs: Sequence[View], *columns: View
) -> None:
    """Quantize each row of x. If it `is_fine`, what rounding leaves over becomes one more row."""
    scales, inverse_sums, scaled_sums = columns
    x, is_fine = p.left.view, kind.is_fine
    count = 1 + is_fine
    rows = b.temp((count, *x.shape), U8)
    values, *fine = (rows.narrow(0, index, 1).regroup(x.shape) for index in range(count))
    zero_points, row_scales = (b.temp((*x.shape[:-1], 1)) for _ in range(2))
    quantize(b, x, zero_points, row_scales, values, *fine)
    add_whole = [(Link("linear", 1 / FINE_STEPS, -0.5), None), (ADD, values)]
    if b.careful or kind.is_extreme:  # real values overflow only if the result does
        real = b.temp(x.shape)
        elementwise(
            b,
            real,
            [values, *fine][-1],
            [*add_whole * is_fine, (SUB, zero_points), (MUL, row_scales)],
        )
        _by_slabs(
            b, p._replace(left=Factor(real), right=Factor(p.right.view, [(MUL, scales)])), slabs
        )
        return
    # Post-ops cannot subtract zero_point[row] * sum[column], so the sum is divided out first.
    # An elementwise kernel takes columns or rows, so the two columns come together.
    after = [(SUB, zero_points), (RESCALE, row_scales), (RESCALE, scaled_sums), *p.after]
    if not is_fine:
        _by_slabs(b, p._replace(left=Factor(values), after=[(MUL, inverse_sums), *after]), slabs)
        return
    sums = b.temp((count, *p.dst.shape))
    weights = Factor(slabs[0].laid_out(p.right.view.shape[-2:], (0, 0)))
    _by_slabs(
        b,
        p.with_parts(as_matrix(sums), Factor(as_matrix(rows)), weights, [(MUL, inverse_sums)]),
        slabs,
    )
    whole, rest = (sums.narrow(0, index, 1).regroup(p.dst.shape) for index in range(count))
    elementwise(b, p.dst, rest, [add_whole[0], (ADD, whole), *after])
