"""Memory: sharing, owning, reordering and pickling buffers."""

import copy
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dnnlpy as dn
from dnnlpy import Memory, MemoryDesc

SHAPE = (3, 20, 2, 5)
TAGS = ["nchw", "nhwc", "nChw8c", "nChw16c", "OIhw4i16o4i"]
DTYPES = ["f32", "bf16", "f16", "s32", "s8", "u8", "f64"]
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[::2, 1::3],
    "column": lambda x: x[:, 2:3],
    "new axis": lambda x: x[None, :, None],
    "one reversed row": lambda x: x[:1][::-1],
}


def counting(dtype, shape=SHAPE):
    values = np.arange(np.prod(shape)).reshape(shape) % 113 + 1
    return values.astype(MemoryDesc((1,), dtype).dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS)
def test_from_numpy_shares_memory(dtype, view):
    x = VIEWS[view](counting(dtype, (4, 6)))
    memory = Memory.from_numpy(x)
    assert_array_equal(memory.numpy(), x, strict=True)
    memory.numpy()[...] = 7
    assert (x == 7).all()
    assert np.asarray(memory).ctypes.data == memory.raw.ctypes.data == x.ctypes.data
    assert not np.shares_memory(np.array(memory), x)


def test_scalar_empty_and_read_only_arrays():
    assert Memory.from_numpy(np.float32(3)).numpy().tolist() == [3]
    assert Memory.from_numpy(np.zeros((2, 0), "f")).numpy().shape == (2, 0)
    frozen = Memory.from_numpy(np.frombuffer(bytes(8), "f"))
    assert not frozen.numpy().flags.writeable
    assert not frozen.raw.flags.writeable


@pytest.mark.parametrize("size", [1, 17, 1000, 300_000])
def test_an_owned_buffer_is_aligned_and_zero(size):
    for _ in range(3):
        raw = Memory(MemoryDesc((size,), "u8")).raw
        assert (raw.size, raw.ctypes.data % 64, raw.any()) == (size, 0, False)
        raw.fill(255)


@pytest.mark.parametrize("wrap", [Memory.from_numpy, lambda x: Memory(MemoryDesc((4,), "f32"), x)])
@pytest.mark.parametrize("keep", [lambda m: m, Memory.numpy, lambda m: Memory(m.desc, m).raw])
def test_a_buffer_lives_as_long_as_its_last_user(wrap, keep):
    x = np.ones(4, "f")
    alive, user = weakref.ref(x), keep(wrap(x))
    del x
    assert alive() is not None
    del user
    assert alive() is None


def test_a_shared_bytearray_cannot_be_resized():
    buffer = bytearray(16)
    memory = Memory(MemoryDesc((4,), "f32"), buffer)
    with pytest.raises(BufferError):
        buffer.extend(bytes(1000))
    assert memory.numpy().tolist() == [0] * 4


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tag", TAGS)
def test_reorder_places_each_element_and_zeroes_the_padding(dtype, tag):
    x = counting(dtype)
    memory = Memory.from_numpy(x).reorder(MemoryDesc(SHAPE, dtype, tag))
    expected = np.zeros(memory.desc.nbytes // x.itemsize, x.dtype)
    expected[dn.reference.offsets(SHAPE, tag)] = x
    assert_array_equal(memory.raw.view(x.dtype), expected)
    assert_array_equal(memory.numpy(), x, strict=True)
    assert np.shares_memory(memory.numpy(), memory.raw) == (not memory.desc.blocks)
    assert_array_equal(
        memory.reorder(MemoryDesc(SHAPE, "f32", "NChw16n16c")).numpy(), counting("f32")
    )


@pytest.mark.parametrize("tag", ["ab", "AB16b16a"])
def test_reorder_to_integers_rounds_to_even_and_saturates(tag):
    x = Memory.from_numpy(np.float32([[0.5, 1.5, 2.5], [-2.5, 300, -300]]))
    result = x.reorder(MemoryDesc((2, 3), "s8", tag))
    assert result.numpy().tolist() == [[0, 2, 2], [-2, 127, -128]]


@pytest.mark.parametrize("tag", TAGS[:3])
@pytest.mark.parametrize(("start", "count"), [(0, 8), (8, 8), (16, 4)])
def test_a_submemory_is_a_window(tag, start, count):
    x = counting("f32")
    whole = Memory.from_numpy(x).reorder(MemoryDesc(SHAPE, "f32", tag))
    part = Memory(whole.desc.submemory((2, count, 1, 3), (1, start, 1, 2)), whole)
    window = x[1:, start : start + count, 1:, 2:]
    assert_array_equal(part.numpy(), window)
    window *= -1
    dn.Reorder(MemoryDesc(window.shape, "f32"), part.desc)(window, out=part)
    assert_array_equal(whole.numpy(), x)


def test_a_window_that_ends_inside_a_block_leaves_its_neighbours():
    whole = Memory(MemoryDesc((1, 16, 2), "f32", "aBc8b"), np.full(32, 7, "f"))
    part = Memory(whole.desc.submemory((1, 4, 2), (0, 0, 0)), whole)
    dn.Reorder(MemoryDesc((1, 4, 2), "f32"), part.desc)(np.ones((1, 4, 2), "f"), out=part)
    assert whole.numpy()[0].tolist() == [[1, 1]] * 4 + [[7, 7]] * 12


@pytest.mark.parametrize("tag", TAGS[:3])
@pytest.mark.parametrize("dtype", ["f32", "bf16", "s32", "f64"])
def test_pickle(repickle, tag, dtype):
    memory = Memory.from_numpy(counting(dtype)).reorder(MemoryDesc(SHAPE, dtype, tag))
    for other in (repickle(memory), copy.deepcopy(memory)):
        assert other.desc == memory.desc
        assert_array_equal(other.raw, memory.raw)
        assert not np.shares_memory(other.raw, memory.raw)


@pytest.mark.parametrize(
    "x",
    [np.broadcast_to(np.float32([1, 2]), (3, 2)), np.zeros((0, 2), "f"), counting("s8")[1:, ::2]],
)
def test_pickle_of_an_odd_view(repickle, x):
    memory = Memory(MemoryDesc(x.shape, x.dtype, strides=[s // x.itemsize for s in x.strides]))
    memory.numpy()[...] = x
    assert_array_equal(repickle(memory).numpy(), x, strict=True)


MD, X = MemoryDesc((2, 3), "f32"), np.ones((2, 3), "f")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Memory(X), "from_numpy"),
        (lambda: Memory(MemoryDesc.empty()), "definite layout"),
        (lambda: Memory(MemoryDesc((2,), "f32", "any")), "definite layout"),
        (lambda: Memory(MemoryDesc((dn.RUNTIME_DIM,), "f32")), "definite layout"),
        (lambda: Memory(MD, bytes(23)), "needs 24 bytes"),
        (lambda: Memory(MD.submemory((1, 3), (1, 0)), bytes(12)), "needs 24 bytes"),
        (lambda: Memory(MemoryDesc((2, 3), "f32", "AB16b16a"), X), "needs 1024 bytes"),
        (lambda: Memory(MD, X.T), "contiguous"),
        (lambda: Memory(MD, 24), "bytes-like"),
        (lambda: Memory(MD, np.empty(9, object)), "object"),
        (lambda: Memory.from_numpy(X[::-1]), "negative"),
        (lambda: Memory.from_numpy(X.astype(">f4")), "swapped"),
        (lambda: Memory.from_numpy(X.astype(np.int64)), "int64"),
        (lambda: Memory.from_numpy(np.zeros(3, "f4,u1")["f0"]), "strides"),
        (lambda: Memory.from_numpy(np.ma.masked_array(X, X)), "mask"),
        (lambda: Memory(MD).reorder(MemoryDesc((3, 2), "f32")), "keeps the shape"),
        (lambda: Memory(MD).reorder(MemoryDesc((2, 3), "f32", strides=(0, 1))), "desc"),
        (lambda: np.asarray(Memory(MemoryDesc((2, 3), "f32", "AB16b16a")), copy=False), "copy"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(dn.InvalidArgumentsError, match=cause):
        make()


def test_a_buffer_beyond_the_address_space():
    with pytest.raises(dn.OutOfMemoryError):
        Memory(MemoryDesc((2**50,), "f32"))
