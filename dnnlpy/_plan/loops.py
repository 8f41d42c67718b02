"""Cuts work into tiles, and makes a loop of them."""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from .._core.arrays import Shape, ceil_div
from .._ffi.programs import Axis, Loop
from .builder import Builder
from .plans import Plan
from .routines import make_plan
from .steps import LoopStep
from .views import View

Body = Callable[..., None]  # takes a Builder and one view for each operand of the loop
Axes = Sequence[int | None]  # the grid axis that each axis of a view follows


def tiled(
    b: Builder,
    grid: Shape,
    chunk: Shape,
    views: Sequence[View],
    body: Body,
    lanes: int = 1,
    axes: Sequence[Axes] | None = None,
    redoable: bool = False,
) -> None:
    """Run `body` on each `chunk` of `grid`: on one thread each if there are several lanes.

    If a flag stops a `redoable` tile, only that tile is done again, carefully. That needs a body
    which leaves its inputs whole until it can stop no more, and which alone decides how to be
    careful.
    """
    counts = [ceil_div(size, part) for size, part in zip(grid, chunk)]
    if (tiles := math.prod(counts)) == 1:
        body(b, *views)
        return
    follows = [tuple(followed) for followed in axes or [range(len(grid))] * len(views)]
    # Each axis has tiles of full size, then perhaps a smaller one.
    sizes = [[min(p, n)] + [n % p] * (n > p and n % p > 0) for n, p in zip(grid, chunk)]

    def plans(threads: int) -> list[Plan]:
        parts = (_parts(views, follows, tile) for tile in itertools.product(*sizes))
        return [make_plan(partial(_lower, body, p), threads, b.careful, redoable) for p in parts]

    lanes = min(lanes, tiles)
    bodies = plans(b.threads if lanes == 1 else 1)
    if lanes > 1 and not all(plan.is_native for plan in bodies):
        lanes, bodies = 1, plans(b.threads)  # Python runs the loop, so the kernels get the threads

    def advance(view: View, followed: Axes, axis: int) -> int:
        return chunk[axis] * sum(step for step, g in zip(view.strides, followed) if g == axis)

    walk = [
        Axis(
            counts[axis],
            math.prod(map(len, sizes[axis + 1 :])) * (len(sizes[axis]) - 1),
            [0, *(advance(view, followed, axis) for view, followed in zip(views, follows))],
        )
        for axis in reversed(range(len(grid)))
        if counts[axis] > 1
    ]
    marks = any(plan.is_watched and plan.recovery for plan in bodies)
    loop = Loop(walk, max(plan.arena_bytes for plan in bodies), lanes, marks)
    b.depends_on_threads |= lanes > 1
    b.add(LoopStep(bodies, loop, (b.borrow(lanes * loop.lane_bytes + tiles * marks), *views)))


def _parts(views: Sequence[View], follows: Sequence[Axes], tile: Shape) -> list[View]:
    """What a tile sees of each view, from its own base. Aliases stay aliases."""
    slots: dict[Hashable, int] = {}
    parts = []
    for index, (view, followed) in enumerate(zip(views, follows), 1):
        slot, offset, sizes, strides, *rest = view
        walk = tuple([(step, g) for n, step, g in zip(sizes, strides, followed) if n > 1])
        slot = slots.setdefault((slot, offset, walk), index)
        shape = tuple([n if g is None else tile[g] for n, g in zip(sizes, followed)])
        parts.append(View(slot, 0, shape, strides, *rest))  # type: ignore[arg-type]
    return parts


def _lower(body: Body, parts: Sequence[View], b: Builder) -> None:
    body(b, *parts)
