"""The trace of a frozen function, which sees layouts and computes nothing."""

import gc
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn
from weakref import ref

import numpy as np

from .._core.arrays import Array, broadcasts_to
from .._core.dtypes import FLOATS, U8
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._lowering.aliasing import check_writable
from .._ops.dispatch import users_line
from .._ops.lookup import store_along
from .._plan.buffers import can_change
from .._plan.views import View
from .containers import mapped
from .fuse import call_wrapped
from .graph import Layout, Node, Root, Signature, layout_of
from .lazy import Lazy
from .mirrors import Applied, Mirror, first_fill, from_view, layouts_for, to_view
from .numpy_steps import WRITERS, Hole, NumpyCall, filled_in, try_out
from .ownership import held_only_by
from .recorded import Recorded
from .running import evaluate
from .snapshots import Snapshot
from .trace import ARRAY_TYPES, Function, Options, Trace, of_dtypes

_NEEDS_VALUES = "this needs an array's values, and later calls do not run the body to get them"
_CAUSES = {
    **dict.fromkeys(
        ("bool", "float", "int", "item", "tolist", "round", "repr", "str"), _NEEDS_VALUES
    ),
    "index": f"{_NEEDS_VALUES}. For table[x], write dn.take(table, x)",
    "slicing": f"a slice with array bounds: {_NEEDS_VALUES}",
    "asarray": (
        "this turns a recorded value into a plain array, as np.asarray(x) does. np.stack, "
        "np.zeros_like(x) and dn.take give recorded ones"
    ),
}


class Rehearsal(Trace):
    """Its inputs are the array arguments, and then what the body captures or makes.

    Each call reads them in place. That is right only if the body leaves them as they were when a
    step used them, so it keeps a copy of each to compare.
    """

    largest_copy = -1

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        super().__init__(evaluate, Lazy)
        self._refusal: InvalidArgumentsError | None = None
        self._snapshots: dict[int, Snapshot] = {}
        self._mirrors: list[Mirror] = []
        self.arguments = 0
        self.written: set[int] = set()  # the arguments that a step writes to
        try:
            self.result = call_wrapped(self._wrap_argument, function, args, kwargs)
        except Exception:
            if self._refusal is None:
                raise
        finally:
            self.is_open = False
        if self._refusal:  # even if the body has caught it
            raise self._refusal
        self._mirrors.clear()
        owners = held_only_by(self.inputs)
        for index, snapshot in self._snapshots.items():
            self.inputs[index] = snapshot.as_it_was(self.inputs[index], index in owners)
        # What the body has made, only the recording will keep alive.
        self.own_bytes = sum({id(x): x.nbytes for x in owners.values()}.values())

    def _wrap_argument(self, value: Any) -> Any:
        array = value.compute() if type(value) is Lazy else value
        if type(array) not in ARRAY_TYPES:
            return value
        root, self.arguments = ~self.arguments, self.arguments + 1
        self.inputs.append(array)
        if can_change(array):
            self.guard(array, root)
        return self.new_value(Layout.of(array), root, is_private=False)

    def guard(self, array: Array, root: Root) -> None:
        self._snapshots[~root] = Snapshot(array)

    def take_back(self, count: int) -> None:
        for index in range(count, len(self.inputs)):
            self._snapshots.pop(index, None)
        super().take_back(count)

    def add_node(self, node: Node) -> Any:
        self.nodes.append(node)
        return self.new_value(node[0].output, len(self.nodes) - 1)

    def close(self) -> None:
        """Let go of all arrays, and raise if the body has stored a value that it computed."""
        values, self.result = self.pending, None
        self._start()  # the trace's values refer to it, so it would not die at once
        self._snapshots.clear()
        if any(value() is not None for value in values):
            gc.collect()
        if any(value() is not None for value in values):
            raise InvalidArgumentsError(
                "freeze: the body stores an array, as in `self.h = h`, which later calls would not "
                "do. Return it, write to an argument as in `state[...] = h`, or use dn.fuse"
            )

    def refuse(self, what: str) -> NoReturn:
        message = f"freeze: {users_line()}: {what}. dn.fuse takes any body"
        self._refusal = self._refusal or InvalidArgumentsError(message)
        raise self._refusal

    def as_scalar(self, value: Recorded) -> Any:
        value.is_scalar = True
        return value

    def compute(self, name: str, function: Function, args: Sequence[Any], options: Options) -> Any:
        with self.lock:
            return self._add_steps(name, function, args, options)

    def _add_steps(
        self, name: str, function: Function, args: Sequence[Any], options: Options
    ) -> Any:
        whole = self._taken_apart(name, function, args, options)
        operands = [p.view if type(x) is Lazy else x for x, p in zip(whole.given, whole.places)]
        if (tried := try_out(whole.call, operands)) is None:
            self.refuse(f"{name} writes to an operand here. Name an output as `out=`")
        found, samples = tried

        def step(sample: Any, part: Applied) -> Any:
            is_array = type(sample) is np.ndarray or isinstance(sample, np.generic)
            if not is_array or sample.dtype.hasobject:
                self.refuse(f"{name} does not give an array of numbers here")
            title = name + of_dtypes(args)
            if sources := [
                x for x, s in zip(part.given, samples) if np.may_share_memory(sample, s)
            ]:
                return self._add_mirror(title, sample, part, sources)
            made = View.dense(0, sample.shape, sample.dtype, order=View.of(sample, 0).order)
            takes_out = isinstance(function, np.ufunc) and function.nout == 1
            op = NumpyCall(title, (), part.call, users_line(), takes_out)
            value = self.add_node((Signature(op, part.places, layout_of(made)), *part.roots))
            return self.as_scalar(value) if isinstance(sample, np.generic) else value

        if not isinstance(found, tuple | list):
            return step(found, whole)
        call = whole.call
        parts = (whole._replace(call=lambda *xs, i=i: call(*xs)[i]) for i in range(len(found)))
        return getattr(found, "_make", type(found))([*map(step, found, parts)])

    def _add_mirror(self, name: str, sample: Array, view: Applied, sources: list[Any]) -> Any:
        whole, place = layouts_for(np.asarray(sample))  # a record is a scalar, and a view too
        op = NumpyCall(name, (), partial(first_fill, place, view.call), users_line(), True)
        memory = self.add_node((Signature(op, view.places, whole), *view.roots))
        self._mirrors.append(Mirror(ref(memory), place, view, sources))
        for source in sources:
            if type(source) is Lazy:
                source.has_views = True  # so that `source += 1` is a write
        return memory.viewed_as(place)

    def write(
        self,
        name: str,
        function: Function,
        args: Sequence[Any],
        options: Options,
        targets: Sequence[Any],
    ) -> Any:
        with self.lock:
            written = {self._root_to_write(name, target) for target in targets}
            if function is not operator.setitem or not _stored_by_kernels(*args):
                call, _, roots, places = self._taken_apart(name, function, args, options)
                self._add_write(name, call, roots, places)
            self._update_mirrors(name, written)
        gives_nothing = function in (*WRITERS, operator.setitem) or function.__name__ == "at"
        return None if gives_nothing else targets[0] if len(targets) == 1 else tuple(targets)

    def _root_to_write(self, name: str, target: Any) -> Root:
        if type(target) is not Lazy or type(target.state) is not Layout or target.trace is not self:
            self.refuse(
                f"{name} writes to an array that is neither an argument nor computed from one. "
                "Pass that array as an argument, or write `a = a + b` for `a += b`"
            )
        if target.is_scalar:
            raise InvalidTypeError(f"{name}: a NumPy scalar cannot be written to")
        check_writable(target.state.view, f"{name}: the array")
        if target.root < 0:
            self.written.add(~target.root)
        return target.root

    def _add_write(
        self, name: str, call: Function, roots: Sequence[Root], places: Sequence[Layout]
    ) -> None:
        op = NumpyCall(name, (), call, users_line(), writes=True)
        self.add_node((Signature(op, places, layout_of(View.dense(0, (0,), U8))), *roots))

    def _update_mirrors(self, name: str, written: set[Root]) -> None:
        """Pass a write to a mirror on to its source. Then fill again each one that is in use."""
        live = [(memory.root, m) for m in self._mirrors if (memory := m.memory()) is not None]
        self._mirrors = [mirror for _, mirror in live]

        def copy(direction: Function, root: Root, mirror: Mirror) -> None:
            call, _, roots, places = mirror.view
            self._add_write(name, partial(direction, call), (root, *roots), (mirror.place, *places))

        for root, mirror in reversed(live):
            if root in written:
                written |= {self._root_to_write(name, source) for source in mirror.sources}
                copy(to_view, root, mirror)
        for root, mirror in live:
            copy(from_view, root, mirror)

    def _taken_apart(
        self, name: str, function: Function, args: Sequence[Any], options: Options
    ) -> Applied:
        given: list[Any] = []
        roots: list[Root] = []
        places = []

        def hole(x: Any) -> Hole:
            is_pending = isinstance(x, Recorded) and type(x.state) is Layout and x.trace is self
            if x.dtype.hasobject or not (is_pending or type(x) in (*ARRAY_TYPES, Lazy)):
                self.refuse(f"{name} gets a {type(x).__name__} of {x.dtype}")
            root, place = self.operand(x if type(x) is Lazy else np.asarray(x))
            given.append(x)
            roots.append(root)
            places.append(place)
            return Hole(len(roots) - 1, is_pending and x.is_scalar)

        template = mapped((tuple(args), options), Recorded | np.ndarray, hole)
        return Applied(partial(filled_in, function, template), given, roots, places)

    def by_numpy(self, name: str, function: Function, /, *args: Any, **options: Any) -> Any:
        self.refuse(
            _CAUSES.get(name) or f"{name} cannot be recorded, as its effect may depend on the data"
        )

    def flush(self) -> None:
        self.refuse(_NEEDS_VALUES)


def _stored_by_kernels(target: Lazy, index: Any, values: Any) -> bool:
    """Record `target[:, indices] = values` as a Store, if it has that form and cannot overlap."""
    *slices, indices = index if type(index) is tuple and index else (index,)
    if not all(type(x) is Lazy and type(x.state) is Layout for x in (indices, values)):
        return False
    is_plain = (
        all(type(s) is slice and s == slice(None) for s in slices) and len(slices) < target.ndim
    )
    shape = (*target.shape[: len(slices)], *indices.shape, *target.shape[len(slices) + 1 :])
    fits = (
        indices.dtype == np.int64 and target.dtype in FLOATS and broadcasts_to(values.shape, shape)
    )
    if stored := is_plain and fits and 0 <= values.root != target.root:
        target.record(store_along(len(slices)), (target, indices, values), None)
    return stored
