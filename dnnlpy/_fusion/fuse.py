"""The `fuse` decorator."""

import functools
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from .._core.errors import Error, InvalidTypeError
from .lazy import Lazy
from .reach import ANYTHING, Reach, reach_of
from .running import evaluate
from .trace import ARRAY_TYPES, COPY_UP_TO, Trace, unwrap

P = ParamSpec("P")
R = TypeVar("R")
_FIRST_SURVEY = 2000  # objects; what the body's large operands are is not yet known


def fuse(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function or method of arrays run on fused kernels, with the same result.

    The body runs at every call, with lazy values for its array arguments. Operators, NumPy ufuncs,
    dnnlpy functions, reshapes, transposes and slices are recorded, and run together at the end.
    Anything else runs what has been recorded, and then goes to NumPy.
    """
    if not callable(function):
        raise InvalidTypeError(f"fuse takes a function, not {function!r}")
    last_worth, too_few = _FIRST_SURVEY, 0

    @functools.wraps(function)
    def fused(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal last_worth, too_few
        worth = last_worth
        for value in (*args, *kwargs.values()):
            if type(value) is Lazy and value.trace.is_open:
                return call_wrapped(value.trace.wrap, function, args, kwargs)
            if isinstance(value, ARRAY_TYPES) and value.nbytes > COPY_UP_TO:
                worth = max(worth, _worth([value.nbytes]))
        reach = None
        if worth > too_few and (reach := _survey(function, args, kwargs, worth)) is None:
            too_few = worth
        trace = Trace(evaluate, reach or ANYTHING, Lazy)
        try:
            return run_traced(trace, function, args, kwargs)
        finally:
            last_worth = _worth(trace.large_operands) if trace.large_operands else 0

    return fused


def _worth(large_operands: Iterable[int]) -> int:
    """How many objects a survey can visit in the time that fusing these operands saves."""
    return sum([64 + nbytes // 8192 for nbytes in large_operands])


def full_survey(function: Callable[..., Any], args: Any, kwargs: Any) -> Reach:
    """For a body that runs once, where the survey's time does not matter."""
    return _survey(function, args, kwargs, _FIRST_SURVEY) or ANYTHING


def _survey(
    function: Callable[..., Any], args: Any, kwargs: Any, most_objects: int
) -> Reach | None:
    unwrapped = [value for value in (*args, *kwargs.values()) if type(value) not in ARRAY_TYPES]
    return reach_of([function, *unwrapped], most_objects)


def call_wrapped(
    wrap: Callable[[Any], Any], function: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    positional = [*map(wrap, args)]  # first, so that values are wrapped in the order given
    if not kwargs:
        return function(*positional)
    return function(*positional, **{name: wrap(value) for name, value in kwargs.items()})


def run_traced(trace: Trace, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call `function` on lazy values, and run what it records."""
    try:
        result = call_wrapped(trace.wrap_argument, function, args, kwargs)
        trace.flush()
    except Exception:
        with suppress(Error):  # the body may have stored values that outlive it
            trace.flush()
        raise
    finally:
        trace.is_open = False
    return unwrap(result)
