"""Softmax and layer norm."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..._core import formulas
from ..._core.algorithms import FINITE_OR_NAN, Link
from ..._core.arrays import Array
from ..._core.dtypes import F32, F64, FLOATS
from ..._ffi.floats import INVALID, OVERFLOW
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import TILE
from ..._plan.views import View
from ..chains import (
    ADD,
    DIV,
    MUL,
    RAW_EXP,
    SUB,
    Chain,
)
from ..copy.casting import assign
from ..copy.copying import copy, dense_copy
from ..elementwise.lowering import elementwise
from .reducing import reduce_rows, runs_across_rows
from .rows import as_matrix, for_rows

LONGEST_ROW = 1 << 16  # that a kernel sums accurately
_LOG = Link("log")
# The layer norm kernel's rounding of a mean shows in a row whose spread is this many times smaller.
_LARGEST_MEAN = 8
_FEWEST_SAMPLES = 8  # a shorter row often has such a small spread by chance


def _normalize(
    b: Builder,
    dst: View,
    src: View,
    attempt: Callable[[Builder, dict[str, View]], bool],
    formula: Callable[..., Array],
    shared: dict[str, View],
    flops: float,
    centre: bool = False,
) -> None:
    """Run a row kernel by `attempt`. `formula` redoes the rows that it may have got wrong.

    With `centre`, a careful plan gives the kernel each row less its mean.
    """

    def repair(result: Array, x: Array, *rest: Array) -> None:
        wrong = ~(np.abs(x) < 1e16).all(-1)  # NaN, infinite, or large enough to overflow a sum
        wrong |= ~np.isfinite(result).all(-1)
        result[wrong] = formula(x[wrong].astype(F64), **dict(zip(shared, rest)))

    def tile(b: Builder, dst: View, src: View, *rest: View) -> None:
        def run(dst: View, src: View) -> bool:
            return attempt(
                b, {"src": as_matrix(src), "dst": as_matrix(dst), **dict(zip(shared, rest))}
            )

        centres = centre and (b.careful or src.shape[-1] < _FEWEST_SAMPLES)
        direct = dst.is_dense and not b.careful and not centres
        if direct and src.is_dense and src.dtype == dst.dtype in FLOATS and run(dst, src):
            return
        src = dense_copy(b, src)
        result = dst if direct and dst.dtype == F32 else b.temp(dst.shape)
        views = [as_matrix(result), as_matrix(src), *rest]
        if centres:
            src, given = b.temp(src.shape), src
            elementwise(b, src, given, _centring(b, given))
        if not run(result, src):
            why = "oneDNN has only a reference kernel for this"
            b.numpy(partial(_by_formula, formula, shared), views, "rows", why)
        elif b.careful:
            b.numpy(repair, views, "repair", "oneDNN mishandles rows with special values")
        if result is not dst:
            copy(b, dst, result)

    direct = dst.is_dense and src.is_dense and dst.dtype == src.dtype == F32 and not b.careful
    for_rows(b, [dst, src], tile, flops, list(shared.values()), 4 * TILE if direct else TILE)


def _by_formula(
    formula: Callable[..., Array], names: dict[str, View], dst: Array, x: Array, *rest: Array
) -> None:
    assign(dst, formula(x.astype(F64), **dict(zip(names, rest))))


def softmax(b: Builder, dst: View, src: View, axis: int, log: bool = False) -> None:
    if dst.size == 0:
        return
    last = [*(a for a in range(dst.ndim) if a != axis), axis]
    dst, src = dst.transpose(last), src.transpose(last)
    in_steps = partial(_softmax_in_steps, log=log)
    # The kernel for log_softmax can give a probability above 1.
    if dst.shape[-1] > LONGEST_ROW or runs_across_rows(src) or log:
        in_steps(b, dst, src)
        return
    if (
        dst.shape[-1] >= machine.LONG_SOFTMAX_ROW
        and dst.size >= TILE
        and src.dtype == dst.dtype == F32
    ):
        for_rows(b, [dst, src], in_steps, machine.SOFTMAX, elements=2 * TILE)
        return

    def attempt(b: Builder, views: dict[str, View]) -> bool:
        return b.try_kernel("softmax_forward", views, "accurate", 1, watch=INVALID)

    _normalize(b, dst, src, attempt, partial(formulas.softmax, axis=-1), {}, machine.SOFTMAX)


def _softmax_in_steps(b: Builder, dst: View, src: View, log: bool) -> None:
    shifted: Chain = [(SUB, reduce_rows(b, src, "max"))]
    exponent = [*shifted, (RAW_EXP, None)]
    if not log and dst.dtype == F32:  # dst keeps the exponentials, so they are computed once
        elementwise(b, dst, src, exponent)
        src, exponent = dst, []
    total = reduce_rows(b, src, "sum", exponent)
    elementwise(b, total, total, [(_LOG if log else Link("pow", 1, -1), None)])
    elementwise(b, dst, src, [*shifted, (SUB, total)] if log else [*exponent, (MUL, total)])


def layer_norm(
    b: Builder, dst: View, src: View, scale: View | None, shift: View | None, eps: float
) -> None:
    if dst.size == 0:
        return
    length = dst.shape[-1]
    given = {name: view for name, view in (("scale", scale), ("shift", shift)) if view is not None}
    shared = {name: dense_copy(b, view.broadcast_to((length,))) for name, view in given.items()}
    formula = partial(formulas.layer_norm, scale=None, shift=None, eps=eps)
    if length <= LONGEST_ROW:
        attempt = partial(_layer_norm_kernel, eps=eps)
        _normalize(b, dst, src, attempt, formula, shared, machine.LAYER_NORM, centre=True)
    elif b.careful:
        why = "the variance may overflow float32"
        b.numpy(partial(_by_formula, formula, shared), [dst, src, *shared.values()], "rows", why)
    else:
        centred = _centring(b, src)
        spread = reduce_rows(b, src, "sum", [*centred, (Link("square"), None)])
        root = [(Link("linear", 1 / length, eps), None), (Link("sqrt"), None)]
        elementwise(b, spread, spread, [(FINITE_OR_NAN, None), *root])
        affine = [(MUL if name == "scale" else ADD, view) for name, view in shared.items()]
        elementwise(b, dst, src, [*centred, (DIV, spread), *affine])


def _centring(b: Builder, src: View) -> Chain:
    """The chain that takes each row's mean from it.

    Less one of its own values, a row sums accurately however large its mean is.
    """
    shifted: Chain = [(SUB, dense_copy(b, src.narrow(-1, 0, 1)))]
    mean = reduce_rows(b, src, "sum", shifted)
    elementwise(b, mean, mean, [(Link("linear", 1 / src.shape[-1]), None)])
    return [*shifted, (SUB, mean)]


def _layer_norm_kernel(b: Builder, views: dict[str, View], eps: float) -> bool:
    """Add the kernel, and a check of its statistics that stops the plan if a mean is too large."""
    mean, variance = (b.temp(views["src"].shape[:1]) for _ in range(2))
    operands = {**views, "mean": mean, "variance": variance}
    if not b.try_kernel("layer_normalization_forward", operands, eps, watch=INVALID | OVERFLOW):
        return False
    if not b.careful:  # the root of a negative margin raises the flag
        margin = [Link("linear", -(_LARGEST_MEAN**-2), eps), ADD, Link("sqrt")]
        operands = {"src0": mean, "src1": mean, "dst": mean, "post1": variance}
        b.sure_kernel("binary", operands, "mul", post_ops=margin, watch=INVALID | OVERFLOW)
    return True
