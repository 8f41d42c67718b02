"""The numbers that only tune speed. With any values here, results stay right.

A limit that keeps oneDNN right is not here: it stands beside the fault that it avoids.
"""

import functools
import math
import os
from collections.abc import Callable
from typing import NamedTuple, ParamSpec

from .._core.arrays import ceil_div, round_up
from .._ffi.features import has_amx, has_avx512

P = ParamSpec("P")
_SC_LEVEL2_CACHE_SIZE = 191  # Python has no name for it

# What one core does in a nanosecond, and what it keeps close.
FLOPS = 250 if has_avx512() else 125  # in float32
BYTES = 80
L2_BYTES = max(os.sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10)
LAST_CACHE_BYTES = 24 << 20

CALL_NANOSECONDS = 40  # to start a kernel on one matrix of a batch
LANE_NANOSECONDS = 3000  # the least work that is worth a thread of its own
UNEVENNESS = 1.2  # the most that the busiest lane may have, over the mean


def waking_nanoseconds(team: int) -> int:
    """The least work that repays waking a team. Every thread of it wakes, with or without work."""
    return 4000 + 1000 * team


# The flops that a matmul does in the time that these take for an element.
SIMPLE, SMOOTH, HALF_CONVERSION = 12.5, 37.5, 125
REDUCE, QUANTIZE, LAYER_NORM, SOFTMAX = 25, 40, 37.5, 100
ROW_FLOPS, SUMMED_ROW_FLOPS = 2500, 250  # likewise, to start a row

# Tiles, in elements.
TILE = 32 << 10  # a few of them in float32 fit in L2
LONE_KERNEL_TILE = 16 << 20  # a single kernel has no intermediate to keep in cache
NUMPY_TILE = 128 << 10
FUSED_TILE_BYTES = L2_BYTES * 3 // 4  # of the largest intermediate of a run of fused steps

# Elementwise work.
SHORT_ROW = 256  # oneDNN spends more on starting a shorter row than on computing it
LONG_ROW = 2048
LONE_ROW = 4096  # from here on, a kernel call for each row beats gathering rows with gaps
MANY_ROWS = 256  # starting this many takes longer than expanding an operand
LARGEST_EXPANSION = 256 << 10  # of a broadcast operand
SMALLEST_OUTER_PRODUCT = 64 << 10
LONG_SOFTMAX_ROW = 256  # from here on, separate steps are a quarter faster than the kernel


def columns_apart_pay(rows: int, length: int) -> bool:
    """Whether the steps after a column's should have a kernel of their own, on one long row."""
    return length < (256 if has_avx512() else 48) and rows >= 32


def transposing_pays(rows: int, length: int, is_product: bool) -> bool:
    """Whether rows are so short that they are faster to reduce once they lie side by side."""
    return length < (4 if is_product else 16) and rows >= 256


def one_stream_pays(rows: int, length: int) -> bool:
    """Whether to sum row after row, which reads a far cache faster than several rows at once."""
    return has_avx512() and length > 512 and rows * length >= 2 * TILE


def attention_rows(keys: int) -> int:
    """The queries of a tile: their scores stay in L2, unless that leaves too few for a product."""
    return max(L2_BYTES // 2 // (4 * keys), min(128, ceil_div(4 << 20, keys)))


def softmax_apart_pays(keys: int) -> bool:
    """Whether not to overwrite scores. A row's first read would wait for the last write before."""
    return keys % 16 > 0


def causal_bands(queries: int, keys: int) -> int:
    """Into how many bands to cut causal queries. Each skips more keys, and has its own kernels."""
    return 1 if 4 * queries < keys else max(min(queries // 96, 4), min(queries // 256, 8), 1)


SLOW_TANH = not has_avx512()  # oneDNN's kernel then gathers its coefficients from memory

# Copies.
STREAM_BYTES = 16 << 20  # after streaming through L2, each further call starts with cache misses
MANY_PARTS = 32  # of a concatenation; more of them, if small, are one NumPy step
TRANSPOSE_TILE_BYTES = 1 << 20
TRANSPOSE_EDGE_BYTES = 2048
TRANSPOSE_BAND, LONGEST_BAND = 64 << 10, 2048


def indexing_pays(count: int, nbytes: int) -> bool:
    """Whether a kernel call for each index is faster than one NumPy step for them all."""
    return count <= 16 or nbytes >= 4096 * count


# Pooling, resizing and group norm.
POOLING, RESIZING, GROUP_NORM = 12.5, 50, 75  # flops, as above
IMAGE_TILE = 4 * TILE
RESIZED_WHOLE = 2 << 20  # the largest image to keep between the resizing of two axes
FEW_CHANNELS = 8  # with fewer, it is faster to take one axis at a time
SMALL_WINDOW = 27  # likewise with a larger window


def sliding_pays(reads: float, channels: int) -> bool:
    """Whether to build windows from shorter ones, if they read each place so many times."""
    return reads > min(channels * channels, 100)


def resizing_at_once_pays(channels: int, old_size: int, new_size: int) -> bool:
    """Whether to resize all axes in one kernel, which takes a whole vector for each new pixel."""
    return channels >= FEW_CHANNELS or (channels > 1 and new_size <= 1.5 * old_size)


# Products.
WEIGHTS_IN_L2 = L2_BYTES * 3 // 4
ENOUGH_ROWS = 192  # to hide the reading of weights, wherever they come from
WEIGHT_BYTES_A_ROW = 128 << 10  # from a cache, one row hides the reading of this many
UNPACKED_READS = 8  # a kernel may copy weights that are not packed, which costs this many reads
CONVERTED_ROWS_TILE = 2 << 20  # elements of x that a pack converts at a time
MOST_ROWS = 512  # of a lane's tile
TINY_MATRICES_TILE = 128 << 10
STACK_TILE = 64  # small matrices
DOTS_TILE = 16 << 10  # rows
LONG_DOT = 2048
PARTIAL_SUMS = 1 << 20  # the most elements to keep, of the parts of a long sum
LOOP_NANOSECONDS = 2000  # the least work that repays a kernel call of its own
NOMINAL_ROWS = 128  # oneDNN's layout for weights depends on M; this one's is fast for every M


def _across_batch_nanoseconds(m: int, n: int, k: int) -> float:
    """The time for one tiny product, if vectors run along the batch."""
    return 0.16 * (m * k + k * n + m * n) + 0.06 * m * n * k + 0.2 * m * k


def across_batch_pays(m: int, n: int, k: int, has_brgemm: bool) -> bool:
    """Whether that is less than a matmul kernel takes for the smallest matrix of a batch."""
    return _across_batch_nanoseconds(m, n, k) <= (28 if has_brgemm else 110)


def groups_pay(m: int, n: int, k: int) -> bool:
    """Whether small products are fastest as a grouped convolution, if matmul has only gemm."""
    fits = 1 < n <= 24 and 1 < m <= 64 and k <= 32 and m * n * k <= 24**3
    return fits and _across_batch_nanoseconds(m, n, k) > 45


def narrow_panels_pay(n: int) -> bool:
    """Whether to pack columns by 48 and not by 64, so that threads can share them evenly."""
    return has_avx512() and not has_amx() and n % 128 > 0 and n % 96 == 0


def sharing_columns_pays(rows: int, lanes: int, by_convolution: bool) -> bool:
    """Whether lanes should share a pack's columns, where its kernel would share out the work.

    A convolution shares rows first, and unevenly, and each of its threads reads all the weights.
    """
    return rows <= (32 * lanes if by_convolution else 6)


def converted_part(rows: int) -> int:
    """The elements of a factor to convert at a time: in cache for few rows, and more for many."""
    return min(max(rows << 11, 128 << 10), 2 << 20)


def halves_pay(m: int, n: int, k: int) -> bool:
    """Whether an 8-bit product without VNNI is faster on twice the rows than in float32."""
    return m <= 32 and n * k >= 1 << 16


def rows_together(m: int, n: int, k: int) -> int:
    """How many short rows to multiply as one, so that their results fill a vector."""
    return (16 if has_avx512() else 8) if m >= 4096 and n <= 4 and k <= 8 else 1


def dots_pay(m: int, n: int, k: int) -> bool:
    """Whether the kernel that fills its registers with whole rows is the faster for few columns."""
    if n == 1 and k < 128:
        # Nanoseconds for a row. The kernel for one vector takes a row's last few values singly.
        gemv, dots = 0.7 + 0.035 * k + 0.8 * (k % 4), 0.7 + k * (0.025 if has_avx512() else 0.085)
        return m * (gemv - dots) > 500
    fewest, shortest, smallest = (16, 16 * n, 1 << 15) if n > 1 else (128, 128, 1 << 20)
    return (
        (has_avx512() or n > 1) and n <= 4 and m >= fewest and k >= shortest and m * k >= smallest
    )


def flipping_pays(few: int, many: int, k: int) -> bool:
    """Whether to transpose a product's result, and not its long factor."""
    return few <= 64 and many >= 16 * few and k >= 4 * few


def single_dots_pay(m: int, n: int, k: int) -> bool:
    """Whether that kernel repays a call for each matrix of a batch."""
    return m <= 4 and n * k >= 1 << 13


def few_dots_pay(m: int, n: int, k: int) -> bool:
    """Whether gemm beats brgemm, which would leave lanes idle, on factors that both run along K."""
    if n == 1:
        return k >= 700 or (k >= 64 and m * k >= 4096)
    return m <= 16 and n <= 12 and k >= 160


def gemm_pays(m: int, n: int, k: int, left_is_dense: bool, right_is_dense: bool) -> bool:
    """Whether the older float32 gemm beats brgemm: up to 3 times on a few vectors, else by 10%."""
    if max(m, n) * k < 1 << 13:
        return False
    # brgemm walks down the columns of b, which is slow out of cache or if the rows collide in it.
    walks_well = right_is_dense and n % 256 > 0 and n * k < 1 << 22
    if 1 in (m, n):
        return n == 1 or not walks_well
    few_rows = left_is_dense and (m <= 8 and n * k >= 1 << 17 if right_is_dense else m <= 4)
    copies_b = min(m, n, k) >= 256 and (not right_is_dense or n % 1024 == 0)
    plain = left_is_dense and right_is_dense
    has_short_blocks = plain and m >= 32 and n > 16 and n % 64 > 0 and n * k <= 1 << 17
    return few_rows or copies_b or has_short_blocks or (min(m, n) >= 512 and k > 1024)


# Convolutions.
STAGED_BAND = 512 << 10  # the elements of a band, where a whole image would be copied
STAGED_WHOLE = 2 * STAGED_BAND  # an image up to this size is not worth cutting
BAND_OVER_FILTERS = BAND_OVER_WINDOW = 4  # the least, as each band reads both anew
WIDEST_ROW = 16 << 10  # of a kernel's result; oneDNN 3.2 takes some µs for each column to plan it
FOLDED_BAND = 2 * TILE
FOLDING = 200  # flops for a result, at the least
CONVOLUTION_LANES = 16  # the output channels that keep a kernel's vectors full


def phases_pay(outputs: int, results: int) -> bool:
    """Whether to treat the phases of a transposed convolution's stride as channels."""
    return 4 * outputs <= CONVOLUTION_LANES and results >= 1 << 14


def folding_pays(filters: tuple[int, ...], stride: int, span: int, results: int) -> bool:
    """Whether to treat positions as channels, if a window then spans this many blocks of them.

    `filters` is the groups, the outputs and inputs of one, and the window.
    """
    groups, outputs, inputs, *others, taps = filters
    rows = math.prod(others)
    if 2 * outputs > CONVOLUTION_LANES or results * rows * taps * inputs < 1 << 14:
        return False
    # Both are in vector operations for one position.
    is_depthwise = groups > 1 and inputs == outputs == 1
    direct = rows * taps * (2.5 * -(-groups // 16) if is_depthwise else groups * inputs)
    copies = (inputs * stride + outputs) / 3
    return groups * (rows * inputs * stride * span + copies) < direct


# Row counts and settings that keep changing.
SHAPES_BEFORE_PADDING = 2  # of one sequence of operations
OWN_SETTINGS = 16  # the values of a function's setting that get a kernel each
PLAN_NANOSECONDS = 500_000  # to plan one distinct step


def padded_rows(rows: int) -> int:
    """The row count whose plan stands in for this one's, or 0 if padding would not pay."""
    step = 8 if rows <= 32 else max(16, 1 << (rows - 1).bit_length() - 3)
    return round_up(rows, step) if 3 < rows <= 1024 else 0


def padded_calls(steps: int, wasted_nanoseconds: float) -> int:
    """How many calls of a shape borrow a plan, if each wastes this much on the extra rows."""
    return min(int(steps * PLAN_NANOSECONDS / (wasted_nanoseconds + 1)), 100)


# Memory.
ALIGN_FROM = 32 << 10  # below this, aligning a result costs more than it gains
# From this size malloc returns memory to the system, and page faults double an operation's time.
RECYCLE_FROM = 4 << 20
SNAPSHOT_BYTES = 256 << 10  # copying this much takes as long as running a fused step early
SPARED_BYTES = L2_BYTES  # from this size, storing an operand costs more than sparing it
MOST_SPARED = 4  # nodes; their inputs stay alive, and are read again if the operand is used


def snapshot_pays(operand_bytes: int, result_bytes: int) -> bool:
    """Whether copying a step's operands costs less than the pass over its result that it saves."""
    return 4 * operand_bytes <= result_bytes


class Cost(NamedTuple):
    """What some work takes. This is the one model of time, for threads, tiles and fusion alike."""

    flops: float = 0
    nbytes: float = 0  # read and written
    calls: int = 0
    weight_bytes: int = 0  # what every tile of rows would read again

    @property
    def nanoseconds(self) -> float:
        """Roughly, on one thread: the arithmetic, or the memory if that takes longer."""
        return max(self.flops / FLOPS, self.nbytes / BYTES) + self.calls * CALL_NANOSECONDS


def product_cost(count: int, m: int, n: int, k: int, itemsize: int) -> Cost:
    """Of `count` products. Narrower dtypes are faster, and under 16 columns leave lanes idle."""
    flops = m * max(n, 16) * k * min(itemsize, 4) / 2
    # Weights that meet few rows come from a far cache, which takes twice as long.
    nbytes = (m + n * (2 if m <= 4 else 1)) * k * itemsize + m * n * 4
    return Cost(count * flops, count * nbytes, count, n * k * itemsize)


REWRITES = True  # the tests turn the optional ones off, to show that nothing needs them


def optional(rewrite: Callable[P, bool]) -> Callable[P, bool]:
    """Mark a rewrite, or a choice, that is only for speed. It returns whether it applies."""
    return functools.wraps(rewrite)(lambda *args, **kwargs: REWRITES and rewrite(*args, **kwargs))
