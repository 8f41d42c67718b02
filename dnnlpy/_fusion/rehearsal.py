"""The trace of a frozen function, which sees layouts and computes nothing."""

import operator
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from .._core.arrays import Array, broadcasts_to
from .._core.dtypes import FLOATS, U8
from .._core.errors import InvalidArgumentsError
from .._lowering.aliasing import check_writable
from .._ops.dispatch import users_line
from .._ops.lookup import store_along
from .._plan.buffers import can_change
from .._plan.machine import SNAPSHOT_BYTES
from .._plan.views import View
from .containers import mapped
from .fuse import call_wrapped
from .graph import Layout, Root, Signature, layout_of
from .lazy import Lazy
from .numpy_steps import WRITERS, NumpyCall, sample_for
from .ownership import held_only_by
from .running import evaluate
from .trace import ARRAY_TYPES, Function, Options, Recorded, Trace, of_dtypes

_NEEDS_VALUES = "this needs an array's values, and later calls do not run the body to get them"
_CAUSES = {
    **dict.fromkeys(("bool", "float", "int", "item", "tolist", "repr", "str"), _NEEDS_VALUES),
    "index": f"{_NEEDS_VALUES}. For table[x], write dn.take(table, x)",
    "asarray": "this turns a recorded value into a plain array, as np.asarray(x) does",
}


class _Hole:
    """The place of an array among a function's arguments."""

    def __init__(self, index: int) -> None:
        self.index = index


def _filled_in(function: Function, template: Any, *arrays: Array, **more: Any) -> Any:
    args, options = mapped(template, _Hole, lambda hole: arrays[hole.index])
    return function(*args, **options, **more)


class Rehearsal(Trace):
    """Its inputs are the array arguments, and then what the body captures or makes.

    Each call reads them in place. That is right only if the body leaves them as they were when a
    step used them, so it keeps a copy of each to compare.
    """

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        super().__init__(evaluate, Lazy)
        self._refusal: InvalidArgumentsError | None = None
        self._copies: dict[Root, tuple[Array | bytes, str]] = {}  # each with the place of its use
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
        owners = held_only_by(self.inputs)
        self._keep_changed_inputs(owners)
        # What the body has made, only the recording will keep alive.
        self.own_bytes = sum({id(x): x.nbytes for x in owners.values()}.values())

    def _wrap_argument(self, value: Any) -> Any:
        array = value.compute() if type(value) is Lazy else value
        if type(array) not in ARRAY_TYPES:
            return value
        root, self.arguments = ~self.arguments, self.arguments + 1
        self.inputs.append(self.guarded(array, root) if can_change(array) else array)
        return self.new_value(Layout.of(array), root, is_private=False)

    def guarded(self, array: Array, root: Root) -> Array:
        is_small = array.nbytes <= SNAPSHOT_BYTES
        self._copies[root] = array.tobytes() if is_small else np.array(array), users_line()
        return array

    def _keep_changed_inputs(self, owners: dict[int, Array]) -> None:
        """Use the copy of an input that the body has changed, if that was the body's own array."""
        for root, (copy, place) in self._copies.items():
            x = self.inputs[~root]
            if _have_equal_bits(x, copy):
                continue
            if ~root not in owners:
                raise InvalidArgumentsError(
                    f"freeze: {place}: the body goes on to change an array that it gets here. "
                    "Later calls would not repeat that change. Use dn.fuse for this function"
                )
            values = (
                np.frombuffer(copy, x.dtype).reshape(x.shape) if isinstance(copy, bytes) else copy
            )
            self.inputs[~root] = Layout.of(x).view.in_new_memory(values)

    def close(self) -> None:
        """Let go of all arrays. The trace's values refer to it, so it would not die at once."""
        self._start()
        self._copies.clear()
        self.result = None

    def refuse(self, what: str) -> NoReturn:
        message = f"freeze: {users_line()}: {what}. dn.fuse takes any body"
        self._refusal = self._refusal or InvalidArgumentsError(message)
        raise self._refusal

    def as_scalar(self, value: Recorded) -> Any:
        value.is_scalar = True
        return value

    def compute(self, name: str, function: Function, args: Sequence[Any], options: Options) -> Any:
        call, roots, places = self._taken_apart(name, function, args, options)
        samples = [sample_for(place.view) for place in places]
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = call(*samples)

        def step(sample: Any, call: Function) -> Any:
            is_array = type(sample) is np.ndarray or isinstance(sample, np.generic)
            if (
                not is_array
                or sample.dtype.hasobject
                or any(np.may_share_memory(sample, x) for x in samples)
            ):
                self.refuse(f"{name} does not give a new array of numbers here")
            made = View.dense(0, sample.shape, sample.dtype, order=View.of(sample, 0).order)
            takes_out = isinstance(function, np.ufunc) and function.nout == 1
            op = NumpyCall(name + of_dtypes(args), (), call, users_line(), takes_out)
            value = self.add_node(Signature(op, places, layout_of(made)), roots)
            return self.as_scalar(value) if isinstance(sample, np.generic) else value

        if not isinstance(found, tuple | list):
            return step(found, call)
        items = [step(x, lambda *xs, i=i: call(*xs)[i]) for i, x in enumerate(found)]
        return getattr(found, "_make", type(found))(items)

    def write(
        self,
        name: str,
        function: Function,
        args: Sequence[Any],
        options: Options,
        targets: Sequence[Any],
    ) -> Any:
        for target in targets:
            if not isinstance(target, Recorded) or type(target.state) is not Layout:
                self.refuse(
                    f"{name} writes to an array that is neither an argument nor computed from one. "
                    "Pass that array as an argument, or write `a = a + b` for `a += b`"
                )
            check_writable(target.state.view, f"{name}: the array")
            self.written |= {~target.root} if target.root < 0 else set()
        if function is operator.setitem and _stored_by_kernels(*args):
            return None
        call, roots, places = self._taken_apart(name, function, args, options)
        op = NumpyCall(name, (), call, users_line(), writes=True)
        self.add_node(Signature(op, places, layout_of(View.dense(0, (0,), U8))), roots)
        gives_nothing = function in (*WRITERS, operator.setitem) or function.__name__ == "at"
        return None if gives_nothing else targets[0] if len(targets) == 1 else tuple(targets)

    def _taken_apart(
        self, name: str, function: Function, args: Sequence[Any], options: Options
    ) -> tuple[Function, list[Root], list[Layout]]:
        """A function of just the arrays among these arguments, with their roots and layouts."""
        roots: list[Root] = []
        places = []

        def hole(x: Any) -> _Hole:
            is_pending = isinstance(x, Recorded) and type(x.state) is Layout and x.trace is self
            if x.dtype.hasobject or not (is_pending or type(x) in (*ARRAY_TYPES, Lazy)):
                self.refuse(f"{name} gets a {type(x).__name__} of {x.dtype}")
            root, place = (x.root, x.state) if is_pending else self.add_input(x, name)
            roots.append(root)
            places.append(place)
            return _Hole(len(roots) - 1)

        template = mapped((tuple(args), options), Recorded | np.ndarray, hole)
        return partial(_filled_in, function, template), roots, places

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


def _have_equal_bits(first: Array, second: Array | bytes) -> bool:
    if isinstance(second, bytes):
        return first.tobytes() == second
    bits = f"{'u' if first.itemsize in (1, 2, 4, 8) else 'V'}{first.itemsize}"
    return np.array_equal(first.view(bits), second.view(bits))
