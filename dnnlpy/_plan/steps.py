"""The kinds of step, and the plan that runs a list of them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.algorithms import Link
from .._core.arrays import Array
from .._ffi import programs
from .._ffi.kernels import Kernel
from .views import View

_KERNEL_BYTES = 48 << 10  # about what a primitive's code and descriptors take
_STEP_BYTES = 1 << 10


def _addresses(views: Sequence[View]) -> list[programs.Address]:
    return [(view.slot, view.offset) for view in views]


class KernelStep(NamedTuple):
    kernel: Kernel
    views: tuple[View, ...]
    watch: int

    def native(self) -> programs.Step:
        return programs.kernel_step(self.kernel, self.watch, _addresses(self.views))

    def describe(self) -> Iterator[str]:
        spec = self.kernel.spec
        named = {name: view for (name, _), view in zip(spec.descs, self.views)}
        inputs = ", ".join(f"{name} {view}" for name, view in named.items() if name != "dst")
        kind, settings = spec.kind.removesuffix("_forward"), spec.settings
        if kind in ("eltwise", "binary", "reduction"):
            kind += f" {Link(*settings) if kind == 'eltwise' else settings[0]}"
        what = " + ".join([kind, *map(str, spec.post_ops)])
        threads = f"{spec.threads} thread{'s' * (spec.threads > 1)}"
        checked = "; checked for special values" if self.watch else ""
        yield f"{what}: {inputs} -> {named['dst']} on {self.kernel.impl}, {threads}{checked}"


class Note(NamedTuple):
    """Says why the steps after it are as they are."""

    text: str

    def describe(self) -> Iterator[str]:
        yield f"({self.text})"


class NumpyStep(NamedTuple):
    function: Callable[..., Any]
    views: tuple[View, ...]  # the destination first
    what: str
    why: str

    def run(self, bases: list[int]) -> int:
        with np.errstate(all="ignore"):
            self.function(*[view.resolve(bases) for view in self.views])
        return 0

    def describe(self) -> Iterator[str]:
        inputs = ", ".join(map(str, self.views[1:]))
        yield f"NumPy {self.what}: {inputs} -> {self.views[0]}; {self.why}"


class LoopStep(NamedTuple):
    """Runs a plan for each tile, with view i as its slot i. View 0 holds the lanes' arenas."""

    bodies: Sequence["Plan"]
    which: Array
    shifts: Array
    views: tuple[View, ...]
    lanes: int

    def native(self) -> programs.Step:
        bodies = [body.program for body in self.bodies]
        lane_bytes = max(body.arena_bytes for body in self.bodies)
        addresses = _addresses(self.views)
        return programs.loop_step(
            bodies, self.which, self.shifts, self.lanes, lane_bytes, addresses
        )

    def run(self, bases: list[int]) -> int:
        starts = [view.address(bases) for view in self.views]
        for body, shifted in zip(self.which.tolist(), (self.shifts + starts).tolist()):
            if status := self.bodies[body].run(shifted):
                return status
        return 0

    def describe(self) -> Iterator[str]:
        threads = f" over {self.lanes} threads" if self.lanes > 1 else ""
        yield f"for each of {len(self.which)} tiles{threads}:"
        yield from (f"  {line}" for line in self.bodies[0].describe())


class PlanStep(NamedTuple):
    """Runs a finished plan, with operand i as its slot i. Operand 0 is its arena."""

    body: "Plan"
    operands: tuple[programs.Address, ...]
    title: str

    @property
    def bodies(self) -> tuple["Plan"]:
        return (self.body,)

    def native(self) -> programs.Step:
        return programs.program_step(self.body.program, self.operands)

    def run(self, bases: list[int]) -> int:
        return self.body.run([bases[slot] + offset for slot, offset in self.operands])

    def describe(self) -> Iterator[str]:
        yield f"{self.title}:"
        yield from (f"  {line}" for line in self.body.describe())


Step = KernelStep | NumpyStep | LoopStep | PlanStep | Note


def _bodies(step: Step) -> Sequence["Plan"]:
    return step.bodies if isinstance(step, LoopStep | PlanStep) else ()


def _needs_python(step: Step) -> bool:
    return isinstance(step, NumpyStep) or not all(body.is_native for body in _bodies(step))


class Plan:
    """Steps in order. Neighbouring steps that need no Python run in one crossing into C."""

    def __init__(
        self, steps: Sequence[Step], arena_bytes: int, constants: Sequence[Array], scales: bool
    ) -> None:
        self.steps = steps
        self.arena_bytes = arena_bytes
        self.scales = scales  # whether more threads could change the plan
        self.is_native = not any(map(_needs_python, steps))
        self.on_stack: Any = None  # its program, if that runs in C alone and needs no arena
        self.is_watched = False
        self.kernels: dict[Kernel, None] = {}  # in the order of their first use
        self.table_bytes = _STEP_BYTES * len(steps)
        self._constants = constants
        self._parts: list[Any] = []
        seen = set()
        for step in steps:
            if isinstance(step, KernelStep):
                self.kernels[step.kernel] = None
                self.is_watched |= bool(step.watch)
            elif isinstance(step, LoopStep):
                self.table_bytes += step.shifts.nbytes + 2 * step.which.nbytes
            for body in _bodies(step):
                if body not in seen:
                    seen.add(body)
                    self.kernels |= body.kernels
                    self.is_watched |= body.is_watched
                    self.table_bytes += body.table_bytes

    @property
    def nbytes(self) -> int:
        return self.table_bytes + _KERNEL_BYTES * len(self.kernels)

    def compile(self) -> None:
        """Generate the kernels and programs, which must precede `run`. Hold LOCK."""
        if self._parts:
            return
        steps: list[Any] = [step for step in self.steps if not isinstance(step, Note)]
        for step in steps:
            for body in _bodies(step):
                body.compile()
        parts: list[Any] = []
        for in_python, group in itertools.groupby(steps, _needs_python):
            run = list(group)
            parts += run if in_python else [programs.Program([step.native() for step in run])]
        self._parts = parts or [programs.Program([])]
        if self.is_native and self.arena_bytes <= programs.STACK_BYTES:
            self.on_stack = self.program.struct

    @property
    def program(self) -> programs.Program:
        """The whole of a native plan."""
        return self._parts[0]

    def run(self, bases: list[int]) -> int:
        for part in self._parts:
            if status := part.run(bases):
                return status
        return 0

    def describe(self) -> Iterator[str]:
        for step in self.steps:
            yield from step.describe()
