"""The dtype table, and every kind of value that may be an operand or an output."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dnnlpy as dn
from dnnlpy.testing import assert_close

F32, F16, BF16 = np.float32, np.float16, dn.bfloat16


@pytest.mark.parametrize("name", ["add", "matmul"])
@pytest.mark.parametrize(
    "left, right, result",
    [(t, t, t) for t in (F32, BF16, F16)]
    + [(BF16, F16, F32)]
    + [(F32, t, F32) for t in (BF16, F16, np.int8, np.uint8, np.int16, bool)],
)
def test_result_dtypes(name, left, right, result, randn):
    a, b = (abs(4 * randn(9, 9)).astype(t) for t in (left, right))
    for pair in ((a, b), (b, a)):
        actual = getattr(dn, name)(*pair)
        assert actual.dtype == result
        assert_close(actual, getattr(np, name)(*(x.astype(float) for x in pair)))


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_narrow_floats_accumulate_in_float32(dtype):
    ones = np.ones((3, 4096), dtype)
    assert (dn.matmul(ones, ones.T) == 4096).all()
    assert (dn.matmul(ones[:, 1:], ones.T[1:], dtype=F32) == 4095).all()


@pytest.mark.parametrize("name", ["multiply", "matmul"])
@pytest.mark.parametrize("dtype", ["float64", "complex64", "int32", "int64"])
def test_other_dtypes_go_to_numpy_with_a_warning(name, dtype, randn):
    a, b = randn(4, 4), (9 * randn(4, 4)).astype(dtype)
    for _ in range(2):  # a cached call warns too
        with pytest.warns(dn.FallbackWarning, match=f"{name}: b is {dtype}.*float32") as caught:
            actual = getattr(dn, name)(a, b)
        assert [warning.filename for warning in caught] == [__file__]
        assert actual.dtype == np.result_type(a, b)
        assert_close(actual, getattr(np, name)(a, b))


@pytest.mark.parametrize("dtype", [F32, BF16, F16])
def test_scalars_bias_and_post_op_operands_never_widen(dtype):
    x, wide = np.ones((2, 2), dtype), np.ones(2)
    for actual in (
        dn.add(x, 3.0),
        dn.subtract(5, x),
        dn.clip(x, 4, 9.5),
        dn.matmul(x, x, wide, [dn.post.add(wide)]),
        dn.layer_norm(x, wide, [4, 4]),
    ):
        assert_array_equal(actual, np.full((2, 2), 4, dtype), strict=True)


class Tensor:
    """Offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def as_field(x):
    records = np.zeros(x.shape, "i1,f4")
    records["f1"] = x
    return records["f1"]


FORMS = {
    "reversed": lambda x: x[::-1, ::-1],
    "repeated": lambda x: np.broadcast_to(x[0], x.shape),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x.ravel(), len(x))[: len(x)],
    "unaligned": unaligned,
    "field": as_field,
    "byte-swapped": lambda x: x.astype(">f4"),
    "list": lambda x: [list(row) for row in x],
    "memoryview": memoryview,
    "subclass": lambda x: x.view(np.recarray),
    "dlpack": lambda x: Tensor(x.T),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["gelu", "subtract", "matmul", "softmax", "layer_norm"])
def test_any_array_is_accepted(name, form, randn):
    x = FORMS[form](randn(19, 19))
    plain = np.from_dlpack(x) if form == "dlpack" else np.array(x, F32)
    count = 2 if name in ("subtract", "matmul") else 1
    actual = getattr(dn, name)(*[x, plain.T][:count])
    assert type(actual) is np.ndarray and actual.dtype == F32
    assert_close(actual, getattr(dn.reference, name)(*[plain, plain.T][:count]))


def test_python_values():
    with pytest.warns(dn.FallbackWarning):
        assert dn.matmul([[1, 2]], [[3], [4]]).tolist() == [[11]]
        assert dn.relu([-1.5, 2]).tolist() == [0, 2]
        assert dn.add(1, 2.5) == 3.5


def test_scalars_that_compare_equal_are_not_confused():
    x = F32([1])
    assert [dn.divide(x, zero)[0] for zero in (0.0, -0.0, 0)] == [np.inf, -np.inf, np.inf]


@pytest.mark.parametrize("dtype, value", [("i8", 2**63), ("u8", -1), ("i1", 1000), ("u8", 2**64)])
@pytest.mark.filterwarnings("ignore::dnnlpy.FallbackWarning")
def test_comparison_with_an_integer_out_of_range(dtype, value):
    x = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    assert_array_equal(dn.less(x, value), x < value)


@pytest.mark.filterwarnings("ignore::dnnlpy.FallbackWarning")
def test_clip_takes_limits_beyond_an_integer_dtype():
    assert_array_equal(dn.clip(np.uint8([0, 200]), -1, 300), np.uint8([0, 200]), strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 3), (2, 1) * 7, (2,) * 14, (1,) * 40])
def test_no_axes_no_elements_and_many_axes(shape, randn):
    x = np.asarray(randn(*shape))
    other = x[tuple(slice(None, 1 if axis % 2 else None) for axis in range(x.ndim))]
    assert_close(dn.relu(x), np.maximum(x, 0))
    assert_close(dn.subtract(other, x), other - x)
    assert_close(dn.astype(x, F16), x.astype(F16), rtol=0)
    assert_close(dn.transpose(x), x.T, rtol=0)
    assert_close(dn.softmax(x), dn.reference.softmax(x))
    if x.ndim > 1:
        assert_close(dn.matmul(x, x.mT), x @ x.mT)
        assert_close(dn.layer_norm(x), dn.reference.layer_norm(x), atol=1e-3)


CALLS = {
    "relu": lambda lib, x, **out: lib.relu(x, **out),
    "subtract": lambda lib, x, **out: lib.subtract(x[0], x, **out),
    "clip": lambda lib, x, **out: lib.clip(x, x[:, :1], x.T, **out),
    "matmul": lambda lib, x, **out: lib.matmul(x, x, x[0], [dn.post.multiply(x)], **out),
    "pack": lambda lib, x, **out: lib.matmul(x, lib.pack(x), **out),
    "softmax": lambda lib, x, **out: lib.softmax(x, 0, **out),
    "layer_norm": lambda lib, x, **out: lib.layer_norm(x, x[0], x[1], **out),
    "transpose": lambda lib, x, **out: lib.transpose(x, **out),
}
# The input is pool[0, :n, :n].
OUTS = {
    "padded": lambda pool, n: pool[1, :n, :n],
    "stepped": lambda pool, n: pool[1, ::2, ::-2],
    "the input": lambda pool, n: pool[0, :n, :n],
    "the input transposed": lambda pool, n: pool[0, :n, :n].T,
    "the input shifted": lambda pool, n: pool[0, 1 : n + 1, 1 : n + 1],
    "dense over the input": lambda pool, n: pool.ravel()[3 : 3 + n * n].reshape(n, n),
}


@pytest.mark.parametrize("n", [5, 200])
@pytest.mark.parametrize("where", OUTS)
@pytest.mark.parametrize("name", CALLS)
def test_out_is_filled_and_nothing_else_is_touched(name, where, n, randn):
    pool = randn(2, 2 * n, 2 * n)
    before, x, out = pool.copy(), pool[0, :n, :n], OUTS[where](pool, n)
    expected = CALLS[name](dn.reference, x.copy())
    assert CALLS[name](dn, x, out=out) is out
    assert_close(out, expected)
    out[...] = OUTS[where](before, n)
    assert np.array_equal(pool, before)


@pytest.mark.parametrize("where", OUTS)
def test_accumulate_reads_what_out_held_before_the_call(where, randn):
    pool = randn(2, 80, 80)
    x, out = pool[0, :40, :40], OUTS[where](pool, 40)
    expected = np.maximum(x.astype(float) @ x + 0.5 * out, 0) - out
    post_ops = [dn.post.accumulate(0.5), dn.post.relu(), dn.post.accumulate(-1)]
    assert_close(dn.matmul(x, x, post_ops=post_ops, out=out), expected)


def test_astype_rounds_to_its_dtype_even_if_out_is_wider():
    assert dn.astype(F32([1.001]), BF16, out=np.empty(1, F32)) == 1


def test_memmaps_and_dlpack_objects_as_out(tmp_path, randn):
    x, mapped = randn(6, 7), np.memmap(tmp_path / "out", F32, "w+", shape=(6, 7))
    assert dn.negative(x, out=mapped) is mapped
    assert_array_equal(np.fromfile(tmp_path / "out", F32), -x.ravel())
    assert type(dn.relu(mapped)) is np.ndarray
    dn.abs(mapped, out=Tensor(mapped))
    assert_array_equal(mapped, abs(x))


def test_the_class_is_made_as_pack_makes_it():
    weights = np.ones((2, 2), np.int8)
    assert (np.float32([[1, 1]]) @ dn.Packed(weights)).tolist() == [[2, 2]]


def test_a_transposed_matrix_that_is_widened_broadcasts_over_three_batch_axes():
    a, b = np.ones((9, 7), np.uint8).T, np.ones((2, 3, 2, 9, 4), np.uint8)
    out = np.empty((2, 3, 2, 7, 4), np.int32).swapaxes(0, 2)
    assert (dn.matmul(a, b, out=out) == 9).all()


@pytest.mark.parametrize("interface", ["function", "fused", "object"])
def test_unaligned_arrays_never_reach_onednn(interface):
    def unaligned(*shape):
        array = np.ndarray(shape, np.float32, bytearray(4 * np.prod(shape) + 1), 1)
        array[...] = 1
        return array

    a, b, out = unaligned(8, 33_000), unaligned(33_000, 8), unaligned(8, 8)
    call = {
        "function": lambda: dn.matmul(a, b, out=out),
        "fused": lambda: dn.fuse(np.matmul)(a, b),
        "object": lambda: dn.Matmul(*(dn.MemoryDesc(x.shape) for x in (a, b)))(a, b, out=out),
    }[interface]
    with dn.threads(3):
        assert "unaligned" in dn.explain(call)
        assert (call() == 33_000).all()
