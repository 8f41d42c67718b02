"""The values that record into a trace. `lazy.py` gives them the interface of an ndarray."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import ref

from numpy import ndarray

from .._core.arrays import Array
from .._core.errors import InvalidArgumentsError
from .._ops.dispatch import Deferred, apply, as_operand
from .._ops.operation import Operation
from .containers import replaced
from .graph import Layout, Root, signature

if TYPE_CHECKING:
    from .trace import Trace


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
        if len(operands) == 1:
            result = trace.record(signature, op, self)
        else:
            if not {*map(type, operands)} <= {ndarray, type(self)}:
                operands = [as_operand(x, f"{op.name}: an operand") for x in operands]
            result = trace.record(signature, op, *operands)
        if result is not None:
            return result
        if not trace.is_open:
            return apply(op, unwrap(tuple(operands)))
        return trace.compute(op.name, lambda *xs: apply(op, xs), operands, {})

    def viewed_as(self, state: Any) -> Any:
        """A value that shares this one's memory."""
        if not self.trace.is_open and type(state) is not Layout:
            return state
        view = self.trace.new_value(state, self.root)
        view.owner = owner = self if self.owner is None else self.owner
        owner.has_views = True
        return view

    def become(self, other: "Recorded") -> None:
        """Stand for another value from now on. Nothing else may share this one's memory."""
        if type(other.state) is Layout and type(self.state) is not Layout:
            self.trace.pending.append(ref(self))
        elif type(self.state) is Layout and type(other.state) is not Layout:
            self.trace.pending = [weak for weak in self.trace.pending if weak() is not self]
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


def unwrap(value: Any) -> Any:
    """The value with arrays for the lazy values in it."""
    return replaced(value, Recorded, Recorded.release)
