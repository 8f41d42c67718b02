"""Programs that fusion takes a tile at a time give the unfused answer."""

import math
from unittest import mock

import numpy as np
from cases import F32, NOT_FINITE, check_close, property_test

import dnnlpy as dn
from dnnlpy._plan import machine


def attention(x):
    scores = dn.softmax(x @ x.mT / x.shape[-1])
    return scores @ x


def by_head(x):
    heads = x.reshape(*x.shape[:-1], 2 - x.shape[-1] % 2, -1).swapaxes(-2, -3)
    return attention(heads).swapaxes(-2, -3).reshape(x.shape)


# Axes are often equally long, so that a cut along the wrong one has the right shape.
STEPS = (
    *(dn.relu, dn.gelu, np.tanh, dn.softmax, attention, by_head, dn.transpose),
    lambda x: dn.layer_norm(x, eps=1.0),
    lambda x: dn.softmax(x, 0),
    lambda x: dn.softmax(x, -2),
    lambda x: dn.astype(x, np.float32),
    lambda x: x.mT,
    lambda x: x.swapaxes(0, -2),
    lambda x: x.swapaxes(0, -2).copy(),
    lambda x: x.reshape(x.shape[::-1]),
    lambda x: x.reshape(-1, x.shape[-1]),
    lambda x: x[::-1],
    lambda x: x[..., ::-1],
    lambda x: x[..., x.shape[-1] // 2 :],
    lambda x: x[..., x.shape[-2] // 2 :, :],
    lambda x: x + x[:1],
    lambda x: x - x[..., -1:, :],
    lambda x: x * np.tanh(x[..., -1:]),
    lambda x: x[None] + x[:2, None] if x.ndim < 4 else x[0],
)


def random_step(case, values):
    shape, kind = values[-1].shape, case.pick("step", "step", "matmul", "constant", "earlier")
    if kind == "matmul":
        batch = case.pick((), (), shape[:-2])
        weights = case.values((*batch, shape[-1], case.pick(shape[-2], 6, 40)), F32, exact=True)
        weights /= 2 * math.sqrt(shape[-1])
        weights = dn.pack(weights) if not batch and case.chance(2) else weights
        return lambda v: v[-1] @ weights
    if kind == "constant":
        constant = case.array(case.broadcastable(shape), F32, exact=True)
        return lambda v: v[-1] + constant
    if kind == "earlier":
        index = case.pick(*(i for i, value in enumerate(values) if value.shape == shape))
        return lambda v: v[index] - v[-1] / 2
    step = case.pick(*STEPS)
    return lambda v: step(v[-1])


@property_test
def test_tiled_programs(case):
    sizes = [case.pick(2, 6, 6, 12, 12, 17) for _ in range(case.pick(2, 3, 3, 4))]
    x = case.values(tuple(sizes), F32, NOT_FINITE[:1] * case.chance(8), True)
    values, steps = [case.place(x) if case.chance(4) else x], []
    while len(steps) < 10 and values[-1].size < 90_000 and values[-1].shape[-2] < 300:
        steps.append(random_step(case, values))
        values.append(steps[-1](values))
    wanted = [-1, *(case.pick(*range(1, len(values))) for _ in range(case.pick(0, 0, 1, 2)))]

    def program(x):
        values = [x * 1]
        for step in steps:
            values.append(step(values))
        return tuple(values[index] for index in wanted)

    scale = max(np.nan_to_num(np.abs(value), posinf=0).max() for value in values)
    with mock.patch.object(machine, "FUSED_TILE_BYTES", case.pick(16, 256, 2048)):
        for actual, index in zip(dn.fuse(program)(values[0]), wanted):
            check_close(actual, values[index], atol=2e-5 * (1 + scale))
