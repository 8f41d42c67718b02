"""Builds and runs the shim's programs: many primitives in one crossing into C."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array, Shape
from .._core.dtypes import DType
from .kernels import Kernel
from .library import check, ffi, lib

# Sticky floating-point flags of the MXCSR register, for a step to watch.
INVALID, DENORMAL, OVERFLOW, INEXACT = 1, 2, 8, 32
FLAGGED: int = lib.SHIM_FLAGGED
STACK_BYTES: int = lib.SHIM_STACK_BYTES
_BYTES = ffi.typeof("char *")

Address = tuple[int, int]  # a slot, and a byte offset from its base

# Hot paths call these directly. They take the id() of exact ndarrays, which the caller keeps alive.
run_arrays = lib.shim_run_arrays
run_three = lib.shim_run_three
data_of = lib.shim_data


class Step(NamedTuple):
    fields: tuple[Any, ...]
    owners: Any  # whatever the fields point to


def kernel_step(kernel: Kernel, watch: int, operands: Sequence[Address]) -> Step:
    addresses = ffi.new("shim_address[]", list(operands))
    return Step((kernel.compile(), ffi.NULL, ffi.NULL, watch, len(operands), addresses), None)


def loop_step(
    bodies: Sequence["Program"],
    which: Array,
    shifts: Array,
    lanes: int,
    lane_bytes: int,
    operands: Sequence[Address],
) -> Step:
    """Tile t runs bodies[which[t]], with operand i as its base i, moved by shifts[t, i]."""
    pointers = np.array([int(ffi.cast("uintptr_t", body.struct)) for body in bodies], np.uintp)
    tables = [
        ffi.from_buffer("shim_program *[]", pointers[which]),
        ffi.from_buffer("int64_t[]", shifts),
    ]
    loop = ffi.new("shim_loop *", [len(which), lane_bytes, lanes, *tables])
    addresses = ffi.new("shim_address[]", list(operands))
    return Step((ffi.NULL, loop, ffi.NULL, 0, len(operands), addresses), (tables, bodies))


def program_step(program: "Program", operands: Sequence[Address]) -> Step:
    addresses = ffi.new("shim_address[]", operands)
    return Step((ffi.NULL, ffi.NULL, program.struct, 0, len(operands), addresses), program)


class Program:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._array = ffi.new("shim_step[]", [step.fields for step in steps])
        self.struct = ffi.new("shim_program *", [len(steps), self._array])

    def run(self, bases: list[int]) -> int:
        return lib.shim_run(self.struct, bases)


def raise_for(status: int) -> None:
    """Raise for any status but success and FLAGGED."""
    if status != FLAGGED:
        check(status & ~FLAGGED, "executing a primitive")


def address_of(array: Array) -> int:
    return data_of(id(array))


def array_at(address: int, shape: Shape, strides: Shape, dtype: DType) -> Array:
    """An ndarray on memory that the caller keeps alive."""
    if 0 in shape:
        return np.empty(shape, dtype)
    before, span = _extent(shape, strides, dtype.itemsize)
    buffer = ffi.buffer(ffi.cast(_BYTES, address - before), span)
    return np.ndarray(shape, dtype, buffer, before, strides)


@lru_cache(1024)
def _extent(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """How many bytes lie before the first element, and how many there are in all."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
    return -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + itemsize
