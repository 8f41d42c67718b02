"""Builds and runs the shim's programs: many primitives in one crossing into C."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array, Shape
from .._core.dtypes import DType
from .kernels import Kernel
from .library import check, ffi, lib

_STOPPED: int = lib.SHIM_STOPPED
STACK_BYTES: int = lib.SHIM_STACK_BYTES
_ALL_MEMORY = ffi.buffer(ffi.cast("char *", 1), (1 << 63) - 2)  # from address 1 on

Address = tuple[int, int]  # a slot, and a byte offset from its base

# Hot paths call these directly. They take the id() of exact ndarrays, which the caller keeps alive.
run_arrays = lib.shim_run_arrays
run_three = lib.shim_run_three
data_of = lib.shim_data


class Step(NamedTuple):
    fields: tuple[Any, ...]  # its kernel, loop, program and flags to watch
    operands: Sequence[Address]
    owners: Any  # whatever the fields point to
    lanes: int = 1  # the most that any of its loops has
    loops: int = 0  # how many loops with several it runs: 0, 1, or 2 for more
    is_alone: bool = False  # whether it has a kernel that shares itself out, or needs Python


class Axis(NamedTuple):
    """One axis of a loop's grid."""

    tiles: int
    edge: int  # what its last tile adds to the number of the body, if that tile is smaller
    advances: Sequence[int]  # the bytes by which each operand moves from tile to tile


class Pick(NamedTuple):
    """Moves the operand `table`, in each tile, to the index that the operand `indices` holds."""

    indices: int = 0
    table: int = 0
    limit: int = 0
    stride: int = 0


class Loop(NamedTuple):
    """How a loop's tiles lie, and who runs them."""

    axes: Sequence[Axis]  # innermost first
    lane_bytes: int  # of working memory
    lanes: int
    marks: bool  # whether a tile that stops leaves a mark, and lets the others run
    pick: Pick = Pick()

    @property
    def tiles(self) -> int:
        return math.prod(axis.tiles for axis in self.axes)


# It stops the program.
PYTHON_STEP = Step((ffi.NULL, ffi.NULL, ffi.NULL, 0), (), None, is_alone=True)


def kernel_step(kernel: Kernel, watch: int, operands: Sequence[Address]) -> Step:
    fields = kernel.compile(), ffi.NULL, ffi.NULL, watch
    return Step(fields, operands, kernel, is_alone=kernel.spec.threads > 1)


def loop_step(bodies: Sequence["Program"], loop: Loop, operands: Sequence[Address]) -> Step:
    """Each tile runs one of the bodies, with operand i, moved to the tile, as its base i."""
    axes = [(*axis[:2], ffi.new("int64_t[]", axis.advances)) for axis in loop.axes]
    tables = ffi.new("shim_axis[]", axes), ffi.new("shim_program *[]", [b.struct for b in bodies])
    struct = ffi.new("shim_loop *", [loop.tiles, *loop[1:], len(axes), *tables])
    fields, is_alone = (ffi.NULL, struct, ffi.NULL, 0), any(body.is_alone for body in bodies)
    lanes = max(loop.lanes, *(body.lanes for body in bodies))
    loops = 1 if loop.lanes > 1 else 2 * (lanes > 1)
    return Step(fields, operands, (axes, tables, bodies), lanes, loops, is_alone)


def program_step(program: "Program", operands: Sequence[Address]) -> Step:
    fields = ffi.NULL, ffi.NULL, program.struct, 0
    return Step(fields, operands, program, program.lanes, program.loops, program.is_alone)


class Program:
    def __init__(self, steps: Sequence[Step], team: int) -> None:
        """The threads of the `team` stay together from one loop to the next, where they can."""
        self._steps = steps
        self.lanes = max((step.lanes for step in steps), default=1)
        self.loops = min(sum(step.loops for step in steps), 2)
        self.is_alone = any(step.is_alone for step in steps)
        # In one piece, the operands come back quickly once the kernels have swept the cache.
        self._operands = ffi.new("shim_address[]", [x for step in steps for x in step.operands])
        first = self._operands + len(self._operands)
        fields, until, lanes, loops = [], 0, 1, 0
        for number, step in reversed(list(enumerate(steps))):
            if step.is_alone:
                until, lanes, loops = 0, 1, 0
            elif step.lanes > 1:
                until, lanes = until or number + 1, max(lanes, step.lanes)
                loops += step.loops
            first -= len(step.operands)
            crew = until * (step.lanes > 1), team, lanes, loops
            fields.append((*step.fields, len(step.operands), first, crew))
        self._array = ffi.new("shim_step[]", fields[::-1])
        self.struct = ffi.new("shim_program *", [len(steps), self._array])

    def run(self, bases: list[int], first_step: int = 0) -> int:
        return lib.shim_run(self.struct, first_step, bases)


def stopped_at(status: int) -> int:
    """The number of the step at which a program stopped. Raises if it failed instead."""
    if status < _STOPPED:
        check(status, "executing a primitive")
    return status - _STOPPED


def address_of(array: Array) -> int:
    return data_of(id(array))


def array_at(address: int, shape: Shape, strides: Shape, dtype: DType) -> Array:
    """An ndarray on memory that the caller keeps alive."""
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _ALL_MEMORY, address - 1, strides)


@lru_cache(1024)
def extent(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """How many bytes lie before the first element, and how many there are in all."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
    return -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + itemsize
