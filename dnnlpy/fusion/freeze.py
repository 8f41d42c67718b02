"""The `freeze` decorator: `fuse` that records its body once for each kind of call."""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from .._plan.routines import MAX_ENTRIES
from ..arrays import Array
from ..errors import InvalidArgumentsError, InvalidTypeError
from .fuse import FIRST_SURVEY, call_wrapped, survey
from .graph import Graph, Layout
from .lazy import Lazy
from .reach import Reach
from .running import GraphRoutine, evaluate, routine_for
from .trace import ARRAY_TYPES, Trace

P = ParamSpec("P")
R = TypeVar("R")


class _Recording(NamedTuple):
    routine: "weakref.ref[GraphRoutine]"  # the plan cache decides how long it lives
    constants: Sequence[Array]  # the graph's inputs after the arguments
    results: Sequence[tuple[int, Layout]]  # each lies within one of the graph's outputs
    is_tuple: bool


def freeze(function: Callable[P, R]) -> Callable[P, R]:
    """As `fuse`, but the body runs only for new array layouts or new other arguments.

    That saves the recording, and so everything else that the body reads must stay the same. The
    body may use only what `fuse` records, and returns one array or a tuple of them.
    """
    if not callable(function):
        raise InvalidTypeError(f"freeze takes a function, not {function!r}")
    recordings: dict[Hashable, _Recording] = {}

    @functools.wraps(function)
    def frozen(*args: P.args, **kwargs: P.kwargs) -> Any:
        arrays = []
        parts: list[Any] = [*kwargs]
        for value in (*args, *kwargs.values()):
            if type(value) is Lazy and value.trace.is_open:
                return call_wrapped(value.trace.wrap, function, args, kwargs)
            if type(value) in ARRAY_TYPES:
                arrays.append(x := np.asarray(value))
                parts.append((x.shape, x.strides, x.dtype, x.flags.aligned))
            else:
                parts.append(_key_of(value))
        recording = recordings.get(key := tuple(parts))
        routine = recording and recording.routine()
        if recording and routine and routine.cached:
            routine.hits += 1
        else:
            routine, recording = _record(function, args, kwargs)
            if len(recordings) >= MAX_ENTRIES:
                recordings.clear()
            recordings[key] = recording
            for value in (*args, *kwargs.values()):
                if type(value) not in ARRAY_TYPES and type(value).__weakrefoffset__:
                    weakref.finalize(value, recordings.pop, key, None)
        outputs = routine.evaluate([*arrays, *recording.constants])
        results = [place.within(outputs[index]) for index, place in recording.results]
        return tuple(results) if recording.is_tuple else results[0]

    return frozen


def _key_of(value: Any) -> Any:
    """It tells 1 from 1.0 and 0.0 from -0.0, and does not keep a model alive."""
    if isinstance(value, tuple):
        return type(value), *map(_key_of, value)
    if isinstance(value, float | complex | np.number):
        return type(value), repr(value)
    if not isinstance(value, Hashable):
        raise InvalidTypeError(
            f"freeze: an argument is or holds a {type(value).__name__}, which can change unseen. "
            "Pass each array as an argument of its own, or use dn.fuse"
        )
    return type(value), weakref.ref(value) if type(value).__weakrefoffset__ else value


class _Rehearsal(Trace):
    """A trace on layouts alone."""

    def flush(self) -> None:
        raise InvalidArgumentsError(
            "freeze: the body needs an array's values, for a NumPy step, a branch or a write. "
            "Use dn.fuse"
        )

    def wrap_argument(self, value: Any) -> Any:
        if type(value) not in ARRAY_TYPES:
            return value
        argument = self.wrap(value)._pending(~len(self.inputs), Layout.of(value), True)
        self.inputs.append(value)
        return argument


def _record(
    function: Callable[..., Any], args: Any, kwargs: Any
) -> tuple[GraphRoutine, _Recording]:
    trace = _Rehearsal(evaluate, Reach(writes=False, arrays=[]), Lazy)
    try:
        result = call_wrapped(trace.wrap_argument, function, args, kwargs)
    finally:
        trace.is_open = False
    if trace.large_operands:
        reach = survey(function, args, kwargs, FIRST_SURVEY)
        if reach is None or reach.writes:
            raise InvalidArgumentsError(
                "freeze: the body might change a large array that it uses. Pack that array, pass "
                "it as an argument, or use dn.fuse"
            )
    values = result if type(result) is tuple else (result,)
    if not all(type(v) is Lazy and type(v.state) is Layout and v.root >= 0 for v in values):
        raise InvalidArgumentsError(
            "freeze: the body must return an array, or a tuple of them, that it computes from its "
            "array arguments. For other results, use dn.fuse"
        )
    roots = tuple(sorted({value.root for value in values}))
    routine = routine_for(Graph(tuple(trace.nodes), roots))
    count = sum(type(value) in ARRAY_TYPES for value in (*args, *kwargs.values()))
    results = [(roots.index(value.root), value.state) for value in values]
    return routine, _Recording(
        weakref.ref(routine), trace.inputs[count:], results, type(result) is tuple
    )
