"""Runs a graph as one plan, joined from the plans of its steps."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from .._core.arrays import Array
from .._ffi.programs import Address
from .._ops.operation import Operation
from .._plan import machine
from .._plan.buffers import allocator
from .._plan.builder import Builder
from .._plan.cache import cached, memoized
from .._plan.loops import tiled
from .._plan.reports import LISTENERS, report
from .._plan.routines import Routine
from .._plan.views import View
from .fusing import Step, fuse_steps
from .graph import Graph, Layout, Root, Signature
from .memory import Places, place_intermediates
from .padding import padded
from .tiling import Run, for_a_tile, runs_of

_NODE_BYTES = 512


class GraphRoutine(Routine):
    """The slots are the outputs, then the inputs."""

    def __init__(self, graph: Graph, inputs: Sequence[Array] | None) -> None:
        """With the `inputs` of its first call, it may borrow the plan of a padded graph."""
        super().__init__(partial(_lower, graph))
        self._outputs = [graph.nodes[root][0].output for root in graph.outputs]
        self._allocators = [allocator(place.view) for place in self._outputs]
        self._padded = padded(graph, inputs) if inputs and _keeps_changing(graph) else None
        self._padded_calls = 0
        self.grow(_NODE_BYTES * len(graph.nodes))

    def evaluate(self, inputs: Sequence[Array]) -> list[Array]:
        if (longer := self._padded) and self._padded_calls < longer.calls:
            self._padded_calls += 1
            if LISTENERS:
                why = f"its {longer.length} rows keep changing"
                report(f"({why}, so it runs the plan for {longer.size})")
            routine = cached((longer.graph,), lambda: GraphRoutine(longer.graph, None))
            return [*map(Layout.within, self._outputs, routine.evaluate(longer.inputs(inputs)))]
        outputs = [allocate() for allocate in self._allocators]
        self.run([*outputs, *inputs])
        return outputs


@memoized
def _shapes_seen(*operations: Operation) -> Iterator[int]:
    return itertools.count(1)


def _keeps_changing(graph: Graph) -> bool:
    """Count one more graph of these operations, and say whether there have been several."""
    count = next(_shapes_seen(*[node[0].op for node in graph.nodes]))
    return machine.REWRITES and bool(graph.nodes) and count > machine.SHAPES_BEFORE_PADDING


def evaluate(graph: tuple[Any, Any], inputs: Sequence[Array]) -> list[Array]:
    """The arrays of a graph's outputs. The graph may be a plain tuple, which is quicker to make."""
    return cached(graph, lambda: GraphRoutine(Graph(*graph), inputs)).evaluate(inputs)


def step_routine(call: Signature) -> Routine:
    """Shared by all calls of one operation and layout, as the layers of a model are."""
    dst, *views = _in_slots(call)
    key = call.op, dst, *views
    return cached(key, lambda: Routine(lambda b: call.op.lower(b, *call.op.interpret(dst, views))))


@memoized
def _in_slots(call: Signature) -> list[View]:
    return [place.view.at(slot, 0) for slot, place in enumerate((call.output, *call.inputs), 1)]


def _lower(graph: Graph, b: Builder) -> None:
    steps, outputs = fuse_steps(graph), graph.outputs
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
    """Include the run's plan. Roots without a place are intermediates of each tile alone."""
    own: dict[Root, Root] = {s.root: i for i, s in enumerate(run.steps) if s.root not in places}
    shared: dict[tuple[Root, Layout, int | None], Root] = {}  # each is an input to the tile
    steps = []
    for step, cut in zip(run.steps, run.cuts):
        first, *sources = (
            own[root] if root in own else shared.setdefault((root, place, axis), ~len(shared))
            for (root, place), axis in zip(_operands(step), cut.axes)
        )
        steps.append(Step(step.call, first, tuple(sources), step.name))
    # Numbered so, the runs of a model's repeated layers are equal, and share one plan.
    key = run._replace(steps=tuple(steps), cuts=tuple(run.cuts)), tuple(key[1:] for key in shared)
    plan = cached(key, lambda: Routine(partial(_loop_over_tiles, *key))).plan(b.threads)
    b.include(plan, [_address(places, root, place) for root, place, _ in shared], "")


def _loop_over_tiles(run: Run, shared: Sequence[tuple[Layout, int | None]], b: Builder) -> None:
    strides = {step.root: cut.stride for step, cut in zip(run.steps, run.cuts) if step.root >= 0}

    def body(b: Builder, *parts: View) -> None:
        size = next(part.shape[a] for (_, a), part in zip(shared, parts) if a is not None)
        steps = [
            s._replace(call=for_a_tile(s.call, cut, size, *map(strides.get, (s.root, *s.sources))))
            for s, cut in zip(run.steps, run.cuts)
        ]
        places = {~index: (part.slot, 0) for index, part in enumerate(parts)}
        _lower_runs(b, [Run([step]) for step in steps], places, _last_uses(steps))

    views = [place.view.at(slot, 0) for slot, (place, _) in enumerate(shared, 1)]
    axes = [[0 if a == axis else None for a in range(len(p.shape))] for p, axis in shared]
    tiled(b, (run.length,), (run.tile,), views, body, run.lanes, axes, redoable=True)
