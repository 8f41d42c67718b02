"""Spares the operand of a step that runs at once from being stored.

In `w - 0.1 * g`, the product is still referred to as the difference runs, and dead just after.
Storing it would be one more pass over memory. So its nodes stay pending, and run if it is used.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .._plan import machine
from .graph import Node, Root


class Spared(NamedTuple):
    stored: set[Root]  # the nodes whose values the graph gives
    waiting: list[Root]  # in order, the nodes that go on into the next graph


def spare_operands(nodes: Sequence[Node], live: set[Root], carried: int) -> Spared:
    """Which of the `live` roots may wait while the last node runs.

    Only a few elementwise nodes are cheap to do again. The first `carried` have waited before.
    """
    operands = {root for root in nodes[-1][1:] if root >= 0}
    stored, needed, waiting = live - operands, {*operands}, []
    for root in reversed(range(len(nodes) - 1)):
        if root in needed and root not in stored:
            call, *sources = nodes[root]
            is_large = call.output.view.size * call.output.dtype.itemsize >= machine.SPARED_BYTES
            if is_large and root >= carried and call.op.as_epilogue(0):
                waiting.append(root)
                needed.update(sources)
            elif is_large and root not in live:  # one pass would only replace another
                return Spared(live, [])
            else:
                stored.add(root)
    pays = machine.REWRITES and len(waiting) <= machine.MOST_SPARED
    return Spared(stored, waiting[::-1]) if pays else Spared(live, [])
