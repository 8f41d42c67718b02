"""The `fuse` decorator."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from ..errors import Error, InvalidTypeError
from .guard import Guard, writes_elements
from .lazy import Lazy
from .running import evaluate
from .trace import Evaluate, Trace, unwrap

P = ParamSpec("P")
R = TypeVar("R")
_SWITCHES = (bool, str, type(None))
_MOST_SWITCHES = 64


def fuse(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function or method of arrays run on fused kernels, with the same result.

    The body runs at every call, with lazy values for its array arguments. Operators, NumPy ufuncs,
    dnnlpy functions, reshapes, transposes and slices are recorded, and run together at the end.
    Anything else runs what has been recorded, and then goes to NumPy.
    """
    if not callable(function):
        raise InvalidTypeError(f"fuse takes a function, not {function!r}")
    suspect = hasattr(function, "__code__") and writes_elements(function.__code__)
    # The flags with which a thorough guard has seen the body leave its operands alone.
    cleared: set[tuple[Any, ...]] = set()

    @functools.wraps(function)
    def fused(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal suspect
        switches: list[Any] = [*kwargs]
        for value in (*args, *kwargs.values()):
            if type(value) is Lazy and value.trace.is_open:
                return _call(value.trace, function, args, kwargs)
            if type(value) in _SWITCHES:
                switches.append(value)
        guard = Guard(thorough=suspect or tuple(switches) not in cleared)
        try:
            result = traced(evaluate, guard, function, args, kwargs)
        finally:
            suspect |= guard.tripped
        if guard.thorough and len(cleared) < _MOST_SWITCHES:
            cleared.add(tuple(switches))
        return result

    return fused


def _call(trace: Trace, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    return function(*map(trace.wrap, args), **{name: trace.wrap(v) for name, v in kwargs.items()})


def traced(
    evaluate: Evaluate,
    guard: Guard,
    function: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
) -> Any:
    """Call `function` on lazy values, with `evaluate` to run each graph that it records."""
    trace = Trace(evaluate, guard, Lazy)
    try:
        result = _call(trace, function, args, kwargs)
        trace.flush()
    except Exception:
        with suppress(Error):  # the body may have stored values that outlive it
            trace.flush()
        raise
    finally:
        trace.is_open = False
    return unwrap(result)
