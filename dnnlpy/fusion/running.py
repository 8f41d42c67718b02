"""Runs a graph as one plan, joined from the plans of its steps."""

from collections.abc import Sequence
from functools import partial

from .._plan.buffers import allocator, round_up
from .._plan.builder import Builder
from .._plan.routines import Routine, cached
from .._plan.views import View
from ..arrays import Array
from ..dtypes import U8
from .fusing import Step, fuse_steps
from .graph import Graph, Root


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


def routine_for(graph: Graph) -> GraphRoutine:
    return cached(graph, lambda: GraphRoutine(graph))


def evaluate(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The arrays of the graph's outputs."""
    return routine_for(graph).evaluate(inputs)


def step_routine(step: Step) -> Routine:
    """Shared by all steps of one operation and layout, as the layers of a model are."""
    op = step.op
    dst, *views = (v.at(n, 0) for n, v in enumerate((step.dst, *step.inputs), 1))
    return cached((op, dst, *views), lambda: Routine(lambda b: op.lower(b, dst, views)))


def _lower(steps: Sequence[Step], outputs: Sequence[Root], b: Builder) -> None:
    offsets, size = _arena_offsets(steps, set(outputs))
    arena = b.temp((size,), U8)
    slots = {root: slot for slot, root in enumerate(outputs, 1)}

    def placed(view: View) -> View:
        root = view.slot
        if root in offsets:
            return view.at(arena.slot, arena.offset + offsets[root] + view.offset)
        return view.at(slots[root] if root >= 0 else len(slots) + 1 + ~root, view.offset)

    for step in steps:
        plan = step_routine(step).plan(b.threads, b.careful)
        b.include(plan, [placed(view) for view in (step.dst, *step.inputs)], " + ".join(step.names))


def _arena_offsets(steps: Sequence[Step], outputs: set[Root]) -> tuple[dict[Root, int], int]:
    """A place for each intermediate, in the first gap that the dead ones have left."""
    last_use = {view.slot: index for index, step in enumerate(steps) for view in step.inputs}
    offsets: dict[Root, int] = {}
    live: list[tuple[int, int, Root]] = []
    size = 0
    for index, step in enumerate(steps):
        root, start = step.dst.slot, 0
        if root not in outputs:
            nbytes = round_up(step.dst.size * step.dst.dtype.itemsize)
            for taken, end, _ in sorted(live):
                if start + nbytes <= taken:
                    break
                start = end
            offsets[root] = start
            live.append((start, start + nbytes, root))
            size = max(size, start + nbytes)
        live = [entry for entry in live if last_use[entry[2]] > index]
    return offsets, size
