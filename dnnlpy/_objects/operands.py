"""Checks of a primitive's operands against its descriptors."""

import math
from typing import Any

import numpy as np

from .._core.arrays import Array, Shape
from .._core.attributes import Granularity, values_shape
from .._core.dtypes import F32, S32, DType, native
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._ffi.descs import RUNTIME_DIM
from .._plan.views import View
from .desc import MemoryDesc


def require_desc(desc: Any, name: str) -> MemoryDesc:
    if not isinstance(desc, MemoryDesc):
        raise InvalidTypeError(f"{name} must be a MemoryDesc, not {type(desc).__name__}")
    if not desc.ndim:
        raise InvalidArgumentsError(f"{name} is the empty descriptor")
    return desc


def agree(*sizes: int) -> bool:
    """Whether the sizes are equal, or can be once the runtime ones are known."""
    return len(set(sizes) - {RUNTIME_DIM}) <= 1


def fits(shape: Shape, target: Shape) -> bool:
    """Whether `shape` can broadcast to `target`."""
    pairs = zip(reversed(shape), reversed(target))
    return len(shape) <= len(target) and all(n == 1 or agree(n, full) for n, full in pairs)


def joined(first: Shape, second: Shape) -> Shape:
    """The broadcast of two shapes of one rank, if they have one."""
    return tuple(b if a == 1 or (a == RUNTIME_DIM and b != 1) else a for a, b in zip(first, second))


def parameter_dtype(name: str) -> DType:
    return F32 if name.endswith("scale") else S32


def as_parameter(array: Array, name: str) -> Array:
    dtype = parameter_dtype(name)
    if array.dtype.kind == "c" or (dtype == S32 and array.dtype.kind == "f"):
        raise InvalidTypeError(f"{name} cannot be {array.dtype}")
    converted = np.asarray(array, dtype)
    if dtype == S32 and array.dtype != S32 and (converted != array).any():
        raise InvalidArgumentsError(f"{name} does not fit int32")
    return converted


def checked_operand(name: str, view: View, desc: MemoryDesc) -> View:
    # A vector may stand for a 1 by N bias, and a scalar for a 1 by 1 operand.
    while view.ndim < desc.ndim and not view.blocked and desc.shape[desc.ndim - view.ndim - 1] == 1:
        view = view.expand_dims(0)
    sizes_fit = view.ndim == desc.ndim and all(map(agree, view.shape, desc.shape))
    if not sizes_fit or native(view.dtype) != desc.dtype:
        kind = InvalidTypeError if sizes_fit else InvalidArgumentsError
        raise kind(f"{name} is {view.dtype} {view.shape}, and its descriptor is {desc!r}")
    if (desc.blocks or (view.blocked and view.blocked.blocks)) and view.blocked != desc._desc:
        raise InvalidArgumentsError(
            f"{name} is not in the layout {desc!r}: use Memory.reorder with that descriptor"
        )
    return view


def checked_values(name: str, view: View, granularity: Granularity, operand: Shape) -> View:
    """Scales or zero points, at the rank of their operand."""
    shape = values_shape(granularity, operand)
    given, wanted = (tuple(n for n in sizes if n != 1) for sizes in (view.shape, shape))
    fitting = given in (wanted, (math.prod(shape),))
    if view.blocked or view.dtype != parameter_dtype(name) or not fitting:
        raise InvalidArgumentsError(
            f"{name} is {view.dtype} {view.shape}, and {granularity} needs "
            f"{parameter_dtype(name)} {wanted}"
        )
    return view.regroup(shape)
