"""The trace of one call of a fused function, and the values that record into it."""

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

import numpy as np
from numpy import ndarray

from .._plan.routines import LISTENERS, report
from ..arrays import Array, as_array
from ..functions.dispatch import Deferred, apply
from ..functions.operations import Operation
from .graph import Graph, Layout, Node, layout, signature
from .guard import COPY_UP_TO, Guard, can_change

Evaluate = Callable[[Graph, Sequence[Array]], Sequence[Array]]
_new = object.__new__


class Recorded(Deferred):
    """A value in a trace: `array` once it is computed, and until then a layout within a root."""

    __slots__ = ("__weakref__", "array", "dtype", "is_shared", "layout", "root", "shape", "trace")
    trace: "Trace"
    array: Any
    root: int
    layout: Layout
    is_shared: bool  # whether another value is a view of the same memory

    def _pending(self, root: int, place: Layout, is_shared: bool) -> Any:
        value = _new(type(self))
        value.trace = trace = self.trace
        value.array = None
        value.root = root
        value.layout = place
        value.shape = place.shape
        value.dtype = place.dtype
        value.is_shared = is_shared
        trace.pending.append(ref(value))
        return value

    def record(self, op: Operation, operands: Sequence[Any], out: Any) -> Any:
        trace = self.trace
        if out is None and trace.is_open:
            node: list[Any] = [None]
            key: list[Any] = [op]
            for x in operands:
                if type(x) is not ndarray:
                    if not isinstance(x, Recorded):
                        x = as_array(x, f"{op.name}: {op.operands[len(key) - 1]}")
                    elif x.array is None and x.trace is trace:
                        node.append(x.root)
                        key.append(x.layout)
                        continue
                    else:
                        x = x.compute()
                root, place = trace.known.get(id(x)) or trace.add_input(x)
                node.append(root)
                key.append(place)
            node[0] = call = signature(*key)
            if call is not None:
                trace.nodes.append(tuple(node))
                return self._pending(len(trace.nodes) - 1, call.output, False)
        trace.flush()
        return trace.wrap(apply(op, unwrap(list(operands)), unwrap(out)))

    def compute(self) -> Array:
        if self.array is None:
            self.trace.flush()
        return self.array


class Trace:
    """The operations that have been recorded and not yet run."""

    def __init__(self, evaluate: Evaluate, guard: Guard, value_type: type[Recorded]) -> None:
        self.evaluate = evaluate
        self.guard = guard
        self.value_type = value_type
        self.is_open = True
        self.nodes: list[Node] = []
        self.inputs: list[Array] = []
        self.pending: list[ref[Recorded]] = []
        self.known: dict[int, tuple[int, Layout]] = {}  # by id, the inputs that were not copied

    def add_input(self, array: Array) -> tuple[int, Layout]:
        mutable = array.flags.writeable or can_change(array.base)
        copied = mutable and array.nbytes <= COPY_UP_TO
        if copied:
            array = array.copy("K")
        elif mutable:
            self.guard.watch(array)
        found = ~len(self.inputs), layout(array.shape, array.strides, array.dtype)
        self.inputs.append(array)
        if not copied:
            self.known[id(array)] = found
        return found

    def flush(self) -> None:
        """Compute every value that something still refers to, and start a new graph."""
        self.guard.verify()
        live = [value for pending in self.pending if (value := pending()) is not None]
        if live:
            roots = tuple(sorted({value.root for value in live}))
            arrays = dict(zip(roots, self.evaluate(Graph(tuple(self.nodes), roots), self.inputs)))
            for value in live:
                value.array = value.layout.within(arrays[value.root])
        self.nodes, self.inputs, self.pending, self.known = [], [], [], {}

    def wrap(self, array: Any) -> Any:
        """A lazy value for an array, so that what is done to it is recorded."""
        if type(array) not in (ndarray, np.memmap) or not self.is_open:
            return array
        value = _new(self.value_type)
        value.trace, value.array = self, np.asarray(array)
        value.shape, value.dtype = array.shape, array.dtype
        return value

    def by_numpy(self, name: str, function: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
        """Run anything on real arrays. It may write to them, so all that is pending runs first."""
        self.flush()
        if LISTENERS and self.is_open:
            report(f"NumPy {name}: not recorded, so the steps before it run first")
        result = function(*unwrap(args), **unwrap(kw))
        return tuple(map(self.wrap, result)) if type(result) is tuple else self.wrap(result)


def unwrap(value: Any) -> Any:
    """The value with arrays for lazy values, in any nest of tuples, lists and dicts."""
    kind = type(value)
    if isinstance(value, Recorded):
        return value.compute()
    if isinstance(value, tuple | list):
        items = [unwrap(item) for item in value]
        if all(map(operator.is_, items, value)):
            return value
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    if isinstance(value, dict):
        changed = {key: new for key, item in value.items() if (new := unwrap(item)) is not item}
        if changed:
            value = copy.copy(value)
            value.update(changed)
    return value
