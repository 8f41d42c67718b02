"""The kernels for one tile of an elementwise chain."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..._core.algorithms import Link
from ..._core.arrays import Array
from ..._core.dtypes import BYTES, F32, F64, FLOATS, S32, DType
from ..._core.formulas import apply
from ..._ffi.floats import INVALID
from ..._ffi.kernels import MAX_POST_OPS
from ..._plan.builder import Builder
from ..._plan.machine import SHORT_ROW, columns_apart_pay
from ..._plan.views import View, merge_axes
from ..chains import (
    ADD,
    MUL,
    SUB,
    Chain,
    as_post_ops,
    can_be_post_op,
    divides_by_idle_lanes,
    has_kernel,
    operands_of,
    raises_false_alarms,
    rebind,
    watch_for,
)
from ..copy.casting import assign
from ..copy.copying import copy, dense_copy
from .composed import COMPOSED, compose
from .gaps import across_gaps

_TINY = float(np.finfo(np.float32).tiny)


def form_of(view: View) -> str | None:
    """How a view relates to the matrix in its last two axes, if a kernel can read it."""
    *_, down, across = (0, 0, *view.strides)
    if not down and not across:
        return "scalar"
    if across == view.dtype.itemsize:
        if view.ndim == 1 or down == across * view.shape[-1]:
            return "whole"
        return None if down else "row"
    return "column" if not across and down == view.dtype.itemsize else None


def is_short_column(view: View) -> bool:
    """A kernel reads a column with one call for each row, which costs more than repeating it."""
    return form_of(view) == "column" and view.shape[-1] < 24 and view.shape[-2] > 16


def lower_tile(b: Builder, dst: View, src: View, chain: Chain) -> None:
    if dst.dtype == S32:
        why = "oneDNN computes in float32, which holds only 24 bits"
        b.numpy(partial(_by_numpy, chain, F64), [dst, src, *operands_of(chain)], "chain", why)
        return
    views = merge_axes([dst, src, *operands_of(chain)])
    narrow = src.dtype != F32 and src.dtype == dst.dtype and src.dtype in FLOATS
    if narrow and not b.careful and _in_one_narrow_kernel(b, views, chain):
        return
    dst, *inputs = views
    if across_gaps(b, dst, inputs[0], rebind(chain, inputs[1:]), lower_tile):
        return
    target = dst if dst.is_dense else b.temp(dst.shape, dst.dtype if dst.dtype in BYTES else F32)
    target, value, *operands = _as_matrices([target, *(_readable(b, view) for view in inputs)])
    segments = list(_segments(b, value, rebind(chain, operands)))
    # Only the last kernel writes to dst, because dst may be an operand of any of them.
    direct = target.dtype == F32 or (target.dtype in BYTES and not b.careful)
    for index, segment in enumerate(segments, 1):
        link = segment[0][0]
        stores = target.dtype == F32 or (has_kernel(link) and not divides_by_idle_lanes(segment))
        in_place = direct and index == len(segments) and stores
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
        or not all(form_of(v) and v.aligned and v.dtype in FLOATS for v in views)
    ):
        return False
    dst, src, *operands = _as_matrices(views)
    link = chain[0][0]
    plain = has_kernel(link) and not link.swapped and link.name != "sum"
    return plain and dst.is_dense and src.is_dense and _kernel(b, dst, src, rebind(chain, operands))


def _readable(b: Builder, view: View) -> View:
    """The view, or a float32 copy in a form that kernels read."""
    own = view.unbroadcast()
    in_form = view.ndim <= 2 and (form_of(view) or 0 in view.strides)
    # Once the other operands are whole, this one is a row of the matrix that they make.
    is_row = view.ndim > 2 and own.shape == (1, *view.shape[1:]) and own.size >= SHORT_ROW
    if is_row or (in_form and not is_short_column(view)) or own.size == 1:
        return dense_copy(b, own).broadcast_to(view.shape)
    return dense_copy(b, view)


def _as_matrices(views: list[View]) -> list[View]:
    views = merge_axes(views)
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
        forms = {form_of(view) for view in operands_of(extended)}
        leaves_columns = "column" in forms and (operand is None or form_of(operand) != "column")
        if run and (
            alone
            or (leaves_columns and value.ndim == 2 and columns_apart_pay(*value.shape))
            or not can_be_post_op(link)
            or {"row", "column"} <= forms
            or raises_false_alarms(extended)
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


def _whole(b: Builder, view: View) -> View:
    if view.is_dense:
        return view
    whole = b.temp(view.shape)
    _segment(b, whole, view, [(MUL, view)])
    return whole


def _segment(b: Builder, dst: View, value: View, chain: Chain) -> None:
    link, operand = chain[0]
    if not value.is_dense:
        value = b.constant(np.ones(value.shape, F32))
    elif operand is not None and link.swapped and link != SUB.swap():
        value, chain = _whole(b, operand), [(link._replace(swapped=False), value), *chain[1:]]
    views = [dst, value, *operands_of(chain)]
    if not has_kernel(link) and link.name in COMPOSED:
        compose(b, dst, value, link, lower_tile)
    elif not has_kernel(link):
        why = f"oneDNN has no {link.name} that is both fast and precise"
        ufunc: np.ufunc = np.log if link.name == "log" else np.power
        b.numpy(lambda dst, *inputs: ufunc(*inputs, out=dst), views, link.name, why)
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
        return b.try_kernel(
            "eltwise_forward",
            {"src": src, "dst": dst},
            link.name,
            link.alpha,
            link.beta,
            watch=watch,
        )
    if first is None:  # only binary has a JIT kernel with post-ops
        link, first, rest = MUL, b.constant(1).broadcast_to(dst.shape), list(chain)
    post_ops, post_views = as_post_ops(rest)
    views = {"src0": src, "src1": first, "dst": dst, **post_views}
    # The JIT kernel takes a column only as a channel, and compares into bytes only from rank 2.
    if "column" in map(form_of, views.values()) or (dst.ndim == 1 and dst.dtype in BYTES):
        views = {name: view.expand_dims(0) for name, view in views.items()}
    views = {name: view.unbroadcast() for name, view in views.items()}
    negated: tuple[str, ...] = ()
    if link == SUB.swap():  # as -x + y, which needs no whole copy of a broadcast y
        link, negated = ADD, ("src0_scale",)
    elif link.name in ("gt", "ge"):  # these are true of NaN, so they run as -x < -y
        link, negated = link.swap(), ("src0_scale", "src1_scale")
    views |= {name: b.constant(-1) for name in negated}
    masks = tuple((name, 0, ()) for name in negated)
    return b.try_kernel("binary", views, link.name, post_ops=post_ops, masks=masks, watch=watch)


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
