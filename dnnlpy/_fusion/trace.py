"""The trace of one call of a fused function, and the values that record into it."""

import dataclasses
import operator
import threading
from collections import deque
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any
from weakref import ref

import numpy as np
from numpy import ndarray

from .._core.arrays import Array, as_array
from .._core.errors import InvalidArgumentsError
from .._ops.dispatch import Deferred, apply
from .._ops.operations import Operation
from .._plan.routines import LISTENERS, report
from .graph import Graph, Layout, Node, signature
from .reach import Reach, can_change

Evaluate = Callable[[Graph, Sequence[Array]], Sequence[Array]]
_new = object.__new__
COPY_UP_TO = 128 << 10  # bytes
ARRAY_TYPES = (ndarray, np.memmap)
_SHARED = -1  # an era that never comes


class Recorded(Deferred):
    """A value in a trace: an ndarray once it is computed, and until then a layout within a root."""

    __slots__ = ("__weakref__", "era", "is_shared", "root", "state", "trace")
    trace: "Trace"
    state: Any  # an ndarray or a Layout; both have a shape and a dtype
    root: int
    is_shared: bool  # whether another value is a view of the same memory
    era: int  # while the trace is in this era, the body holds the array through lazy values alone

    def _pending(self, root: int, place: Layout, is_shared: bool) -> Any:
        value = _new(type(self))
        value.trace = trace = self.trace
        value.state = place
        value.root = root
        value.is_shared = is_shared
        trace.pending.append(ref(value))
        return value

    def record(self, op: Operation, operands: Sequence[Any], out: Any) -> Any:
        trace = self.trace
        if out is not None or not trace.is_open:
            return trace.run_now(lambda out, *xs: apply(op, xs, out), out, *operands)
        with trace.lock:
            roots: list[int] = []
            places = []
            for x in operands:
                if type(x) is ndarray:
                    root, place = trace.known.get(id(x)) or trace.add_input(x, False)
                elif type(x) is type(self) and type(x.state) is Layout and x.trace is trace:
                    root, place = x.root, x.state
                else:
                    root, place = trace.add_other(x, op, len(roots))
                roots.append(root)
                places.append(place)
            if (call := signature(op, *places)) is not None:
                result = self._pending(len(trace.nodes), call.output, False)
                trace.nodes.append((call, *roots))
                if trace.is_urgent:
                    trace.flush()
                    report("(that ran early, because the body might change a large operand)")
                return result
        return trace.run_now(lambda *xs: apply(op, xs), *operands)

    def compute(self) -> Array:
        if type(self.state) is Layout:
            self.trace.flush()
        if type(self.state) is Layout:
            raise InvalidArgumentsError("the fused call that made this value failed")
        return self.state

    def release(self) -> Array:
        """The array, for code that may keep it and write to it."""
        if self.trace.is_open:
            with self.trace.lock:
                self.trace.flush()
                self.trace.era += 1
        return self.compute()


class Trace:
    """The operations that have been recorded and not yet run.

    The body may change an array between its use and the run. So a small operand is copied, and a
    step on a large one runs at once, unless the body cannot write to it.
    """

    def __init__(self, evaluate: Evaluate, reach: Reach, value_type: type[Recorded]) -> None:
        self.evaluate = evaluate
        self.reach = reach
        self.large_operands: list[int] = []  # the bytes of each one that the body holds itself
        self.era = 0
        self.value_type = value_type
        self.lock = threading.RLock()  # the body may hand its values to other threads
        self.is_open = True
        self._start()

    def _start(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[Array] = []
        self.pending: list[ref[Recorded]] = []
        self.known: dict[int, tuple[int, Layout]] = {}  # by id, the inputs that were not copied
        self.is_urgent = False

    def add_other(self, x: Any, op: Operation, index: int) -> tuple[int, Layout]:
        """For an operand that is neither an ndarray nor waiting in this trace."""
        if isinstance(x, Recorded):
            array, is_private = x.compute(), x.trace is self and x.era == self.era
        else:
            array, is_private = as_array(x, f"{op.name}: {op.operands[index]}"), False
        return self.known.get(id(array)) or self.add_input(array, is_private)

    def add_input(self, array: Array, is_private: bool) -> tuple[int, Layout]:
        mutable = can_change(array)
        copied = mutable and array.nbytes <= COPY_UP_TO
        if copied:
            array = array.copy("K")
        elif mutable and not is_private:
            self.large_operands.append(array.nbytes)
            self.is_urgent |= self.reach.writes
        found = ~len(self.inputs), Layout.of(array)
        self.inputs.append(array)
        if not copied:
            self.known[id(array)] = found
        return found

    def flush(self) -> None:
        """Compute every value that something still refers to, and start a new graph."""
        with self.lock:
            try:
                if live := [value for weak in self.pending if (value := weak()) is not None]:
                    roots = tuple(sorted({value.root for value in live}))
                    arrays = self.evaluate(Graph(tuple(self.nodes), roots), self.inputs)
                    by_root = dict(zip(roots, arrays))
                    for value in live:
                        value.state = value.state.within(by_root[value.root])
                        value.era = self.era
            except BaseException:
                self.is_open = False  # its pending values are lost, and say so when they are used
                raise
            finally:
                self._start()

    def wrap(self, array: Any, era: int = _SHARED) -> Any:
        """A lazy value for an array, so that what is done to it is recorded."""
        if type(array) not in ARRAY_TYPES or not self.is_open:
            return array
        value = _new(self.value_type)
        value.trace, value.state, value.era = self, np.asarray(array), era
        return value

    def wrap_argument(self, value: Any) -> Any:
        if type(value) not in ARRAY_TYPES:
            return value
        return self.wrap(value, _SHARED if self.reach.includes(value) else self.era)

    def run_now(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        """Run anything on real arrays. It may write to them, so all that is pending runs first."""
        self.flush()
        outs = options.get("out")
        given = [*args, *(outs if type(outs) is tuple else [outs])]
        result = function(*unwrap(args), **unwrap(options))

        def wrap(array: Any) -> Any:  # an output comes back as the object that went in
            for x in given:
                if (x.state if isinstance(x, Recorded) else x) is array:
                    return x
            return self.wrap(array)

        return tuple(map(wrap, result)) if type(result) is tuple else wrap(result)

    def by_numpy(self, name: str, function: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
        self.flush()
        if LISTENERS and self.is_open:
            report(f"NumPy {name}: not recorded, so the steps before it run first")
        return self.run_now(function, *args, **kw)


def unwrap(value: Any, inside: tuple[int, ...] = ()) -> Any:
    """The value with arrays for lazy values, in any nest of containers. Mutable ones change."""
    if isinstance(value, Recorded):
        return value.release()
    if id(value) in inside:
        return value
    inside = (*inside, id(value))
    if isinstance(value, tuple):
        items = [unwrap(item, inside) for item in value]
        if not all(map(operator.is_, items, value)):
            return getattr(value, "_make", type(value))(items)
        return value
    store: Callable[[Any, Any, Any], None] = operator.setitem
    if isinstance(value, list | deque | dict):
        members = list(value.items() if isinstance(value, dict) else enumerate(value))
    elif isinstance(value, SimpleNamespace):
        members, store = list(vars(value).items()), setattr
    elif dataclasses.is_dataclass(type(value)):
        members = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
        store = object.__setattr__
    else:
        return value
    for key, item in members:
        if (array := unwrap(item, inside)) is not item:
            store(value, key, array)
    return value
