"""Filters on their way to a kernel. A pack's are rearranged once, and others at each call."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from ..._core.arrays import Array, Shape
from ..._core.dtypes import U8, DType
from ..._ffi.programs import address_of
from ..._plan.buffers import allocate
from ..._plan.builder import Builder
from ..._plan.routines import make_plan
from ..._plan.views import ABSOLUTE, View
from ..chains import Chain
from ..copy.copying import dense_copy
from ..elementwise.lowering import elementwise

Fill = Callable[[Builder, View, View], None]  # takes the new form, and the one that it comes from


class Store:
    """The forms of one pack that kernels have asked for.

    oneDNN's layout for filters changes with the image, the batch and the threads, so no single one
    serves. Plans and caches hold the store and only addresses of its arrays: the pack empties it as
    it dies, when no call can name the pack any more.
    """

    def __init__(self, values: Array, is_finite: bool, never_saturates: bool) -> None:
        self.view = View.of(values, ABSOLUTE)._replace(offset=address_of(values))
        self.is_finite = is_finite
        self.never_saturates = never_saturates  # in the 16-bit sums of a CPU without VNNI
        self.forms: dict[Hashable, Array] = {}

    def form(self, key: Hashable, like: View, source: View, fill: Fill) -> View:
        if (key, like, source) not in self.forms:
            raw = allocate(_nbytes(like) + 64)
            made = like.at(ABSOLUTE, address_of(raw))
            plan = make_plan(lambda b: fill(b, made, source), 1, careful=True, recovers=False)
            plan.compile(1)
            arena = allocate(plan.arena_bytes + 64)
            plan.run([address_of(arena)])
            self.forms[key, like, source] = raw
        return like.at(ABSOLUTE, address_of(self.forms[key, like, source]))


def _nbytes(view: View) -> int:
    return view.blocked.size if view.blocked else view.size * view.dtype.itemsize


class Filters(NamedTuple):
    """Filters that stand for before(view). Only a blocked view may lack the axis of groups."""

    view: View
    shape: Shape  # groups, the outputs and inputs of one, and the window
    before: Chain = ()
    store: Store | None = None

    def derived(self, b: Builder, like: View, fill: Fill, key: Hashable = None) -> View:
        """A view with the layout of `like`, filled from this one. `key` tells fills apart."""
        if self.store:
            return self.store.form(key, like, self.view, fill)
        room = b.temp((_nbytes(like),), U8)
        fill(b, made := like.at(room.slot, room.offset), self.view)
        return made

    def unblocked(self, b: Builder) -> "Filters":
        if not self.view.blocked:
            return self
        return self._replace(view=dense_copy(b, self.view, self.view.dtype).regroup(self.shape))

    def real(self, b: Builder, dtype: DType) -> "Filters":
        """The real values in this dtype, plain and without gaps."""
        plain = self.unblocked(b)
        view = plain.view
        if view.dtype != dtype or self.before or not view.transpose(view.order).is_dense:
            like = View.dense(0, self.shape, dtype)
            view = plain.derived(b, like, lambda b, to, of: elementwise(b, to, of, self.before))
        return self._replace(view=view, before=())
