"""Every function against the reference, over shapes, strides, dtypes and special values."""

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
    check_close,
    property_test,
)

import dnnlpy as dn
from dnnlpy import reference

BINARY = [
    "add",
    "subtract",
    "multiply",
    "divide",
    "maximum",
    "minimum",
    "power",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "equal",
    "not_equal",
]
MOSTLY_FLOATS = (*FLOATS * 4, np.float64)
ANY_DTYPE = (*MOSTLY_FLOATS, S8, U8, S32)


def agree(case, name, *args, atol=4e-6, **kwargs):
    expected = getattr(reference, name)(*args, **kwargs)
    actual = getattr(dn, name)(*args, **kwargs)
    assert type(actual) is np.ndarray
    check_close(actual, expected, atol)
    out = case.maybe_out(actual.shape, actual.dtype)
    if out is not None:
        assert getattr(dn, name)(*args, **kwargs, out=out) is out
        check_close(out, expected, atol)
    case.tally(getattr(dn, name), *args, **kwargs)
    return actual


@property_test(kernels=0.55)
def test_unary(case):
    name, dtype = case.pick(*UNARY), case.pick(*ANY_DTYPE)
    options = {"gelu": ["tanh"], "elu": [0.3], "leaky_relu": [-2.0], "softplus": [2.0]}
    settings = options.get(name, []) if case.chance(2) else []
    actual = agree(case, name, case.array(case.shape(), dtype, SPECIALS), *settings)
    assert actual.dtype == dtype or dtype not in FLOATS


@property_test(kernels=0.5)
def test_binary(case):
    name, shape = case.pick(*BINARY), case.shape()
    first = case.pick(*(FLOATS if name == "power" else ANY_DTYPE))
    second = case.pick(first, first, first, F32, BF16, S8)
    exact = case.chance(3)
    a, b = (case.array(case.broadcastable(shape), t, SPECIALS, exact) for t in (first, second))
    if case.chance(5):
        b = case.pick(2, 0.5, 3, 4, -1.0, 0.0, 0.1, np.nan, np.inf)
    if name == "power" and type(b) is float and b == 0.5:
        name = "multiply"  # NumPy versions disagree on the root of -inf
    agree(case, name, *((b, a) if case.chance(2) and name != "power" else (a, b)), atol=1e-7)


@property_test(kernels=0.8)
def test_clip(case):
    shape, dtype = case.shape(), case.pick(*FLOATS)
    limits = [
        case.pick(None, -0.5, 1, np.nan, case.array(case.broadcastable(shape), dtype, SPECIALS))
        for _ in range(2)
    ]
    agree(case, "clip", case.array(shape, dtype, SPECIALS), *limits, atol=1e-37)


@property_test(kernels=0.75)
def test_output_overlaps_input(case):
    shape = case.shape((1, 2, 3))
    shared = case.output(case.values((shape[0] + 1, *shape[1:]), case.pick(*FLOATS), NOT_FINITE))
    x, out = case.pick(
        (shared[1:], shared[1:]), (shared[1:], shared[:-1]), (shared[:-1], shared[:0:-1])
    )
    name, operands = case.pick(
        ("relu", [x]), ("abs", [x]), ("add", [x, x]), ("subtract", [x[:1], x]), ("softmax", [x]),
        ("maximum", [x, 0.5]), ("divide", [1, x]), ("power", [x, 3]), ("astype", [x, x.dtype]),
    )  # fmt: skip
    expected = getattr(reference, name)(*operands)
    check_close(getattr(dn, name)(*operands, out=out), expected)
    case.tally(getattr(dn, name), *operands, out=out)


@property_test(kernels=0.7)
def test_transpose(case):
    dtype = np.dtype(case.pick(F32, F16, BF16, U8, "f8", "i2", "c16", "?", "S3", "M8[s]", "i4,i2"))
    shape = case.shape((2, 3, 4, 1, 0, 7, 14))
    raw = case.rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8)
    x = case.place((raw & 1 if dtype.kind == "b" else raw).view(dtype).reshape(shape))
    axes = case.permutation(len(shape))
    actual = dn.transpose(x, axes)
    assert actual.flags.c_contiguous and actual.dtype == x.dtype
    assert actual.shape == x.transpose(axes).shape
    assert actual.tobytes() == reference.transpose(x, axes).tobytes()
    case.tally(dn.transpose, x, axes)


@property_test(kernels=0.1)  # most pairs of dtypes have no kernel before AVX-512
def test_astype(case):
    source = case.pick(F32, BF16, F16, S8, U8, F32, BF16, S32, np.float64, "?")
    target = np.dtype(case.pick(F32, BF16, F32, F16, F32, BF16, F32, S8, U8, S32, np.float64))
    x = case.array(case.shape(), source, SPECIALS if target.kind not in "iu" else ())
    x = np.abs(x) if target.kind == "u" and x.ndim else x
    actual = dn.astype(x, target)
    assert actual.dtype == target
    dn.testing.assert_close(actual, reference.astype(x, target), rtol=0, atol=1.2e-38)
    case.tally(dn.astype, x, target)


def row_shape(case):
    return (case.pick(1, 2), 70_001) if case.chance(25) else case.shape((2, 1, 3, 4))


@property_test(kernels=0.75)
def test_softmax(case):
    x = case.array(row_shape(case), case.pick(*MOSTLY_FLOATS), (*NOT_FINITE, 1e4, -1e30))
    agree(case, case.pick("softmax", "log_softmax"), x, case.pick(-1, *range(x.ndim)))


@property_test(kernels=0.75)
def test_layer_norm(case):
    dtype = case.pick(*MOSTLY_FLOATS)
    x = case.array(row_shape(case), dtype, (*NOT_FINITE, 1e30, 100.0), exact=True)
    scale, shift = (
        case.array(x.shape[-1:], case.pick(F32, dtype), exact=True) if case.chance(2) else None
        for _ in range(2)
    )
    agree(case, "layer_norm", x, scale, shift, case.pick(1e-5, 1e-2), atol=2e-4)


def matmul_shapes(case):
    batch = case.shape((0, 0, 0, 1, 1, 2, 3), most=case.pick(6, 40))
    m, k, n = case.shape((3,), most=case.pick(2000, 100_000, 3_000_000) // max(1, np.prod(batch)))
    if not batch and case.chance(25):  # large enough to be converted in parts
        m, k, n = case.pick((2, 700, 900), (900, 700, 3), (2, 300_001, 3), (1, 400_000, 1))
    elif not batch and case.chance(25):  # a few long dot products for each row
        m, k, n = case.pick((1601, 700, 1), (1, 700, 1601), (17_000, 65, 4), (300, 1001, 2))
    elif batch and case.chance(12):  # enough tiny matrices to work along the batch
        batch = case.pick((1100,), (7001,), (40, 33))
        m, k, n = (case.pick(1, 2, 3, 4, 5) for _ in range(3))
    elif batch and case.chance(15):  # long enough for threads to share K
        batch, (m, k, n) = batch[:1], case.pick((8, 33_000, 8), (64, 2048, 33))
    a, b = (*case.broadcastable(batch), m, k), (*case.broadcastable(batch), k, n)
    return ((k,) if case.chance(10) else a), ((k,) if case.chance(10) else b)


def product_shape(a, b):
    return (*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])


def epilogue(case, shape, accumulate=False):
    def operand(own, finite=False):
        if case.chance(6):
            return case.pick(0.5, -2, 1)
        dtype = case.pick(F32, F32, F32, BF16, np.float64)
        return case.array(own, dtype, () if finite else NOT_FINITE, exact=True)

    bias = operand(case.pick(shape[-1:], case.broadcastable(shape))) if case.chance(2) else None
    return {"bias": bias, "post_ops": case.post_ops(shape, operand, accumulate)}


@property_test(kernels=0.75)
def test_float_matmul(case):
    shapes, first = matmul_shapes(case), case.pick(*MOSTLY_FLOATS)
    dtypes = (first, case.pick(first, first, first, F32, F16))
    a, b = (case.array(shape, t, NOT_FINITE, exact=True) for shape, t in zip(shapes, dtypes))
    shape, dtype = product_shape(*shapes), case.pick(None, None, F32, BF16)
    out = (
        case.output(case.values(shape, case.pick(F32, BF16), exact=True))
        if case.chance(3)
        else None
    )
    options = epilogue(case, shape, accumulate=out is not None) if case.chance(2) else {}
    before = None if out is None else out.astype(np.float64)
    expected = reference.matmul(a, b, **options, out=before)
    actual = dn.matmul(a, b, **options, dtype=dtype if out is None else out.dtype, out=out)
    check_close(actual, expected, atol=2e-5)
    case.tally(dn.matmul, a, b, **options, dtype=actual.dtype, out=out)


@property_test(kernels=0.75)
def test_integer_matmul_is_exact(case):
    a, b = (case.array(shape, case.pick(S8, U8)) for shape in matmul_shapes(case))
    assert agree(case, "matmul", a, b).dtype == S32


def quantized(case, shape):
    values = case.array(shape, case.pick(S8, U8))
    axis = case.pick(None, None, *range(len(shape)))
    count = () if axis is None else (shape[axis],)
    zero_point = case.pick(0, case.values((), values.dtype), case.values(count, values.dtype))
    return dn.Quantized(values, 2.0 ** case.rng.integers(-9, -5, count), zero_point, axis)


@property_test(kernels=0.8)
def test_quantized_matmul(case):
    shapes = matmul_shapes(case)
    a, b = (quantized(case, shape) for shape in shapes)
    dtype = case.pick(None, S32, S8, U8)
    if dtype is None and case.chance(3):
        a = case.array(shapes[0], case.pick(*FLOATS), exact=True)
    if dtype in (S8, U8) and dtype is not None:
        options = {
            "dtype": dtype,
            "out_scale": 0.1 * shapes[0][-1] ** 0.5 + 0.1,
            "out_zero_point": 3,
        }
        expected = reference.matmul(a, b, **options)
        dn.testing.assert_close(dn.matmul(a, b, **options), expected, atol=1)
        case.tally(dn.matmul, a, b, **options)
    else:
        agree(case, "matmul", a, b, dtype=dtype, atol=1e-5 * shapes[0][-1])


@property_test(kernels=0.8)
def test_packed_matmul(case):
    a, b = matmul_shapes(case)
    b = (a[-1], b[-1] if len(b) > 1 else 1)
    dtype = case.pick(F32, BF16, S8)
    weights = case.array(b, case.pick(F32, F32, F16, np.float64), exact=True)
    x = case.array(a, case.pick(*FLOATS), NOT_FINITE, exact=True)
    options = epilogue(case, product_shape(a, b))
    if dtype == S8:  # its result is not exact, so nothing that jumps may follow
        smooth = [op for op in options["post_ops"] if op.link.name in ("add", "relu", "tanh")]
        options["post_ops"] = smooth
    expected = reference.matmul(x, reference.pack(weights, dtype), **options)
    out = case.maybe_out(expected.shape, F32)
    packed = dn.pack(weights, dtype)
    actual = dn.matmul(x, packed, **options, dtype=F32, out=out)
    check_close(actual, expected, atol=2e-5 + 2e-6 * a[-1] * (dtype == S8))
    case.tally(dn.matmul, x, packed, **options, dtype=F32, out=out)


@property_test(kernels=0.8)
def test_quantize(case):
    x = case.array(case.shape(), case.pick(*FLOATS, np.float64), exact=case.chance(2))
    axis, dtype = case.pick(None, *range(x.ndim)), case.pick(S8, U8)
    given = case.pick({}, {"scale": 0.5}, {"scale": 0.01, "zero_point": 7}, {"zero_point": 100})
    actual, expected = (module.quantize(x, dtype, axis, **given) for module in (dn, reference))
    np.testing.assert_array_equal(actual.values, expected.values, strict=True)
    agree(case, "dequantize", actual)


@property_test(kernels=1)
def test_broadcasts_over_short_rows(case):
    shape = (case.pick(2, 3, 8, 9), case.pick(4, 5, 16, 33), case.pick(49, 128), case.pick(17, 48))
    own = tuple(size if case.chance(2) else 1 for size in shape[1:])
    operands = [case.values(s, F32, NOT_FINITE) for s in (shape, (shape[0], *own))]
    name = case.pick("multiply", "add", "subtract", "maximum")
    agree(case, name, *operands[:: case.pick(1, -1)])
