"""Elementwise chains over any broadcast, layout and dtype, as one pass over memory.

oneDNN is fast on a dense matrix whose other operands are whole, one row, one column or one value.
So the work is cut into tiles of that form, and what does not fit is gathered while in cache.
"""

import math
from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from .._ffi.kernels import MAX_POST_OPS
from .._ffi.programs import INVALID
from .._plan.builder import Builder, chunk_for
from .._plan.views import View, merge_axes, simplify
from ..algorithms import Link
from ..arrays import Array, Shape
from ..dtypes import BYTES, F32, F64, FLOATS, S32, DType
from ..reference.formulas import apply
from .broadcasting import as_outer_product, fullest_first, with_longer_rows
from .chains import (
    ADD,
    MUL,
    Chain,
    as_post_ops,
    can_be_post_op,
    has_kernel,
    is_composed,
    operands_of,
    rebind,
    watch_for,
)
from .composed import compose
from .copying import assign, copy, dense_copy

TILE = 32 << 10  # elements; a few float32 tiles fit in L2
_TINY = float(np.finfo(np.float32).tiny)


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
        src, chain = fullest_first(src, chain)
        if as_outer_product(b, dst, src, chain) or with_longer_rows(b, dst, src, chain, _in_tiles):
            return
    _in_tiles(b, dst, src, chain)


def _in_tiles(b: Builder, dst: View, src: View, chain: Chain) -> None:
    views = [dst, src, *operands_of(chain)]
    cost = sum(0.05 if link.row.ieee or link.name == "relu" else 0.15 for link, _ in chain)
    lanes = b.threads_for(dst.size * cost)
    block = math.prod(dst.shape[-2:])
    first_tile = (
        [v.laid_out(v.shape[-2:], v.strides[-2:]) for v in views] if block >= 2048 else views
    )
    one_kernel = (
        not b.careful
        and not chain[0][0].swapped
        and has_kernel(chain[0][0])
        and chain[0][0].name != "sum"
        and all(can_be_post_op(link) and not link.row.operands for link, _ in chain[1:])
        and all(view.is_dense for view in first_tile[:2])
        and all(view.dtype == F32 and view.ndim <= 2 and _form(view) for view in first_tile)
    )
    elements = 32 * TILE if one_kernel else TILE
    # A tile of one matrix keeps each operand in a form that needs no gathering.
    chunk = chunk_for(dst.shape, min(elements, block) if block >= 2048 else elements, lanes)

    def body(b: Builder, dst: View, src: View, *operands: View) -> None:
        _tile(b, dst, src, rebind(chain, operands))

    b.tiled(dst.shape, chunk, views, body, lanes)


def _form(view: View) -> str | None:
    """How a view relates to the matrix in its last two axes, if a kernel can read it."""
    *_, down, across = (0, 0, *view.strides)
    if not down and not across:
        return "scalar"
    if across == view.dtype.itemsize:
        return (
            "whole"
            if view.ndim == 1 or down == across * view.shape[-1]
            else None
            if down
            else "row"
        )
    return "column" if not across and down == view.dtype.itemsize else None


def _tile(b: Builder, dst: View, src: View, chain: Chain) -> None:
    if dst.dtype == S32:
        why = "oneDNN computes in float32, which holds only 24 bits"
        b.numpy(partial(_by_numpy, chain, F64), [dst, src, *operands_of(chain)], "chain", why)
        return
    views = merge_axes([dst, src, *operands_of(chain)])
    narrow = src.dtype != F32 and src.dtype == dst.dtype and src.dtype in FLOATS
    if narrow and not b.careful and _in_one_narrow_kernel(b, views, chain):
        return
    dst, *inputs = views
    target = dst if dst.is_dense else b.temp(dst.shape, dst.dtype if dst.dtype in BYTES else F32)
    target, value, *operands = _as_matrices([target, *(_readable(b, view) for view in inputs)])
    segments = list(_segments(b, value, rebind(chain, operands)))
    # Only the last kernel writes to dst, because dst may be an operand of any of them.
    direct = target.dtype == F32 or (target.dtype in BYTES and not b.careful)
    for index, segment in enumerate(segments, 1):
        link = segment[0][0]
        in_place = direct and index == len(segments) and (has_kernel(link) or target.dtype == F32)
        needs_input = b.careful and watch_for(segment)
        result = target if in_place and not needs_input else b.temp(target.shape)
        _segment(b, result, value, segment)
        value = result
    if value is not target or not dst.is_dense:
        copy(b, dst, value.regroup(dst.shape))


def _in_one_narrow_kernel(b: Builder, views: list[View], chain: Chain) -> bool:
    """bfloat16 or float16 throughout, where this CPU has such a kernel."""
    if (
        views[0].ndim > 2
        or len(chain) > 1
        or not all(_form(v) and v.dtype in FLOATS for v in views)
    ):
        return False
    dst, src, *operands = _as_matrices(views)
    link = chain[0][0]
    plain = has_kernel(link) and not link.swapped and link.name != "sum"
    return plain and dst.is_dense and src.is_dense and _kernel(b, dst, src, rebind(chain, operands))


def _readable(b: Builder, view: View) -> View:
    """The view, or a float32 copy in a form that kernels read."""
    own = view.unbroadcast()
    if (view.ndim <= 2 and (_form(view) or 0 in view.strides)) or own.size == 1:
        return dense_copy(b, own).broadcast_to(view.shape)
    return dense_copy(b, view)


def _as_matrices(views: list[View]) -> list[View]:
    views = merge_axes(views)
    assert views[0].ndim <= 2
    return views if views[0].ndim else [view.expand_dims(0) for view in views]


def _segments(b: Builder, value: View, chain: Chain) -> Iterator[Chain]:
    """Cut the chain into runs that one kernel with post-ops can do."""
    run: list[tuple[Link, View | None]] = []
    if not value.is_dense:
        run.append((MUL, value))  # `_segment` spreads such a value by multiplying ones
    for link, operand in chain:
        if operand is not None and link.name == "sum":
            scaled = b.temp(operand.shape)
            _segment(b, scaled, _whole(b, operand), [(Link("pow", link.alpha, 1), None)])
            link, operand = ADD, scaled
        extended = [*run, (link, operand)]
        alone = not has_kernel(link) or (b.careful and watch_for([(link, operand)]))
        forms = {_form(view) for view in operands_of(extended)}
        if run and (
            alone
            or not can_be_post_op(link)
            or {"row", "column"} <= forms
            or len(run) == MAX_POST_OPS
        ):
            yield run
            extended = [(link, operand)]
        run = extended
        if alone:
            yield run
            run = []
    if run:
        yield run


@cache
def _ones() -> Array:
    return np.ones(2 * TILE, F32)


def _ones_like(b: Builder, shape: Shape) -> View:
    return b.constant(_ones()[: math.prod(shape)].reshape(shape))


def _whole(b: Builder, view: View) -> View:
    if view.is_dense:
        return view
    whole = b.temp(view.shape)
    _segment(b, whole, view, [(MUL, view)])
    return whole


def _segment(b: Builder, dst: View, value: View, chain: Chain) -> None:
    link, operand = chain[0]
    if not value.is_dense:
        value = _ones_like(b, value.shape)
    elif operand is not None and link.swapped:
        value, chain = _whole(b, operand), [(link.swap(), value), *chain[1:]]
    views = [dst, value, *operands_of(chain)]
    if is_composed(link):
        compose(b, dst, value, link, _tile)
    elif not has_kernel(link):
        why = f"oneDNN has no {link.name} that is fast and accurate on this CPU"
        b.numpy(partial(_by_numpy, chain, F32), views, link.name, why)
    elif not _kernel(b, dst, value, chain):
        why = "oneDNN has only a reference kernel for this"
        b.numpy(partial(_by_numpy, chain, F32), views, "chain", why)
    elif b.careful and watch_for(chain):
        why = f"oneDNN's {link.name} mishandles special values"
        b.numpy(partial(_repair, chain[0][0]), views, "repair", why)


def _kernel(b: Builder, dst: View, src: View, chain: Chain) -> bool:
    may_be_nan = dst.dtype in BYTES and not chain[-1][0].row.compares
    watch = watch_for(chain) | INVALID * may_be_nan
    dst, src, *operands = _as_matrices([dst, src, *operands_of(chain)])
    (link, first), *rest = chain = rebind(chain, operands)
    if first is None and not rest and src.dtype == dst.dtype:
        return b.try_kernel("eltwise_forward", {"src": src, "dst": dst}, *link[:3], watch=watch)
    if first is None:  # only binary has a JIT kernel with post-ops
        link, first, rest = MUL, b.constant(1).broadcast_to(dst.shape), list(chain)
    post_ops, post_views = as_post_ops(rest)
    views = {"src0": src, "src1": first, "dst": dst, **post_views}
    if any(_form(view) == "column" for view in views.values()):
        views = {name: view.expand_dims(0) for name, view in views.items()}  # per channel
    views = {name: view.unbroadcast() for name, view in views.items()}
    return b.try_kernel("binary", views, link.name, post_ops=post_ops, watch=watch)


def _by_numpy(chain: Chain, precision: DType, dst: Array, value: Array, *operands: Array) -> None:
    remaining = (operand.astype(precision, copy=False) for operand in operands)
    for link, operand in chain:
        value = value.astype(precision, copy=False)
        value = apply(link, value, None if operand is None else next(remaining))
    assign(dst, value)


def _repair(link: Link, result: Array, *inputs: Array) -> None:
    """Recompute the elements at which a special value went in or came out."""
    ordinary = np.isfinite(result)
    for values in inputs:
        ordinary &= np.isfinite(values)
        if not link.row.denormals:
            ordinary &= np.abs(values) >= _TINY
    where = np.flatnonzero(~ordinary)
    if where.size:
        result.flat[where] = apply(link, *(values.flat[where].astype(F64) for values in inputs))
