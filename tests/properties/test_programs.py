"""Random programs give one answer fused, frozen, undecorated and on the reference."""

import math
import operator
from unittest import mock

import numpy as np
from cases import BF16, F32, NOT_FINITE, check_close, property_test

import dnnlpy as dn
from dnnlpy._fusion.trace import Trace
from dnnlpy._plan import machine


def add_in_place(x, y):
    x = x * 1
    x += y
    return x


def set_first(x):
    x = x + 0
    x[...] = x * 2
    return x


def branch(x):
    return x * 2 if np.nansum(np.isfinite(x)) % 2 else x - 1


TAPS = np.linspace(-0.5, 0.5, 18, dtype=F32).reshape(2, 3, 3)
UNARY = (
    *(dn.relu, dn.gelu, dn.sigmoid, np.tanh, abs, operator.neg, set_first, branch),
    lambda x: 1 - x,
    lambda x: x / 4 + 0.5,
    lambda x: np.tanh(x) ** 2,
    lambda x: 1 / (2 + dn.sigmoid(x)),
    lambda x: x * dn.sigmoid(x),
    lambda x: dn.clip(x, -1, 1),
    lambda x: np.cumsum(np.tanh(x), -1) / 8,
    lambda x: x - x.mean(-1, keepdims=True),
    lambda x: dn.softmax(x),
    lambda x: dn.layer_norm(x, eps=1.0),
    lambda x: x.T,
    lambda x: x.reshape(-1, x.shape[0]),
    lambda x: x.reshape(1, *x.shape).swapaxes(0, -1)[..., 0],
    lambda x: x[::-1],
    lambda x: x[..., ::2],
    lambda x: dn.transpose(x),
    lambda x: x.reshape(x.shape[0], -1, 1).transpose(1, 0, 2).reshape(-1, x.shape[0]),
    dn.fuse(lambda x: dn.relu(x) + 1),
    lambda x: np.tanh(x).sum(0, keepdims=True) / len(x) + x,
    lambda x: x.max(-1)[..., None] - x.min(0),
    lambda x: x / (1 + x.std()) - np.tanh(x).var(-1, keepdims=True),
    lambda x: np.stack([x, -x], 1).mean(1) + np.linalg.norm(np.tanh(x), axis=0) / len(x),
    lambda x: np.where(x > 0, x, x / 2),
    lambda x: np.concatenate(np.array_split(x, 2, -1)[::-1], -1),
    lambda x: np.moveaxis(np.expand_dims(x, 0), 0, -1).squeeze(-1).ravel().reshape(x.shape),
    lambda x: np.einsum("...ij,...kj->...ik", np.tanh(x), np.tanh(x[..., :3, :])) / x.shape[-1],
    lambda x: np.broadcast_to(x[:1], x.shape) + np.round(dn.sigmoid(x) / 4),
    lambda x: x[np.arange(len(x))[::-1]] + dn.take(x, [0], -1),
    lambda x: x + dn.argmax(np.isnan(x), -1, keepdims=True).astype(np.uint8).astype(F32) / 256,
    lambda x: dn.rms_norm(x, eps=1.0),
    lambda x: dn.attention(y := np.tanh(x[None, ..., :40, :]), y, y, causal=True)[0],
    lambda x: dn.avg_pool(dn.max_pool(x[None], 1), 1)[0] if x.ndim < 5 else x,
    lambda x: dn.conv(x[None, :3], TAPS[:, : len(x), :], padding=1)[0] if x.ndim == 2 else x,
)
BINARY = (
    *(operator.add, operator.sub, np.maximum, dn.minimum),
    lambda x, y: y - x,
    lambda x, y: np.tanh(x) * y,
)


def random_step(case, values):
    """A function of the values so far that gives one more."""
    i = case.pick(-1, -1, *range(len(values)))
    shape = values[i].shape
    kind = case.pick("unary", "unary", "constant", "earlier", "matmul")
    if kind == "unary":
        unary = case.pick(*UNARY)
        case.chosen.append(unary)
        return lambda v: unary(v[i])
    if kind == "matmul":
        batch = case.pick((), shape[:-2])
        weights = case.values((*batch, shape[-1], case.pick(8, 1, 5, 70)), F32, exact=True)
        weights /= 2 * math.sqrt(shape[-1])
        weights = dn.pack(weights) if not batch and case.chance(2) else case.place(weights)
        return lambda v: v[i] @ weights
    binary = case.pick(*BINARY, add_in_place)
    if kind == "constant":
        constant = case.array(case.broadcastable(shape), F32, exact=True)
        return lambda v: binary(v[i], constant)
    j = case.pick(*(j for j, value in enumerate(values) if value.shape == shape))
    return lambda v: binary(v[i], v[j])


@property_test
def test_programs(case):
    x = case.array(
        case.shape((2, 3, 4), most=case.pick(200, 20_000), empty=False), F32, NOT_FINITE[:1], True
    )
    values, steps, case.chosen = [x], [], []
    for _ in range(case.pick(*range(1, 13))):
        steps.append(random_step(case, values))
        values.append(steps[-1](values))
        if values[-1].size > 200_000:
            break
    wanted = [-1, *(case.pick(*range(len(values))) for _ in range(case.pick(0, 0, 1, 2)))]

    def program(x):
        values = [x]
        for step in steps:
            values.append(step(values))
        return [values[index] for index in wanted]

    comparison = dn.compare(program, x)
    found = [dn.fuse(program)(x), comparison.result, comparison.expected]
    # As for large arrays: steps on writable ones run at once, and spare their other operands.
    with mock.patch.object(Trace, "largest_copy", 0), mock.patch.object(machine, "SPARED_BYTES", 0):
        found += [dn.fuse(program)(x), dn.compare(program, x).result]
    try:
        frozen = dn.freeze(lambda x: [value * 1 for value in program(x)])
        found += [frozen(x), frozen(x)]
    except dn.InvalidArgumentsError as refusal:
        assert "needs an array's values" in str(refusal) and branch in case.chosen
    for results in found:
        for actual, index in zip(results, wanted):
            expected = values[index]
            assert type(actual) is np.ndarray and actual.dtype.name == expected.dtype.name
            scale = max(np.nan_to_num(np.abs(value), posinf=0).max() for value in values)
            check_close(actual, expected, atol=2e-5 * (1 + scale))


@property_test
def test_bfloat16_layers(case):
    m, k, n = case.shape((3,), most=100_000, empty=False)
    x, bias = case.array((m, k), BF16, exact=True), case.array((n,), BF16, exact=True)
    weights = case.pick(dn.pack(w := case.values((k, n), BF16, exact=True), BF16), w)
    activation = case.pick(dn.relu, dn.gelu, dn.tanh)
    actual = dn.fuse(lambda x: activation(dn.add(dn.matmul(x, weights), bias)))(x)
    assert actual.dtype == BF16
    check_close(actual, getattr(dn.reference, activation.__name__)(dn.reference.matmul(x, w, bias)))
