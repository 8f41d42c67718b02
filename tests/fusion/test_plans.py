"""What gets fused, as `explain` tells it, and what `compare` finds."""

import re

import numpy as np
import pytest

import dnnlpy as dn
from dnnlpy._ops.normalization import Softmax


def explain(body, *args, decorate=dn.fuse):
    dn.testing.assert_close(decorate(body)(*args), body(*args))
    with dn.threads(1):
        return dn.explain(decorate(body), *args)


def primitives(text):
    return re.findall(r"^ +(\w+).* -> ", text, re.MULTILINE)


def extra_for_tanh(text):
    """Without AVX-512, tanh is three kernels of its own."""
    return 3 * text.count("tanh from other kernels")


def assert_only_matmuls(text, count):
    found = primitives(text)
    assert found.count("matmul") + found.count("convolution") == count, text
    # oneDNN's older gemm, the only kernel on some CPUs, is followed by one pass for its post-ops.
    assert len(found) <= count + text.count(" on gemm:") + extra_for_tanh(text), text


def working_memory(text):
    return int(re.search(r"([\d,]+) bytes", text)[1].replace(",", ""))


@pytest.mark.parametrize("prepare", [np.asarray, dn.pack])
def test_an_mlp_is_two_primitives_and_one_crossing(randn, prepare):
    w1, w2, b1, b2 = prepare(randn(64, 128) / 8), prepare(randn(128, 64)), randn(128), randn(64)
    text = explain(lambda x: dn.gelu(x @ w1 + b1) @ w2 + b2 + x, randn(32, 64))
    assert_only_matmuls(text, 2)
    assert text.count("plan:") == text.count("one crossing into C") == 1


TAILS = {
    "bias": lambda y, row, full: y + row,
    "bias first": lambda y, row, full: row + y,
    "relu": lambda y, row, full: dn.relu(y + row),
    "ufunc": lambda y, row, full: np.tanh(y),
    "scalars": lambda y, row, full: 1 + y * 0.5,
    "mask": lambda y, row, full: y * full,
    "residual": lambda y, row, full: dn.silu(y + row) + full,
    "in place": lambda y, row, full: y.__iadd__(row),
}


@pytest.mark.parametrize("name", TAILS)
def test_what_follows_a_matmul_becomes_post_ops(randn, name):
    row, full = randn(64), randn(32, 64)
    text = explain(lambda x, w: TAILS[name](x @ w, row, full), randn(32, 48), randn(48, 64) / 7)
    assert_only_matmuls(text, 1)


def test_an_elementwise_chain_is_one_pass(randn):
    text = explain(lambda x, y: np.tanh(dn.relu(x * y + 1) * 0.5), randn(64, 64), randn(64, 64))
    assert len(primitives(text)) == 1 + extra_for_tanh(text), text


@pytest.mark.parametrize(
    "view",
    [
        lambda y: y.T,
        lambda y: y.reshape(2, 16, 32),
        lambda y: np.swapaxes(y.reshape(2, 16, 32), 0, 1).transpose(1, 0, 2),
        lambda y: y[8:24],
        lambda y: y[None].squeeze(),
    ],
)
def test_views_between_matmuls_copy_nothing(randn, view):
    text = explain(lambda x, w: view(x @ w) @ w, randn(32, 32), randn(32, 32))
    assert primitives(text) == ["matmul", "matmul"], text
    assert text.count("plan:") == 1


def test_an_unused_value_is_not_computed(randn):
    text = explain(lambda x: (x @ x, dn.relu(x))[1], randn(32, 32))
    assert "matmul" not in text


def test_a_numpy_step_is_named(randn):
    assert "NumPy cumsum" in explain(lambda x: (x * 2).cumsum(0) + 1, randn(8, 8))


def test_working_memory_does_not_grow_with_depth(randn):
    x, w = randn(128, 64), randn(64, 64) / 8

    def deep(x, depth):
        for _ in range(depth):
            x = dn.layer_norm(x @ w)
        return x

    shallow, deeper = (working_memory(dn.explain(dn.fuse(deep), x, n)) for n in (3, 30))
    assert shallow == deeper <= 3 * x.nbytes


def test_new_values_reuse_the_plan(randn):
    fused = dn.fuse(lambda x, w, gain: dn.relu(x @ w) * gain)
    fused(randn(8, 8), randn(8, 8), 0.3)
    misses = dn.cache_info().misses
    fused(randn(8, 8), randn(8, 8), 0.7)
    assert dn.cache_info().misses == misses


def model(x):
    return dn.layer_norm(dn.softmax(dn.relu(x @ x))) + 1


def test_compare_agrees_on_a_sound_model(randn):
    comparison = dn.compare(model, randn(16, 16))
    assert comparison.first_difference is None
    assert "agree" in str(comparison)
    dn.testing.assert_close(comparison.result, comparison.expected)


def test_compare_blames_only_the_broken_step(randn, monkeypatch):
    lower = Softmax.lower
    other_axis = Softmax("softmax", ("x",), 0, log=False)
    monkeypatch.setattr(Softmax, "lower", lambda self, *args: lower(other_axis, *args))
    dn.cache_clear()
    try:
        comparison = dn.compare(model, randn(16, 16))
    finally:
        dn.cache_clear()
    assert [step.name for step in comparison.steps if step.problem] == ["softmax"]
    assert comparison.first_difference == 1
    assert "softmax" in str(comparison)


def test_many_rows_go_through_the_layers_a_tile_at_a_time(randn):
    x, w1, w2 = randn(20_000, 16), dn.pack(randn(16, 128) / 4), dn.pack(randn(128, 16) / 11)
    text = explain(lambda x: dn.layer_norm(dn.gelu(x @ w1) @ w2 + x), x, decorate=dn.freeze)
    assert text.split("\n")[3].strip().startswith("for each of")
    assert working_memory(text) < 20_000 * 128 * 4 / 4


def test_few_rows_do_not_read_large_weights_twice(randn):
    x, w = randn(4, 1024), dn.pack(randn(1024, 1024) / 32)
    with dn.threads(2):
        text = dn.explain(dn.fuse(lambda x: dn.relu(x @ w) @ w), x)
    threads_rows = re.findall(r"src f32\[(\d+)x1024\], weights", text)
    assert threads_rows and set(threads_rows) == {"4"}
