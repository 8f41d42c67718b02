"""The `fuse` decorator."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ..errors import InvalidArgumentsError, InvalidTypeError
from .guard import MESSAGE, Guard
from .lazy import Lazy
from .running import evaluate
from .trace import Evaluate, Trace, unwrap

P = ParamSpec("P")
R = TypeVar("R")


def fuse(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function or method of arrays run on fused kernels, with the same result.

    The body runs at every call, with lazy values for its array arguments. Operators, NumPy ufuncs,
    dnnlpy functions, reshapes, transposes and slices are recorded, and run together at the end.
    Anything else runs what has been recorded, and then goes to NumPy.
    """
    if not callable(function):
        raise InvalidTypeError(f"fuse takes a function, not {function!r}")
    suspect: bool | None = None

    @functools.wraps(function)
    def fused(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal suspect
        for value in (*args, *kwargs.values()):
            if type(value) is Lazy and value.trace.is_open:
                return _call(value.trace, function, args, kwargs)
        # The first call checks in full that the body leaves its operands alone, and so do all
        # later ones once it has not.
        guard = Guard(thorough=suspect is not False)
        try:
            result = traced(evaluate, guard, function, args, kwargs)
            suspect = bool(suspect)
        finally:
            suspect = guard.tripped or suspect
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
    except ValueError as error:
        if guard.locked and "read-only" in str(error) and MESSAGE not in str(error):
            guard.tripped = True
            raise InvalidArgumentsError(f"{MESSAGE} ({error})") from error
        raise
    finally:
        guard.unlock()
        trace.is_open = False
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        for field in dataclasses.fields(result):
            object.__setattr__(result, field.name, unwrap(getattr(result, field.name)))
    return unwrap(result)
