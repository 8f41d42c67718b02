"""Joins a graph's nodes into fewer steps."""

from collections import Counter
from typing import Any, NamedTuple

from .._core.dtypes import F32, FLOATS
from .._ffi.kernels import MAX_POST_OPS
from .._ops.operation import Operation
from .._plan.cache import memoized
from .._plan.views import View
from .graph import Graph, Root, Signature, layout_of


class Step(NamedTuple):
    """A call that fills `root`. Each of its inputs lies within one of `sources`."""

    call: Signature
    root: Root
    sources: tuple[Root, ...]
    name: str  # of the recorded operations that it does


def fuse_steps(graph: Graph) -> list[Step]:
    """The steps that the outputs need, in an order that they can run in."""
    uses: Counter[Root] = Counter(graph.outputs)
    uses.update(root for root, node in enumerate(graph.nodes) if node[0].op.writes)
    for root in reversed(range(len(graph.nodes))):
        if uses[root]:
            for source in graph.nodes[root][1:]:
                uses[source] += 1
    steps: dict[Root, Step] = {}
    last_write = -1  # a step that came before it must not move behind it
    for step in plain_steps(graph):
        if not uses[step.root]:
            continue
        last_write = step.root if step.call.op.writes else last_write
        for index, source in enumerate(step.sources[:2]):
            first = steps.get(source) if uses[source] == 1 and source > last_write else None
            if first and (call := _joined(first.call, step.call, index)):
                del steps[source]
                sources = first.sources + step.sources[:index] + step.sources[index + 1 :]
                step = Step(call, step.root, sources, f"{first.name} + {step.name}")
                break
        steps[step.root] = step
    return list(steps.values())


def plain_steps(graph: Graph) -> list[Step]:
    return [Step(node[0], root, node[1:], node[0].op.name) for root, node in enumerate(graph.nodes)]


@memoized
def _joined(first: Signature, second: Signature, index: int) -> Signature | None:
    """One call for both, where input `index` of the second is the first's only use."""
    made, used, dst = first.output.view, second.inputs[index].view, second.output.view
    if made.dtype not in FLOATS:
        return None
    if second.op.only_copies:
        direct = first.op.takes_epilogue and _stored_directly(made, used, dst)
        return Signature(first.op, first.inputs, layout_of(direct)) if direct else None
    links = second.op.as_epilogue(index)
    # One kernel takes no more post-ops, and longer chains would make joining quadratic.
    if not links or dst.shape != used.shape or len(first.op.links) + len(links) > MAX_POST_OPS:
        return None
    # A step that jumps must see the rounding of a narrow dtype, as it would unfused.
    jumps = any(link.row.compares or link.name == "round" for link in links)
    whole = used.broadcast_to(used.shape) == made.broadcast_to(made.shape)
    if not whole or (made.dtype != F32 and (jumps or dst.dtype != made.dtype)):
        return None
    op = _extended(first.op, links, second.op.operands[1:], dst.dtype)
    others = (*second.inputs[:index], *second.inputs[index + 1 :])
    return Signature(op, (*first.inputs, *others), second.output) if op else None


@memoized
def _extended(op: Operation, *epilogue: Any) -> Operation | None:
    return op.with_epilogue(*epilogue)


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
