"""`freeze` gives `fuse`'s answers, and records once for each kind of call."""

import dataclasses
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnlpy as dn

BODIES = {
    "chain": lambda x, y: np.tanh(x * 0.5) - y,
    "views of arguments": lambda x, y: x[1:].T @ y[:0:-1],
    "a copying reshape": lambda x, y: x.T.reshape(-1) + y.reshape(-1),
    "a view of the result": lambda x, y: (x + y).T[2:],
    "several results": lambda x, y: (z := x * y, dn.relu(z), z[0]),
    "nested": lambda x, y: dn.fuse(dn.relu)(x) + dn.freeze(dn.gelu)(y),
    "in place": lambda x, y: (x * 2).__iadd__(y),
}
FORMS = {
    "plain": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "sliced": lambda x: np.tile(x, 3)[:, 1::3],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
}


@pytest.mark.parametrize("size", [6, 190])
@pytest.mark.parametrize("name", BODIES)
def test_later_calls_read_their_own_arguments(randn, name, size):
    body = BODIES[name]
    frozen = dn.freeze(body)
    for form in FORMS.values():
        x, y = form(randn(size, size)), form(randn(size, size))
        for args in ((x, x), (x, y), (y, x)):
            actual, expected = (
                r if type(r) is tuple else [r] for r in (frozen(*args), body(*args))
            )
            assert len(actual) == len(expected)
            for pair in zip(actual, expected):
                dn.testing.assert_close(*pair)


def test_the_body_runs_once_for_each_kind_of_call(randn):
    runs = []

    @dn.freeze
    def scaled(x, gain=1.0):
        runs.append(gain)
        return 1 / (x * gain)

    x = np.abs(randn(4))
    for _ in range(2):
        for args in ((x,), (x[:2],), (x, 2), (x, 0.0), (x, -0.0)):
            with np.errstate(divide="ignore"):
                expected = 1 / (args[0] * (args[1] if args[1:] else 1))
            dn.testing.assert_close(scaled(*args), expected)
        dn.testing.assert_close(scaled(gain=4, x=x), 0.25 / x)
    assert len(runs) == 6
    dn.cache_clear()
    scaled(x)
    assert len(runs) == 7
    dn.freeze(scaled.__wrapped__)(x)
    assert len(runs) == 8


class Model:
    def __init__(self, weights):
        self.weights = weights

    @dn.freeze
    def __call__(self, x):
        return dn.relu(x @ self.weights)


@pytest.mark.parametrize("prepare", [np.asarray, dn.pack])
def test_each_instance_has_its_own_weights_and_frees_them(randn, prepare):
    x = randn(3, 190)
    for _ in range(3):
        plain = randn(190, 190)
        model = Model(prepare(plain))
        for _ in range(2):
            dn.testing.assert_close(model(x), np.maximum(x @ plain, 0))
        stored = weakref.ref(getattr(model.weights, "_array", plain))
        del model, plain
        gc.collect()
        assert stored() is None


def test_threads_share_a_frozen_function(randn):
    model, inputs = Model(randn(64, 64)), [randn(1 + n % 5, 64) for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(model, inputs)):
            dn.testing.assert_close(y, np.maximum(x @ model.weights, 0))


def test_a_special_value_on_a_later_call(randn):
    frozen, x = dn.freeze(lambda x: dn.relu(x * 2)), randn(8)
    frozen(x)
    x[3] = np.nan
    np.testing.assert_array_equal(frozen(x), np.maximum(x * 2, 0))


@pytest.mark.parametrize(
    "body, cause",
    [
        (lambda x: x * 2 if x[0, 0] > 0 else x * 3, "needs an array's values"),
        (lambda x: x.__iadd__(1)[x > 0], "mask"),
        (lambda x: x.T, "must return"),
        (lambda x: {x.size, 2}, "must return"),
        (lambda x: np.ones(3), "must return"),
    ],
)
def test_a_body_that_cannot_be_frozen_says_why(randn, body, cause):
    x = randn(1, 3)
    before = x.copy()
    with pytest.raises(dn.InvalidArgumentsError, match=cause):
        dn.freeze(body)(x)
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize(
    "holder", [lambda a: [a], lambda a: (a,), np.ma.array, lambda a: dn.quantize(a, np.int8)]
)
def test_arrays_that_could_change_unseen_are_refused(randn, holder):
    with pytest.raises(dn.InvalidTypeError, match="can change unseen"):
        dn.freeze(lambda x, more: x + 1)(randn(3), holder(randn(3)))


def test_positional_and_keyword_arrays_keep_their_places(randn):
    frozen, x, row = dn.freeze(lambda x, row: x - row), randn(300, 40), randn(40)
    for _ in range(2):
        for result in (frozen(x, row=row), frozen(row=row, x=x), frozen(x, row)):
            np.testing.assert_array_equal(result, x - row)


@dataclasses.dataclass(frozen=True)
class Divisor:
    value: float = dataclasses.field(compare=False)


def test_objects_that_compare_equal_or_share_an_id_are_told_apart():
    frozen, x = dn.freeze(lambda x, by: x / by.value), np.ones(4, np.float32)
    for value in range(1, 50):
        dn.testing.assert_close(frozen(x, Divisor(value)), x / value)


def test_constants_go_with_the_function_an_argument_or_the_cache(randn):
    x = randn(3, 190)

    def product_with(weights):
        frozen = dn.freeze(lambda x, activation: activation(x @ weights))
        frozen(x, dn.relu)
        return frozen

    frozen = product_with(weights := randn(190, 190))
    stored = weakref.ref(weights)
    del frozen, weights
    assert stored() is None

    frozen, pack = dn.freeze(lambda x, packs: x @ packs[0]), dn.pack(randn(190, 8))
    frozen(x, (pack,))
    stored = weakref.ref(pack._array)
    del pack
    gc.collect()
    assert stored() is None

    dn.cache_clear()
    dn.freeze(lambda x: x @ np.ones((190, 1600), np.float32))(x)
    assert dn.cache_info().nbytes > 190 * 1600 * 4


@pytest.mark.parametrize(
    "body",
    [
        lambda x, w: np.einsum("bd,hdk->bhk", x, w),
        lambda x, w: np.einsum("bd,dhk->b", x, w),
        lambda x, w: np.einsum("bi,jk->bij", x, w[0]),
        lambda x, w: np.outer(x, w[0].T),
        lambda x, w: np.outer(w[0, :, :2], x),
        lambda x, w: dn.fuse(lambda x, w: x @ w.transpose(1, 0, 2).reshape(3, 9))(x, w),
    ],
)
def test_an_update_is_seen_where_a_step_must_rearrange_the_captured_array(randn, body):
    x, w = randn(2, 3), randn(3, 3, 3)
    frozen = dn.freeze(lambda x: body(x, w))
    for _ in range(2):
        dn.testing.assert_close(frozen(x), body(x, w))
        w *= 5


def test_a_record_of_a_structured_array_is_a_view():
    def body(x):
        x[1, 0]["a"] = 7
        return x[0, 1]["a"] * 2 + x[1, 0]["a"]

    x = np.zeros((2, 2), [("a", "f4"), ("b", "i4")])
    x["a"] = 3
    assert dn.freeze(body)(x) == 13 and x["a"].tolist() == [[3, 3], [7, 3]]


@pytest.mark.parametrize(
    "step",
    [
        lambda w, x, value: dn.layer_norm(w, x[0], eps=value),
        lambda w, x, value: dn.rms_norm(w, x[0], eps=value),
        lambda w, x, value: dn.elu(w, value, out=x * 1),
    ],
)
def test_an_update_is_seen_after_a_setting_has_had_many_values(randn, step):
    x, w = randn(4, 8), randn(4, 8)
    for count in range(1, 40):
        step(w, x, count / 1000)
    frozen = dn.freeze(lambda x: step(w, x, 0.0777))
    frozen(x)
    w *= -1
    dn.testing.assert_close(frozen(x), step(w, x, 0.0777))
    dn.cache_clear()
