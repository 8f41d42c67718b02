"""Runs a graph on a few more rows than it has, so that many row counts share one plan.

Planning takes milliseconds. Where the rows differ from call to call, as the tokens of sentences do,
that is more than the extra rows cost.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array
from .._core.dtypes import F32
from .._ops.operation import Operation
from .._plan import machine
from .._plan.cache import memoized
from .._plan.views import View
from .graph import Graph, Layout, Root, Signature, layout, layout_of
from .tiling import can_be_cut, cost_of, is_outermost


class Padded(NamedTuple):
    """A graph whose values have `size` rows, of which the first `length` are the real ones."""

    graph: Graph
    length: int
    size: int
    used_inputs: int
    long_inputs: list[int]
    mask: Array  # its last input: 0 for a real row, and -inf for padding
    calls: int  # after this many, the extra rows have cost as much as a plan would

    def inputs(self, given: Sequence[Array]) -> list[Array]:
        inputs = [*given[: self.used_inputs], self.mask]
        for index in self.long_inputs if self.size > self.length else ():
            rows = given[index].reshape(self.length, -1)
            inputs[index] = longer = np.empty((self.size, rows.shape[1]), rows.dtype)
            # Copies of a real row raise no floating-point flag that it does not.
            longer[: self.length], longer[self.length :] = rows, rows[-1]
        return inputs


def padded(graph: Graph, inputs: Sequence[Array]) -> Padded | None:
    """None unless the rows of the first result go through the whole graph, each by itself."""
    length = next((n for n in graph.nodes[0][0].output.shape if n != 1), 0)
    if not (size := machine.padded_rows(length)):
        return None
    strides: dict[Root, int] = {}  # between the rows of each root that grows
    # Calls of one graph may differ in the inputs that it does not use.
    used = -min(source for node in graph.nodes for source in (0, *node[1:]))
    nodes, mask = [], ~used
    for root, (call, *sources) in enumerate(graph.nodes):
        known = [*map(strides.get, sources)]
        found = _longer(call, length, size, *known)
        if found is None:
            if call.op.writes or any(known):
                return None
            nodes.append((call, *sources))
            continue
        longer, (strides[root], *steps) = found
        for source, stride in zip(sources, steps):
            if stride and source not in strides:
                x = inputs[~source] if source < 0 else None
                if x is None or not x.flags.c_contiguous or x.nbytes != length * stride:
                    return None
                strides[source] = stride
            elif stride and stride != strides[source]:  # as in x + x.T
                return None
        nodes.append((longer, *sources, *[mask] * (len(longer.inputs) - len(sources))))
    bias = np.zeros(size, F32)
    bias[length:] = -np.inf
    long_inputs = [~root for root in strides if root < 0]
    uses = Counter(node[0] for node in nodes)
    nanoseconds = sum(cost_of(call).nanoseconds * count for call, count in uses.items())
    calls = machine.padded_calls(len(uses), nanoseconds * (size - length) / size)
    return Padded(Graph(tuple(nodes), graph.outputs), length, size, used, long_inputs, bias, calls)


@memoized
def _longer(
    call: Signature, length: int, size: int, *known: int | None
) -> tuple[Signature, list[int]] | None:
    """The call on `size` rows, and the stride of the rows of each view: 0 if it has none.

    `known` has the strides of the roots that have grown so far.
    """
    dst, views = call.output.view, [place.view for place in call.inputs]
    axis = next((a for a, n in enumerate(dst.shape) if n == length and is_outermost(dst, a)), None)
    found = None if axis is None else call.op.with_padding(axis, dst, views)
    if found is None:
        return None
    op, axes = found
    steps = [0 if a is None else view.strides[a] for view, a in zip((dst, *views), (axis, *axes))]
    for view, a, step, stride in zip(views, axes, steps[1:], known):
        if (step or stride) and not (step > 0 and can_be_cut(view, a, stride or step)):
            return None
    output, *inputs = map(_with_rows, (dst, *views), (axis, *axes), [size] * len(steps))
    inputs += [layout_of(View.dense(0, (size,), F32))] * (len(op.operands) > len(call.op.operands))
    return _interned(op, output, *inputs), steps


def _with_rows(view: View, axis: int | None, size: int) -> Layout:
    shape = (*view.shape[:axis], size, *view.shape[axis + 1 :]) if axis is not None else view.shape
    strides = tuple([stride * (n > 1) for n, stride in zip(shape, view.strides)])
    return layout(shape, strides, view.dtype, view.aligned, view.offset)


@memoized
def _interned(op: Operation, output: Layout, *inputs: Layout) -> Signature:
    return Signature(op, inputs, output)
