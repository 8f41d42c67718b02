"""Collects the steps of a plan, and hands out its working memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.algorithms import Link
from .._core.arrays import Array, Shape, round_up
from .._core.dtypes import F32, U8, DType
from .._core.errors import UnimplementedError
from .._ffi.kernels import Kernel, Spec, fast_kernel
from .._ffi.programs import Address, address_of
from .machine import Cost
from .plans import Plan, Recovery
from .sharing import lanes_for
from .steps import KernelStep, Note, NumpyStep, PlanStep, Step
from .views import ABSOLUTE, ARENA, View


class Builder:
    """A plan in the making.

    A fast plan watches the CPU's floating-point flags around each kernel that mishandles special
    values, and stops if one is raised. The careful plan for the same call then repairs them.
    """

    def __init__(self, threads: int, careful: bool) -> None:
        self.threads = threads
        self.careful = careful
        self.depends_on_threads = False
        self._steps: list[Step] = []
        self._constants: list[Array] = []
        self._top = self._peak = 0

    def finish(self, recovery: Recovery | None = None) -> Plan:
        return Plan(self._steps, self._peak, self._constants, self.depends_on_threads, recovery)

    def lanes_for(self, cost: Cost) -> int:
        """How many threads should share the tiles of this work."""
        self.depends_on_threads |= lanes_for(cost, 2) > 1
        return lanes_for(cost, self.threads)

    def team_for(self, cost: Cost) -> int:
        """The threads for a kernel that shares this work out by itself: one, or all.

        libgomp ends the threads that a smaller team leaves out, and has to start them again.
        """
        return self.threads if self.lanes_for(cost) > 1 else 1

    def add(self, step: Step) -> None:
        self.depends_on_threads |= any(body.depends_on_threads for body in step.bodies)
        self._steps.append(step)

    def borrow(self, nbytes: int) -> View:
        """Arena memory for one step only."""
        self._peak = max(self._peak, self._top + round_up(nbytes))
        return View(ARENA, self._top, (nbytes,), (1,), U8)

    def temp(self, shape: Shape, dtype: DType = F32, order: Shape | None = None) -> View:
        nbytes = round_up(math.prod(shape) * dtype.itemsize)
        offset = self.borrow(nbytes).offset
        self._top += nbytes
        return View.dense(ARENA, shape, dtype, offset, order)

    def constant(self, value: Array | float) -> View:
        array = value if isinstance(value, np.ndarray) else np.array(value, F32)
        self._constants.append(array)
        return View.of(array, ABSOLUTE)._replace(offset=address_of(array))

    def try_kernel(
        self,
        kind: str,
        views: dict[str, View],
        *settings: Any,
        post_ops: Sequence[Link] = (),
        watch: int = 0,
        **options: Any,
    ) -> bool:
        """Add a step if oneDNN has a fast kernel for exactly these views."""
        descs = tuple((name, view.desc) for name, view in views.items())
        kernel = fast_kernel(Spec(kind, descs, settings, tuple(post_ops), **options))
        if kernel:
            self.kernel(kernel, list(views.values()), watch)
        return kernel is not None

    def sure_kernel(
        self, kind: str, views: dict[str, View], *settings: Any, **options: Any
    ) -> None:
        """As `try_kernel`, for a form that oneDNN always has a fast kernel for."""
        if not self.try_kernel(kind, views, *settings, **options):
            raise UnimplementedError(f"this oneDNN has no fast {kind} kernel on this CPU")

    def kernel(self, kernel: Kernel, views: Sequence[View], watch: int = 0) -> None:
        scratchpad = [self.borrow(kernel.scratchpad.size)] if kernel.scratchpad.size else []
        watch = 0 if self.careful else watch
        self._steps.append(KernelStep(kernel, (*views, *scratchpad), watch))

    def numpy(
        self, function: Callable[..., Any], views: Sequence[View], what: str, why: str
    ) -> None:
        """Add a step that calls `function` on ndarrays of the views, the destination first."""
        self._steps.append(NumpyStep(function, tuple(views), what, why))

    def note(self, text: str) -> None:
        self._steps.append(Note(text))

    def include(self, plan: Plan, operands: Sequence[Address], title: str) -> None:
        """Add a finished plan."""
        arena = self.borrow(plan.arena_bytes)
        self.add(PlanStep(plan, ((ARENA, arena.offset), *operands), title))
