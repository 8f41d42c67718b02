"""The three kinds of step, and the plan that runs a list of them."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._ffi import programs
from .._ffi.kernels import Kernel
from ..arrays import Array
from .views import View

_KERNEL_BYTES = 48 << 10  # about what a primitive's code and descriptors take
_STEP_BYTES = 1 << 10


def _addresses(views: Sequence[View]) -> list[programs.Address]:
    return [(view.slot, view.offset) for view in views]


class KernelStep(NamedTuple):
    kernel: Kernel
    views: tuple[View, ...]
    watch: int
    why: str

    def native(self) -> programs.Step:
        return programs.kernel_step(self.kernel, self.watch, _addresses(self.views))

    def describe(self) -> Iterator[str]:
        spec = self.kernel.spec
        named = {name: view for (name, _), view in zip(spec.descs, self.views)}
        inputs = ", ".join(f"{name} {view}" for name, view in named.items() if name != "dst")
        algorithm = [s for s in spec.settings[:1] if isinstance(s, str)]
        what = " ".join([spec.kind.removesuffix("_forward"), *algorithm])
        what = " + ".join([what, *map(str, spec.post_ops)])
        threads = f"{spec.threads} thread{'s' * (spec.threads > 1)}"
        notes = [self.why, "checked for special values" if self.watch else ""]
        yield "; ".join(
            [f"{what}: {inputs} -> {named['dst']} on {self.kernel.impl}, {threads}"]
            + [note for note in notes if note]
        )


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

    @property
    def lane_bytes(self) -> int:
        return max(body.arena_bytes for body in self.bodies)

    def native(self) -> programs.Step:
        bodies = [body.program for body in self.bodies]
        addresses = _addresses(self.views)
        return programs.loop_step(
            bodies, self.which, self.shifts, self.lanes, self.lane_bytes, addresses
        )

    def run(self, bases: list[int]) -> int:
        starts = [view.address(bases) for view in self.views]
        tiles = list(zip(self.which.tolist(), (self.shifts + starts).tolist()))

        def run_lane(lane: int) -> int:
            for body, (arena, *operands) in tiles[lane :: self.lanes]:
                if status := self.bodies[body].run([arena + lane * self.lane_bytes, *operands]):
                    return status
            return 0

        if self.lanes == 1 or not threading.main_thread().is_alive():  # no new threads at exit
            return max(map(run_lane, range(self.lanes)))
        with ThreadPoolExecutor(self.lanes) as pool:  # NumPy's loops release the GIL
            return max(pool.map(run_lane, range(self.lanes)))

    def describe(self) -> Iterator[str]:
        threads = f" over {self.lanes} threads" if self.lanes > 1 else ""
        yield f"for each of {len(self.which)} tiles{threads}:"
        yield from (f"  {line}" for line in self.bodies[0].describe())


class PlanStep(NamedTuple):
    """Runs a finished plan, with view i as its slot i. View 0 is its arena."""

    body: "Plan"
    views: tuple[View, ...]
    title: str

    @property
    def bodies(self) -> tuple["Plan"]:
        return (self.body,)

    def native(self) -> programs.Step:
        return programs.program_step(self.body.program, _addresses(self.views))

    def run(self, bases: list[int]) -> int:
        return self.body.run([view.address(bases) for view in self.views])

    def describe(self) -> Iterator[str]:
        yield f"{self.title}:"
        yield from (f"  {line}" for line in self.body.describe())


Step = KernelStep | NumpyStep | LoopStep | PlanStep


def _needs_python(step: Step) -> bool:
    if isinstance(step, LoopStep | PlanStep):
        return not all(body.is_native for body in step.bodies)
    return isinstance(step, NumpyStep)


class Plan:
    """Steps in order. Neighbouring steps that need no Python run in one crossing into C."""

    def __init__(
        self, steps: Sequence[Step], arena_bytes: int, constants: Sequence[Array], scales: bool
    ) -> None:
        self.steps = steps
        self.arena_bytes = arena_bytes
        self.scales = scales  # whether more threads could change the plan
        self.is_native = not any(map(_needs_python, steps))
        self._constants = constants
        kernel_steps = [step for step in steps if isinstance(step, KernelStep)]
        loops = [step for step in steps if isinstance(step, LoopStep)]
        bodies = {body for step in steps for body in getattr(step, "bodies", ())}
        self.kernels: set[Kernel] = {step.kernel for step in kernel_steps}
        self.kernels.update(*(body.kernels for body in bodies))
        self.is_watched: bool = any(s.watch for s in kernel_steps) or any(
            b.is_watched for b in bodies
        )
        self.table_bytes: int = (
            _STEP_BYTES * len(steps)
            + sum(loop.shifts.nbytes + 2 * loop.which.nbytes for loop in loops)
            + sum(body.table_bytes for body in bodies)
        )

    @property
    def nbytes(self) -> int:
        return self.table_bytes + _KERNEL_BYTES * len(self.kernels)

    @cached_property
    def parts(self) -> list[Any]:
        parts: list[Any] = []
        for in_python, group in itertools.groupby(self.steps, _needs_python):
            steps: list[Any] = list(group)
            parts += steps if in_python else [programs.Program([step.native() for step in steps])]
        return parts or [programs.Program([])]

    @cached_property
    def program(self) -> programs.Program:
        """The whole of a native plan."""
        (program,) = self.parts
        return program

    def run(self, bases: list[int]) -> int:
        for part in self.parts:
            if status := part.run(bases):
                return status
        return 0

    def describe(self) -> Iterator[str]:
        for step in self.steps:
            yield from step.describe()
