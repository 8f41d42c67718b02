"""Runs recorded graphs on the reference, to find the first step that differs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array
from .._core.dtypes import BYTES
from .._core.errors import InvalidTypeError
from .._ffi.programs import address_of
from .._lowering.copy.casting import assign
from .._lowering.copy.copying import copy
from .._plan.blocked import read_view
from .._plan.buffers import allocator
from .._plan.routines import Routine
from .._plan.views import View
from ..testing import assert_close
from .containers import mapped
from .fuse import run_traced
from .fusing import Step, fuse_steps, plain_steps
from .graph import Graph, Layout, Root
from .lazy import Lazy
from .running import step_routine
from .trace import Trace


class StepCheck(NamedTuple):
    """One fused step against the reference on the same inputs. `problem` is None if they agree."""

    name: str
    shape: tuple[int, ...]
    problem: str | None


class Comparison(NamedTuple):
    """A function's `result` on oneDNN, its `expected` one on the reference, and each check."""

    result: Any
    expected: Any
    steps: list[StepCheck]

    @property
    def first_difference(self) -> int | None:
        """The index in `steps` of the first that differs from the reference, or None."""
        return next((index for index, step in enumerate(self.steps) if step.problem), None)

    def __str__(self) -> str:
        if (index := self.first_difference) is None:
            return f"all {len(self.steps)} steps agree with the reference"
        name, shape, problem = self.steps[index]
        return (
            f"step {index} of {len(self.steps)}, {name} {shape}, is the first to differ: {problem}"
        )


def compare(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Comparison:
    """Run a function's recorded graph on oneDNN and on the reference. The body runs twice.

    Each fused step is checked on the inputs that it really had, so that rounding does not add up.
    Both runs start from the same contents of the array arguments.
    """
    if not callable(function):
        raise InvalidTypeError(f"compare takes a function and its arguments, not {type(function)}")
    checks: list[StepCheck] = []

    def checked(step: Step, dst: Array, operands: list[Array]) -> None:
        step_routine(step.call).run([dst, *operands])
        dst, *operands = _elements(step, dst, operands)
        expected = step.call.op.reference(*operands)
        problem = None
        try:
            assert_close(dst, _stored(expected, dst), atol=1 if dst.dtype in BYTES else None)
        except AssertionError as error:
            problem = str(error)
        checks.append(StepCheck(step.name, dst.shape, problem))

    def by_reference(step: Step, dst: Array, operands: list[Array]) -> None:
        like, *operands = _elements(step, dst, operands)
        value = _stored(step.call.op.reference(*operands), like)
        view = step.call.op.interpret(View.of(dst, 1), [])[0]
        Routine(lambda b: copy(b, view, View.of(value, 2))).run([dst, value])

    def run(steps_of: Callable[[Graph], list[Step]], do: Callable[..., None]) -> Any:
        def evaluate(fields: tuple[Any, Any], inputs: Sequence[Array]) -> list[Array]:
            graph = Graph(*fields)
            return _step_by_step(graph, inputs, steps_of(graph), do)

        return run_traced(Trace(evaluate, Lazy), function, args, kwargs)

    arrays = [x for x in (*args, *kwargs.values()) if isinstance(x, np.ndarray)]
    saved = [(x, x.copy()) for x in arrays if x.flags.writeable]
    expected = run(plain_steps, by_reference)
    expected = mapped(expected, np.ndarray, lambda x: x.copy("K"))  # it may be an argument
    for x, contents in saved:
        x[...] = contents
    return Comparison(run(fuse_steps, checked), expected, checks)


def _elements(step: Step, dst: Array, operands: list[Array]) -> list[Array]:
    """The step's result and operands in their logical shapes, though they may be blocked."""
    arrays = [dst, *operands]
    given = [View.of(array, slot) for slot, array in enumerate(arrays)]
    first, rest = step.call.op.interpret(given[0], given[1:])
    bases = [*map(address_of, arrays)]
    return [
        x if v is own else read_view(v, bases) for x, own, v in zip(arrays, given, (first, *rest))
    ]


def _stored(value: Array, like: Array) -> Array:
    stored = np.empty(like.shape, like.dtype)
    with np.errstate(all="ignore"):
        assign(stored, np.asarray(value))
    return stored


def _step_by_step(
    graph: Graph, inputs: Sequence[Array], steps: list[Step], do: Callable[..., None]
) -> list[Array]:
    roots: dict[Root, Array] = {}

    def array(root: Root, place: Layout) -> Array:
        return place.within(inputs[~root] if root < 0 else roots[root])

    for step in steps:
        roots[step.root] = allocator(graph.nodes[step.root][0].output.view)()
        do(step, array(step.root, step.call.output), [*map(array, step.sources, step.call.inputs)])
    return [roots[root] for root in graph.outputs]
