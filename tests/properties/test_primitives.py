"""Every object against the reference, over layouts, dtypes and attributes."""

import functools
import math
import pickle
import re

import numpy as np
import pytest
from cases import (
    BF16,
    COMPARISONS,
    F32,
    FLOATS,
    NOT_FINITE,
    S8,
    S32,
    SPECIALS,
    U8,
    Unsupported,
    check_close,
    property_test,
)

import dnnlpy as dn
from dnnlpy import reference
from dnnlpy._core.algorithms import ELTWISE, REDUCTIONS
from dnnlpy._ffi.descs import format_tags

TAGS = sorted(set(format_tags().values()) - {"any"})
BY_RANK = {n: [t for t in TAGS if len(re.match(r"\D+", t)[0]) == n] for n in range(1, 7)}


@functools.cache
def exists(name, dtypes, *settings, attr=None):
    """Whether this oneDNN has the primitive on this CPU. Cases draw only from those it has."""
    descs = [dn.MemoryDesc((2, 32, 32), dtype) for dtype in dtypes]
    try:
        getattr(dn, name)(*settings, *descs, attr=attr)
    except dn.UnimplementedError:
        return False
    return True


def tagged(case, shape, dtype):
    tags = [t for t in BY_RANK[len(shape)] if math.prod(reference.padded_shape(shape, t)) < 2e6]
    return dn.MemoryDesc(shape, dtype, case.pick(*tags))


def operand(case, values):
    """A descriptor, and the values in its layout as an array or a Memory."""
    if case.chance(4):
        desc = tagged(case, values.shape, values.dtype)
        return desc, dn.Memory.from_numpy(values).reorder(desc)
    array = case.place(values, describable=True)
    memory = dn.Memory.from_numpy(array)
    return memory.desc, case.pick(array, memory)


def destination(case, shape, dtype):
    values = case.values(shape, dtype, exact=True)
    if case.chance(4):
        desc = tagged(case, shape, dtype)
        return desc, dn.Memory.from_numpy(values).reorder(desc)
    out = case.output(values, describable=True)
    return dn.Memory.from_numpy(out).desc, out


def post_ops(case, shape, specials=()):
    arguments = []

    def make(own, finite):
        own = (1,) * (len(shape) - len(own)) + own
        desc, value = operand(case, case.values(own, F32, () if finite else specials, exact=True))
        arguments.append((desc, value))
        return desc

    chain = case.post_ops(shape, make, accumulate=True)
    used = [op.operand for op in chain if op.operand is not None]
    return chain, [next(v for d, v in arguments if d is desc) for desc in used]


def agree(case, name, arguments, operands, out, atol=2e-5, **keywords):
    try:
        primitive = getattr(dn, name)(*arguments)
    except dn.UnimplementedError:
        raise Unsupported from None
    if case.chance(8):
        primitive = pickle.loads(pickle.dumps(primitive))
    expected = getattr(reference, name)(*arguments)(*operands, **keywords, out=out)
    accumulates = any(op.link.name == "sum" for op in primitive.attr.post_ops)
    actual = np.asarray(
        primitive(*operands, **keywords, out=out if accumulates or case.chance(2) else None)
    )
    assert actual.dtype == primitive.dst_desc.dtype
    if actual.dtype.kind in "iu":  # a value near a tie may round either way
        smooth = name != "Matmul" or primitive.attr.post_ops or primitive.attr.scales
        dn.testing.assert_close(actual, expected, atol=int(bool(smooth)))
    else:
        check_close(actual, expected, atol)
    case.tally(primitive, *operands, **keywords, out=out)


@property_test
def test_layouts_and_their_transformations(case):
    shape = case.shape((1, 2, 3, 4, 5, 6), most=2000, empty=False)
    tag = case.pick(
        *[t for t in BY_RANK[len(shape)] if math.prod(reference.padded_shape(shape, t)) < 2e6]
    )
    desc, offsets = dn.MemoryDesc(shape, F32, tag), reference.offsets(shape, tag)
    values = case.values(shape, F32)
    memory = dn.Memory.from_numpy(values).reorder(desc)
    flat = memory.raw.view(F32)
    np.testing.assert_array_equal(flat[offsets], values)
    assert np.count_nonzero(flat) == np.count_nonzero(values), "padding is zero"
    for _ in range(3):
        sizes = desc.shape
        starts = tuple(case.pick(0, 0, n // 2, min(8, n - 1)) for n in sizes)
        axis = case.pick(*range(len(sizes)))
        method, arguments = case.pick(
            ("permute_axes", [case.permutation(len(sizes))]),
            ("reshape", [(*sizes[:axis], math.prod(sizes[axis : axis + 2]), *sizes[axis + 2 :])]),
            ("reshape", [(*sizes[:axis], 1, *sizes[axis:])]),
            ("submemory", [tuple(case.pick(n - s, 1) for n, s in zip(sizes, starts)), starts]),
        )
        try:
            desc = getattr(desc, method)(*arguments)
        except (dn.InvalidArgumentsError, dn.UnimplementedError):
            assert method != "permute_axes"
            continue
        offsets = getattr(reference, method)(offsets, *arguments)
        index = tuple(int(case.rng.integers(n)) for n in desc.shape)
        assert desc.offset(index) == offsets[index]
        view = dn.Memory(desc, memory)
        np.testing.assert_array_equal(view.numpy(), flat[offsets])
        np.testing.assert_array_equal(
            view.reorder(dn.MemoryDesc(desc.shape)).numpy(), flat[offsets]
        )
        restored = pickle.loads(pickle.dumps(desc))
        assert restored == desc and hash(restored) == hash(desc)


RANKS = (2, 1, 3, 4, 5)


@property_test(kernels=0.6)
def test_eltwise(case):
    dtypes = [t for t in (*FLOATS, S8, U8, S32) if exists("Eltwise", (t, t), "relu")]
    shape, dtype = case.shape(RANKS), case.pick(*dtypes)
    name = case.pick(*ELTWISE) if dtype in FLOATS else "relu"
    src, x = operand(case, case.values(shape, dtype, SPECIALS))
    dst, out = destination(case, shape, dtype)
    settings = case.pick((None, None), (0.5, 2.0))
    agree(case, "Eltwise", (name, src, dst, *settings), [x], out)


@property_test(kernels=0.6)
def test_binary(case):
    shape = case.shape(RANKS)
    dtype = case.pick(*(t for t in (*FLOATS, S8, U8, S32) if exists("Binary", (t, t, t), "add")))
    others = [t for t in (dtype, dtype, F32, S8) if exists("Binary", (dtype, t, dtype), "add")]
    dtypes = (dtype, case.pick(*others))
    specials = NOT_FINITE if dtype in FLOATS else ()
    shapes = [shape, case.broadcastable(shape, same_rank=True)][:: case.pick(1, 1, -1)]
    (src0, a), (src1, b) = (
        operand(case, case.values(own, t, specials, exact=True)) for own, t in zip(shapes, dtypes)
    )
    dst, out = destination(case, shape, dtype)
    chain, post_args = post_ops(case, shape, specials)
    chain = [op for op in chain if specials or op.link.name != "sqrt"]
    scales = {f"{name}_scale": 0.5 for name in ("src0", "src1") if dtype != S32 and case.chance(4)}
    attr = dn.Attr({name[:4]: 0 for name in scales}, post_ops=chain)
    name = case.pick(
        "add", "mul", "sub", "max", "min", *COMPARISONS, *["div"] * bool(specials and not chain)
    )
    agree(case, "Binary", (name, src0, src1, dst, attr), [a, b], out, post_args=post_args, **scales)


def granularity(axis):
    return dn.PerTensor() if axis is None else dn.PerAxis(axis)


def quantization(case, shapes, shifted, allowed=lambda attr: True):
    """Scales and zero points for some of the named operands: the attribute's parts, and values."""
    tables, values = ({}, {}), {}
    for name, shape in shapes.items():
        for table, what in zip(tables, ("scale", "zero_point")):
            if (what == "scale" or name in shifted) and case.chance(3):
                axes = [
                    axis
                    for axis in (None, None, -1, -1, -2)
                    if allowed(dn.Attr(**{f"{what}s": {name: granularity(axis)}}))
                ]
                if not axes:
                    continue
                axis = case.pick(*axes)
                axis = axis % len(shape) if axis == -2 else axis
                table[name] = granularity(axis)
                count = 1 if axis is None else shape[axis]
                numbers = case.rng.integers(-3, 2, count)
                values[f"{name}_{what}"] = case.place(2.0**numbers if what == "scale" else numbers)
    return tables, values


@property_test(kernels=0.5)
def test_reorder(case):
    shape = case.shape(RANKS)
    dtypes = (*FLOATS, S8, U8) * 2 + (S32, np.dtype("f8"))
    first, second = case.pick(*dtypes), case.pick(*FLOATS, *dtypes)
    src, x = operand(case, case.values(shape, first, NOT_FINITE if second in FLOATS else ()))
    dst, out = destination(case, shape, second)
    tables, values = ({}, {}), {}
    if case.chance(2) and {first, second} <= {*FLOATS, S8, U8}:
        tables, values = quantization(case, {"src": shape, "dst": shape}, ("src", "dst"))
    attr = dn.Attr(*tables, post_ops=[dn.post.accumulate(0.5)] * (second == F32 and case.chance(4)))
    if second == S32 and first != S32:
        out = None
    agree(case, "Reorder", (src, dst, attr), [x], out, **values)


def rounding_bound(a, b, attr, values):
    """For each element, the float32 error of a product with integer weights and its epilogue."""

    def parameter(name, what, ndim):
        own = getattr(attr, f"{what}s").get(name)
        shape = [1] * ndim
        shape[getattr(own, "axis", 0)] = -1
        return np.reshape(values[f"{name}_{what}"], shape) if own else np.array(what == "scale")

    sizes, unit = [], 1 / 4 if a.dtype in FLOATS else 1
    for name, x in (("src", a), ("weights", b)):
        scale, zero_point = (parameter(name, what, x.ndim) for what in ("scale", "zero_point"))
        sizes.append((np.abs(x.astype(float)) + np.abs(zero_point)) * scale)
        unit *= float(np.min(scale, initial=2))
    total = sizes[0] @ sizes[1]  # no partial sum is larger, in any order
    # Scales are powers of two, so each term is a multiple of `unit`, and sums to 2^24 units are
    # exact. Beyond that, K roundings add up as a random walk.
    in_sum = np.where(total > 2**24 * unit, math.sqrt(a.shape[-1]), 0)
    # The bias and each post-op round once, add at most 4, and enlarge no earlier error.
    steps = 1 + len(attr.post_ops)
    return 2.0**-24 * (in_sum + steps) * (total + 4 * steps) / parameter("dst", "scale", a.ndim)


MATMUL_DTYPES = (
    *((F32, F32, F32), (F32, F32, F32), (U8, S8, S32), (S8, S8, S32)),
    *((U8, S8, F32), (S8, S8, S8), (U8, S8, U8)),
)
OPTIONAL_DTYPES = ((BF16, BF16, BF16), (BF16, BF16, F32), (U8, U8, S32), (F32, S8, F32))


@property_test(kernels=0.8)
def test_matmul(case):
    batch = case.shape((0, 0, 1, 1, 2, 3), most=12)
    m, k, n = case.shape((3,), most=case.pick(2000, 200_000))
    shapes = {
        "src": (*case.broadcastable(batch, True), m, k),
        "weights": (*case.broadcastable(batch, True), k, n),
    }
    shape = shapes["dst"] = (*np.broadcast_shapes(shapes["src"][:-2], shapes["weights"][:-2]), m, n)
    dtypes = case.pick(*MATMUL_DTYPES, *(t for t in OPTIONAL_DTYPES if exists("Matmul", t)))
    floats = dtypes[1] in FLOATS
    specials = NOT_FINITE if floats else ()
    (src, a), (weights, b) = (
        operand(case, case.values(shapes[name], t, specials, exact=True))
        for name, t in zip(shapes, dtypes[:2])
    )
    dst, out = destination(case, shape, dtypes[2])
    bias_shape = case.pick((*[1] * (len(shape) - 1), n), case.broadcastable(shape, True))
    bias, c = (
        operand(case, case.values(bias_shape, F32, exact=True)) if case.chance(2) else (None, None)
    )
    chain, post_args = post_ops(case, shape, specials)
    if not floats:  # large sums round, so nothing that jumps may follow
        kept = [op.link.name in ("add", "sum", "relu", "max", "abs") for op in chain]
        post_args = [
            v
            for v, keep in zip(post_args, (keep for keep, op in zip(kept, chain) if op.operand))
            if keep
        ]
        chain = [op for op, keep in zip(chain, kept) if keep]
    tables, values = ({}, {}), {}
    if case.chance(2):
        tables, values = quantization(
            case, shapes, () if floats else shapes, lambda attr: exists("Matmul", dtypes, attr=attr)
        )
    attr = dn.Attr(*tables, post_ops=chain)
    if case.chance(5):
        src, dst = (
            dn.MemoryDesc((*d.shape[:-2], dn.RUNTIME_DIM, d.shape[-1]), d.dtype) for d in (src, dst)
        )
        a, out = np.asarray(a), np.asarray(out)
    if case.chance(3):
        try:
            weights = dn.Matmul(
                src, dn.MemoryDesc(weights.shape, weights.dtype, "any"), dst, bias, attr
            ).weights_desc
        except dn.UnimplementedError:
            raise Unsupported from None
        b = dn.Memory.from_numpy(np.asarray(b)).reorder(weights)
    atol = 2e-5 if floats else rounding_bound(np.asarray(a), np.asarray(b), attr, values)
    agree(
        case,
        "Matmul",
        (src, weights, dst, bias, attr),
        [a, b, c],
        out,
        atol,
        post_args=post_args,
        **values,
    )


@property_test(kernels=0.8)
def test_softmax_and_layer_norm(case):
    shape, dtype = case.shape(RANKS), case.pick(*FLOATS)
    src, x = operand(case, case.values(shape, dtype, NOT_FINITE, exact=True))
    dst, out = destination(case, shape, case.pick(dtype, F32))
    if case.chance(2):
        agree(case, "Softmax", (src, dst, case.pick(*range(len(shape))), case.chance(2)), [x], out)
    else:
        affine = [case.array(shape[-1:], exact=True) if case.chance(2) else None for _ in range(2)]
        agree(case, "LayerNorm", (src, dst), [x, *affine], out, atol=2e-4)


@property_test(kernels=0.8)
def test_reduction(case):
    shape, name = case.shape(RANKS), case.pick(*REDUCTIONS)
    dtype = case.pick(*FLOATS, S8)
    values = case.values(shape, dtype, NOT_FINITE, exact=True)
    if name == "mul":  # so that no partial product overflows
        values = np.sign(values.astype(F32) + 0.1).astype(dtype)
    elif case.chance(20) and dtype in FLOATS:
        values[...] = case.pick(-np.inf, np.inf)
    src, x = operand(case, values)
    dst, out = destination(case, case.broadcastable(shape, True), F32)
    agree(
        case,
        "Reduction",
        (name, src, dst, case.pick(2, 1, 3), case.pick(0, 0.5)),
        [x],
        out,
        atol=1e-4,
    )


@pytest.mark.skipif(not dn.info().features, reason="needs a newer oneDNN")
@property_test(kernels=0.8)
def test_compressed_weights(case):
    m, k, n = case.pick(1, 3, 40), case.pick(32, 64, 256), case.pick(2, 16, 70, 128)
    kind = dn.MemoryDesc((1,), case.pick("s8", "u8", "s4", "u4", "f8_e5m2", "f8_e4m3")).dtype
    fp8 = "float8" in kind.name
    sources = (kind, F32) if fp8 else (F32, BF16, U8)
    first = case.pick(*(t for t in sources if exists("Matmul", (t, kind, F32))))
    values = case.values((k, n), F32, exact=True) if fp8 else case.rng.integers(0, 8, (k, n))
    values = (values - 4 * kind.name.startswith("int")).astype(kind)
    src, x = operand(case, case.values((m, k), first, exact=True))
    tables, given = ({}, {}), {}
    for table, what in zip(tables, ("scale", "zero_point")[: 1 if fp8 else 2]):
        how, shape = case.pick(
            (dn.PerGroup(32), (k // 32, n)), (dn.PerAxis(1), n), (dn.PerTensor(), 1), (None, None)
        )
        attr = how and dn.Attr(**{f"{what}s": {"weights": how}})
        if how and exists("Matmul", (first, kind, F32), attr=attr):
            numbers = case.rng.integers(0, 3, shape)
            table["weights"] = how
            given[f"weights_{what}"] = 2.0**-numbers if what == "scale" else numbers
    attr = dn.Attr(*tables, [dn.post.relu()] * case.chance(2))
    dst, out = destination(case, (m, n), F32)
    weights = dn.MemoryDesc((k, n), kind, case.pick("ab", "ba", "any"))
    try:
        weights = dn.Matmul(src, weights, dst, attr=attr).weights_desc
    except dn.UnimplementedError:
        raise Unsupported from None
    packed = dn.Memory.from_numpy(values).reorder(weights)
    np.testing.assert_array_equal(packed.numpy(), values)
    operands = [x, packed if weights.blocks else case.pick(packed, values)]
    agree(case, "Matmul", (src, weights, dst, None, attr), operands, out, **given)
