"""Routines, which choose and run the plan for a call."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._core.arrays import Array
from .._ffi.floats import CallersFlagsKept
from .._ffi.library import LOCK
from .._ffi.programs import address_of, run_arrays
from .._ffi.threads import get_num_threads
from .buffers import return_arena, take_arena
from .builder import Builder
from .cache import Entry, cached
from .plans import Plan
from .reports import LISTENERS, Timed, listener, report

Lowering = Callable[[Builder], None]


class Routine(Entry):
    """The plans of one kind of call: one for each thread count."""

    def __init__(self, lower: Lowering, careful: bool = False) -> None:
        super().__init__()
        self._lower, self._careful = lower, careful
        self._plans: dict[int, Plan] = {}
        self._serial: Plan | None = None  # the plan, if threads make no difference to it
        self.stack_program: Any = None  # its program, if that needs no arena and no Python

    def plan(self, threads: int) -> Plan:
        plan = self._serial or self._plans.get(threads)
        if plan is None:
            with LOCK, CallersFlagsKept(default_mode=True):
                plan = self._plans.get(threads) or self._build(threads)
        return plan

    def _build(self, threads: int) -> Plan:
        plan = make_plan(self._lower, threads, self._careful, recovers=True)
        plan.compile(threads)
        self._plans[threads] = plan
        if not plan.depends_on_threads:
            self._serial, self.stack_program = plan, plan.stack_program
        self.grow(plan.nbytes, plan.kernels)
        return plan

    def run(self, arrays: Sequence[Array]) -> None:
        """Run on exact ndarrays, one for each slot."""
        plan = self._serial or self.plan(get_num_threads())
        if LISTENERS:
            if listener().wants_times:
                _run_timed(plan, arrays)
                return
            report(plan)
        if plan.stack_program:
            if status := run_arrays(plan.stack_program, len(arrays), [0, *map(id, arrays)]):
                self.resume(status, arrays)
            return
        arena = take_arena(plan.arena_bytes)
        if status := run_arrays(plan.program.struct, len(arrays), [arena[0], *map(id, arrays)]):
            plan.resume(status, [arena[0], *map(address_of, arrays)])
        return_arena(arena)

    def resume(self, status: int, arrays: Sequence[Array]) -> None:
        """Finish a call whose `stack_program` stopped."""
        self.plan(get_num_threads()).resume(status, [0, *map(address_of, arrays)])


def _run_timed(plan: Plan, arrays: Sequence[Array]) -> None:
    """Run a plan step by step, and report how long each took."""
    arena = take_arena(plan.arena_bytes)
    bases = [arena[0], *map(address_of, arrays)]
    seconds: list[float] = []
    report(Timed(plan, seconds))
    for step in plan.steps:
        alone = Plan([step], plan.arena_bytes, (), False, None)
        with LOCK:
            alone.compile(get_num_threads())
        start = time.perf_counter()
        is_done = alone.run(bases)
        seconds.append(time.perf_counter() - start)
        if not is_done and plan.recovery:
            plan.recovery(bases)
            break
    return_arena(arena)


def make_plan(lower: Lowering, threads: int, careful: bool, recovers: bool) -> Plan:
    """Run a lowering. A plan that `recovers` turns to the careful plan if a flag stops it."""
    builder = Builder(threads, careful)
    lower(builder)
    return builder.finish(partial(_run_carefully, lower) if recovers and not careful else None)


def _run_carefully(lower: Lowering, bases: list[int]) -> None:
    plan = cached(lower, lambda: Routine(lower, careful=True)).plan(get_num_threads())
    report("a special value raised a floating-point flag, so the careful plan runs:")
    report(plan)
    arena = take_arena(plan.arena_bytes)
    plan.run([arena[0], *bases[1:]])
    return_arena(arena)
