"""Elementwise work on a blocked layout, as plain work with one more axis."""

from collections.abc import Sequence

from ..._core.dtypes import NIBBLES
from ..._plan.builder import Builder
from ..._plan.machine import optional
from ..._plan.views import View
from ..aliasing import Lower
from ..copy.copying import clear


@optional
def in_blocks(b: Builder, lower: Lower, dst: View, views: Sequence[View]) -> bool:
    """Lower on the whole blocks and then on the last one, if all are blocked alike, on one axis."""
    every = [dst, *(view if view.blocked else view.broadcast_to(dst.shape) for view in views)]
    blocked = [view for view in every if view.blocked]
    forms = {(view.shape, view.desc.blocks) for view in blocked}
    if len(forms) != 1 or not dst.size or any(view.dtype in NIBBLES for view in blocked):
        return False
    ((shape, blocks),) = forms
    if shape != dst.shape or len(blocks) != 1:
        return False
    ((axis, size),) = blocks
    whole, tail = divmod(shape[axis], size)
    if tail and dst.blocked:
        padding = _split(dst, axis, size, whole, 1, size).narrow(-1, tail, size - tail)
        clear(b, padding)
    for first, count, width in ((0, whole, size), (whole, 1, tail)):
        if count and width:
            part, *inputs = (_split(view, axis, size, first, count, width) for view in every)
            lower(b, part, inputs)
    return True


def _split(view: View, axis: int, size: int, first: int, count: int, width: int) -> View:
    """Some blocks along the axis, with the first `width` places of each as a new last axis."""
    strides, start = [*view.strides, view.strides[axis]], 0
    strides[axis] *= size
    if desc := view.blocked:
        *strides, start = (n * view.dtype.itemsize for n in (*desc.strides, 1, desc.offset0))
    plain = view.laid_out((*view.shape, width), strides).at(view.slot, view.offset + start)
    return plain.narrow(axis, first, count)
