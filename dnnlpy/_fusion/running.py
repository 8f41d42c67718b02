"""Runs a graph as one plan, joined from the plans of its steps."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from .._core.arrays import Array
from .._ffi.programs import Address
from .._plan.buffers import allocator
from .._plan.builder import Builder
from .._plan.cache import cached
from .._plan.loops import tiled
from .._plan.routines import Routine
from .._plan.views import View
from .fusing import Step, fuse_steps
from .graph import Graph, Layout, Root, Signature
from .memory import Places, place_intermediates
from .tiling import Run, for_a_tile, runs_of


class GraphRoutine(Routine):
    """The slots are the outputs, then the inputs."""

    def __init__(self, graph: Graph) -> None:
        views = [graph.nodes[root][0].output.view for root in graph.outputs]
        self._allocators = [allocator(view) for view in views]
        super().__init__(partial(_lower, fuse_steps(graph), graph.outputs))

    def evaluate(self, inputs: Sequence[Array]) -> list[Array]:
        outputs = [allocate() for allocate in self._allocators]
        self.run([*outputs, *inputs])
        return outputs


def evaluate(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The arrays of the graph's outputs."""
    return cached(graph, lambda: GraphRoutine(graph)).evaluate(inputs)


def step_routine(call: Signature) -> Routine:
    """Shared by all calls of one operation and layout, as the layers of a model are."""

    def lower(b: Builder) -> None:
        dst, *views = (p.view.at(slot, 0) for slot, p in enumerate((call.output, *call.inputs), 1))
        call.op.lower(b, *call.op.interpret(dst, views))

    return cached((call.op, call.output, *call.inputs), lambda: Routine(lower))


def _lower(steps: Sequence[Step], outputs: Sequence[Root], b: Builder) -> None:
    last_use = _last_uses(steps) | dict.fromkeys(outputs, math.inf)
    places = {root: (slot, 0) for slot, root in enumerate(outputs, 1)}
    places |= {root: (len(outputs) + 1 + ~root, 0) for root in last_use if root < 0}
    runs = list(runs_of(b, steps, last_use))
    _lower_runs(b, runs, places, last_use)


def _last_uses(steps: Sequence[Step]) -> dict[Root, float]:
    return {source: index for index, step in enumerate(steps) for source in step.sources}


def _operands(step: Step) -> Iterator[tuple[Root, Layout]]:
    return zip((step.root, *step.sources), (step.call.output, *step.call.inputs))


def _lower_runs(
    b: Builder, runs: Sequence[Run], places: Places, last_use: Mapping[Root, float]
) -> None:
    """`places` has the roots that are not intermediates."""
    places = places | place_intermediates(b, runs, places, last_use)
    for run in runs:
        if run.cuts:
            _lower_in_tiles(b, run, places)
        elif (step := run.steps[0]).call.op.runs_in_numpy:
            dst, *views = (p.view.at(*_address(places, root, p)) for root, p in _operands(step))
            step.call.op.lower(b, dst, views)
        else:
            plan = step_routine(step.call).plan(b.threads)
            b.include(plan, [_address(places, *operand) for operand in _operands(step)], step.name)


def _address(places: Places, root: Root, place: Layout) -> Address:
    slot, offset = places[root]
    return slot, offset + place.view.offset


def _lower_in_tiles(b: Builder, run: Run, places: Places) -> None:
    """The roots without a place are intermediates of each tile alone."""
    strides = {s.root: c.stride for s, c in zip(run.steps, run.cuts) if s.root not in places}
    shared: dict[tuple[Root, Layout, int | None], Root] = {}  # each is a root to the tile
    roots = [
        [
            root if root in strides else shared.setdefault((root, place, axis), ~len(shared))
            for (root, place), axis in zip(_operands(step), cut.axes)
        ]
        for step, cut in zip(run.steps, run.cuts)
    ]

    def body(b: Builder, *parts: View) -> None:
        size = next(part.shape[a] for (*_, a), part in zip(shared, parts) if a is not None)
        steps = [
            Step(for_a_tile(s.call, cut, size, *map(strides.get, own)), own[0], (*own[1:],), s.name)
            for s, cut, own in zip(run.steps, run.cuts, roots)
        ]
        places = {~index: (part.slot, 0) for index, part in enumerate(parts)}
        _lower_runs(b, [Run([step]) for step in steps], places, _last_uses(steps))

    views = [place.view.at(*_address(places, root, place)) for root, place, _ in shared]
    axes = [[0 if a == axis else None for a in range(len(p.shape))] for _, p, axis in shared]
    tiled(b, (run.length,), (run.tile,), views, body, run.lanes, axes, redoable=True)
