"""Attention, for a tile of queries at a time, so that only the tile's scores exist."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from .._core.algorithms import FINITE_OR_NAN, Link
from .._core.arrays import Array, ceil_div, round_up
from .._core.attention import attend
from .._core.dtypes import BOOL, F32, F64, FLOATS, U8, DType
from .._ffi.floats import INVALID
from .._plan import machine
from .._plan.builder import Builder
from .._plan.loops import tiled
from .._plan.machine import TILE, Cost, product_cost
from .._plan.sharing import chunk_for
from .._plan.views import View
from .chains import ADD, MUL, RAW_EXP, SUB, Chain
from .copy.casting import assign
from .copy.copying import clear, copy, dense_copy
from .elementwise.lowering import elementwise
from .elementwise.selecting import signed_infinity
from .matmul.kernel import is_fast
from .matmul.lowering import matmul
from .matmul.product import Factor, Product
from .reduce.reducing import reduce_rows
from .reduce.rows import as_matrix


def attention_cost(heads: int, queries: int, k: View, v: View) -> Cost:
    """Of this many heads of k and v, each with this many queries."""
    keys, width = k.shape[-2], k.shape[-1] + v.shape[-1]
    flops, nbytes, calls, _ = product_cost(heads, queries, keys, width, k.dtype.itemsize)
    return Cost(flops + heads * queries * keys * machine.SOFTMAX, nbytes, 2 * calls)


def attention(
    b: Builder,
    dst: View,
    inputs: tuple[View, View, View],
    mask: View | None,
    group: int,
    causal: bool,
    scale: float,
) -> None:
    """dst = softmax(scale * q @ k.T + mask) @ v, where `group` heads of q share one of k and v."""
    q, k, v = inputs
    *batch, queries, _ = dst.shape
    keys = k.shape[-2]
    if dst.size == 0 or keys == 0:
        clear(b, dst)
        return
    heads = (*batch[:-1], math.prod(batch[-1:]) // group)

    def by_query(view: View, width: int) -> View:
        return view.broadcast_to((*batch, queries, width)).regroup((*heads, group, queries, width))

    is_narrow = q.dtype == k.dtype == v.dtype in FLOATS and is_fast(q.dtype)
    dtype, reads = q.dtype if is_narrow else F32, group * queries / machine.attention_rows(keys)
    k, v = (_prepared(b, x, dtype, reads).broadcast_to((*heads, *x.shape[-2:])) for x in (k, v))
    if mask and mask.unbroadcast().size <= machine.LARGEST_EXPANSION:
        mask = _as_bias(b, mask)
    rows = [by_query(dst, dst.shape[-1]), by_query(q, q.shape[-1])]
    masks = [by_query(mask, keys)] if mask else []
    band = partial(_band, b, partial(_tile, dtype, scale))
    if not causal or queries == 1:
        band(rows, k, v, masks, None)
        return
    blind = max(queries - keys, 0)  # the queries that come before every key
    clear(b, rows[0].narrow(-2, 0, blind))
    # Each of a few bands of queries leaves out the keys after its last one.
    count = machine.causal_bands(queries - blind, keys)
    size = round_up(ceil_div(queries - blind, count), 16)
    triangle = cache(lambda *sizes: b.constant(_triangle(*sizes)))
    for start in range(blind, queries, size):
        length = min(size, queries - start)
        seen = keys - queries + start + length
        band(
            [view.narrow(-2, start, length) for view in rows],
            k.narrow(-2, 0, seen),
            v.narrow(-2, 0, seen),
            [view.narrow(-2, start, length).narrow(-1, 0, seen) for view in masks],
            triangle,
        )


def _prepared(b: Builder, view: View, dtype: DType, reads: float) -> View:
    """Keys or values, converted or gathered once if several tiles would each do that."""
    own = view.unbroadcast()
    has_gaps = not own.laid_out(own.shape[-2:], own.strides[-2:]).is_dense
    pays = (reads > 1 and view.dtype != dtype) or (reads >= 4 and has_gaps)
    return dense_copy(b, own, dtype).broadcast_to(view.shape) if pays else view


def _as_bias(b: Builder, mask: View) -> View:
    """What to add to the scores. For a boolean mask, 0 where it holds and -inf elsewhere."""
    if mask.dtype == F32:
        return mask
    own = mask.unbroadcast()
    bias = b.temp(own.shape)
    if mask.dtype == BOOL:
        chain = [*signed_infinity(), (Link("clip", -math.inf, 0), None)]
        elementwise(b, bias, own._replace(dtype=U8), chain)
    else:
        copy(b, bias, own)
    return bias.broadcast_to(mask.shape)


def _triangle(rows: int, columns: int, diagonal: int) -> Array:
    """0 up to the diagonal, which starts at this column, and -inf after it."""
    return np.where(np.tri(rows, columns, diagonal, bool), np.float32(0), np.float32(-np.inf))


def _band(
    b: Builder,
    tile: Callable[..., None],
    rows: list[View],
    k: View,
    v: View,
    masks: list[View],
    triangle: Callable[[int, int, int], View] | None,
) -> None:
    """Share out the tiles of dst and q, the `rows`, which are (..., group, queries, width).

    With a maker of triangles, the last query alone sees the last key.
    """
    grid, keys = rows[0].shape[:-1], k.shape[-2]
    lanes = b.lanes_for(attention_cost(math.prod(grid[:-2]), math.prod(grid[-2:]), k, v))
    chunk = chunk_for(grid, machine.attention_rows(keys), lanes)
    by_query, by_head = (*range(len(grid)), None), (*range(len(grid) - 2), None, None)
    views, axes = [*rows, k, v, *masks], [by_query] * 2 + [by_head] * 2 + [by_query] * len(masks)
    if triangle is None:
        tiled(b, grid, chunk, views, partial(tile, None), lanes, axes, redoable=True)
        return
    # Only the last keys need a mask. Each tile reads it from one triangle, a little more to the
    # left than the tile before, so the window moves back by one element for each query.
    queries = grid[-1]
    width = keys if keys <= max(2 * queries, machine.SHORT_ROW) else queries
    slack = (queries - 1) // chunk[-1] * chunk[-1]
    whole = triangle(chunk[-1], slack + width, slack + width - queries)
    window = whole.narrow(1, slack, width).laid_out((queries, width), (-4, 4))

    def body(b: Builder, window: View, *views: View) -> None:
        tile(window.laid_out(window.shape, whole.strides), b, *views)

    tiled(b, grid, chunk, [window, *views], body, lanes, [by_query[-2:], *axes], redoable=True)


def _tile(
    dtype: DType,
    scale: float,
    causal: View | None,
    b: Builder,
    dst: View,
    q: View,
    k: View,
    v: View,
    *masks: View,
) -> None:
    """`causal` is added to the scores of the last keys. The products take factors of `dtype`."""
    if b.careful:
        why = "a value is not finite, or a query sees no key"
        views = [dst, q, k, v, *masks, *([causal] if causal else [])]
        b.numpy(partial(_by_numpy, scale), views, "attention", why)
        return
    scores = _scores(b, dtype, scale, causal, q, k, [_as_bias(b, mask) for mask in masks])
    weights, after = _weigh(b, scores)
    if after or masks or causal:  # a hidden NaN, or a sum that overflows, stops the plan here
        after = [*after, (FINITE_OR_NAN, None)]
    direct = not after and dst.reshape(_folded(dst))
    result = dst if direct else b.temp(dst.shape)
    _multiply(b, result, dense_copy(b, weights, dtype), v)
    if after and not dst.is_dense:
        elementwise(b, result, result, after)
        after = []
    if not direct:
        elementwise(b, dst, result, after)


def _folded(view: View) -> tuple[int, ...]:
    """The shape in which the queries of a group are the rows of one matrix."""
    return (*view.shape[:-3], view.shape[-3] * view.shape[-2], view.shape[-1])


def _multiply(b: Builder, dst: View, left: View, right: View, after: Chain = ()) -> None:
    dst, left = dst.regroup(_folded(dst)), left.regroup(_folded(left))
    matmul(b, Product(dst, Factor(left), Factor(right), after))


def _scores(
    b: Builder,
    dtype: DType,
    scale: float,
    causal: View | None,
    q: View,
    k: View,
    biases: list[View],
) -> View:
    keys = k.shape[-2]
    scores = b.temp((*q.shape[:-1], keys))
    scaling: Chain = [(Link("linear", scale), None)] * (scale != 1)
    if dtype == F32 and q.shape[-1] <= keys:  # q is the smaller one to scale
        dense = dense_copy(b, q)
        q = b.temp(q.shape) if dense is q and scaling else dense
        if scaling:
            elementwise(b, q, dense, scaling)
        scaling = []
    elif not q.reshape(_folded(q)):
        q = dense_copy(b, q, dtype)
    _multiply(b, scores, q, k.mT, scaling)
    if causal and causal.shape[-1] == keys:
        biases, causal = [*biases, causal], None
    if biases:
        elementwise(b, scores, scores, [(ADD, bias) for bias in biases])
    if causal:
        last = scores.narrow(-1, keys - causal.shape[-1], causal.shape[-1])
        elementwise(b, last, last, [(ADD, causal)])
    return scores


def _weigh(b: Builder, scores: View) -> tuple[View, Chain]:
    """The weights, perhaps in place of the scores, and what is left of the softmax, as a chain."""
    rows = as_matrix(scores)
    if rows.shape[-1] < machine.LONG_SOFTMAX_ROW or rows.size < TILE:
        weights = b.temp(scores.shape) if machine.softmax_apart_pays(rows.shape[-1]) else scores
        views = {"src": rows, "dst": as_matrix(weights)}
        if b.try_kernel("softmax_forward", views, "accurate", 1, watch=INVALID):
            return weights, []
    elementwise(b, rows, rows, [(SUB, reduce_rows(b, rows, "max")), (RAW_EXP, None)])
    totals = reduce_rows(b, rows, "sum")
    # A total is below 1 only if every key is hidden.
    elementwise(
        b, totals, totals, [(Link("clip", 0.5, math.inf), None), (Link("pow", 1, -1), None)]
    )
    return scores, [(MUL, totals.regroup((*scores.shape[:-1], 1)))]


def _by_numpy(scale: float, dst: Array, q: Array, k: Array, v: Array, *masks: Array) -> None:
    """One tile. A mask that is too narrow is for the last keys."""
    missing = [k.shape[-2] - mask.shape[-1] for mask in masks]
    padded = [np.pad(mask, ((0, 0), (n, 0))) if n else mask for mask, n in zip(masks, missing)]
    k, v = (x.astype(F64)[..., None, :, :] for x in (k, v))
    assign(dst, attend(q.astype(F64), k, v, padded, scale))
