"""Blocked and 4-bit layouts, read and written with NumPy."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .._core.arrays import Array, Shape, ceil_div
from .._core.dtypes import NIBBLES, U8, DType
from .._ffi.descs import Desc
from .._ffi.programs import array_at
from .views import View, dense_strides


def _parts(desc: Desc) -> list[tuple[Shape, Shape]]:
    """For each axis, the sizes and element strides of its parts: the outer one, then its blocks."""
    blocks = desc.blocks
    inner = dense_strides(tuple(size for _, size in blocks), 1)
    return [
        (
            (outer, *(size for a, size in blocks if a == axis)),
            (stride, *(step for (a, _), step in zip(blocks, inner) if a == axis)),
        )
        for axis, (outer, stride) in enumerate(zip(desc.outer_shape, desc.strides))
    ]


def offset_of(desc: Desc, index: tuple[int | Array, ...]) -> Array:
    """The element offset of an index, or of arrays of them."""
    total = np.asarray(desc.offset0)
    for position, (sizes, steps) in zip(index, _parts(desc)):
        for size, step in zip(reversed(sizes), reversed(steps)):
            position, within = divmod(position, max(size, 1))
            total = total + within * step
    return total


def index_at(desc: Desc, offset: int) -> Shape | None:
    """The inverse of `offset_of`, over the padded shape. None in a gap."""
    digits = [
        (step, size, axis, math.prod(sizes[depth + 1 :]))
        for axis, (sizes, steps) in enumerate(_parts(desc))
        for depth, (size, step) in enumerate(zip(sizes, steps))
        if size > 1 and step
    ]
    index, rest = [0] * desc.ndim, offset - desc.offset0
    for step, size, axis, weight in sorted(digits, reverse=True):
        digit, rest = divmod(rest, step)
        if digit >= size:
            return None
        index[axis] += digit * weight
    return None if rest else tuple(index)


def all_offsets(desc: Desc, shape: Shape) -> Array:
    return offset_of(desc, np.indices(shape, sparse=True))


def same_offsets(first: Desc, second: Desc) -> bool:
    """Whether two layouts of one size place their elements alike, in row-major order."""
    if any(axis >= desc.ndim for desc in (first, second) for axis, _ in desc.blocks):
        return False
    if 0 in first.shape:
        return True
    # An offset is a sum of one term for each axis, so it is enough to walk along each axis.
    walks = [
        np.arange(min(size, 4096)) * step
        for desc in (first, second)
        for size, step in zip(desc.shape, dense_strides(desc.shape, 1))
    ]
    flat = np.concatenate(walks)
    ours, theirs = (offset_of(d, np.unravel_index(flat, d.shape)) for d in (first, second))
    return np.array_equal(ours, theirs)


def span(desc: Desc) -> int:
    """The bytes from the start of the buffer to the end of the last element or padding."""
    if 0 in desc.shape or not desc.strides:
        return 0
    last = sum((n - 1) * step for part in _parts(desc) for n, step in zip(*part))
    return _bytes_for(desc.offset0 + last + 1, desc)


def _bytes_for(elements: int, desc: Desc) -> int:
    return ceil_div(elements, 2) if desc.dtype in NIBBLES else elements * desc.dtype.itemsize


def is_whole(desc: Desc) -> bool:
    """Whether the layout fills its buffer, as a submemory or a padded stride does not."""
    return span(desc) == _bytes_for(math.prod(desc.padded_shape), desc) and not desc.offset0


def read_blocked(address: int, desc: Desc) -> Array:
    """A row-major copy of the elements that `desc` places at `address`."""
    dtype = desc.dtype
    if dtype in NIBBLES:
        return _nibbles(_flat(address, desc, U8))[all_offsets(desc, desc.shape)].view(dtype)
    parts = _parts(desc)
    shape = tuple(size for sizes, _ in parts for size in sizes)
    strides = tuple(step * dtype.itemsize for _, steps in parts for step in steps)
    split = array_at(address + desc.offset0 * dtype.itemsize, shape, strides, dtype)
    padded = split.reshape([math.prod(sizes) for sizes, _ in parts])
    return padded[tuple(map(slice, desc.shape))].copy()


def read_view(view: View, bases: Sequence[int]) -> Array:
    """The elements of any view: in place if it is plain, and else a copy."""
    return read_blocked(view.address(bases), view.blocked) if view.blocked else view.resolve(bases)


def read_columns(matrix: View, bases: Sequence[int], columns: Array) -> Array:
    """A copy of some columns of a matrix in any layout."""
    if not (desc := matrix.blocked):
        return matrix.resolve(bases)[:, columns]
    down, across, count = _offset_tables(desc)
    flat = array_at(matrix.address(bases), (count,), (desc.dtype.itemsize,), desc.dtype)
    return flat[np.add.outer(down, across[columns])]


@lru_cache(16)
def _offset_tables(desc: Desc) -> tuple[Array, Array, int]:
    """The offset of each row of a matrix and of each column, and the elements that it spans."""
    down, across = (np.arange(size) for size in desc.shape)
    return (
        offset_of(desc, (down, 0)),
        offset_of(desc, (0, across)),
        span(desc) // desc.dtype.itemsize,
    )


def write_blocked(address: int, desc: Desc, values: Array) -> None:
    """Store values of the descriptor's dtype and shape, and touch nothing else."""
    offsets = all_offsets(desc, desc.shape)
    if desc.dtype in NIBBLES:
        pairs = _flat(address, desc, U8)
        nibbles = _nibbles(pairs)
        nibbles[offsets] = values.view(U8) & 15
        pairs[...] = nibbles[::2] | nibbles[1::2] << 4
    else:
        _flat(address, desc, desc.dtype)[offsets] = values


def _flat(address: int, desc: Desc, dtype: DType) -> Array:
    return array_at(address, (span(desc) // dtype.itemsize,), (dtype.itemsize,), dtype)


def _nibbles(pairs: Array) -> Array:
    return np.stack([pairs & 15, pairs >> 4], -1).ravel()
