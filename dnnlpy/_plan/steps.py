"""The kinds of step."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.algorithms import Link
from .._ffi import programs
from .._ffi.kernels import Kernel
from .views import View

if TYPE_CHECKING:
    from .plans import Plan


def _addresses(views: Sequence[View]) -> list[programs.Address]:
    return [(view.slot, view.offset) for view in views]


class Step:
    """A part of a plan. One that `is_native` runs in the shim, and any other in Python."""

    is_native = False
    watch = 0

    @property
    def bodies(self) -> Sequence["Plan"]:
        return ()

    @property
    def kernels(self) -> dict[Kernel, None]:
        return {kernel: None for body in self.bodies for kernel in body.kernels}

    @property
    def title(self) -> str:
        """A few words for what it does."""
        if self.bodies:
            return "tiles of " + ", ".join(dict.fromkeys(s.title for s in self.bodies[0].steps))
        return next(self.describe()).split(":")[0]

    def native(self) -> programs.Step:
        return programs.PYTHON_STEP

    def finish(self, bases: list[int]) -> bool:
        """Do in Python what the shim has left undone. False if this step cannot."""
        return False

    def describe(self) -> Iterator[str]:
        raise NotImplementedError


@dataclass
class KernelStep(Step):
    kernel: Kernel
    views: tuple[View, ...]
    watch: int

    is_native = True

    @property
    def kernels(self) -> dict[Kernel, None]:
        return {self.kernel: None}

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


@dataclass
class Note(Step):
    """Says why the steps after it are as they are."""

    text: str

    def describe(self) -> Iterator[str]:
        yield f"({self.text})"


@dataclass
class NumpyStep(Step):
    function: Callable[..., Any]
    views: tuple[View, ...]  # the destination first
    what: str
    why: str

    def finish(self, bases: list[int]) -> bool:
        self.function(*[view.resolve(bases) for view in self.views])
        return True

    def describe(self) -> Iterator[str]:
        inputs = ", ".join(map(str, self.views[1:]))
        yield f"NumPy {self.what}: {inputs} -> {self.views[0]}; {self.why}"


@dataclass
class LoopStep(Step):
    """Runs a plan for each tile, with view i as its slot i. View 0 holds the lanes' arenas."""

    plans: Sequence["Plan"]  # one for each size of tile
    loop: programs.Loop
    views: tuple[View, ...]

    def __post_init__(self) -> None:
        self.is_native = all(body.is_native for body in self.plans)
        self.watch = self.loop.pick.indices  # a bad index stops it, as a flag would

    @property
    def bodies(self) -> Sequence["Plan"]:
        return self.plans

    def native(self) -> programs.Step:
        bodies = [body.program for body in self.bodies]
        return programs.loop_step(bodies, self.loop, _addresses(self.views))

    def finish(self, bases: list[int]) -> bool:
        loop, starts = self.loop, [view.address(bases) for view in self.views]
        if not self.is_native:
            return all(body.run_within(at) for body, at in self._tiles(range(loop.tiles), starts))
        if not loop.marks:
            return False
        marks = self.views[0].resolve(bases)[loop.lanes * loop.lane_bytes :]
        stopped = np.flatnonzero(marks).tolist()
        return all(body.redo(at) for body, at in self._tiles(stopped, starts))

    def _tiles(self, tiles: Sequence[int], starts: list[int]) -> Iterator[tuple["Plan", list[int]]]:
        for tile in tiles:
            body, bases = 0, starts
            for count, edge, advances in self.loop.axes:
                tile, index = divmod(tile, count)
                body += edge * (index == count - 1)
                bases = [base + index * advance for base, advance in zip(bases, advances)]
            yield self.bodies[body], bases

    def describe(self) -> Iterator[str]:
        threads = f" over {self.loop.lanes} threads" if self.loop.lanes > 1 else ""
        yield f"for each of {self.loop.tiles} tiles{threads}:"
        yield from (f"  {line}" for line in self.bodies[0].describe())


@dataclass
class PlanStep(Step):
    """Runs a finished plan, with operand i as its slot i. Operand 0 is its arena."""

    body: "Plan"
    operands: tuple[programs.Address, ...]
    name: str

    @property
    def bodies(self) -> tuple["Plan"]:
        return (self.body,)

    @property
    def title(self) -> str:
        return self.name or self.body.steps[0].title

    def __post_init__(self) -> None:
        self.is_native = self.body.is_native

    def native(self) -> programs.Step:
        return programs.program_step(self.body.program, self.operands)

    def finish(self, bases: list[int]) -> bool:
        return self.body.redo([bases[slot] + offset for slot, offset in self.operands])

    def describe(self) -> Iterator[str]:
        yield from [f"{self.name}:"] * bool(self.name)
        yield from ("  " * bool(self.name) + line for line in self.body.describe())
