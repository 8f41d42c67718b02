"""Slides a window over large images a band at a time, so that staged copies stay small."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

from .._core.arrays import Shape, ceil_div, round_up
from .._core.geometry import Geometry
from .._plan import machine
from .._plan.builder import Builder
from .._plan.loops import tiled
from .._plan.sharing import chunk_for
from .._plan.views import View

# Takes a Builder, the band's geometry, its src, its part of each output, and each whole view.
Band = Callable[..., None]


def in_bands(
    b: Builder,
    g: Geometry,
    src: View,
    outputs: Sequence[View],
    body: Band,
    elements: int,
    lanes: int = 1,
    whole: Sequence[View] = (),
    transposed: bool = False,
) -> None:
    """Run `body` on parts of about `elements`: some images, or some rows of one.

    The views are (N, C, ...), and the `outputs` have one shape. The rows are those of the first
    spatial axis, unless it is so short beside the window that another gives smaller bands.
    """
    image = max(outputs[0].size, src.size) / src.shape[0]
    fewest = [max(machine.BAND_OVER_WINDOW * extent, 1) for extent in g.extents]
    shares = [rows / max(size, rows) for rows, size in zip(fewest, src.shape[2:])]
    axis = min(range(len(shares)), key=lambda a: max(shares[a] * image, 4 * elements))
    order = [*range(len(shares))]
    order[0], order[axis] = axis, 0

    def swapped(g: Geometry, views: Sequence[View]) -> tuple[Geometry, list[View]]:
        own = Geometry(*(tuple(sizes[a] for a in order) for sizes in g))
        return own, [view.transpose([0, 1, *(a + 2 for a in order)]) for view in views]

    def swapped_back(b: Builder, g: Geometry, *views: View) -> None:
        own, parts = swapped(g, views[: 1 + len(outputs)])
        body(b, own, *parts, *views[len(parts) :])

    g, (src, *outputs) = swapped(g, [src, *outputs])
    _along_rows(b, g, src, outputs, swapped_back, elements, lanes, whole, transposed)


def _along_rows(
    b: Builder,
    g: Geometry,
    src: View,
    outputs: Sequence[View],
    body: Band,
    elements: int,
    lanes: int,
    whole: Sequence[View],
    transposed: bool,
) -> None:
    """Bands start at multiples of a unit: a row on one side, and a stride on the other."""
    (count, _, places, *_), size = outputs[0].shape, src.shape[2]
    made, read = (g.strides[0], 1) if transposed else (1, g.strides[0])
    units, image = ceil_div(places, made), max(outputs[0].size, src.size) // count
    # Only the first and the last band meet the padding. Each also has a unit that does not.
    low, high = _rows_read(g, 0, made, transposed)
    first = ceil_div(-low, read) + 1 if low < 0 else 0
    last = min((size - high) // read + 1, places // made)
    last -= last < units
    windows = min(machine.BAND_OVER_WINDOW, 1) if b.careful else machine.BAND_OVER_WINDOW
    height = max(elements * units // image, windows * (high - low) // read, 1)
    is_cut = image > 2 * elements and last - first > height

    def band(start: int, b: Builder, src_start: View, *views: View) -> None:
        rows = min(src_start.shape[2] * made, places - start * made)
        low, high = _rows_read(g, start * made, start * made + rows, transposed)
        low, high = (max(low, 0), min(high, size)) if is_cut else (0, size)
        own = _padded_for(g, start * made, rows, low, high, size, transposed) if is_cut else g
        parts = (_with_rows(view, rows, given.strides[2]) for view, given in zip(views, outputs))
        body(
            b,
            own,
            _with_rows(src_start, high - low, src.strides[2]),
            *parts,
            *views[len(outputs) :],
        )

    for start, end in itertools.pairwise(dict.fromkeys((0, *(first, last) * is_cut, units))):
        length, row = end - start, max(low + start * read, 0) * is_cut
        views = [_with_rows(src.narrow(2, row, 1), length, src.strides[2] * read)]
        views += [
            _with_rows(v.narrow(2, start * made, 1), length, v.strides[2] * made) for v in outputs
        ]
        if is_cut and start == first:
            each = ceil_div(
                length, round_up(ceil_div(length, height), lanes // math.gcd(lanes, count))
            )
            chunk: Shape = (1, round_up(each, 16) if each > 256 else each)
        else:
            chunk = (*chunk_for((count,), elements * units // (image * length), lanes), length)
        axes = [(0, None, 1, *[None] * (view.ndim - 3)) for view in views]
        axes += [(None,) * view.ndim for view in whole]
        tiled(b, (count, length), chunk, [*views, *whole], partial(band, start), lanes, axes)


def _with_rows(view: View, count: int, stride: int) -> View:
    return view.laid_out(
        (*view.shape[:2], count, *view.shape[3:]), (*view.strides[:2], stride, *view.strides[3:])
    )


def _rows_read(g: Geometry, start: int, end: int, transposed: bool) -> tuple[int, int]:
    """Where the rows of src that make these rows of dst start and end, padding included."""
    stride, extent, before = g.strides[0], g.extents[0], g.before[0]
    if not transposed:
        return start * stride - before, (end - 1) * stride - before + extent
    low = min(ceil_div(start + before - extent + 1, stride), (start + before) // stride)
    return low, (end - 1 + before) // stride + 1


def _padded_for(
    g: Geometry, start: int, rows: int, low: int, high: int, size: int, transposed: bool
) -> Geometry:
    """The geometry that makes these rows of dst from rows `low` to `high` of src."""
    stride = g.strides[0]
    if transposed:
        before = start + g.before[0] - low * stride
        after = (high - low - 1) * stride + g.extents[0] - before - rows
    else:
        before, after = g.before[0] + low - start * stride, g.after[0] * (high == size)
    return g._replace(before=(before, *g.before[1:]), after=(after, *g.after[1:]))
