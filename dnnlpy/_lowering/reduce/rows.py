"""Tiles of whole rows."""

import math
from collections.abc import Sequence

from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.loops import Body, tiled
from ..._plan.machine import TILE, Cost
from ..._plan.sharing import chunk_for
from ..._plan.views import View, merge_axes


def for_rows(
    b: Builder,
    views: Sequence[View],
    body: Body,
    flops: float,
    shared: Sequence[View] = (),
    elements: int = TILE,
    row_flops: float = machine.ROW_FLOPS,
) -> None:
    """Run `body` on tiles of whole rows. The views agree in all axes but the last.

    The first is the output, which must not be an input too. `flops` is the cost of an element.
    """
    order = [axis for axis in views[0].order if axis != views[0].ndim - 1]
    views = merge_axes([view.transpose([*order, -1]) for view in views], keep=1)
    outer, length = views[0].shape[:-1], max(view.shape[-1] for view in views)
    lanes = b.lanes_for(Cost(math.prod(outer) * (length * flops + row_flops)))
    # A gather across rows should read whole cache lines.
    fewest = 1 if all(v.strides[-1] in (0, v.dtype.itemsize) for v in views) else 16
    chunk = chunk_for(outer, max(elements // length, fewest), lanes)
    axes = [(*range(len(outer)), None)] * len(views) + [(None,) * view.ndim for view in shared]
    tiled(b, outer, chunk, [*views, *shared], body, lanes, axes, redoable=True)


def as_matrix(view: View) -> View:
    return view.regroup((math.prod(view.shape[:-1]), view.shape[-1]))
