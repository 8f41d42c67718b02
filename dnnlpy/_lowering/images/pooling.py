"""Max and average pooling.

A window is separable, so it can also be applied one axis at a time. That fills the vectors when
there are few channels, saves work on large windows, and reaches what oneDNN has no kernel for.
"""

import math
from functools import partial

import numpy as np

from ..._core import sampling
from ..._core.algorithms import FINITE_OR_NAN, Link
from ..._core.arrays import Shape, round_up
from ..._core.dtypes import BYTES, F32, FLOATS
from ..._core.formulas import as_floats
from ..._core.geometry import Geometry, channels_last
from ..._core.sampling import PoolingAlgorithm
from ..._ffi.floats import INVALID, OVERFLOW
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.loops import tiled
from ..._plan.machine import Cost
from ..._plan.views import View
from ..bands import in_bands
from ..chains import ADD, DIV, MUL, Chain
from ..copy.copying import copy, dense_copy
from ..elementwise.lowering import elementwise
from .layouts import LARGEST_IMAGE, along, as_stack, by_formula, for_stacks, try_stack_kernel
from .sliding import slide_window

LONGEST_SUM = 4096  # the kernel adds one value after another, in float32
_MOST_BYTES = 2048  # in a window whose exact sum can still be told from its float32 mean
_LONGEST_UNROLLED = 32  # the kernel's code grows with the window's last axis
# A maximum starts from the lowest finite value, so a window of -inf gives that. This post-op leaves
# finite values as they are, x * clip(huge, 0, 1), and overflows on the way for one so low.
_ALARM_AT_LOWEST = Link("hardswish", -1e-7, float(np.finfo(np.float32).max))


def pooling_cost(dst: View, src: View, g: Geometry) -> Cost:
    return Cost((src.size + dst.size * sum(g.window)) * machine.POOLING)


def pool(b: Builder, dst: View, src: View, algorithm: PoolingAlgorithm, g: Geometry) -> None:
    """Pool the last axes of src, which the channels precede."""
    tile = partial(_in_bands, algorithm=algorithm, g=g)
    for_stacks(b, dst, src, len(g.window), tile, pooling_cost(dst, src, g))


def _in_bands(b: Builder, dst: View, src: View, algorithm: PoolingAlgorithm, g: Geometry) -> None:
    """Pool a tile. If that is one large image, go through it in bands."""
    lead = src.ndim - len(g.window) - 1
    if math.prod(src.shape[:lead]) > 1 or not src.size:
        _tile(b, dst, src, algorithm, g)
        return

    def as_image(view: View) -> View:
        stack = view.laid_out((1, *view.shape[lead:]), (0, *view.strides[lead:]))
        return stack.transpose([0, -1, *range(1, stack.ndim - 1)])

    def band(b: Builder, g: Geometry, src: View, dst: View) -> None:
        order = channels_last(src.ndim)
        _tile(b, dst.transpose(order), src.transpose(order), algorithm, g)

    lanes = b.lanes_for(pooling_cost(dst, src, g))
    in_bands(b, g, as_image(src), [as_image(dst)], band, machine.IMAGE_TILE, lanes)


def _tile(b: Builder, dst: View, src: View, algorithm: PoolingAlgorithm, g: Geometry) -> None:
    rank = len(g.window)
    sizes, places = (view.shape[-rank - 1 : -1] for view in (src, dst))
    sliding = [
        _slides(_of_axis(g, i), sizes[i], places[i], math.prod(src.shape[i - rank :]))
        for i in range(rank)
    ]
    if why := _obstacle(b, src, algorithm, g, sliding):
        formula = partial(sampling.pool, algorithm=algorithm, g=g, places=places)
        # As in a kernel, the maximum of padding alone is -inf, unless the result is an integer.
        widen = as_floats if dst.dtype in FLOATS and src.dtype not in FLOATS else np.asarray
        by_formula(b, dst, src, lambda x: formula(widen(x)), "pooling", why)
        return
    regular = all(_is_regular(_of_axis(g, i), sizes[i], places[i]) for i in range(rank))
    regular &= not any(sliding)
    algorithm, after = _averaging(b, algorithm, g, sizes, places, regular, src.dtype in BYTES)
    result = dst if dst.dtype == F32 and dst.is_dense else b.temp(dst.shape)
    is_large = src.size > machine.STAGED_WHOLE and not (src.dtype == F32 and src.is_dense)
    done = int(is_large and rank > 1)  # bands leave so much only under a very large window
    src = _first_axis_in_strips(b, src, algorithm, g, places[0]) if done else dense_copy(b, src)
    x, y = as_stack(src, rank), as_stack(result, rank)
    if done or not (regular and _at_once(b, y, x, algorithm, g)):
        for axis in range(done, rank):
            is_last = axis == rank - 1
            part = y if is_last else b.temp((*y.shape[: axis + 2], *x.shape[axis + 2 :]))
            _one_axis(b, along(part, axis), along(x, axis), algorithm, _of_axis(g, axis), is_last)
            x = part
    if after or result is not dst:
        elementwise(b, dst, result, after)


def _first_axis_in_strips(
    b: Builder, src: View, algorithm: PoolingAlgorithm, g: Geometry, places: int
) -> View:
    """Pool the first spatial axis alone, and stage only a strip of the second at a time."""
    rank = len(g.window)
    first = src.ndim - rank - 1
    pooled = b.temp((*src.shape[:first], places, *src.shape[first + 1 :]))

    def strip(b: Builder, dst: View, src: View) -> None:
        part = b.temp(dst.shape)
        y, x = (along(as_stack(view, rank), 0) for view in (part, dense_copy(b, src)))
        _one_axis(b, y, x, algorithm, _of_axis(g, 0), is_last=False)
        copy(b, dst, part)

    length = src.shape[first + 1]
    axes = [[0 if axis == first + 1 else None for axis in range(src.ndim)]] * 2
    width = max(machine.STAGED_BAND * length // src.size, 1)
    tiled(b, (length,), (width,), [pooled, src], strip, 1, axes)
    return pooled


def _obstacle(
    b: Builder, src: View, algorithm: PoolingAlgorithm, g: Geometry, sliding: list[bool]
) -> str:
    if b.careful:
        return "oneDNN's pooling drops NaN and -inf, and its sums overflow"
    sizes = src.shape[-len(g.window) - 1 : -1]
    padded = math.prod(map(sum, zip(sizes, g.before, g.after, g.extents))) * src.shape[-1]
    if not src.size or padded > LARGEST_IMAGE:
        return "oneDNN has no kernel for an image of this size"
    too_many = src.dtype in BYTES and math.prod(g.window) > _MOST_BYTES
    too_long = any(k > LONGEST_SUM and not slides for k, slides in zip(g.window, sliding))
    if algorithm != "max" and (too_many or too_long):
        return "oneDNN's sum of so large a window is not accurate"
    return ""


def _averaging(
    b: Builder,
    algorithm: PoolingAlgorithm,
    g: Geometry,
    sizes: Shape,
    places: Shape,
    regular: bool,
    whole: bool,
) -> tuple[PoolingAlgorithm, Chain]:
    """The algorithm for the kernels, and the chain that then puts their divisors right.

    Of `whole` numbers the exact sum is recovered, so that a mean half way rounds to even.
    """
    if algorithm == "max":
        return algorithm, []
    axes = list(enumerate(zip(sizes, places)))
    with_padding, full = algorithm == "avg_include_padding", math.prod(g.window)
    wanted = [sampling.divisors(g, axis, *counts, with_padding) for axis, counts in axes]
    inside = [sampling.divisors(g, axis, *counts, False) for axis, counts in axes]
    is_full = all((own == k).all() for own, k in zip(wanted, g.window))
    if not whole and is_full:
        return "avg_include_padding", []
    if not whole and regular and all(map(np.array_equal, wanted, inside)):
        return "avg_exclude_padding", []
    total = np.ones(())
    for own in wanted:
        total = np.multiply.outer(total, own if np.ptp(own) else own[:1])
    operand = b.constant((total if whole else full / total).astype(F32)[..., None])
    exact_mean = [(Link("linear", full), None), (Link("round"), None), (DIV, operand)]
    return "avg_include_padding", exact_mean if whole else [(MUL, operand)]


def _of_axis(g: Geometry, axis: int) -> Geometry:
    return Geometry(*(numbers[axis : axis + 1] for numbers in g))


def _overhangs(g: Geometry, sizes: Shape, places: Shape) -> Shape:
    """How far the last window reaches past the end of each axis."""
    axes = zip(sizes, places, g.strides, g.extents, g.before)
    return tuple(max((m - 1) * step + k - n - before, 0) for n, m, step, k, before in axes)


def _is_regular(g: Geometry, size: int, places: int) -> bool:
    """Whether the kernel takes this axis: no dilation, and no window wholly in the padding."""
    return g.dilations == (1,) and max(*g.before, *_overhangs(g, (size,), (places,))) < g.window[0]


@machine.optional
def _slides(g: Geometry, size: int, places: int, channels: int) -> bool:
    """Whether to build the windows of this axis from shorter ones."""
    (window,), (gap,) = g.window, g.dilations
    share = places / max(size, 1) if _is_regular(g, size, places) else 1  # of all windows
    return window > 1 and machine.sliding_pays(window * share, channels * gap)


@machine.optional
def _at_once(b: Builder, dst: View, src: View, algorithm: PoolingAlgorithm, g: Geometry) -> bool:
    pays = src.shape[-1] >= machine.FEW_CHANNELS and math.prod(g.window) <= machine.SMALL_WINDOW
    return pays and _kernel(b, dst, src, algorithm, g, True)


def _one_axis(
    b: Builder, dst: View, src: View, algorithm: PoolingAlgorithm, g: Geometry, is_last: bool
) -> None:
    """Pool (outer, length, inner) along its middle axis."""
    (outer, size, inner), places = src.shape, dst.shape[1]
    (window,), (stride,), (gap,), (before,), _ = g
    slides = algorithm != "avg_exclude_padding" and _slides(g, size, places, inner)
    if not slides and _is_regular(g, size, places):
        _by_kernel(b, dst, src, algorithm, g, is_last)
        return
    length = round_up(before + size + _overhangs(g, (size,), (places,))[0], gap)
    if length > size:
        src, given = b.temp((outer, length, inner)), src
        copy(b, src, b.constant(-math.inf if algorithm == "max" else 0))
        copy(b, src.narrow(1, before, size), given)
    # Once the padding is written out, each `gap` neighbours are the channels of one place.
    src = src.regroup((outer, -1, gap * inner))
    if slides:  # the images lie end to end, and the windows that span two are left out below
        line, pitch = src.regroup((-1, gap * inner)), src.strides[0]
        shape = (line.shape[0] - window + 1, gap * inner)
        is_direct = stride == 1 and math.prod(shape) == dst.size
        every = dst.regroup(shape) if is_direct else b.temp(shape)
        slide_window(b, every, line, window, *_sliding_links(algorithm, window, is_last))
        if is_direct:
            return
    else:
        every = b.temp((outer, length // gap - window + 1, gap * inner))
        _by_kernel(b, every, src, algorithm, Geometry((window,), (1,), (1,), (0,), (0,)), is_last)
        pitch = every.strides[0]
    copy(b, dst, every.laid_out(dst.shape, (pitch, stride * inner * F32.itemsize, F32.itemsize)))


def _sliding_links(algorithm: PoolingAlgorithm, window: int, is_last: bool) -> tuple[Link, Chain]:
    """What combines a window's values, and what follows. A sum that overflows stops the plan."""
    if algorithm == "max":
        return Link("max"), [(_ALARM_AT_LOWEST, None)] * is_last
    return ADD, [(FINITE_OR_NAN, None), (Link("linear", 1 / window), None)]


def _by_kernel(
    b: Builder, dst: View, src: View, algorithm: PoolingAlgorithm, g: Geometry, is_last: bool
) -> None:
    if g.window[0] > _LONGEST_UNROLLED:
        dst, src = dst.expand_dims(2), src.expand_dims(2)
        g = Geometry(*((*own, added) for own, added in zip(g, (1, 1, 1, 0, 0))))
    if not _kernel(b, dst, src, algorithm, g, is_last):
        formula = partial(sampling.pool, algorithm=algorithm, g=_as_run(g, dst, src))
        why = "oneDNN has only a reference kernel for this"
        by_formula(b, dst, src, partial(formula, places=dst.shape[1:-1]), "pooling", why)


def _as_run(g: Geometry, dst: View, src: View) -> Geometry:
    """The geometry with only the padding that is read, and no stride longer than the image."""
    sizes = src.shape[1:-1]
    strides = tuple(min(step, n + before) for step, n, before in zip(g.strides, sizes, g.before))
    return g._replace(strides=strides, after=_overhangs(g, sizes, dst.shape[1:-1]))


def _kernel(
    b: Builder, dst: View, src: View, algorithm: PoolingAlgorithm, g: Geometry, is_last: bool
) -> bool:
    g = _as_run(g, dst, src)
    settings = (algorithm, g.strides, g.window, g.gaps, g.before, g.after)
    post_ops = (_ALARM_AT_LOWEST,) * (algorithm == "max" and is_last)
    cost, watch = pooling_cost(dst, src, g), INVALID | OVERFLOW
    return try_stack_kernel(b, "pooling_forward", dst, src, settings, cost, watch, post_ops)
