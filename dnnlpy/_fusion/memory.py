"""Places a graph's intermediates in one work area."""

import math
from collections.abc import Container, Mapping, Sequence

from .._core.arrays import round_up
from .._core.dtypes import U8
from .._ffi.programs import Address
from .._plan.buffers import check_fits
from .._plan.builder import Builder
from .graph import Root
from .tiling import Run

Places = dict[Root, Address]


def place_intermediates(
    b: Builder, runs: Sequence[Run], others: Container[Root], last_use: Mapping[Root, float]
) -> Places:
    """A place for each root that outlives its run, in the first gap that dead ones have left."""
    offsets: dict[Root, int] = {}
    live: list[tuple[int, int, Root]] = []
    size = done = 0
    for run in runs:
        done += len(run.steps)
        for call, root, *_ in run.steps:
            if root not in others and last_use.get(root, math.inf) >= done:
                start, nbytes = 0, round_up(call.output.view.size * call.output.dtype.itemsize)
                for taken, end, _ in sorted(live):
                    if start + nbytes <= taken:
                        break
                    start = end
                offsets[root] = start
                live.append((start, start + nbytes, root))
                size = max(size, start + nbytes)
        live = [entry for entry in live if last_use.get(entry[2], -1) >= done]
    check_fits(size)
    arena = b.temp((size,), U8)
    return {root: (arena.slot, arena.offset + offset) for root, offset in offsets.items()}
