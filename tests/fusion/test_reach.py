"""Large operands: fused where the body cannot change them, and read at once where it might."""

import dataclasses
import functools
import math
import operator
import types
from typing import NamedTuple

import numpy as np
import pytest

import dnnlpy as dn

SIZE = 190
# Each defines `poke`, which changes a few elements of `target`, or of its view `row`.
POKES = [
    "def poke(): target[1, 2] = 100",
    "def poke(): row[2:4] = 100",
    "def poke(): row.base[5, 5] = 100",
    "def poke(v=row[:2]): v += 100",
    "def poke(*, v=row[:2]): v.fill(100)",
    "def poke(): row[:2].flat = 100",
    "def poke(): np.exp(row[:2], row[:2])",
    "def poke(): np.exp(row[:2], out=row[:2])",
    "def poke(): np.exp(*[row[:2]] * 2)",
    "def poke(): list(map(np.exp, [row[:2]], [row[:2]]))",
    "def poke(): np.add.at(row, 2, 100)",
    "def poke(): np.copyto(row[:2], 100)",
    "def poke(): np.fill_diagonal(target[:2, :2], 100)",
    "def poke(): row[4:6].clip(7, 8, row[:2])",
    "def poke(): dn.exp(row[:2], out=row[:2])",
    "def poke(): dn.matmul(row[:3], target[:3, :2], None, (), None, row[4:6])",
    "def poke(): row.__setitem__(2, 100)",
    "def poke(): operator.setitem(row, 2, 100)",
    "def poke(): getattr(row[:2], 'fi' + 'll')(100)",
    "def poke(): globals()['row'][2] = 100",
    "def poke(): exec('row[2] = 100')",
    "def poke():\n from operator import setitem\n setitem(row, 2, 100)",
    "poke = row[:2].sort",
    "poke = functools.partial(row.put, 2, 100)",
    "poke = lambda fill=row[:2].fill: fill(100)",
    "raw = memoryview(row)\ndef poke(): raw[2] = 100.0",
    "box = np.empty(1, object); box[0] = row\ndef poke(): box[0][2] = 100",
    "stash = [{'a': (row,)}]\ndef poke(): stash[0]['a'][0][2] = 100",
    "module = types.ModuleType('m'); module.v = row\ndef poke(): module.v[2] = 100",
    "def poke(): poke.v[2] = 100\npoke.v = row",
    "class A:\n def __call__(self): self.v[2] = 100\npoke = A(); poke.v = row",
    "class A:\n v = row\n def m(self): self.v[2] = 100\nclass B(A): pass\npoke = B().m",
    "class A:\n __slots__ = 'v'\n def m(self): self.v[2] = 100\na = A(); a.v = row; poke = a.m",
    "class A:\n @property\n def p(self): row[2] = 100\na = A()\ndef poke(): a.p",
    "class A(list):\n def __neg__(self): self[0][2] = 100\na = A([row])\ndef poke(): -a",
    "class poke:\n def __init__(self): row[2] = 100",
    "def steps():\n while True: row[2] = 100; yield\ng = steps()\ndef poke(): next(g)",
    "@dn.fuse\ndef inner(v): v[2] = 100\ndef poke(): inner(row)",
    "def poke(): np.exp(row[:2] if True else 0, row[:2])",
    "def poke(): (np.exp if row.size else np).__call__(row[:2], row[:2])",
    "def poke():\n with open(np.__file__, 'rb') as file: file.readinto(row[:2])",
    "from numpy.random import RandomState\ndef poke(): RandomState(0).shuffle(row)",
    "def poke(): np.random.default_rng(0).shuffle(row)",
    "def put(i): row[i] = 100\nf = np.frompyfunc(put, 1, 1)\ndef poke(): f(2)",
    "class A(np.float32):\n def m(self): row[2] = 100\na = A(1)\ndef poke(): a.m()",
    "class A:\n def __setattr__(self, *_): row[2] = 100\na = A()\ndef poke(): a.v = 1",
    "class A:\n v = property(None, lambda *_: row.put(2, 9))\na = A()\ndef poke(): a.v = 1",
    "class A:\n @functools.singledispatchmethod\n def __call__(self, _): row[2] = 100\n"
    "a = A()\ndef poke(): a(1)",
    "class A:\n def __init__(self, v=()): row[2 : 2 + len(v)] = v\n"
    " @classmethod\n def m(cls): cls([100])\na = A()\ndef poke(): a.m()",
    "class A:\n def m(self): row[2] = 100\nclass B(A):\n def n(self): super().m()\npoke = B().n",
    "class M(type):\n __eq__ = type.__eq__\nclass A(metaclass=M):\n v = row\n"
    "a = A()\ndef poke(): a.v[2] = 100",
    "class A:\n v = row\n __dict__ = property(lambda _: 1 / 0)\na = A()\ndef poke(): a.v[2] = 100",
]


@pytest.mark.parametrize("is_argument", [False, True], ids=["held", "argument"])
@pytest.mark.parametrize("source", POKES)
def test_a_helper_that_changes_a_few_elements_on_a_later_call(randn, source, is_argument):
    x, w = randn(SIZE, SIZE), randn(SIZE, SIZE)
    target = x if is_argument else w
    target[1, :2] = 2, 1
    names = {module.__name__: module for module in (functools, operator, types)}
    names |= {"np": np, "dn": dn, "target": target, "row": target[1]}
    exec(source, names)
    poke = names["poke"]

    @dn.fuse
    def body(x, pokes):
        y = x + w
        for _ in range(pokes):
            poke()
        return y

    before, expected = target.copy(), x + w
    for pokes in (0, 0, 1):
        np.testing.assert_array_equal(body(x, pokes), expected)
    assert (target != before).any()


def test_an_array_made_in_the_body(randn):
    def body(x):
        w = np.ones(x.shape, np.float32)
        y = x + w
        w[1, 2] = 100
        return y

    x = randn(SIZE, SIZE)
    np.testing.assert_array_equal(dn.fuse(body)(x), x + 1)


def test_an_argument_that_comes_back_from_an_inner_call(randn):
    first = dn.fuse(lambda values: values[0])

    def body(x):
        y = x * 2
        first([x])[1, 2] = 100
        return y

    x = randn(SIZE, SIZE)
    expected = x * 2
    np.testing.assert_array_equal(dn.fuse(body)(x), expected)


def test_a_file_that_is_mapped_twice(randn, tmp_path):
    x, path = randn(4, SIZE), tmp_path / "weights"
    randn(SIZE, SIZE).tofile(path)
    reader, writer = (np.memmap(path, np.float32, mode, shape=(SIZE, SIZE)) for mode in ("r", "r+"))
    assert "matmul + mul" in dn.explain(dn.fuse(lambda x: x @ reader * 2), x)

    def body(x, weights):
        y = x @ weights
        writer[1] = 0
        return y

    expected = x @ reader
    dn.testing.assert_close(dn.fuse(body)(x, reader), expected)


class Weights(NamedTuple):
    first: np.ndarray
    second: np.ndarray


@dataclasses.dataclass(frozen=True)
class Model:
    weights: Weights

    def __call__(self, x):
        return self.forward(x)

    def forward(self, x):
        return dn.gelu(x @ self.weights.first + 1) @ self.weights.second + x


@dataclasses.dataclass(frozen=True)
class Derived(Model):
    def __call__(self, x):
        return self.doubled(super().forward(x))

    @staticmethod
    def doubled(x):
        return x * 2


def plans(fused, *args):
    """How many plans each of three calls runs."""
    return {dn.explain(fused, *args).count("plan:") for _ in range(3)}


def test_large_weights_that_nothing_changes_stay_in_one_plan(randn):
    x, w1, w2 = (randn(SIZE, SIZE) / 14 for _ in range(3))
    model, by_name = Model(Weights(w1, w2)), {"w": w2}
    inner = dn.fuse(lambda x: np.tanh(x @ w1) / math.sqrt(2))
    assert plans(dn.fuse(lambda x: dn.gelu(x @ w1 + 1) @ w2 + x), x) == {1}
    assert plans(dn.fuse(lambda x: inner(x).T @ by_name["w"] * 2), x[:4].T @ x[:4]) == {1}
    assert plans(dn.fuse(model), x[:4]) == {1}
    assert plans(dn.fuse(Derived(Weights(w1, w2))), x[:4]) == {1}
    assert plans(dn.fuse(lambda x: dn.softmax(np.tanh(dn.clip(x @ w1, 0, 1)), -1)), x) == {1}
    assert plans(dn.fuse(lambda x: np.maximum(x @ w1, 0).astype(np.float16).reshape(-1)), x) == {1}
    assert plans(dn.fuse(lambda layers, x: sum(x @ w * 2 for w in layers)), [w1, w2], x) == {1}


def test_large_arguments_stay_in_one_plan_while_the_body_writes_elsewhere(randn):
    calls = np.zeros(1)

    def body(x):
        calls[0] += 1
        y = np.maximum(np.tanh(x[1:] * 0.5), 0)
        y += x[:-1]
        return y - 2

    assert plans(dn.fuse(body), randn(SIZE, SIZE)) == {1}


def test_what_follows_an_early_step_is_still_fused(randn):
    text = dn.explain(dn.fuse(lambda x: np.tanh(operator.mul(x, 2) + 1) * 3), randn(SIZE, SIZE))
    assert text.count("plan:") == 2 and "ran early" in text
