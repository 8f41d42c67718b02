"""A fused function behaves as a Python function: arguments, results, state, errors, threads."""

import collections
import dataclasses
import inspect
import multiprocessing
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnlpy as dn
from dnnlpy.testing import assert_close

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Box:
    value: object


class Layer:
    def __init__(self, weights):
        self.weights, self.gain = weights, 1.0

    @dn.fuse
    def __call__(self, x, *, shift=0):
        """A layer."""
        self.hidden = dn.relu(x @ self.weights)
        return self.hidden * self.gain + shift

    def expected(self, x):
        return np.maximum(x.astype(float) @ self.weights, 0) * self.gain


CONTAINERS = {
    "tuple": (lambda y: (y + 1, y), lambda r: r[1]),
    "nest": (lambda y: {"a": [None, (y,)]}, lambda r: r["a"][1][0]),
    "namedtuple": (lambda y: Pair(1, y), lambda r: r.second),
    "defaultdict": (lambda y: collections.defaultdict(list, a=y), lambda r: r["a"]),
    "dataclass": (Box, lambda r: r.value),
    "dataclass in a tuple": (lambda y: (Box(y), 1), lambda r: r[0].value),
    "dataclass in a dataclass": (lambda y: Box(Box(y)), lambda r: r.value.value),
    "namespace": (lambda y: types.SimpleNamespace(y=y), lambda r: r.y),
    "deque": (lambda y: collections.deque([y]), lambda r: r[0]),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_results_in_containers_are_arrays(randn, name):
    (wrap, pick), x = CONTAINERS[name], randn(4, 4)
    result = dn.fuse(lambda x: wrap(x * 2))(x)
    assert type(result) is type(wrap(x))
    assert type(pick(result)) is np.ndarray
    assert_close(pick(result), x * 2)


@pytest.mark.parametrize("name", CONTAINERS)
def test_arguments_in_containers(randn, name):
    (wrap, pick), x = CONTAINERS[name], randn(4, 4)
    assert_close(dn.fuse(lambda x, held: x @ pick(held))(x, held=wrap(x)), x @ x)


def test_a_returned_argument_list_is_the_callers_own(randn):
    @dn.fuse
    def append(x, cache):
        cache.append(x * 2)
        return cache

    cache = []
    assert append(randn(4), cache) is cache


def test_a_method_keeps_its_signature_and_docstring(randn):
    layer = Layer(randn(4, 4))
    assert list(inspect.signature(layer).parameters) == ["x", "shift"]
    assert layer.__call__.__doc__ == "A layer."


@pytest.mark.parametrize("size", [8, 80])
def test_nothing_is_stale(randn, size):
    layer = Layer(randn(size, size))
    for rows, gain in [(3, 1.0), (3, 0.5), (1, 0.0), (17, -2), (3, 1.0)]:
        x, layer.gain = randn(rows, size), gain
        assert_close(layer(x), layer.expected(x))
        layer.weights[1, 2] += 5
        assert_close(layer(x, shift=x), layer.expected(x) + x)
        layer.weights = randn(size, size)


def test_branches_and_loops_on_data(randn):
    def shrink(x):
        y = x * 2 if x.sum() > 0 else -x
        while abs(y).max() > 1:
            y = y * 0.5
        return y

    fused, x = dn.fuse(shrink), randn(5, 5)
    for given in (x, -x, x * 100, x):
        assert_close(fused(given), shrink(given))


def test_nested_calls_join_one_plan(randn):
    layer, x = Layer(randn(8, 8)), randn(4, 8)
    outer = dn.fuse(lambda x: layer(layer(x)) + x)
    assert_close(outer(x), layer.expected(layer.expected(x)) + x)
    assert dn.explain(outer, x).count("plan:") == 1


def test_a_nested_call_may_close_over_a_lazy_value(randn):
    plain = randn(4, 4)

    @dn.fuse
    def outer(x):
        y = x * 2
        return dn.fuse(lambda z: z @ y + y)(plain) + y

    assert_close(outer(plain), plain @ (plain * 2) + plain * 4)


def test_a_generator(randn):
    def powers(x):
        for _ in range(3):
            yield (x := x * 2)

    x = randn(4)
    found = list(dn.fuse(powers)(x))
    assert_close(found, list(powers(x)))
    assert {type(y) for y in found} == {np.ndarray}


@pytest.mark.parametrize(
    "use", [np.array, dn.relu, dn.fuse(lambda y: y * 1), lambda y: y.T.T + 0, lambda y: y.copy()]
)
def test_a_value_that_escapes_keeps_its_value(randn, use):
    layer, x = Layer(randn(8, 8)), randn(4, 8)
    expected = layer.expected(x)
    layer(x)
    x[:] = layer.weights[:] = 0
    assert type(use(layer.hidden)) is np.ndarray
    assert_close(use(layer.hidden), expected)


def test_state_carried_between_calls(randn):
    x, state = randn(4, 4), {"total": np.zeros((4, 4), np.float32)}

    @dn.fuse
    def accumulate(x):
        state["total"] = state["total"] * 0.5 + x
        state["total"] += x

    for _ in range(3):
        accumulate(x)
    assert_close(state["total"], x * 3.5)


@pytest.mark.parametrize("size", [4, 80])
def test_an_exception_passes_through_and_leaves_no_trace(randn, size):
    x, kept = randn(size, size), []

    @dn.fuse
    def failing(x, fail):
        kept.append(x * 2)
        if fail:
            raise KeyError("mine")
        return kept[-1]

    expected = x * 2
    with pytest.raises(KeyError, match="mine"):
        failing(x, True)
    x[:] = 1
    assert_close(failing(x, False), x * 2)
    assert_close(kept[0], expected)


def test_the_body_can_catch_a_shape_error(randn):
    @dn.fuse
    def either(x):
        y = x * 2
        try:
            return y @ y
        except ValueError:
            return y @ y.T

    x = randn(3, 5)
    assert_close(either(x), 4 * x @ x.T)


def test_threads_share_a_function_and_its_weights(randn):
    weights = randn(80, 80) / 9
    fused = dn.fuse(lambda x: dn.relu(x @ weights) @ weights + x)
    inputs = [randn(60 + n % 3, 80) for n in range(96)]
    with ThreadPoolExecutor(8) as pool:
        for x, y in zip(inputs, pool.map(fused, inputs)):
            assert_close(y, np.maximum(x @ weights, 0) @ weights + x)
    assert weights.flags.writeable


def test_a_view_taken_by_another_thread_is_writable(randn):
    weights, views = randn(80, 80), []

    @dn.fuse
    def waiting(x):
        y = x @ weights
        thread = threading.Thread(target=lambda: views.append(weights.T))
        thread.start()
        thread.join()
        return y

    waiting(randn(4, 80))
    assert views[0].flags.writeable


def test_a_body_may_hand_lazy_values_to_threads(randn):
    @dn.fuse
    def spread(x):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda row: (dn.relu(row * 2) @ x).sum(), x * 1))

    x = randn(64, 64)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for _ in range(10):
            assert_close(np.array(spread(x)), (np.maximum(x * 2, 0) @ x).sum(1))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_the_parents_function(randn):
    layer, x = Layer(randn(256, 256)), randn(256, 256)
    expected = layer(x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_close(layer(x), expected), daemon=True
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
