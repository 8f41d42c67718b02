"""The `freeze` decorator: `fuse` that records its body once for each kind of call."""

import functools
import types
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from .._core.arrays import Array
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._ops.filters import PackedFilters
from .._ops.matmul import Packed
from .._plan.cache import ENTRIES, remember
from .containers import mapped
from .fuse import call_wrapped
from .graph import Graph, Layout, Root
from .lazy import Lazy
from .rehearsal import Rehearsal
from .running import GraphRoutine
from .trace import ARRAY_TYPES

P = ParamSpec("P")
R = TypeVar("R")
_BAD_RESULT = (
    "freeze: the body must return arrays that it computes from its array arguments, alone or in "
    "tuples, lists and dicts. For other results, such as a view of an argument, use dn.fuse"
)


def freeze(function: Callable[P, R]) -> Callable[P, R]:
    """As `fuse`, but the body runs only for new array layouts or new other arguments.

    Each call reads the arrays that the body's steps use, so an update in place is seen. Anything
    else that the body reads must stay the same. A body that cannot be replayed is refused.
    """
    if not callable(function):
        raise InvalidTypeError(f"freeze takes a function, not {function!r}")
    this = functools.partial(function)  # so that freezing the function again starts afresh

    @functools.wraps(function)
    def frozen(*args: P.args, **kwargs: P.kwargs) -> Any:
        return _call_frozen(this, args, kwargs)

    return frozen


def _call_frozen(this: functools.partial[Any], args: Any, kwargs: Any) -> Any:
    arrays, objects = [], [this]
    parts: list[Any] = [id(this), *kwargs]
    for value in (*args, *kwargs.values()):
        if type(value) is Lazy:
            if value.trace.is_open:
                return call_wrapped(value.trace.wrap, this, args, kwargs)
            value = value.compute()
        if type(value) in ARRAY_TYPES:
            arrays.append(x := value if type(value) is np.ndarray else np.asarray(value))
            parts.append((x.shape, x.strides, x.dtype, x.flags.aligned))
        else:
            parts.append(_key_of(value, objects))
    recording = ENTRIES.get(key := tuple(parts))
    if recording is None or recording.is_stale:
        remember(key, recording := _Recording(Rehearsal(this, args, kwargs), objects))
    else:
        recording.hits += 1
    return recording.replay(arrays)


def _key_of(value: Any, objects: list[Any]) -> Any:
    """Plain values count by what they hold. Others count by identity, and join `objects`."""
    kind = type(value)
    if value is None or isinstance(value, int | str | bytes | np.dtype):
        return kind, value
    if isinstance(value, float | complex | np.generic):
        array = np.asarray(value)
        return kind, array.dtype, array.tobytes()  # which tells 0.0 from -0.0
    if kind is slice:
        value = (value.start, value.stop, value.step)
    elif kind is types.MethodType:
        value = (value.__func__, value.__self__)
    if isinstance(value, tuple):
        return kind, *(_key_of(item, objects) for item in value)
    is_pack = kind in (Packed, PackedFilters)
    is_array = not is_pack and (hasattr(kind, "__array__") or hasattr(kind, "__dlpack__"))
    if is_array or isinstance(value, list | dict | set | bytearray):
        raise InvalidTypeError(
            f"freeze: an argument is or holds a {kind.__name__}, which can change unseen. Pass "
            "each array as a plain ndarray and an argument of its own, or use dn.fuse"
        )
    objects.append(value)
    return id(value)


class _Recording(GraphRoutine):
    """A graph with the inputs that are not arguments. It lets go of them when an object dies."""

    def __init__(self, trace: Rehearsal, objects: Iterable[Any]) -> None:
        values: list[Lazy] = []
        self._result = mapped(
            trace.result, Lazy | np.ndarray, functools.partial(_as_output, values)
        )
        roots = tuple(sorted({value.root for value in values if value.root >= 0}))
        super().__init__(Graph(tuple(trace.nodes), roots), trace.inputs)
        self._places = {root: index for index, root in enumerate(roots)}
        self._written = trace.written
        self._is_one_array = (
            type(trace.result) is Lazy
            and trace.result.owner is None
            and bool(roots)
            and not trace.result.is_scalar
        )
        _check_is_plain(self._result)
        self._held = held = types.SimpleNamespace(constants=trace.inputs[trace.arguments :])
        self.grow(trace.own_bytes)
        values.clear()
        trace.close()
        # Once an object is dead, another can have its id. A Python callback could swallow Ctrl-C.
        forget = functools.partial(setattr, held, "constants")
        self._objects = [
            weakref.ref(x, forget) if type(x).__weakrefoffset__ else x for x in objects
        ]

    @property
    def is_stale(self) -> bool:
        return type(self._held.constants) is not list

    def replay(self, arrays: list[Array]) -> Any:
        for index in self._written:
            if not arrays[index].flags.writeable:
                raise InvalidArgumentsError(
                    "freeze: the body writes to an argument that is read-only"
                )
        outputs = self.evaluate(arrays + self._held.constants)
        if self._is_one_array:
            return outputs[0]

        def value(output: _Output) -> Any:
            if output.root < 0:
                return arrays[~output.root]
            array = output.place.within(outputs[self._places[output.root]])
            return array[()] if output.is_scalar else array

        return mapped(self._result, _Output, value)


@dataclass
class _Output:
    root: Root
    place: Layout
    is_scalar: bool


def _as_output(values: list[Lazy], value: Any) -> _Output:
    is_recorded = type(value) is Lazy and type(value.state) is Layout
    if not is_recorded or (value.root < 0 and value.owner is not None):
        raise InvalidArgumentsError(_BAD_RESULT)
    values.append(value)
    return _Output(value.root, value.state, value.is_scalar)


def _check_is_plain(result: Any) -> None:
    """Raise if the result holds something that each call could not be given anew."""
    if isinstance(result, tuple) or type(result) in (list, dict):
        for item in result.values() if type(result) is dict else result:
            _check_is_plain(item)
    elif not isinstance(result, _Output | int | float | str | np.generic | np.dtype | None):
        raise InvalidArgumentsError(_BAD_RESULT)
