"""Stand-ins, in a frozen graph, for views that only NumPy can find, such as `x[y.argmax()]`.

A mirror is a copy with the view's strides, so that it reshapes as the view would. After each write
in the graph, steps copy it to its source or fill it again.
"""

from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from .._core.arrays import Array, ceil_div
from .._core.errors import InvalidArgumentsError
from .._ffi.programs import address_of
from .._plan.views import View
from .graph import Layout, Root, layout_of
from .recorded import Recorded
from .trace import Function


class Applied(NamedTuple):
    """A function of arrays alone, with those as the body gave them and as the graph has them."""

    call: Function
    given: list[Any]
    roots: list[Root]
    places: list[Layout]


class Mirror(NamedTuple):
    memory: ref[Recorded]
    place: Layout  # within that memory
    view: Applied
    sources: list[Any]  # the operands whose memory the view shares


def layouts_for(sample: Array) -> tuple[Layout, Layout]:
    """Of the memory for a mirror of this view, and of the mirror within it."""
    view = View.of(sample, 0)
    start = address_of(sample) - np.lib.array_utils.byte_bounds(sample)[0]
    memory = View.dense(0, (ceil_div(view.span, sample.itemsize),), sample.dtype)
    return layout_of(memory), layout_of(view.at(0, start))


def first_fill(place: Layout, view: Function, *operands: Array, out: Array) -> None:
    mirror: Array = np.ndarray(place.shape, place.dtype, out, place.view.offset, place.strides)
    from_view(view, mirror, *operands)


def from_view(view: Function, mirror: Array, *operands: Array) -> None:
    if (values := view(*operands)).shape != mirror.shape:
        raise InvalidArgumentsError(
            "freeze: the shape of a view depends on the data. Use dn.fuse for this function"
        )
    mirror[...] = values


def to_view(view: Function, mirror: Array, *operands: Array) -> None:
    np.asarray(view(*operands))[...] = mirror
