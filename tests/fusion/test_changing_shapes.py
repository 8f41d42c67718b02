"""Row counts that keep changing share plans, and each still gets its own answer."""

import numpy as np
import pytest

import dnnlpy as dn

RNG = np.random.default_rng(0)
W, BIAS = RNG.standard_normal((16, 16), np.float32) / 4, RNG.standard_normal(16, np.float32)
PACK, TABLE = dn.pack(W, np.int8), RNG.standard_normal((99, 16), np.float32)


def heads(x):
    return x.reshape(1, -1, 2, 8).swapaxes(1, 2)


def attend(x, **options):
    q, k = heads(x @ W), heads(np.tanh(x))
    return dn.attention(q, k, k, **options).swapaxes(1, 2).reshape(x.shape) + x


SHARED = {
    "block": lambda x: dn.layer_norm(dn.gelu(x @ W + BIAS) @ W + x),
    "int8": lambda x: (x * 2) @ PACK,
    "row sums": lambda x: ((x * x).sum(1), (x / x.max(1, keepdims=True))[:, ::2]),
    "a captured table": lambda x: x + TABLE[: len(x)] + 1 / len(x),
    "attention": attend,
    "causal attention": lambda x: attend(x, causal=True),
}
NOT_SHARED = {
    "column sums": lambda x: (x * 2).sum(0),
    "softmax down": lambda x: dn.softmax(x * 2, 0),
    "shifted": lambda x: (y := x * 2)[1:] - y[:-1],
    "reversed": lambda x: (x * 2)[::-1] + x,
    "the last row": lambda x: (y := x * 2) + y[-1],
    "gram": lambda x: (x * 2) @ x.T,
    "regrouped": lambda x: dn.softmax((x * 2).reshape(16, -1)),
    "strided": lambda x: x[:, ::2].T.copy().T * 2,
    "masked attention": lambda x: attend(x, mask=np.arange(len(x)) % 2 == 0),
}


@pytest.mark.parametrize("decorate", [dn.fuse, dn.freeze])
@pytest.mark.parametrize("name", SHARED | NOT_SHARED)
def test_each_row_count_gets_its_own_answer(randn, name, decorate):
    body = (SHARED | NOT_SHARED)[name]
    decorated = decorate(body)
    dn.cache_clear()
    for rows in (3, 5, 6, 7, 9, 13, 16, 15, 17, 13, 2, 40, 70, 75):
        x = randn(rows, 16)
        x[-1, 0] = np.nan if rows == 15 else x[-1, 0]
        results = (r if type(r) is tuple else [r] for r in (decorated(x), body(x)))
        for actual, expected in zip(*results, strict=True):
            dn.testing.assert_close(actual, expected)
    if name in SHARED and dn._plan.machine.REWRITES:
        assert "runs the plan for 80" in dn.explain(decorated, randn(77, 16))


def test_a_shape_that_stays_gets_its_own_plan(randn):
    frozen = dn.freeze(SHARED["block"])
    for rows in (*range(9, 15), *[15] * 101):
        frozen(randn(rows, 16))
    assert "f32[15x16]" in dn.explain(frozen, randn(15, 16))


def test_rows_that_cost_more_than_a_plan_are_not_padded(randn):
    frozen = dn.freeze(lambda x: dn.gelu(x * 2))
    for rows in (1, 2, 3):
        frozen(randn(rows, 8))
    assert "runs the plan for" not in dn.explain(frozen, np.ones((4, 4 << 20), np.float32))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.filterwarnings("ignore::dnnlpy.FallbackWarning")
def test_a_step_left_to_numpy_does_not_shift_the_mask(randn, order):
    def body(x, step):
        y = dn.attention(x, x, x)
        if step is not None:
            step + 1, dn.add(step, 1), x + step[:8]
        return y

    fused = dn.fuse(body)
    for rows in range(17, 24):
        x = randn(rows, 8) / 4
        for step in (None, np.arange(64))[::order]:
            dn.testing.assert_close(fused(x, step), dn.reference.attention(x, x, x), atol=1e-6)
