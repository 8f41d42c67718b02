"""The trace of one call of a fused function, and the values that record into it."""

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

import numpy as np
from numpy import ndarray

from .._core.arrays import Array, as_array
from .._core.dtypes import FLOATS
from .._core.errors import InvalidArgumentsError
from .._ops.dispatch import Deferred, apply, users_line
from .._ops.operation import Operation
from .._plan.buffers import can_change
from .._plan.machine import SNAPSHOT_BYTES, snapshot_pays
from .._plan.reports import LISTENERS, Break, report
from .containers import mapped, replaced
from .graph import Graph, Layout, Node, Root, Signature, signature

Evaluate = Callable[[Graph, Sequence[Array]], Sequence[Array]]
Function = Callable[..., Any]
Options = dict[str, Any]
_new = object.__new__
ARRAY_TYPES = (ndarray, np.memmap)


class Recorded(Deferred):
    """A value in a trace: an ndarray once it is computed, and until then a layout within a root."""

    __slots__ = (
        "__weakref__",
        "has_views",
        "is_private",
        "is_scalar",
        "owner",
        "root",
        "state",
        "trace",
    )
    trace: "Trace"
    state: Any  # an ndarray or a Layout; both have a shape and a dtype
    root: Root
    owner: "Recorded | None"  # if this is a view, the value whose memory it shares
    is_scalar: bool  # whether it stands for a NumPy scalar, and not a 0-d array
    # These two are kept by the owner.
    has_views: bool
    is_private: bool  # whether the body holds the memory through lazy values alone

    def record(self, op: Operation, operands: Sequence[Any], out: Any) -> Any:
        trace = self.trace
        if out is not None:
            return trace.write(
                op.name, lambda out, *xs: apply(op, xs, out), (out, *operands), {}, [out]
            )
        if not trace.is_open:
            return apply(op, unwrap(tuple(operands)))
        with trace.lock:
            roots: list[Root] = []
            places = []
            for x in operands:
                if type(x) is type(self) and type(x.state) is Layout and x.trace is trace:
                    root, place = x.root, x.state
                else:
                    root, place = trace.known.get(id(x)) or trace.add_input(x, op.name)
                roots.append(root)
                places.append(place)
            if (call := signature(op, *places)) is not None:
                return trace.add_node(call, roots)
        return trace.compute(op.name, lambda *xs: apply(op, xs), operands, {})

    def viewed_as(self, state: Any) -> Any:
        """A value that shares this one's memory."""
        if not self.trace.is_open and type(state) is not Layout:
            return state
        owner = self if self.owner is None else self.owner
        owner.has_views = True
        view = self.trace.new_value(state, self.root)
        view.owner = owner
        return view

    def become(self, other: "Recorded") -> None:
        """Stand for another value from now on. Nothing else may share this one's memory."""
        if type(other.state) is Layout and type(self.state) is not Layout:
            self.trace.pending.append(ref(self))
        self.state, self.root = other.state, other.root

    def compute(self) -> Array:
        if type(self.state) is Layout:
            self.trace.flush()
        if type(self.state) is Layout:
            raise InvalidArgumentsError("the fused call that made this value failed")
        return self.state

    def release(self) -> Array:
        """The array, for code that may keep it and write to it."""
        with self.trace.lock:
            if self.trace.is_open:
                self.trace.flush()
            (self if self.owner is None else self.owner).is_private = False
        return self.compute()


class Trace:
    """The operations that have been recorded and not yet run.

    The body may change an array between its use and the run. So the step reads a copy where that is
    cheap, and else runs at once.
    """

    def __init__(self, evaluate: Evaluate, value_type: type[Recorded]) -> None:
        self.evaluate = evaluate
        self.value_type = value_type
        self.lock = threading.RLock()  # the body may hand its values to other threads
        self.is_open = True
        self.last_row: tuple[int, int, Any] = 0, 0, None  # the last x[i]: id(x), i and the view
        self._start()

    def _start(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[Array] = []
        self.pending: list[ref[Recorded]] = []
        self.known: dict[int, tuple[Root, Layout]] = {}  # by id, the inputs that cannot change
        self.exposed: list[Root] = []  # the next node's large inputs that the body could change

    def new_value(self, state: Any, root: Root = -1, is_private: bool = True) -> Any:
        value = _new(self.value_type)
        value.trace, value.state, value.root = self, state, root
        value.owner, value.is_private = None, is_private
        value.has_views = value.is_scalar = False
        if type(state) is Layout:
            self.pending.append(ref(value))
        return value

    def wrap(self, array: Any) -> Any:
        """A lazy value for an array that the body may hold, so that its uses are recorded."""
        if type(array) not in ARRAY_TYPES or not self.is_open:
            return array
        return self.new_value(np.asarray(array), is_private=False)

    def add_input(self, x: Any, name: str) -> tuple[Root, Layout]:
        """Make an input of the graph from an operand that is not waiting in it."""
        if isinstance(x, Recorded):
            array = x.compute()
            is_safe = x.trace is self and (x if x.owner is None else x.owner).is_private
        else:
            array = x if type(x) is ndarray else as_array(x, f"{name}: an operand")
            is_safe = False
        root = ~len(self.inputs)
        if is_safe or not can_change(array):
            known = self.known.setdefault(id(array), (root, Layout.of(array)))
            self.inputs += [array] * (known[0] == root)
            return known
        self.inputs.append(self.guarded(array, root))
        return root, Layout.of(self.inputs[-1])

    def guarded(self, array: Array, root: Root) -> Array:
        """What a step should read in place of an array that the body could change."""
        if array.nbytes <= SNAPSHOT_BYTES:
            return array.copy("K")
        self.exposed.append(root)
        return array

    def add_node(self, call: Signature, roots: Sequence[Root]) -> Any:
        result = self.new_value(call.output, len(self.nodes))
        self.nodes.append((call, *roots))
        if self.exposed:
            self._settle(call)
        return result

    def _settle(self, call: Signature) -> None:
        """Copy the large inputs of the last node if they are small beside its result, or run it."""
        views = [Layout.of(self.inputs[~root]).view for root in self.exposed]
        result = call.output.view
        if snapshot_pays(sum(view.span for view in views), result.size * result.dtype.itemsize):
            for root, view in zip(self.exposed, views):
                self.inputs[~root] = view.in_new_memory(self.inputs[~root])
            self.exposed.clear()
            return
        self.flush()
        if LISTENERS:
            cause = f"{call.op.name} ran at once, as the body could change its large operand"
            report(Break(users_line(), cause, "use dn.freeze, or dn.pack for weights"))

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
            except BaseException:
                self.is_open = False  # its pending values are lost, and say so when they are used
                raise
            finally:
                self._start()

    def as_scalar(self, value: Recorded) -> Any:
        """What stands for a 0-d result, of which NumPy would make a scalar."""
        return value.compute()[()]

    def compute(self, name: str, function: Function, args: Sequence[Any], options: Options) -> Any:
        """Call a NumPy function that changes nothing, and whose result has a fixed shape."""
        self._break(name, args)
        given: list[Recorded] = []
        args, options = mapped((args, options), Recorded, lambda x: given.append(x) or x.compute())  # type: ignore[func-returns-value]
        result = function(*args, **options)
        if type(result) is ndarray and result.base is None and self.is_open:
            for value in given:
                if value.state is result:
                    return value
            alone = object()  # an operand, or its owner, may still refer to the result
            is_private = sys.getrefcount(result) <= sys.getrefcount(alone)
            return self.new_value(result, is_private=is_private)
        if not isinstance(result, np.generic):  # it may be a view of an operand
            unwrap(given)
        return mapped(result, ndarray, self.wrap)

    def write(
        self,
        name: str,
        function: Function,
        args: Sequence[Any],
        options: Options,
        targets: Sequence[Any],
    ) -> Any:
        """Call a function that writes to its `targets`, and returns them or nothing."""
        return self.by_numpy(name, function, *args, **options)

    def by_numpy(self, name: str, function: Function, /, *args: Any, **options: Any) -> Any:
        """Call anything on real arrays. It may write to them, so pending steps run first."""
        self._break(name, args)
        outs = options.get("out")
        given = [*args, *(outs if type(outs) is tuple else [outs])]
        result = function(*unwrap(args), **unwrap(options))

        def wrap(array: Any) -> Any:  # an output comes back as the object that went in
            for x in given:
                if (x.state if isinstance(x, Recorded) else x) is array:
                    return x
            return self.wrap(array)

        return tuple(map(wrap, result)) if type(result) is tuple else wrap(result)

    def _break(self, name: str, args: Sequence[Any]) -> None:
        if self.nodes:
            self.flush()
        if LISTENERS and self.is_open:
            dtypes = of_dtypes(args)
            advice = (
                "use float32 for floats"
                if "float64" in dtypes
                else "use dn.freeze, which records most such steps"
            )
            report(Break(users_line(), f"NumPy {name}{dtypes} is not recorded", advice))


def of_dtypes(args: Sequence[Any]) -> str:
    """The dtypes of a step's operands, in words, if oneDNN does not compute in one of them."""
    dtypes = dict.fromkeys(x.dtype for x in args if isinstance(x, Recorded | ndarray | np.generic))
    return "" if all(d in FLOATS for d in dtypes) else f" of {' and '.join(map(str, dtypes))}"


def unwrap(value: Any) -> Any:
    """The value with arrays for the lazy values in it."""
    return replaced(value, Recorded, Recorded.release)
