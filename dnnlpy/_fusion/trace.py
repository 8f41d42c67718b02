"""The trace of one call of a fused function."""

import sys
from _thread import RLock
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

import numpy as np
from numpy import ndarray

from .._core.arrays import Array
from .._core.dtypes import FLOATS
from .._ops.dispatch import users_line
from .._ops.operation import Operation
from .._plan.buffers import can_change
from .._plan.cache import memoized
from .._plan.machine import SNAPSHOT_BYTES, snapshot_pays
from .._plan.reports import LISTENERS, Break, report
from .containers import mapped
from .graph import Constant, Layout, Node, Root, Signature, layout
from .recorded import Recorded, unwrap
from .sparing import spare_operands

Evaluate = Callable[[Any, Sequence[Array]], Sequence[Array]]  # takes the fields of a Graph
Function = Callable[..., Any]
Options = dict[str, Any]
ARRAY_TYPES = (ndarray, np.memmap)


class Trace:
    """The operations that have been recorded and not yet run.

    The body may change an array between its use and the run. So the step reads a copy where that is
    cheap, and else runs at once.
    """

    largest_copy = SNAPSHOT_BYTES  # of an operand, made as its step is recorded
    last_row: tuple[int, ...] = ()  # of the last x[i]: id(x), i, and where the caller stood

    def __init__(self, evaluate: Evaluate, value_type: type[Recorded]) -> None:
        self.evaluate = evaluate
        self.value_type = value_type
        self.lock = RLock()  # the body may hand its values to other threads
        self.is_open = True
        self._start()

    def _start(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[Array] = []
        self.pending: list[ref[Recorded]] = []
        self.known: dict[int, Root] = {}  # by id, the inputs that cannot change
        self.carried = 0  # how many of the first nodes have been spared from the graph before
        self.exposed: list[Root] = []  # the next node's large inputs that the body could change

    def new_value(self, state: Any, root: Root = -1, is_private: bool = True) -> Any:
        value = self.value_type()
        value.trace = self
        value.state = state
        value.root = root
        value.owner = None
        value.is_private = is_private
        value.has_views = value.is_scalar = False
        if type(state) is Layout:
            self.pending.append(ref(value))
        return value

    def wrap(self, array: Any) -> Any:
        """A lazy value for an array that the body may hold, so that its uses are recorded."""
        if type(array) not in ARRAY_TYPES or not self.is_open:
            return array
        return self.new_value(array if type(array) is ndarray else np.asarray(array), -1, False)

    def record(
        self, describe: Function, op: Operation, a: Any, b: Any = None, /, *others: Any
    ) -> Any:
        """The lazy result of an operation, or None if `describe` gives no Signature for it.

        A fused body spends most of its time here, so the first two operands need no loop.
        """
        if not self.is_open:
            return None
        kind = self.value_type
        self.lock.acquire()  # in half the time of a `with`
        count, call = len(self.inputs), None
        try:
            if type(a) is kind and type(left := a.state) is Layout and a.trace is self:
                first = a.root
            else:
                first, left = self.operand(a)
            if b is None:
                node: Node = (call := describe(op, left)), first
            else:
                if type(b) is kind and type(right := b.state) is Layout and b.trace is self:
                    second = b.root
                else:
                    second, right = self.operand(b)
                if others:
                    roots, places = zip(*map(self.operand, others))
                    node = (call := describe(op, left, right, *places)), first, second, *roots
                else:
                    node = (call := describe(op, left, right)), first, second
            if call is None:
                return None
            # A call of `new_value` here would make recording a fifth slower.
            value = kind()
            value.trace = self
            value.state = call.output
            value.root = len(self.nodes)
            value.owner = None
            value.is_private = True
            value.has_views = value.is_scalar = False
            self.pending.append(ref(value))
            self.nodes.append(node)
            if self.exposed:
                self._settle(call)
            return value
        finally:
            if call is None:
                self.take_back(count)
            self.lock.release()

    def take_back(self, count: int) -> None:
        """Keep only so many inputs, as the step that the others were for has not been recorded."""
        del self.inputs[count:]
        self.exposed.clear()
        while self.known and ~next(reversed(self.known.values())) >= count:
            self.known.popitem()

    def operand(self, x: Any) -> tuple[Root, Layout]:
        """Where an operand is in the graph. If it is not waiting there, it becomes an input."""
        inputs = self.inputs
        if type(x) is Constant:
            if (root := self.known.get(id(x.array))) is None:
                root = self.known[id(x.array)] = ~len(inputs)
                inputs.append(x.array)
            return root, x.place
        is_safe = False
        if type(x) is not ndarray:
            if x.trace is not self:
                x = x.compute()
            elif type(state := x.state) is Layout:
                return x.root, state
            else:
                is_safe, x = (x if x.owner is None else x.owner).is_private, state
        if is_safe or not (x.flags.writeable or can_change(x)):
            root = self.known.setdefault(id(x), ~len(inputs))
        elif x.nbytes <= self.largest_copy:
            inputs.append(x := x.copy("K"))
            return -len(inputs), layout(x.shape, x.strides, x.dtype, True, 0)
        else:
            self.guard(x, root := ~len(inputs))
        if root == ~len(inputs):
            inputs.append(x)
        return root, Layout.of(x)

    def guard(self, array: Array, root: Root) -> None:
        """Take note of an input that the body could change, and that has not been copied."""
        self.exposed.append(root)

    def _settle(self, call: Signature) -> None:
        """Copy the large inputs of the last node if they are small beside its result, or run it."""
        places = [Layout.of(self.inputs[~root]) for root in self.exposed]
        if _are_cheap_to_copy(call.output, *places):
            for root, place in zip(self.exposed, places):
                self.inputs[~root] = place.view.in_new_memory(self.inputs[~root])
            self.exposed.clear()
            return
        self._run_last()
        if LISTENERS:
            cause = f"{call.op.name} ran at once, as the body could change its large operand"
            report(Break(users_line(), cause, "use dn.freeze, or dn.pack for weights"))

    def _run_last(self) -> None:
        """As `flush`, but a large operand of the last node may go on into the new graph."""
        nodes, inputs = self.nodes, self.inputs
        live = [value for weak in self.pending if (value := weak()) is not None]
        stored, waiting = spare_operands(nodes, {value.root for value in live}, self.carried)
        if not waiting:
            self.flush()
            return
        held = {root: self.new_value(nodes[root][0].output, root) for root in sorted(stored)}
        self.pending = [ref(value) for value in (*held.values(), *live) if value.root in stored]
        self.flush()
        moved: dict[Root, Root] = {}
        for root in waiting:
            call, *sources = nodes[root]
            for source in sources:
                if source not in moved:
                    self.inputs.append(inputs[~source] if source < 0 else held[source].state)
                    moved[source] = -len(self.inputs)
            moved[root] = len(self.nodes)
            self.nodes.append((call, *map(moved.get, sources)))
        for value in live:
            if type(value.state) is Layout:
                value.root = moved[value.root]
                self.pending.append(ref(value))
        self.carried = len(waiting)

    def flush(self) -> None:
        """Compute every value that something still refers to, and start a new graph."""
        with self.lock:
            try:
                live = [value for weak in self.pending if (value := weak()) is not None]
                if len(live) == 1:  # as after most bodies
                    value = live[0]
                    (array,) = self.evaluate((tuple(self.nodes), (value.root,)), self.inputs)
                    value.state = value.state.within(array)
                elif live:
                    roots = tuple(sorted({value.root for value in live}))
                    arrays = self.evaluate((tuple(self.nodes), roots), self.inputs)
                    for value in live:
                        value.state = value.state.within(arrays[bisect_left(roots, value.root)])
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

        def computed(x: Recorded) -> Array:
            given.append(x)
            return x.compute()

        options = options and mapped(options, Recorded, computed)
        result = function(*mapped(args, Recorded, computed), **options)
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


@memoized
def _are_cheap_to_copy(result: Layout, *operands: Layout) -> bool:
    nbytes = result.view.size * result.dtype.itemsize
    return snapshot_pays(sum(place.view.span for place in operands), nbytes)


def of_dtypes(args: Sequence[Any]) -> str:
    """The dtypes of a step's operands, in words, if oneDNN does not compute in one of them."""
    dtypes = dict.fromkeys(x.dtype for x in args if isinstance(x, Recorded | ndarray | np.generic))
    return "" if all(d in FLOATS for d in dtypes) else f" of {' and '.join(map(str, dtypes))}"
