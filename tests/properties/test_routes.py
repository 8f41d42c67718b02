"""The routes that only certain sizes take, which random shapes seldom reach."""

import numpy as np
from cases import (
    BF16,
    F16,
    F32,
    FLOATS,
    NOT_FINITE,
    S8,
    S32,
    SPECIALS,
    U8,
    UNARY,
    Unsupported,
    check_close,
    property_test,
)

import dnnlpy as dn
from dnnlpy import reference


def operand(case, shape, dtype=F32, specials=NOT_FINITE):
    """Exact values, and more often dense than `case.array` gives them: most routes need that."""
    values = case.values(shape, dtype, specials, exact=True)
    return case.place(values) if case.chance(4) else values


def check_product(case, a, b, theirs, shape, atol=2e-5, is_exact=True):
    """With any epilogue and `out`. Nothing that jumps may follow a sum that is not exact."""

    def extra(own, finite=False):
        return operand(case, own, case.pick(F32, F32, F32, BF16), () if finite else NOT_FINITE)

    out = operand(case, shape, specials=()).copy() if case.chance(4) else None
    out = case.output(out) if out is not None and case.chance(2) else out
    options = {}
    if case.chance(2):
        options["bias"] = extra(case.pick(shape[-1:], case.broadcastable(shape)))
    if case.chance(2):
        chain = case.post_ops(shape, extra, accumulate=out is not None)
        smooth = ("add", "sub", "sum", "relu", "tanh")
        options["post_ops"] = [op for op in chain if is_exact or op.link.name in smooth]
    if out is not None and case.chance(2):  # a residual that is updated in place
        options["post_ops"] = [dn.post.binary("sub", out), *options.get("post_ops", ())]
    before = None if out is None else out.astype(np.float64)
    expected = reference.matmul(a, theirs, **options, dtype=np.float64, out=before)
    check_close(dn.matmul(a, b, **options, dtype=F32, out=out), expected, atol)
    case.tally(dn.matmul, a, b, **options, dtype=F32, out=out)


def pack_sizes(case):
    """Odd sizes beside padded channels, sums of several slabs, and columns for lanes to share."""
    rows = case.pick((1,), (2,), (), (1, 1), (2, 1), (3,), (2, 5), (37,), (130,))
    k, n = case.pick(
        *((case.pick(1, 3, 9, 17, 63), case.pick(1, 2, 7, 17, 65, 100)),) * 3,
        (case.pick(255, 384), case.pick(96, 250, 288, 513, 1030)),
        (case.pick(4097, 8200), case.pick(1, 33, 70)),
        (case.pick(32_769, 66_001), case.pick(1, 5)),
    )
    return (rows if k < 5000 else rows[:-1]), k, n


@property_test(kernels=0.8)
def test_float_packs(case):
    rows, k, n = pack_sizes(case)
    x, weights = operand(case, (*rows, k), case.pick(*FLOATS)), operand(case, (k, n))
    check_product(case, x, dn.pack(weights, case.pick(F32, F32, BF16)), weights, (*rows, n))


@property_test(kernels=0.8)
def test_int8_packs(case):
    rows, k, n = pack_sizes(case)
    x, weights = operand(case, (*rows, k), case.pick(*FLOATS)), operand(case, (k, n), specials=())
    if case.chance(2):  # kept as they are, although their pairs would saturate
        weights = dn.Quantized(case.values((k, n), S8), 2.0 ** case.rng.integers(-9, -6, n), axis=1)
    activations = case.pick(None, np.int16)
    ours, theirs = (module.pack(weights, S8, activations) for module in (dn, reference))
    check_product(case, x, ours, theirs, (*rows, n), 2e-5 + 2e-6 * k, is_exact=False)


@property_test(kernels=0.8)
def test_a_pack_overwrites_its_other_factor(case):
    rows, k = case.pick((1, 520), (2, 257), (37, 17), (1500, 65), (9001, 3))
    x = case.values((rows, k), F32, NOT_FINITE, exact=True)
    x = case.output(x) if case.chance(3) else x
    weights = operand(case, (k, k), specials=())
    how = case.pick((F32,), (BF16,), (S8,), (S8, np.int16))
    post_ops = [dn.post.add(x), dn.post.relu()][: case.pick(0, 1, 2)]
    expected = reference.matmul(x, reference.pack(weights, *how), post_ops=post_ops)
    packed = dn.pack(weights, *how)
    check_close(dn.matmul(x, packed, post_ops=post_ops, out=x), expected, 2e-5 + 2e-6 * k)
    case.tally(dn.matmul, x, packed, post_ops=post_ops, out=x)


@property_test(kernels=0.8)
def test_few_rows_of_bytes(case):
    rows = case.pick((1,), (), (2,), (7,), (32,), (2, 3))
    k, n = case.pick((256, 257), (1031, 65), (65, 1031), (33_001, 2))
    a, b = (case.values(s, t) for s, t in (((*rows, k), case.pick(U8, S8)), ((k, n), S8)))
    for values in (a, b):
        if case.chance(3):
            values[...] = case.pick(np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
    a, b = (case.place(values) if case.chance(3) else values for values in (a, b))
    exact = a.astype(np.int64) @ b.astype(np.int64)
    check_close(dn.matmul(a, b, out=case.maybe_out(exact.shape, S32)), exact)
    a, b = dn.Quantized(a, 2.0**-7), dn.Quantized(b, 2.0**-8)
    check_product(case, a, b, b, exact.shape, 2e-5 + 2e-7 * k, is_exact=False)


@property_test(kernels=0.8)
def test_odd_products(case):
    few, long = case.pick(1, 2, 3, 4), case.pick(4097, 8195, 12_288)
    a, b = case.pick(
        ((long, case.pick(1, 2, 3, 8)), (None, few)),  # many short rows
        ((3, long // 2, 3), (None, few)),
        ((5, 1, 33), (1, None, 17)),  # vectors that meet one matrix
        ((2, 1, 17, 33), (2, 5, None, 1)),
        ((3, 4, 1, 9), (3, 1, None, few)),
        ((1, 17, 33), (3, 2, None, 1)),
        ((65, few + 8, 19), (65, None, 17)),  # stacks of small matrices
        ((131, 9, case.pick(4, 8, 16)), (case.pick(1, 131), None, case.pick(8, 9, 16, 24))),
        ((long, case.pick(10, 19, 31)), (None, 1)),  # rows that end within a vector
        ((few, long), (None, case.pick(1, 3, 17))),  # long sums
        ((2, few, long), (case.pick(1, 2), None, 3)),
    )
    b = tuple(size or a[-1] for size in b)
    shape = (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
    dtype = case.pick(F32, F32, F32, BF16, F16)
    a, b = operand(case, a, case.pick(F32, dtype)), operand(case, b, dtype)
    check_product(case, a, b, b, shape)


@property_test(kernels=0.6)
def test_in_place_with_a_special_value_in_one_tile(case):
    shape = case.pick((70_001,), (301, 257), (5, 130, 131), (3, 33_001), (9001, 9))
    x = case.values(shape, case.pick(*FLOATS), exact=True)
    x.flat[case.pick(0, -1, case.rng.integers(x.size))] = case.pick(*NOT_FINITE, *SPECIALS[:8])
    x = case.output(x)
    other = operand(case, case.broadcastable(shape), x.dtype)
    name, *operands = case.pick(
        (case.pick(*UNARY), x),
        (case.pick("maximum", "divide", "subtract"), *case.pick((x, other), (other, x), (x, x))),
        (case.pick("softmax", "log_softmax"), x, case.pick(*range(x.ndim))),
        (case.pick("layer_norm", "rms_norm"), x),
        ("clip", x, other, 1),
        ("where", other > 0, *case.pick((x, other), (other, x))),
    )
    expected = getattr(reference, name)(*operands)
    check_close(getattr(dn, name)(*operands, out=x), expected, 2e-4 if "norm" in name else 4e-6)
    case.tally(getattr(dn, name), *operands, out=x)


@property_test(kernels=0.3)  # narrow floats have no primitive before AVX-512
def test_elementwise_in_blocks(case):
    shape = (case.pick(1, 2, 17), case.pick(1, 3, 8, 17, 33), *case.pick((1, 1), (3, 5), (40, 41)))
    tag, dtype = case.pick("aBcd8b", "aBcd16b", "aBcd4b", "Abcd16a", "Acdb8a"), case.pick(*FLOATS)

    def memory(shape):
        values = case.values(shape, dtype, SPECIALS, exact=True)
        desc = dn.MemoryDesc(shape, dtype, case.pick(tag, tag, tag, "abcd", "acdb"))
        return values, dn.Memory.from_numpy(values).reorder(desc)

    name = case.pick("relu", "exp", "log", "sigmoid", "add", "div", "max", "ge")
    is_unary = name in ("relu", "exp", "log", "sigmoid")
    shapes = [shape] if is_unary else [shape, case.broadcastable(shape, same_rank=True)]
    values, memories = zip(*map(memory, shapes))
    kind = "Eltwise" if is_unary else "Binary"
    plain = (dn.MemoryDesc(own, dtype) for own in shapes)
    expected = getattr(reference, kind)(name, *plain)(*values)
    try:
        primitive = getattr(dn, kind)(name, *(m.desc for m in memories))
    except dn.UnimplementedError:
        raise Unsupported from None
    out = memories[0] if case.chance(2) and primitive.dst_desc == memories[0].desc else None
    result = primitive(*memories, out=out)
    check_close(result.numpy(), expected)
    if result.desc.blocks:
        padding = np.delete(result.raw.view(dtype), reference.offsets(shape, tag).ravel())
        assert not padding.view(f"u{dtype.itemsize}").any(), "the padding must be zeros"
    case.tally(primitive, *memories, out=out)


@property_test(kernels=0.8)
def test_stencils(case):
    """The gaps between the rows hold anything, NaN included."""
    rows, length = case.pick((3, 40), (70, 130), (2, 5000), (700, 101))
    grid = case.values((rows + 2, length + 3), F32, NOT_FINITE, exact=True)
    a, b, c = (grid[i : i + rows, j : j + length] for i, j in ((0, 1), (2, 1), (1, 2)))
    other = case.pick(c, c.copy(), c[0], np.float32(2))
    body = case.pick(
        lambda a, b, c: a + b - 4 * c, lambda a, b, c: (a - b) * c > a, lambda a, b, c: a * b
    )
    check_close(dn.freeze(body)(a, b, other), body(a, b, other))
    expected = a - b
    check_close(dn.subtract(a, b, out=case.pick(None, a)), expected)
    case.tally(dn.subtract, a, b)


@property_test(kernels=0.8)
def test_few_rows_by_transposed_matrices(case):
    count, rows, (n, k) = case.pick(2, 3), case.pick(1, 3, 4), case.pick((130, 64), (2050, 9))
    b = operand(case, (count, n, k)).mT
    check_product(case, operand(case, (count, rows, k)), b, b, (count, rows, n))


@property_test(kernels=0.8)
def test_stacks_with_few_columns(case):
    batch, n = case.pick((5,), (2, 3), (), (40,)), case.pick(1, 1, 2, 3, 8, 11)
    m, k = case.pick((2, 720), (9, 170), (70, 65), (200, 37), (37, 1100), (600, 5))

    def factor(batch, rows, columns):
        if case.chance(2):
            return operand(case, (*batch, columns, rows)).mT
        return operand(case, (*batch, rows, columns))

    a, b = factor(batch, m, k), factor(case.pick(batch, ()), k, n)
    check_product(case, a, b, b, (*batch, m, n))
