"""The convolutions against the reference, over geometry, layouts, dtypes and special values."""

import math
import pickle
from unittest import mock

import numpy as np
from cases import BF16, F32, FLOATS, NOT_FINITE, S8, S32, U8, check_close, property_test

import dnnlpy as dn
from dnnlpy import reference
from dnnlpy._lowering.convolution import phases
from dnnlpy._plan import machine


def geometry(case, transposed=False):
    """The shapes of x and of PyTorch's w, and the keywords of a call that fits."""
    rank, groups = case.pick(2, 1, 2, 3), case.pick(1, 1, 1, 2, 3, 16, 20)
    sides = (1, 1, 2, 4, 16) if groups > 1 else (1, 3, 16, 1, 2, 5, 8, 17, 32, 70)
    inputs, outputs = case.pick(*sides), case.pick(*sides)
    inputs, outputs = (1, 1) if groups > 1 and case.chance(3) else (inputs, outputs)
    window, sizes, stride, dilation, padding, extra = [], [], [], [], [], []
    for axis in range(rank):
        k = case.pick(3, 1, 2, 3, *(5, 7) * (rank < 3), *(33,) * (rank == 1))
        s, d = case.pick(1, 1, 2, 1, 3), case.pick(1, 1, 1, 2, 5)
        pads = [case.pick(0, k // 2, k // 2, 1, 4)] * 2
        pads[1] = case.pick(pads[0], pads[0], 0, 2)
        long = (40, 64, 131)[: 4 - rank] * (axis == rank - 1) * (1 + (groups * outputs < 9))
        n, extent = case.pick(*long, 5, 1, 2, 8, *(14,) * (rank < 3)), (k - 1) * d + 1
        least = math.ceil((sum(pads) + 1 - extent) / s) + 1 if transposed else extent - sum(pads)
        sizes.append(max(n, least))
        for kept, value in zip((window, stride, dilation, padding), (k, s, d, tuple(pads))):
            kept.append(value)
        extra.append(case.pick(0, s - 1))
    settings = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    x = (case.pick(1, 2, 1, 3) * (not case.chance(40)), groups * inputs, *sizes)
    if transposed:
        return x, (groups * inputs, outputs, *window), settings | {"output_padding": extra}
    return x, (groups * outputs, inputs, *window), settings


def function_case(case):
    transposed = case.chance(3)
    name = "conv_transpose" if transposed else "conv"
    x, w, settings = geometry(case, transposed)
    shape = getattr(reference, name)(np.zeros((0, *x[1:])), np.zeros(w), **settings).shape
    return getattr(dn, name), getattr(reference, name), x, w, settings, (x[0], *shape[1:])


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


def epilogue(case, shape, accumulate=False):
    def operand(own, finite):
        own = case.pick(own, (shape[1], *[1] * (len(shape) - 2)), shape)
        values = case.values(own, F32, () if finite else NOT_FINITE, exact=True)
        return channels_last(values) if own == shape and case.chance(2) else case.place(values)

    return case.post_ops(shape, operand, accumulate)


@property_test(kernels=0.5)
def test_floats(case):
    function, twin, x, w, settings, shape = function_case(case)
    dtype = case.pick(*FLOATS)
    x = case.array(x, dtype, NOT_FINITE, exact=True)
    w = case.array(w, case.pick(dtype, dtype, F32), NOT_FINITE * case.chance(3), exact=True)
    w = dn.pack(w, case.pick(F32, BF16)) if case.chance(3) else w
    bias = case.array(shape[1:2], F32, exact=True) if case.chance(2) else None
    out = None
    if case.chance(3):
        values = case.values(shape, F32, exact=True)
        out = channels_last(values) if case.chance(2) else case.output(values)
        settings["dtype"] = F32
    settings["post_ops"] = epilogue(case, shape, accumulate=out is not None)
    expected = twin(x, w, bias, **settings, out=None if out is None else out.astype(np.float64))
    actual = function(x, w, bias, **settings, out=out)
    check_close(actual, expected)
    assert out is not None or np.moveaxis(actual, 1, -1).flags.c_contiguous
    case.tally(function, x, w, bias, **settings, out=out)


def quantized(case, shape, dtype, axis):
    values, axis = case.array(shape, dtype), case.pick(None, None, axis)
    count = () if axis is None else shape[axis]
    zero_point = case.values(count, dtype) * case.chance(2)
    return dn.Quantized(values, 2.0 ** case.rng.integers(-9, -5, count), zero_point, axis)


@property_test(kernels=0.5)
def test_integers(case):
    function, twin, x, w, settings, shape = function_case(case)
    dtypes, dtype = (case.pick(U8, S8), case.pick(S8, S8, U8)), S32
    if case.chance(2):
        x, w = case.array(x, dtypes[0]), case.array(w, dtypes[1])
    else:
        x, w = quantized(case, x, dtypes[0], 1), quantized(case, w, dtypes[1], 0)
        dtype = case.pick(S32, F32, *(U8, S8) * (function is dn.conv))
    if dtype in (U8, S8):
        scales = 2.0 ** case.rng.integers(0, 5, case.pick((), shape[1]))
        settings |= {"out_scale": scales, "out_zero_point": 7}
    bias = case.rng.integers(-999, 999, shape[1], np.int32) if case.chance(2) else None
    actual, expected = (f(x, w, bias, **settings, dtype=dtype) for f in (function, twin))
    assert actual.dtype == dtype
    dn.testing.assert_close(actual, expected, atol=None if dtype == F32 else 0)
    case.tally(function, x, w, bias, **settings, dtype=dtype)


@property_test(kernels=0.5)
def test_int8_packs(case):
    x, w, settings = geometry(case)
    x, w = case.array(x, case.pick(*FLOATS), NOT_FINITE), case.array(w)
    bias = case.array(w.shape[:1]) if case.chance(2) else None
    shape = (len(x), *reference.conv(x[:0], w, **settings).shape[1:])
    residual = [dn.post.add(channels_last(case.values(shape, F32)))] * case.chance(3)
    settings["post_ops"] = residual + [dn.post.relu()] * case.chance(2)
    expected = reference.conv(x, reference.pack(w, S8), bias, **settings)
    packed = pickle.loads(pickle.dumps(dn.pack(w, S8)))
    # The terms of a sum are shifted by the zero point, so its rounding follows the range of x.
    largest = np.nan_to_num(np.abs(x.astype(F32)), posinf=0).max(initial=0)
    terms = largest * np.abs(w).reshape(len(w), -1).sum(1).max()
    check_close(
        dn.conv(x, packed, bias, **settings),
        expected,
        atol=1e-6 * (terms + (bias is not None) * len(residual)),
    )
    case.tally(dn.conv, x, packed, bias, **settings)


@property_test(kernels=0.5)
def test_objects(case):
    transposed = case.chance(3)
    name = "Deconvolution" if transposed else "Convolution"
    x, w, settings = geometry(case, transposed)
    groups, rank = settings["groups"], len(x) - 2
    sides = (w[0] // groups, w[1])[:: -1 if transposed else 1]
    w = (*[groups] * (groups > 1 or case.chance(5)), *sides, *w[2:])
    dtypes = case.pick((F32, F32), (F32, F32), (BF16, BF16), (U8, S8), (S8, S8))
    x, w = (case.values(s, t, NOT_FINITE, exact=True) for s, t in zip((x, w), dtypes))
    bias = case.values((groups * sides[0],), F32, exact=True) if case.chance(2) else None
    spatial = "cde"[:rank]
    tags = ("any", f"ab{spatial}", f"a{spatial}b", f"aB{spatial}8b", f"aB{spatial}16b")
    tag = case.pick(*tags)
    given, options = {}, {"post_ops": [dn.post.relu()] * case.chance(2)}
    if dtypes[1] == S8 and case.chance(2):
        given = {"src_zero_point": 3, "weights_scale": 2.0 ** case.rng.integers(-3, 0, w.shape[0])}
        options |= {"zero_points": {"src": dn.PerTensor()}, "scales": {"weights": dn.PerAxis(0)}}
    arguments = {
        "src": dn.MemoryDesc(x.shape, x.dtype, tag),
        "weights": dn.MemoryDesc(w.shape, w.dtype, case.pick("any", "abcdef"[: w.ndim])),
        "bias": None if bias is None else dn.MemoryDesc(bias.shape, F32),
        "strides": settings["stride"],
        "padding": settings["padding"],
        "dilations": settings["dilation"],
        "attr": dn.Attr(**options),
    }
    shape = getattr(dn, name)(**arguments).dst_desc.shape
    arguments["dst"] = dn.MemoryDesc(shape, F32, case.pick(tag, tag, *tags))
    primitive = pickle.loads(pickle.dumps(getattr(dn, name)(**arguments)))
    src = dn.Memory.from_numpy(x).reorder(primitive.src_desc)
    weights = dn.Memory.from_numpy(w).reorder(primitive.weights_desc)
    expected = getattr(reference, name)(**arguments)(x, w, bias, **given)
    dn.testing.assert_close(primitive(src, weights, bias, **given).numpy(), expected)
    case.tally(primitive, src, weights, bias, **given)


@property_test
def test_as_if_rows_were_long(case):
    dn.cache_clear()
    try:
        with (
            mock.patch.multiple(phases, _WIDEST_STRIDED=0, _WIDEST=case.pick(0, 512)),
            mock.patch.multiple(machine, WIDEST_ROW=case.pick(2, 9), BAND_OVER_WINDOW=0),
        ):
            case.pick(test_floats, test_objects, test_integers).check(case)
    finally:
        dn.cache_clear()
