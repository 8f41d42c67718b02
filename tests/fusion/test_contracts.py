"""What the two decorators promise: the undecorated answer, or from `freeze` a refusal."""

import contextlib
import pickle

import cloudpickle
import numpy as np
import pytest

import dnnlpy as dn

F32 = np.float32
SIZES = pytest.mark.parametrize("size", [6, 190], ids=["small", "large"])
DECORATORS = pytest.mark.parametrize("decorate", [dn.fuse, dn.freeze])


@SIZES
@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_shuffling_an_argument_is_refused_before_any_write(randn, size, make):
    x = randn(size, size)
    given, expected = x.copy(), x.copy()
    with pytest.raises(dn.InvalidArgumentsError, match=r"shuffle.*np\.asarray"):
        dn.fuse(make(0).shuffle)(given)
    np.testing.assert_array_equal(given, x)
    dn.fuse(lambda x: make(0).shuffle(np.asarray(x)))(given)
    make(0).shuffle(expected)
    np.testing.assert_array_equal(given, expected)


@DECORATORS
def test_a_row_may_be_written_from_views_of_the_same_array(randn, decorate):
    def body(x):
        for i in range(len(x)):
            row = x[i]
            x[i] = row[::-1]
        first, second = x[0], x[1]
        x[1] = first
        return x + second

    x = randn(3, 4)
    np.testing.assert_array_equal(decorate(body)(x.copy()), body(x))


@DECORATORS
@pytest.mark.parametrize("dtype", [dn.bfloat16, np.float16, F32])
def test_clip_has_numpys_dtype(randn, decorate, dtype):
    x = randn(9, dtype=dtype)
    np.testing.assert_array_equal(
        decorate(lambda x: np.clip(x, 0, 1))(x), np.clip(x, 0, 1), strict=True
    )


@DECORATORS
def test_a_float64_product_warns_and_is_explained(randn, decorate):
    x, w = randn(4, 4), randn(4, 4, dtype=float)
    with pytest.warns(dn.FallbackWarning, match="float64") as caught:
        assert "float64" in dn.explain(decorate(lambda x: x @ w), x)
    assert caught[0].filename == __file__


@SIZES
def test_a_write_in_a_comparison_is_seen(randn, size):
    x, w = randn(size, size), randn(size, size)

    class Eraser:
        def __eq__(self, other):
            w[...] = 0

    expected = x + w
    np.testing.assert_array_equal(dn.fuse(lambda x: (x + w, Eraser() == 1)[0])(x), expected)


@SIZES
def test_freeze_sees_an_update_in_place(randn, size):
    x, w = randn(3, size), randn(size, size)
    frozen = dn.freeze(lambda x: x @ w.T + w[0])
    frozen(x)
    w *= 5
    dn.testing.assert_close(frozen(x), x.astype(float) @ w.T + w[0])


@SIZES
def test_freeze_takes_ordinary_code(randn, size):
    w, b, shape = randn(size, size) / size, randn(size), (-1, size)

    def body(x):
        h, i = x * 1, 0
        while i < 2:
            h += x @ w
            i += 1
        return (h + b.max()).reshape(*shape)

    x = randn(2, 3, size)
    dn.testing.assert_close(dn.freeze(body)(x), body(x))


@SIZES
@pytest.mark.parametrize("passed", [True, False])
def test_freeze_refuses_a_body_that_changes_what_it_has_read(randn, size, passed):
    state = randn(size, size)

    def body(h):
        y = h * 2 + (0 if passed else state)
        state[:] = 0
        return y

    with pytest.raises(dn.InvalidArgumentsError, match=r"test_contracts\.py, line \d+.*change"):
        dn.freeze(body)(state if passed else state.copy())


def test_freeze_keeps_each_state_of_the_bodys_own_array(randn):
    def body(x):
        scratch = np.zeros((2, 8), F32)[1, ::2]
        for value in (1, 2, 3):
            scratch[:] = value
            x = x * 2 + scratch
        return x

    frozen = dn.freeze(body)
    for x in randn(2, 4):
        dn.testing.assert_close(frozen(x), body(x))


@pytest.mark.parametrize("caught", [ValueError, Exception, BaseException])
def test_the_body_cannot_swallow_a_refusal(randn, caught):
    def body(x):
        with contextlib.suppress(caught):
            x = x / float(x.max())
        return x * 2

    line = body.__code__.co_firstlineno + 2
    with pytest.raises(dn.InvalidArgumentsError, match=f"{__file__}, line {line}"):
        dn.freeze(body)(randn(4))


def test_what_a_frozen_body_makes_counts_against_the_limit(randn):
    w, x = randn(1024, 1024), randn(60, 1024)
    frozen = dn.freeze(lambda x: x @ dn.pack(w))
    dn.cache_clear()
    for rows in range(1, 60):
        frozen(x[:rows])
        recordings = sum(
            type(entry).__name__ == "_Recording" for entry in dn._plan.cache.ENTRIES.values()
        )
        assert recordings * w.nbytes <= dn.cache_info().nbytes <= dn.cache_info().max_bytes
    assert recordings < 59


@DECORATORS
def test_a_decorated_function_travels_after_a_call(randn, decorate):
    x, plain = randn(3, 8), randn(8, 8)
    packed = dn.pack(plain)
    function = decorate(lambda x: dn.relu(x @ packed))
    function(x)
    dn.testing.assert_close(pickle.loads(cloudpickle.dumps(function))(x), np.maximum(x @ plain, 0))


@DECORATORS
def test_objects_join_the_graph(randn, decorate):
    x, w, bias = randn(8, 32), randn(32, 16), randn(16)
    result = dn.MemoryDesc((8, 16))
    product = dn.Matmul(dn.MemoryDesc((dn.RUNTIME_DIM, 32)), dn.MemoryDesc(w.shape, tag="any"))
    weights = dn.Memory.from_numpy(w).reorder(product.weights_desc)
    relu, softmax = dn.Eltwise("relu", result), dn.Softmax(result)
    blocked = dn.MemoryDesc(result.shape, tag="AB16b16a")
    block, unblock = dn.Reorder(result, blocked), dn.Reorder(blocked, result)

    def body(x):
        y = softmax(relu(product(x, weights) + bias))
        return unblock(block(y)).numpy() * 2

    exponentials = np.exp(np.maximum(x.astype(float) @ w + bias, 0))
    expected = 2 * exponentials / exponentials.sum(1, keepdims=True)
    dn.testing.assert_close(decorate(body)(x), expected)
    text = dn.explain(decorate(body), x)
    assert text.count("plan:") == 1 and "Matmul + add + Eltwise" in text
    assert dn.compare(body, x).first_difference is None


def test_cache_clear_reaches_the_objects(randn):
    relu, x = dn.Eltwise("relu", dn.MemoryDesc((4,))), randn(4)
    for _ in range(2):
        dn.cache_clear()
        relu(x), relu(x)
        assert dn.cache_info()[:3] == (1, 1, 1)
