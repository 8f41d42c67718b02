"""The `fuse` decorator."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from numpy import ndarray

from .._core.errors import Error, InvalidTypeError
from .lazy import Lazy
from .recorded import unwrap
from .running import evaluate
from .trace import Trace

P = ParamSpec("P")
R = TypeVar("R")


def fuse(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function or method of arrays run on fused kernels, with the same result for any body.

    The body runs at every call, with lazy values for its array arguments. Operators, NumPy ufuncs,
    dnnlpy functions, reshapes, transposes and slices are recorded, and run together. Anything else
    runs what has been recorded, and then goes to NumPy.
    """
    if not callable(function):
        raise InvalidTypeError(f"fuse takes a function, not {function!r}")

    @functools.wraps(function)
    def fused(*args: P.args, **kwargs: P.kwargs) -> R:
        return _call_fused(function, args, kwargs)

    return fused


def _call_fused(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    for value in (*args, *kwargs.values()) if kwargs else args:
        if type(value) is Lazy and value.trace.is_open:
            return call_wrapped(value.trace.wrap, function, args, kwargs)
    return run_traced(Trace(evaluate, Lazy), function, args, kwargs)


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
        result = call_wrapped(trace.wrap, function, args, kwargs)
        trace.flush()
    except Exception:
        with suppress(Error):  # the body may have stored values that outlive it
            trace.flush()
        raise
    finally:
        trace.is_open = False
    is_own_value = type(result) is Lazy and result.trace is trace and type(result.state) is ndarray
    return result.state if is_own_value else unwrap(result)
