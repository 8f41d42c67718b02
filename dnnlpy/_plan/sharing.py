"""How work is shared among threads: how many lanes it gets, and in what tiles."""

import math

from .._core.arrays import Shape, ceil_div, round_up
from . import machine
from .machine import Cost


def lanes_for(cost: Cost, team: int) -> int:
    """How many threads of the team should have a share of the work."""
    nanoseconds = cost.nanoseconds
    if nanoseconds < machine.waking_nanoseconds(team):
        return 1
    return min(int(nanoseconds // machine.LANE_NANOSECONDS), team)


def is_even(grid: Shape, chunk: Shape, lanes: int) -> bool:
    """Whether tiles of this size keep all lanes busy for about equally long."""
    return _busiest(grid, chunk, lanes) * lanes <= machine.UNEVENNESS * math.prod(grid)


def _busiest(grid: Shape, chunk: Shape, lanes: int) -> int:
    return ceil_div(math.prod(map(ceil_div, grid, chunk)), lanes) * math.prod(chunk)


def fewest_rows(weight_bytes: int, cached: bool) -> float:
    """The rows that a tile needs to hide the time in which it reads the weights once more."""
    rows = weight_bytes / machine.WEIGHT_BYTES_A_ROW * (1 if cached else 16)
    return min(rows, machine.ENOUGH_ROWS)


def chunk_for(shape: Shape, elements: int, lanes: int = 1) -> Shape:
    """A tile of whole inner axes and about `elements` at most, in a number that suits the lanes."""
    total = math.prod(shape)
    tiles = round_up(ceil_div(total, max(elements, 1)), lanes)
    room, tried = ceil_div(total, tiles), []
    has_rows = len(shape) > 1 and shape[-1] <= min(elements, total // (2 * lanes))
    row = shape[-1] if has_rows else 1  # which stay whole
    for count in (1, 2, 3, 4):
        chunk = _chunk(shape, max(ceil_div(room, count), row))
        if lanes == 1 or len(shape) == 1 or is_even(shape, chunk, lanes):
            return chunk
        tried.append((_busiest(shape, chunk, lanes), count, chunk))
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
