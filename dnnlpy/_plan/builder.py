"""Collects the steps of a plan, and cuts work into tiles."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.algorithms import Link
from .._core.arrays import Array, Shape, ceil_div
from .._core.dtypes import F32, U8, DType
from .._ffi.kernels import Kernel, Spec, fast_kernel
from .._ffi.programs import Address, address_of
from .buffers import round_up
from .steps import KernelStep, LoopStep, Note, NumpyStep, Plan, PlanStep, Step
from .views import ABSOLUTE, ARENA, View, dense_strides

# A thread must get about this many nanoseconds of work to repay waking it.
_NANOSECONDS_A_THREAD = 3000

Body = Callable[..., None]  # takes a Builder and one view for each operand of the loop
Axes = Sequence[int | None]  # the grid axis that each axis of a view follows


class Builder:
    """A plan in the making.

    A fast plan watches the CPU's floating-point flags around each kernel that mishandles special
    values, and stops if one is raised. The careful plan for the same call then repairs them.
    """

    def __init__(self, threads: int, careful: bool) -> None:
        self.threads = threads
        self.careful = careful
        self._steps: list[Step] = []
        self._constants: list[Array] = []
        self._top = self._peak = 0
        self._scales = False

    def finish(self) -> Plan:
        return Plan(self._steps, self._peak, self._constants, self._scales)

    def threads_for(self, nanoseconds: float) -> int:
        """The threads for work that takes about this long on one."""
        wanted = int(nanoseconds // _NANOSECONDS_A_THREAD)
        self._scales |= wanted > 1
        return max(1, min(wanted, self.threads))

    def _borrow(self, nbytes: int) -> View:
        """Arena memory for one step only."""
        self._peak = max(self._peak, self._top + round_up(nbytes))
        return View(ARENA, self._top, (nbytes,), (1,), U8)

    def temp(self, shape: Shape, dtype: DType = F32, order: Shape | None = None) -> View:
        nbytes = round_up(math.prod(shape) * dtype.itemsize)
        offset = self._borrow(nbytes).offset
        self._top += nbytes
        return View(ARENA, offset, shape, dense_strides(shape, dtype.itemsize, order), dtype)

    def constant(self, value: Array | float) -> View:
        array = value if isinstance(value, np.ndarray) else np.array(value, F32)
        self._constants.append(array)
        return View.of(array, ABSOLUTE)._replace(offset=address_of(array))

    def try_kernel(
        self,
        kind: str,
        views: dict[str, View],
        *settings: Any,
        post_ops: Sequence[Link] = (),
        watch: int = 0,
        **options: Any,
    ) -> bool:
        """Add a step if oneDNN has a fast kernel for exactly these views."""
        descs = tuple((name, view.desc) for name, view in views.items())
        kernel = fast_kernel(Spec(kind, descs, settings, tuple(post_ops), **options))
        if kernel:
            self.kernel(kernel, list(views.values()), watch)
        return kernel is not None

    def sure_kernel(
        self, kind: str, views: dict[str, View], *settings: Any, **options: Any
    ) -> None:
        """As `try_kernel`, for a form that oneDNN always has a fast kernel for."""
        found = self.try_kernel(kind, views, *settings, **options)
        assert found, f"oneDNN has no fast {kind} kernel for these operands"

    def kernel(self, kernel: Kernel, views: Sequence[View], watch: int = 0) -> None:
        scratchpad = [self._borrow(kernel.scratchpad.size)] if kernel.scratchpad.size else []
        watch = 0 if self.careful else watch
        self._steps.append(KernelStep(kernel, (*views, *scratchpad), watch))

    def numpy(
        self, function: Callable[..., Any], views: Sequence[View], what: str, why: str
    ) -> None:
        """Add a step that calls `function` on ndarrays of the views, the destination first."""
        self._steps.append(NumpyStep(function, tuple(views), what, why))

    def note(self, text: str) -> None:
        self._steps.append(Note(text))

    def include(self, plan: Plan, operands: Sequence[Address], title: str) -> None:
        """Add a finished plan."""
        self._scales |= plan.scales
        arena = self._borrow(plan.arena_bytes)
        self._steps.append(PlanStep(plan, ((ARENA, arena.offset), *operands), title))

    def tiled(
        self,
        grid: Shape,
        chunk: Shape,
        views: Sequence[View],
        body: Body,
        lanes: int = 1,
        axes: Sequence[Axes] | None = None,
    ) -> None:
        """Run `body` on each `chunk` of `grid`: on one thread each if there are several lanes."""
        counts = [ceil_div(size, part) for size, part in zip(grid, chunk)]
        tiles = math.prod(counts)
        if tiles == 1:
            body(self, *views)
            return
        follows = axes or [range(len(grid))] * len(views)
        operands = [(view, tuple(followed)) for view, followed in zip(views, follows)]
        lanes = min(lanes, tiles)
        # Each axis has tiles of full size, then perhaps a smaller one.
        sizes = [[min(p, n)] + [n % p] * (n > p and n % p > 0) for n, p in zip(grid, chunk)]

        def lower(tile: Shape) -> Plan:
            inner = Builder(self.threads if lanes == 1 else 1, self.careful)
            parts = []
            slots: dict[tuple[View, Axes], int] = {}  # so that aliases stay aliases
            for index, (view, followed) in enumerate(operands, 1):
                slot = slots.setdefault((view, followed), index)
                shape = tuple([n if g is None else tile[g] for n, g in zip(view.shape, followed)])
                parts.append(view._replace(slot=slot, offset=0, shape=shape))
            body(inner, *parts)
            self._scales |= inner._scales
            return inner.finish()

        bodies = [lower(tile) for tile in itertools.product(*sizes)]
        if lanes > 1 and not all(plan.is_native for plan in bodies):
            lanes = 1  # Python runs the loop, so the kernels get the threads
            bodies = [lower(tile) for tile in itertools.product(*sizes)]

        which = np.zeros(tiles, np.intp)
        shifts = np.zeros((tiles, len(views) + 1), np.int64)
        inner_tiles = tiles
        for axis, count in enumerate(counts):
            if count > 1:
                inner_tiles //= count
                index = np.arange(tiles) // inner_tiles % count
                advance = [
                    sum(stride for stride, g in zip(view.strides, followed) if g == axis)
                    for view, followed in zip(views, follows)
                ]
                shifts[:, 1:] += np.outer(index * chunk[axis], advance)
                if len(sizes[axis]) == 2:
                    which = 2 * which + (index == count - 1)
        arenas = self._borrow(lanes * max(plan.arena_bytes for plan in bodies))
        self._steps.append(LoopStep(bodies, which, shifts, (arenas, *views), lanes))


def chunk_for(shape: Shape, elements: int, lanes: int = 1) -> Shape:
    """A tile of whole inner axes and about `elements` at most, in a number that suits the lanes."""
    total = math.prod(shape)
    tiles = round_up(ceil_div(total, max(elements, 1)), lanes)
    room, tried = ceil_div(total, tiles), []
    has_rows = len(shape) > 1 and shape[-1] <= min(elements, total // (2 * lanes))
    row = shape[-1] if has_rows else 1  # which stay whole
    for count in (1, 2, 3, 4):
        chunk = _chunk(shape, max(ceil_div(room, count), row))
        busiest = ceil_div(math.prod(map(ceil_div, shape, chunk)), lanes) * math.prod(chunk)
        if lanes == 1 or len(shape) == 1 or busiest * lanes <= 1.2 * total:
            return chunk
        tried.append((busiest, count, chunk))
    return min(tried)[2]


def _chunk(shape: Shape, room: int) -> Shape:
    chunk: list[int] = []
    for size in reversed(shape):
        part = ceil_div(size, ceil_div(size, max(room, 1)))
        if not chunk and 64 < part < size:
            part = min(round_up(part, 256 if part > 4096 else 16), size)  # whole cache lines
        chunk.append(part)
        room = ceil_div(room, size) if part == size else 1
    return tuple(reversed(chunk))
