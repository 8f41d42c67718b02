"""The plan, which runs a list of steps."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._core.arrays import Array
from .._ffi import programs
from .._ffi.floats import CallersFlagsKept
from .._ffi.kernels import Kernel
from .steps import Note, Step

_STEP_BYTES = 2 << 10
Recovery = Callable[[list[int]], None]  # does a plan's work anew, on the same bases


class Plan:
    """Steps in order, as one program of the shim.

    The program stops at a step that needs Python, or that a floating-point flag has interrupted.
    Python then finishes that step, and the program goes on. If the step cannot be finished, the
    plan turns to its `recovery`.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        arena_bytes: int,
        constants: Sequence[Array],
        depends_on_threads: bool,
        recovery: Recovery | None,
    ) -> None:
        self.steps = steps
        self.arena_bytes = arena_bytes
        self.depends_on_threads = depends_on_threads
        self.recovery = recovery
        self.program: Any = None
        self.stack_program: Any = None  # its program, if that needs no arena and no Python
        self._constants = constants
        self._actions = actions = [step for step in steps if not isinstance(step, Note)]
        self._bodies = bodies = list({body: 0 for step in actions for body in step.bodies})
        self.is_native = all(step.is_native for step in actions)
        self.is_watched: bool = any(step.watch for step in steps) or any(
            b.is_watched for b in bodies
        )
        self._resumes = not self.is_native or any(b.is_watched and b.recovery for b in bodies)
        self.kernels: dict[Kernel, None] = {}  # in the order of their first use
        for step in actions:
            self.kernels |= step.kernels
        sizes = [array.nbytes for array in constants] + [body.nbytes for body in bodies]
        self.nbytes: int = _STEP_BYTES * (len(steps) + 1) + sum(sizes)

    def compile(self, threads: int) -> None:
        """Generate the kernels and the program, which must precede `run`. Hold LOCK."""
        if self.program:
            return
        for body in self._bodies:
            body.compile(threads)
        steps = [s.native() if s.is_native else programs.PYTHON_STEP for s in self._actions]
        self.program = programs.Program(steps, threads)
        if not self._resumes and self.arena_bytes <= programs.STACK_BYTES:
            self.stack_program = self.program.struct

    def run(self, bases: list[int]) -> bool:
        """Run the steps. False if a flag has stopped them, and there is no recovery."""
        status = self.program.run(bases)
        return not status or self.resume(status, bases)

    def resume(self, status: int, bases: list[int]) -> bool:
        """As `run`, once the program has stopped with this status."""
        with CallersFlagsKept(), np.errstate(all="ignore"):
            return self._go_on(status, bases)

    def run_within(self, bases: list[int]) -> bool:
        """As `run`, for a part of a plan that has been resumed."""
        return self._go_on(self.program.run(bases), bases)

    def _go_on(self, status: int, bases: list[int]) -> bool:
        while status:
            index = programs.stopped_at(status)
            if not (self._resumes and self._actions[index].finish(bases)):
                return self._recover(bases)
            is_last = index + 1 == len(self._actions)
            status = 0 if is_last else self.program.run(bases, index + 1)
        return True

    def redo(self, bases: list[int]) -> bool:
        """As `run_within`, for a plan that has stopped as a part of another's program."""
        return self.run_within(bases) if self._resumes else self._recover(bases)

    def _recover(self, bases: list[int]) -> bool:
        if self.recovery:
            self.recovery(bases)
        return bool(self.recovery)

    def describe(self) -> Iterator[str]:
        for step in self.steps:
            yield from step.describe()
