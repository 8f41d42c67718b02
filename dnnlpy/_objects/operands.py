"""A primitive's operands: checked against their descriptors, and as the dispatcher takes them."""

import math
from typing import Any

import numpy as np

from .._core.arrays import Shape, as_array, as_output
from .._core.attributes import Granularity, values_shape
from .._core.dtypes import F32, S32, DType, native
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._ffi.descs import RUNTIME_DIM
from .._ops.dispatch import Deferred, as_operand
from .._plan.views import View
from .desc import MemoryDesc
from .memory import Memory

Operand = tuple[Any, View | None]  # an array; or a buffer of bytes, and what it holds


def require_desc(desc: Any, name: str) -> MemoryDesc:
    if not isinstance(desc, MemoryDesc):
        raise InvalidTypeError(f"{name} must be a MemoryDesc, not {type(desc).__name__}")
    if not desc.ndim:
        raise InvalidArgumentsError(f"{name} is the empty descriptor")
    return desc


def checked_operand(name: str, value: Any, desc: MemoryDesc, is_output: bool) -> Operand:
    if type(value) is Memory:
        x, layout = value._operand()
        if value.desc is desc:
            return x, layout
    else:
        is_foreign_output = is_output and not isinstance(value, Deferred)
        x, layout = (as_output if is_foreign_output else as_operand)(value, name), None
    # A vector may stand for a 1 by N bias, and a scalar for a 1 by 1 operand.
    while not layout and x.ndim < desc.ndim and desc.shape[desc.ndim - x.ndim - 1] == 1:
        x = x[None]
    shape, dtype = (layout or x).shape, (layout or x).dtype
    fits = len(shape) == desc.ndim and all(n in (m, RUNTIME_DIM) for m, n in zip(shape, desc.shape))
    if not fits or native(dtype) != desc.dtype:
        kind = InvalidTypeError if fits else InvalidArgumentsError
        raise kind(f"{name} is {dtype} {shape}, and its descriptor is {desc!r}")
    given = value.desc if type(value) is Memory else None
    if (desc.blocks or (given and given.blocks)) and given != desc:
        raise InvalidArgumentsError(
            f"{name} is not in the layout {desc!r}: use Memory.reorder with that descriptor"
        )
    return x, layout


def parameter_dtype(name: str) -> DType:
    return F32 if name.endswith("scale") else S32


def as_parameter(value: Any, name: str, granularity: Granularity, operand: Shape) -> Any:
    """Scales or zero points in their own dtype, at the rank of their operand."""
    dtype = parameter_dtype(name)
    if not (isinstance(value, Deferred) and value.dtype == dtype):
        array = as_array(value, name)
        if array.dtype.kind == "c" or (dtype == S32 and array.dtype.kind == "f"):
            raise InvalidTypeError(f"{name} cannot be {array.dtype}")
        value = np.asarray(array, dtype)
        if dtype == S32 and array.dtype != S32 and (value != array).any():
            raise InvalidArgumentsError(f"{name} does not fit int32")
    shape = values_shape(granularity, operand)
    given, wanted = (tuple(n for n in sizes if n != 1) for sizes in (value.shape, shape))
    if given not in (wanted, (math.prod(shape),)):
        raise InvalidArgumentsError(
            f"{name} has shape {value.shape}, and {granularity} needs {wanted}"
        )
    return value.reshape(shape)
