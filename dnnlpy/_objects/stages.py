"""Several operations as one, for a primitive whose own operation takes no attributes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._core.arrays import Array
from .._ops.operation import Operation
from .._plan.builder import Builder
from .._plan.views import View


class Stage(NamedTuple):
    op: Operation
    gives: str  # the name by which later stages know its result, in place of any operand's


@dataclass(frozen=True, eq=False)
class Stages(Operation):
    """Each stage but the last writes a float32 temporary."""

    stages: tuple[Stage, ...]
    columns: tuple[str, ...] = ()  # the operands that lack a last axis of size 1

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        named = dict(zip(self.operands, views))
        named |= {name: named[name].expand_dims(-1) for name in self.columns}
        for stage in self.stages:
            operands = [named[name] for name in stage.op.operands]
            is_last = stage is self.stages[-1]
            named[stage.gives] = dst if is_last else b.temp(stage.op.result(operands).shape)
            stage.op.lower(b, named[stage.gives], operands)

    def reference(self, *arrays: Array) -> Array:
        named: dict[str, Any] = dict(zip(self.operands, arrays))
        named |= {name: named[name][..., None] for name in self.columns}
        for op, gives in self.stages:
            named[gives] = op.reference(*(named[name] for name in op.operands))
        return named[self.stages[-1].gives]


def in_turn(stages: Sequence[Stage], columns: tuple[str, ...] = ()) -> Operation:
    """One operation that runs the stages. Each gives a new value to one of the operands."""
    if len(stages) == 1:
        return stages[0].op
    operands = tuple(dict.fromkeys(name for op, _ in stages for name in op.operands))
    return Stages(stages[0].op.name, operands, tuple(stages), columns)
