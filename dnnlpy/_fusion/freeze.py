"""The `freeze` decorator: `fuse` that records its body once for each kind of call."""

import functools
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, ParamSpec, TypeVar

import numpy as np

from .._core.arrays import Array
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._ops.matmul import Packed
from .._plan.routines import ROUTINES, remember
from .fuse import call_wrapped, full_survey
from .graph import Graph, Layout
from .lazy import Lazy
from .reach import Reach
from .running import GraphRoutine, evaluate
from .trace import ARRAY_TYPES, COPY_UP_TO, Trace

P = ParamSpec("P")
R = TypeVar("R")


def freeze(function: Callable[P, R]) -> Callable[P, R]:
    """As `fuse`, but the body runs only for new array layouts or new other arguments.

    That saves the recording, and so everything else that the body reads must stay the same. The
    body may use only what `fuse` records, and returns one array or a tuple of them.
    """
    if not callable(function):
        raise InvalidTypeError(f"freeze takes a function, not {function!r}")
    this = functools.partial(function)  # so that freezing the function again starts afresh

    @functools.wraps(function)
    def frozen(*args: P.args, **kwargs: P.kwargs) -> Any:
        arrays, objects = [], [this]
        parts: list[Any] = [id(this), *kwargs]
        for value in (*args, *kwargs.values()):
            if type(value) is Lazy:
                if value.trace.is_open:
                    return call_wrapped(value.trace.wrap, function, args, kwargs)
                value = value.compute()
            if type(value) in ARRAY_TYPES:
                arrays.append(x := np.asarray(value))
                parts.append((x.shape, x.strides, x.dtype, x.flags.aligned))
            else:
                parts.append(_key_of(value, objects))
        recording = ROUTINES.get(key := tuple(parts))
        if recording is None or recording.is_stale:
            remember(key, recording := _Recording(function, args, kwargs, objects))
        else:
            recording.hits += 1
        return recording.replay(arrays)

    return frozen


def _key_of(value: Any, objects: list[Any]) -> Any:
    """Plain values count by what they hold. Others count by identity, and join `objects`."""
    kind = type(value)
    if value is None or isinstance(value, int | str | bytes | np.dtype):
        return kind, value
    if isinstance(value, float | complex | np.generic):
        return kind, np.asarray(value).tobytes()  # which tells 0.0 from -0.0
    if kind is slice:
        value = (value.start, value.stop, value.step)
    elif kind is types.MethodType:
        value = (value.__func__, value.__self__)
    if isinstance(value, tuple):
        return kind, *(_key_of(item, objects) for item in value)
    is_array = kind is not Packed and (hasattr(kind, "__array__") or hasattr(kind, "__dlpack__"))
    if is_array or isinstance(value, list | dict | set | bytearray):
        raise InvalidTypeError(
            f"freeze: an argument is or holds a {kind.__name__}, which can change unseen. Pass "
            "each array as a plain ndarray and an argument of its own, or use dn.fuse"
        )
    objects.append(value)
    return id(value)


class _Rehearsal(Trace):
    """A trace on layouts alone."""

    def wrap_argument(self, value: Any) -> Any:
        array = value.compute() if type(value) is Lazy else value
        if type(array) not in ARRAY_TYPES:
            return value
        argument = self.wrap(array)._pending(~len(self.inputs), Layout.of(array), True)
        self.inputs.append(array)
        return argument

    def by_numpy(self, name: str, function: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
        _refuse(name, args)

    def run_now(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        _refuse("a dnnlpy function with out=, or in a dtype that it leaves to NumPy,", args)

    def flush(self) -> None:
        _refuse("a scalar result, or another use of values,", ())


def _refuse(what: str, args: Iterable[Any]) -> NoReturn:
    dtypes = " and ".join(str(x.dtype) for x in args if hasattr(type(x), "dtype"))
    raise InvalidArgumentsError(
        f"freeze: {what} {dtypes and f'of {dtypes} '}is not recorded: use dn.fuse"
    )


class _Recording(GraphRoutine):
    """A graph with the inputs that are not arguments. It lets go of them when an object dies."""

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, objects: Iterable[Any]
    ) -> None:
        trace = _Rehearsal(evaluate, Reach(writes=False, arrays=[]), Lazy)
        try:
            result = call_wrapped(trace.wrap_argument, function, args, kwargs)
        finally:
            trace.is_open = False
        if trace.large_operands and full_survey(function, args, kwargs).writes:
            raise InvalidArgumentsError(
                "freeze: the body might change a large array that it uses. Pack that array, pass "
                "it as an argument, or use dn.fuse"
            )
        self._is_tuple = type(result) is tuple
        values = result if self._is_tuple else (result,)
        if not all(type(v) is Lazy and type(v.state) is Layout and v.root >= 0 for v in values):
            raise InvalidArgumentsError(
                "freeze: the body must return an array, or a tuple of them, that it computes from "
                "its array arguments. For other results, use dn.fuse"
            )
        roots = tuple(sorted({value.root for value in values}))
        super().__init__(Graph(tuple(trace.nodes), roots))
        self._results = [(roots.index(value.root), value.state) for value in values]
        count = sum(type(value) in (*ARRAY_TYPES, Lazy) for value in (*args, *kwargs.values()))
        self._constants = held = [trace.inputs[count:]]
        self.nbytes += sum(array.nbytes for array in held[0] if array.nbytes <= COPY_UP_TO)
        # Once an object is dead, another can have its id.
        self._objects = [
            weakref.ref(x, lambda _: held.clear()) if type(x).__weakrefoffset__ else x
            for x in objects
        ]

    @property
    def is_stale(self) -> bool:
        return not self._constants

    def replay(self, arrays: list[Array]) -> Any:
        outputs = self.evaluate(arrays + self._constants[0])
        results = [place.within(outputs[index]) for index, place in self._results]
        return tuple(results) if self._is_tuple else results[0]
