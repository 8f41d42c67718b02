"""Pooling, resizing, the norms of images and concatenation, against the reference."""

import pickle

import numpy as np
from cases import BF16, F16, F32, FLOATS, NOT_FINITE, S8, S32, U8, check_close, property_test

import dnnlpy as dn
from dnnlpy import reference

IMAGE_DTYPES = (*FLOATS * 2, U8, U8, S8, np.float64)


def image_shape(case, channels=(3, 1, 2, 8, 16, 5, 20, 33)):
    rank = case.pick(2, 1, 3, 2)
    sizes = {1: (9, 1, 40, 300, 5000), 2: (7, 1, 2, 12, 33, 70), 3: (4, 1, 3, 9)}[rank]
    batch = 0 if case.chance(30) else case.pick(1, 2, 5)
    return (batch, case.pick(*channels), *(case.pick(*sizes) for _ in range(rank)))


def image(case, shape, dtype, specials=NOT_FINITE, exact=False):
    values = case.values(shape, dtype, specials, exact)
    if case.chance(2):
        return case.place(values)
    return np.moveaxis(case.place(np.moveaxis(values, 1, -1)), -1, 1)


def windows(case, sizes, dilated, inside):
    """The window, stride, padding and dilation. With `inside`, no window is only padding."""
    axes = []
    for size in sizes:
        window = case.pick(*(k for k in (2, 3, 1, 5, 40, size, 8, 139) if k <= size + 2))
        dilation = case.pick(1, 1, 1, 2, 3) if dilated and window <= 5 else 1
        most = window - 1 if inside else window + 1
        before, after = (min(case.pick(0, 1, 0, 2, 6), most) for _ in range(2))
        after = max(after, (window - 1) * dilation + 1 - size - before)
        axes.append((window, case.pick(2, 1, 3, window, 50), (before, after), dilation))
    return tuple(zip(*axes))


def agree(case, name, *args, atol=4e-6, rounds_in_float32=False):
    expected = getattr(reference, name)(*args)
    actual = getattr(dn, name)(*args)
    results = [actual]
    if (out := case.maybe_out(actual.shape, actual.dtype)) is not None:
        results.append(getattr(dn, name)(*args, out=out))
    for result in results:
        if rounds_in_float32 and result.dtype.kind in "iu":  # a near tie may go either way
            unrounded = getattr(reference, name)(args[0].astype(F32), *args[1:])
            assert (np.abs(result - unrounded) <= 0.5 + 1e-4).all()
        else:
            check_close(result, expected, atol)
    case.tally(getattr(dn, name), *args)


@property_test(kernels=0.5)
def test_max_pool(case):
    shape = image_shape(case)
    x = image(case, shape, case.pick(*IMAGE_DTYPES), (*NOT_FINITE, -np.inf, -3e38, 3e38))
    numbers = windows(case, shape[2:], True, not case.chance(5))
    agree(case, "max_pool", x, *numbers, case.chance(2), atol=0)


@property_test(kernels=0.5)
def test_avg_pool(case):
    shape, with_padding = image_shape(case), case.chance(2)
    numbers = windows(case, shape[2:], False, not with_padding)[:3]
    x = image(case, shape, case.pick(*IMAGE_DTYPES))
    agree(case, "avg_pool", x, *numbers, case.chance(2), with_padding)


@property_test(kernels=0.5)
def test_resize(case):
    shape, mode = image_shape(case), case.pick("linear", "nearest")
    size = [case.pick(2 * n, n, 1, 3 * n, n // 2 + 1, 7, 17) for n in shape[2:]]
    x = image(case, shape, case.pick(*IMAGE_DTYPES))
    agree(case, "resize", x, size, mode, rounds_in_float32=mode == "linear")


@property_test(kernels=0.5)
def test_group_norm(case):
    shape = image_shape(case, (6, 1, 16, 32, 3))[: case.pick(5, 5, 5, 2)]
    groups = case.pick(*(n for n in (2, 1, 3, 8, shape[1]) if shape[1] % n == 0))
    x = image(case, shape, case.pick(*FLOATS * 2, np.float64), (*NOT_FINITE, 1e30))
    scale, shift = (
        None if case.chance(3) else case.array(shape[1:2], case.pick(*FLOATS), exact=True)
        for _ in range(2)
    )
    agree(case, "group_norm", x, groups, scale, shift, case.pick(1e-5, 0.1), atol=2e-5)


@property_test(kernels=0.3)
def test_concatenate(case):
    shape = case.shape((2, 1, 3, 4), most=5000)
    axis = case.pick(*range(-len(shape), len(shape)), None)
    dtypes = case.pick([F32], [F32], [BF16], [U8], ["f8"], [F32, F16, S8], [S32, U8, F32, bool])
    parts = []
    for _ in range(case.pick(2, 1, 3, 2, 5, 40)):
        own = list(shape)
        own[axis or 0] = case.pick(1, 3, 0, 16, shape[axis or 0])
        parts.append(case.array(tuple(own), case.pick(*dtypes), NOT_FINITE))
    expected, actual = np.concatenate(parts, axis), dn.concatenate(parts, axis)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()
    if (out := case.maybe_out(actual.shape, actual.dtype)) is not None:
        assert (
            dn.concatenate(parts, axis, out=out).astype(actual.dtype).tobytes() == actual.tobytes()
        )
    case.tally(dn.concatenate, parts, axis)


def some_desc(case, shape, dtype):
    spatial = "dhw"[5 - len(shape) :]
    tags = (f"nC{spatial}8c", f"n{spatial}c", f"nc{spatial}", f"nC{spatial}16c", "any")
    return dn.MemoryDesc(shape, dtype, case.pick(*tags))


def in_layout(values, desc):
    return dn.Memory.from_numpy(values).reorder(desc)


@property_test(kernels=0.5)
def test_objects(case):
    shape = image_shape(case, (16, 3, 8, 32, 20))
    kind, dtype = case.pick("Pooling", "Resampling", "BatchNorm"), case.pick(*FLOATS, U8)
    x, src, rest = case.values(shape, dtype, NOT_FINITE, True), some_desc(case, shape, dtype), []
    settings, result = {}, shape
    if kind == "Pooling":
        algorithm = case.pick("max", "avg_include_padding", "avg_exclude_padding")
        numbers = windows(case, shape[2:], algorithm != "avg_exclude_padding", True)
        settings = dict(zip(("kernel", "strides", "padding", "dilations"), numbers))
        settings["algorithm"] = algorithm
        result = reference.Pooling(src=dn.MemoryDesc(shape), **settings)(x).shape
    elif kind == "Resampling":
        settings = {"algorithm": case.pick("linear", "nearest")}
        result = (*shape[:2], *(case.pick(2 * n, n, 3) for n in shape[2:]))
    else:
        rest = [case.values(shape[1:2], F32, exact=True) for _ in range(case.pick(4, 2, 3))]
        rest[1] = np.abs(rest[1]) + 1
    operand = case.values(case.broadcastable(result, same_rank=True), F32, exact=True)
    added = dn.post.add(dn.MemoryDesc(operand.shape))
    post_ops = case.pick([], [], [dn.post.relu()], [added, dn.post.relu()], [dn.post.accumulate()])
    settings |= {"src": src, "attr": dn.Attr(post_ops=post_ops)}
    settings["dst"] = some_desc(case, result, case.pick(F32, F32, BF16))
    primitive = pickle.loads(pickle.dumps(getattr(dn, kind)(**settings)))
    given = {"post_args": [operand] * (len(post_ops) == 2)}
    before = case.values(result, primitive.dst_desc.dtype, exact=True)
    expected = getattr(reference, kind)(**settings)(x, *rest, **given, out=before)
    if case.chance(2) or "sum" in [step.link.name for step in post_ops]:
        given["out"] = in_layout(before, primitive.dst_desc)
    operands = (in_layout(x, primitive.src_desc), *rest)
    actual = primitive(*operands, **given)
    assert actual.desc == primitive.dst_desc
    check_close(actual, expected, 4e-6 * (32 if dtype == U8 else 1))
    case.tally(primitive, *operands, **given)


@property_test(kernels=0.5)
def test_concat_object(case):
    shape = image_shape(case, (16, 3, 8))
    axis, parts = case.pick(1, *range(-1, len(shape))), []
    for _ in range(case.pick(2, 1, 3)):
        own = list(shape)
        own[axis] = case.pick(16, 8, 3)
        parts.append(case.values(tuple(own), case.pick(F32, F32, BF16, U8, S32), exact=True))
    srcs = [some_desc(case, part.shape, part.dtype) for part in parts]
    dst = some_desc(case, np.concatenate([x > 0 for x in parts], axis).shape, case.pick(F32, S8))
    dst = case.pick(None, dst)
    concat = pickle.loads(pickle.dumps(dn.Concat(srcs, dst, axis)))
    operands = [in_layout(x, concat.arg_desc(f"part{i}")) for i, x in enumerate(parts)]
    check_close(concat(operands), reference.Concat(srcs, dst, axis)(parts))
    case.tally(concat, operands)
