"""Joins a graph's nodes into fewer steps."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from .._plan.views import View
from ..dtypes import F32, FLOATS, DType
from ..functions.operations import Copy, Elementwise, Operation
from ..functions.product import MatMul
from .graph import Graph, Root


class Step(NamedTuple):
    """An operation that fills root `dst.slot`. Each view's slot is its root."""

    op: Operation
    dst: View
    inputs: tuple[View, ...]
    names: tuple[str, ...]  # of the recorded operations that it does


def fuse_steps(graph: Graph) -> list[Step]:
    """The steps that the outputs need, in an order that they can run in."""
    uses: Counter[Root] = Counter(graph.outputs)
    for root in reversed(range(len(graph.nodes))):
        if uses[root]:
            uses.update(graph.nodes[root][1:])
    steps: dict[Root, Step] = {}
    for root, step in enumerate(plain_steps(graph)):
        if uses[root]:
            for index, view in enumerate(step.inputs[:2]):
                if uses[view.slot] == 1 and view.slot in steps:
                    joined = _joined(steps[view.slot], step, index)
                    if joined:
                        del steps[view.slot]
                        step = joined
                        break
            steps[root] = step
    return list(steps.values())


def plain_steps(graph: Graph) -> list[Step]:
    return [
        Step(
            call.op,
            call.output.view.at(root, 0),
            tuple(
                value.view.at(source, value.view.offset)
                for value, source in zip(call.inputs, sources)
            ),
            (call.op.name,),
        )
        for root, (call, *sources) in enumerate(graph.nodes)
    ]


def _joined(first: Step, second: Step, index: int) -> Step | None:
    """One step for both, where input `index` of the second is the first's only use."""
    used, names = second.inputs[index], first.names + second.names
    if not isinstance(first.op, Elementwise | MatMul) or first.dst.dtype not in FLOATS:
        return None
    if isinstance(second.op, Copy):
        dst = _stored_directly(first.dst, used, second.dst)
        return dst and Step(first.op, dst, first.inputs, names)
    if not isinstance(second.op, Elementwise) or second.dst.shape != used.shape:
        return None
    rows = [link.row for link in second.op.links]
    # A step that jumps must see the rounding of a narrow dtype, as it would unfused.
    rounding_matters = first.dst.dtype != F32 and any(r.compares or r.name == "round" for r in rows)
    whole = used == first.dst or used.broadcast_to(used.shape) == first.dst.broadcast_to(
        first.dst.shape
    )
    narrows = first.dst.dtype != F32 and second.dst.dtype != first.dst.dtype
    if not whole or rounding_matters or narrows or (index == 1 and not rows[0].operands):
        return None
    if isinstance(first.op, MatMul) and second.dst.dtype not in FLOATS:
        return None
    op = _extended(first.op, second.op, index == 1, second.dst.dtype)
    others = second.inputs[:index] + second.inputs[index + 1 :]
    return Step(op, second.dst, first.inputs + others, names)


@lru_cache(4096)
def _extended(
    first: Elementwise | MatMul, second: Elementwise, swapped: bool, dtype: DType
) -> Operation:
    head, *tail = second.links
    links = (*first.links, head.swap() if swapped else head, *tail)
    return replace(first, operands=first.operands + second.operands[1:], links=links, dtype=dtype)


def _stored_directly(made: View, used: View, copied: View) -> View | None:
    """Where to write `made` so that a copy of its transposition `used` is already in place."""
    made_axes, used_axes = ([a for a in v.order if v.shape[a] > 1] for v in (made, used))
    as_made = [(made.shape[a], made.strides[a]) for a in made_axes]
    as_used = [(used.shape[a], used.strides[a]) for a in used_axes]
    if (
        not made.size
        or used.offset != made.offset
        or as_made != as_used
        or copied.dtype != made.dtype
    ):
        return None
    strides = list(made.strides)
    for made_axis, used_axis in zip(made_axes, used_axes):
        strides[made_axis] = copied.strides[used_axis]
    if made.ndim and made.shape[-1] > 1 and strides[-1] != made.dtype.itemsize:
        return None  # kernels write whole rows
    return copied.laid_out(made.shape, strides)
