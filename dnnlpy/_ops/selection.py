"""Choosing between two arrays by a condition."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core import formulas
from .._core.arrays import Array
from .._lowering.elementwise.selecting import select
from .._plan.builder import Builder
from .._plan.views import View
from .elementwise import Broadcasting


@dataclass(frozen=True, eq=False)
class Select(Broadcasting):
    """The operands are the condition, then the values where it holds, and those where not."""

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        select(b, dst, views[0], views[1], views[2], self.epilogue(views))

    def formula(self, *arrays: Array) -> Array:
        return formulas.chain(self.links, np.where(arrays[0], arrays[1], arrays[2]), *arrays[3:])
