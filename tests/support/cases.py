"""Random operands as users have them, each inside a buffer of guard bytes."""

import contextlib
import functools
import math
import os
import warnings

import numpy as np
from hypothesis import given, seed
from hypothesis import strategies as st

import dnnlpy as dn

F32, BF16, F16 = (np.dtype(t) for t in (np.float32, dn.bfloat16, np.float16))
S8, U8, S32 = (np.dtype(t) for t in (np.int8, np.uint8, np.int32))
FLOATS = (F32, F32, F32, BF16, F16)
NOT_FINITE = (np.nan, np.inf, -np.inf)
SPECIALS = (*NOT_FINITE, 0.0, -0.0, 1e-40, -1e-40, 1e30, -1e30, 3e38, 89.0, -104.0, 1.0)
SIZES = (1, 2, 3, 1, 4, 5, 7, 8, 15, 16, 17, 31, 33, 64, 65, 130, 257, 1030, 5000)
UNARY = [
    "relu",
    "abs",
    "elu",
    "exp",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "leaky_relu",
    "log",
    "log_sigmoid",
    "mish",
    "negative",
    "reciprocal",
    "round",
    "sigmoid",
    "silu",
    "softplus",
    "sqrt",
    "square",
    "tanh",
]
GUARD = 0xFF  # as a float, NaN: a kernel that reads a gap shows it


def property_test(check=None, *, kernels=0.0):
    """A seeded Hypothesis test of `check(case)`.

    `kernels` is the least share of cases in which `case.tally` must have seen a oneDNN kernel.
    `pytest -s` prints the share. Hypothesis draws runs of similar cases, so it moves by up to 20
    points with the seed: leave room.
    """
    if check is None:
        return functools.partial(property_test, kernels=kernels)

    def test():
        reached = []

        @seed(int(os.environ.get("DNNLPY_SEED", 0)))
        @given(st.data())
        def each(data):
            case = Case(lambda count: data.draw(st.integers(0, count - 1)))
            case.run(check)
            reached.append(case.reached_kernel)

        each()
        if kernels and len(reached) >= 100:  # the share of fewer is mostly chance
            print(f"{check.__name__}: {np.mean(reached):.0%} of the cases reached a kernel")
            assert np.mean(reached) >= kernels, "too few cases reached a oneDNN kernel"

    test.__name__, test.check = check.__name__, check
    return test


class Case:
    def __init__(self, draw):
        self._draw = draw
        self.rng = np.random.default_rng(draw(1 << 16))
        self._inputs, self._outputs = [], []
        self.reached_kernel = False

    def run(self, check):
        with (
            warnings.catch_warnings(),
            dn.threads(self.pick(2, 1, 3, 2, 4, 7)),
            np.errstate(all="ignore"),
        ):
            warnings.simplefilter("ignore", dn.FallbackWarning)
            with contextlib.suppress(Unsupported):
                check(self)
        for buffer, before in self._inputs:
            assert buffer.tobytes() == before, "an input changed"
        for buffer, view in self._outputs:
            view.view(f"u{view.itemsize}")[...] = 256**view.itemsize - 1
            assert (buffer == GUARD).all(), "a write outside the output"

    def tally(self, function, *args, **kwargs):
        """Repeat a checked call to see what it runs. Under `explain` it takes no shortcuts."""
        self.reached_kernel |= bool(dn.explain(function, *args, **kwargs).kernels)

    def pick(self, *options):
        return options[self._draw(len(options))]

    def chance(self, one_in):
        return self._draw(one_in) == one_in - 1

    def permutation(self, count):
        return tuple(int(axis) for axis in self.rng.permutation(count))

    def shape(self, ranks=(2, 1, 3, 4, 0, 5), most=None, empty=True):
        most = most or self.pick(300, 5000, 5000, 400_000)
        shape = []
        for _ in range(self.pick(*ranks)):
            shape.append(self.pick(*(n for n in SIZES if n * math.prod(shape) <= most)))
        if shape and empty and self.chance(30):
            shape[0] = 0
        return tuple(shape[axis] for axis in self.permutation(len(shape)))

    def broadcastable(self, shape, same_rank=False):
        if self.chance(3):
            return shape
        sizes = tuple(1 if self.chance(2) else size for size in shape)
        return sizes if same_rank else sizes[self.pick(0, 0, 1, 2) :]

    def values(self, shape, dtype, specials=(), exact=False):
        """With `exact`, small multiples of 1/4, whose sums and products need no rounding."""
        dtype = np.dtype(np.dtype(dtype).type)
        if dtype.kind in "iu":
            low, high = max(np.iinfo(dtype).min, -(2**31)), min(np.iinfo(dtype).max, 2**31 - 1)
            low = high - 3 if self.chance(5) else low
            return np.asarray(self.rng.integers(low, high, shape, dtype, endpoint=True))
        if exact:
            values = np.asarray(self.rng.integers(-8, 9, shape) / 4)
        else:
            values = np.asarray(self.rng.standard_normal(shape) * self.pick(1, 5, 0.01))
        if specials and values.size and self.chance(3):
            for _ in range(self.pick(1, 2, 6)):
                values.flat[self.rng.integers(values.size)] = self.pick(*specials)
        return (values > 0) if dtype.kind == "b" else values.astype(dtype)

    def _embed(self, values, describable):
        ndim, itemsize = values.ndim, values.itemsize
        odd = ("unaligned",) if describable else ("reversed", "swapped", "unaligned")
        how = self.pick("dense", "dense", "dense", "permuted", "flipped", "padded", "stepped", *odd)
        order = list(range(ndim))
        if how == "flipped" and ndim > 1:
            order[-2:] = order[:-3:-1]
        elif how == "permuted" or (how != "dense" and self.chance(4)):
            order = self.permutation(ndim)
        chosen = self.pick(*range(ndim)) if ndim else None
        strides, reach = [0] * ndim, itemsize
        for axis in reversed(order):
            if axis == chosen and how in ("padded", "stepped"):
                reach = reach + 3 * itemsize if how == "padded" else reach * 2
            strides[axis] = reach
            reach *= max(values.shape[axis], 1)
        start = 128 + (1 if how == "unaligned" else itemsize * self.pick(0, 1))
        buffer = np.full(start + reach + 128, GUARD, np.uint8)
        swap = how == "swapped" and values.dtype.kind in "fiu"
        dtype = values.dtype.newbyteorder() if swap else values.dtype
        view = np.ndarray(values.shape, dtype, buffer, start, strides)
        view = np.flip(view, chosen) if how == "reversed" and ndim else view
        view[...] = values
        return buffer, view

    def place(self, values, describable=False):
        """The values as an input in some layout. It must not change."""
        buffer, view = self._embed(values, describable)
        if view.ndim and view.size and not describable and self.chance(12):
            view = np.broadcast_to(view.take([0], self.pick(*range(view.ndim))), view.shape)
        view.flags.writeable = view.flags.writeable and self.chance(2)
        self._inputs.append((buffer, buffer.tobytes()))
        return view

    def array(self, shape, dtype=F32, specials=(), exact=False):
        return self.place(self.values(shape, dtype, specials, exact))

    def output(self, values, describable=False):
        """The values as an output in some layout. Nothing around it may change."""
        buffer, view = self._embed(values, describable)
        self._outputs.append((buffer, view))
        return view

    def maybe_out(self, shape, dtype):
        return self.output(self.values(shape, dtype)) if self.chance(3) else None

    def post_ops(self, shape, operand, accumulate=False):
        """Steps that are exact on exact values, then perhaps one that is not, and a tame one.

        `operand(shape, finite)` makes a binary step's operand.
        """

        def binary(*names, finite=False):
            return dn.post.binary(self.pick(*names), operand(self.broadcastable(shape), finite))

        chain = []
        for _ in range(self.pick(0, 1, 1, 2, 3)):
            kind = self.pick("binary", "binary", "unary", *["sum"] * accumulate)
            if kind == "binary":
                chain.append(binary("add", "add", "mul", "sub", "max", "min", *COMPARISONS))
            elif kind == "sum":
                chain.append(dn.post.accumulate(self.pick(1, 0.5, -2)))
                accumulate = False
            else:
                chain.append(self.pick(*EXACT_POST_OPS))
        if self.chance(2):
            chain.append(self.pick(*SMOOTH_POST_OPS))
            if self.chance(2):  # an infinite factor would tell a tiny result from 0
                name = self.pick("mul", "add", "sub")
                chain.append(binary(name, finite=name == "mul"))
        return chain


COMPARISONS = ("ge", "gt", "le", "lt", "eq", "ne")
EXACT_POST_OPS = (
    *(dn.post.relu(), dn.post.abs(), dn.post.round(), dn.post.negative()),
    *(dn.post.clip(-1, 2), dn.post.leaky_relu(0.5), dn.post.linear(0.5, 1), dn.post.linear(2, -1)),
)
SMOOTH_POST_OPS = (
    *(dn.post.gelu(), dn.post.gelu("tanh"), dn.post.sigmoid(), dn.post.tanh(), dn.post.silu()),
    *(dn.post.elu(), dn.post.mish(), dn.post.softplus(), dn.post.hardswish(), dn.post.sqrt()),
)


class Unsupported(Exception):
    """oneDNN has no such primitive here, so the case has nothing to check."""


def check_close(actual, expected, atol=4e-6, dtype=None):
    """Each element to the tolerance of its dtype, with no allowance for its neighbours' size."""
    actual = np.asarray(actual)
    rtol = dn.testing.tolerance(dtype or actual.dtype)
    dn.testing.assert_close(actual, expected, rtol=rtol, atol=atol if rtol else 0)
