"""Where each element lies under a format tag, strides, a reshape or a permutation.

A layout here is simply the array of every element's offset, in the logical shape.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from .._core.arrays import Array, Shape, ceil_div
from .._core.errors import InvalidArgumentsError

# The logical order of the letters in each family of aliases: activations, weights and RNN tensors.
_FAMILIES = ("abcdefghijkl", "x", "ncdhw", "goidhw", "tnc", "ldnc", "ldigo")


def _parse(tag: str) -> tuple[list[int], list[tuple[int, int]]]:
    """The axes from outermost to innermost, and (axis, size) for each block."""
    match = re.fullmatch(r"([a-zA-Z]+)((?:\d+[a-z])*)", tag)
    outer = match[1].lower() if match else ""
    for family in _FAMILIES if match else ():
        letters = [letter for letter in family if letter in outer]
        contiguous = family[0] != "a" or "".join(letters) == family[: len(outer)]
        if sorted(letters) == sorted(outer) and contiguous:
            blocks = [(letters.index(a), int(n)) for n, a in re.findall(r"(\d+)([a-z])", tag)]
            return [letters.index(letter) for letter in outer], blocks
    raise InvalidArgumentsError(f"unknown format tag {tag!r}")


def padded_shape(shape: Sequence[int], tag: str) -> Shape:
    """The shape rounded up to the tag's blocks."""
    blocks = _parse(tag)[1]
    units = [math.prod(size for a, size in blocks if a == axis) for axis in range(len(shape))]
    return tuple(ceil_div(size, unit) * unit for size, unit in zip(shape, units))


def offsets(
    shape: Sequence[int], tag: str | None = None, strides: Sequence[int] | None = None
) -> Array:
    """Each element's offset, in elements, under a tag or strides; row-major with neither."""
    if strides is not None:
        return np.tensordot(strides, np.indices(shape), 1)
    if tag is None:
        return np.arange(math.prod(shape)).reshape(shape)
    order, blocks = _parse(tag)
    padded = padded_shape(shape, tag)
    # Number the buffer, give it one axis for each letter of the tag, and gather each axis's parts.
    outer = [(a, padded[a] // math.prod(n for b, n in blocks if b == a)) for a in order]
    parts = outer + blocks
    buffer = np.arange(math.prod(padded)).reshape([size for _, size in parts])
    logical = buffer.transpose(sorted(range(len(parts)), key=lambda i: parts[i][0]))
    return logical.reshape(padded)[tuple(map(slice, shape))]


def reshape(layout: Array, shape: Sequence[int]) -> Array:
    """The offsets that MemoryDesc.reshape must give, whenever it succeeds."""
    return layout.reshape(shape)


def permute_axes(layout: Array, permutation: Sequence[int]) -> Array:
    """The offsets that MemoryDesc.permute_axes must give: axis i moves to permutation[i]."""
    return np.moveaxis(layout, range(layout.ndim), permutation)


def submemory(layout: Array, shape: Sequence[int], offsets: Sequence[int]) -> Array:
    """The offsets that MemoryDesc.submemory must give."""
    return layout[tuple(slice(start, start + size) for start, size in zip(offsets, shape))]
