"""Finds runs of steps that can go through their rows, or their batch, a tile at a time.

Each thread then takes its tiles through the whole run. It waits for no other thread in between,
and its intermediates stay in its own cache.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .._core.arrays import ceil_div
from .._plan import machine
from .._plan.builder import Builder
from .._plan.cache import memoized
from .._plan.machine import Cost
from .._plan.sharing import fewest_rows, is_even
from .._plan.views import View
from .fusing import Step
from .graph import Layout, Root, Signature, layout_of


class Cut(NamedTuple):
    """How tiles divide a call."""

    axes: tuple[int | None, ...]  # of the output, then of each input
    stride: int  # of the output's slices
    is_dense: bool  # whether a slice of the output is in one piece
    fewest: float  # slices in a tile, to repay reading the weights


class Run(NamedTuple):
    """Steps with their cuts, along axes of this `length`. One step alone has no cuts."""

    steps: Sequence[Step]
    cuts: Sequence[Cut] = ()
    length: int = 1
    tile: int = 1
    lanes: int = 1


def runs_of(b: Builder, steps: Sequence[Step], last_use: Mapping[Root, float]) -> Iterator[Run]:
    in_cache = sum(cost_of(step.call).weight_bytes for step in steps) <= machine.LAST_CACHE_BYTES
    start = 0
    while start < len(steps):
        best, end = Run(steps[start : start + 1]), start + 1
        for axis, length in enumerate(steps[start].call.output.shape):
            cuts = _longest(steps, start, axis, last_use, in_cache, length / b.threads)
            if len(cuts) > len(best.steps):
                end = max(end, start + len(cuts))
                whole = Run(steps[start : start + len(cuts)], cuts, length)
                best = _in_tiles(b, whole) or best
        # Where tiles do not pay, trying each later start too would take quadratic time.
        yield from [best] if best.cuts else (Run([step]) for step in steps[start:end])
        start = start + len(best.steps) if best.cuts else end


def _longest(
    steps: Sequence[Step],
    start: int,
    axis: int,
    last_use: Mapping[Root, float],
    in_cache: bool,
    largest_tile: float,
) -> list[Cut]:
    length = steps[start].call.output.shape[axis]
    strides: dict[Root, int] = {}  # of the slices of each root that the run makes
    cuts: list[Cut] = []
    count, open_until = 0, -1.0
    for index in range(start, len(steps)):
        step = steps[index]
        only = None if cuts else axis
        cut = _cut(step.call, length, only, in_cache, *map(strides.get, step.sources))
        if cut is None or int(cut.fewest) > largest_tile:
            break
        cuts.append(cut)
        strides[step.root] = cut.stride
        if not cut.is_dense:  # it becomes so only as an intermediate of the tile alone
            open_until = max(open_until, last_use[step.root])
        if open_until <= index:
            count = len(cuts)
    return cuts[:count]


@memoized
def _cut(
    call: Signature, length: int, only: int | None, in_cache: bool, *strides: int | None
) -> Cut | None:
    """Along an axis of this length. `strides` are those of the inputs that the run has cut."""
    dst, views = call.output.view, [place.view for place in call.inputs]
    for axis, size in enumerate(dst.shape):
        if size == length > 1 and only in (None, axis) and dst.size:
            axes = call.op.follows(axis, dst, views)
            if axes is not None and all(map(can_be_cut, views, axes, strides)):
                rows = fewest_rows(cost_of(call).weight_bytes, in_cache)
                fewest = max(rows * length / math.prod(dst.shape[:-1]), 1)
                return Cut((axis, *axes), dst.strides[axis], is_outermost(dst, axis), fewest)
    return None


def is_outermost(view: View, axis: int) -> bool:
    return all(n == 1 or s <= view.strides[axis] for n, s in zip(view.shape, view.strides))


def can_be_cut(view: View, axis: int | None, stride: int | None) -> bool:
    if stride is None:
        return axis is None or not view.strides[axis] or is_outermost(view, axis)
    if axis is None or view.strides[axis] != stride or min(view.strides) < 0:
        return False
    # Each slice must read only what the same slice wrote.
    period = stride * view.shape[axis]
    others = (pair for a, pair in enumerate(zip(view.shape, view.strides)) if a != axis)
    return view.offset % period + sum((n - 1) * (step % period) for n, step in others) < stride


@memoized
def for_a_tile(call: Signature, cut: Cut, size: int, *strides: int | None) -> Signature:
    """The call on `size` slices. An operand with a stride is an intermediate of the tile alone."""

    def part(place: Layout, axis: int | None, stride: int | None) -> Layout:
        view = place.view if axis is None else place.view.narrow(axis, 0, size)
        if axis is None or stride is None:
            return layout_of(view.at(0, 0))

        def shrunk(offset: int) -> int:
            periods, rest = divmod(offset, stride * place.shape[axis])
            return periods * stride * size + rest

        strides = [*map(shrunk, view.strides)]
        return layout_of(view.laid_out(view.shape, strides).at(0, shrunk(view.offset)))

    output, *inputs = map(part, (call.output, *call.inputs), cut.axes, strides)
    return Signature(call.op, inputs, output)


@memoized
def cost_of(call: Signature) -> Cost:
    return call.op.cost(call.output.view, [place.view for place in call.inputs])


def _in_tiles(b: Builder, run: Run) -> Run | None:
    """The run with its tile and lanes, or None if tiles would not pay."""
    length, outputs = run.length, [step.call.output.view for step in run.steps]
    fewest = max(cut.fewest for cut in run.cuts)
    lanes = b.lanes_for(Cost(*map(sum, zip(*(cost_of(step.call) for step in run.steps)))))
    largest = max(view.size * view.dtype.itemsize for view in outputs)
    rounds = min(
        ceil_div(largest, machine.FUSED_TILE_BYTES * lanes), int(length / (fewest * lanes))
    )
    tile = ceil_div(length, max(rounds, 1) * lanes)
    pays = is_even((length,), (tile,), lanes) and tile < length and machine.REWRITES
    return run._replace(tile=tile, lanes=lanes) if pays else None
