"""Odd uses of NumPy give the undecorated result and effects, on later calls too."""

import sys
from concurrent.futures import ThreadPoolExecutor
from operator import iadd, setitem
from types import SimpleNamespace

import numpy as np
import pytest

import dnnlpy as dn

W = np.arange(16, dtype=np.float32).reshape(4, 4)
ALL = slice(None)

BODIES = {
    "write to a picked row": lambda x, v: setitem(x[v.argmax()], ALL, 0),
    "write under a picked row": lambda x, v: (r := x[v.argmax()], x.fill(7), r * 1)[2],
    "add under a picked row": lambda x, v: (h := x * 2, r := h[v.argmax()], iadd(h, 1), r * 1)[3],
    "add to a picked row": lambda x, v: setitem(x, k := v.argmax(), iadd(x[k], v)),
    "pick twice": lambda x, v: x.reshape(2, 2, 4)[k := v[:2].argmax()][k][1:].fill(9),
    "write to a diagonal": lambda x, v: np.einsum("ii->i", x).fill(0),
    "write to a real part": lambda x, v: (f := np.fft.fft(x), f.real.fill(1), f.imag, f)[2:],
    "write to an operand that came back": lambda x, v: (h := x * 2, iadd(h.conj(), 1), h)[2],
    "reshape copies": lambda x, v: x[::-1].real.reshape(-1).fill(0),
    "a picked column": lambda x, v: (x[::-1, v.argmax()] * 2, (x > 0)[v.argmax()]),
    "an empty list": lambda x, v: dn.take(x, []),
    "write to a computed slice": lambda x, v: setitem(x, slice(k := v.argmax(), k + 1), v),
    "views": lambda x, v: np.diag(x) + np.rot90(x) + (x * 2).reshape(4, 4, order="F"),
    "windows": lambda x, v: np.lib.stride_tricks.sliding_window_view(x, 2, 1).sum(-1),
    "views of two": lambda x, v: np.add(*np.atleast_2d(v * 2, W)),
    "scalars stay so": lambda x, v: ((s := x.sum()).copy(), s.T, s.astype(float), s.clip(0, 1)),
    "a scalar has no views": lambda x, v: (s := x.sum(), s.reshape(1).fill(5), s[None].fill(6), s),
    "round": lambda x, v: round(x.max(), 1),
    "0-d where": lambda x, v: np.where((v > 0)[0, ...], v[0, ...], v[1, ...]),
    "weights": lambda x, v: np.average(x, 0, v * v),
    "integer inverse": lambda x, v: np.linalg.inv((x > 0) + 9 * np.eye(4, dtype=int)),
    "a constant mask": lambda x, v: x[:, np.arange(4) != 1],
    "repeats": lambda x, v: (np.repeat(a=x, repeats=2), np.repeat(v, [1, 2, 0, 3])),
    "out": lambda x, v: (np.clip(x, 0, 1, out=x), np.sum(x, 0, out=v)),
    "a named target": lambda x, v: np.copyto(dst=x, src=v),
    "no values needed": lambda x, v: x.astype(np.result_type(x, v)) * np.size(x, 0),
    "count": lambda x, v: np.count_nonzero(x > 0, axis=0),
}
WRITE_BY_POSITION = {
    "clip": lambda x, v: np.clip(x, 0, 1, x),
    "median": lambda x, v: np.median(x, 1, None, True),
}


def check(body, decorated, randn):
    for _ in range(3):
        given = randn(4, 4), randn(4)
        copies = [x.copy() for x in given]
        results = (r if type(r) is tuple else [r] for r in (decorated(*given), body(*copies)))
        for actual, expected in (*zip(*results, strict=True), *zip(given, copies)):
            assert type(actual) is type(expected)
            if expected is not None:
                np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("decorate", [dn.fuse, dn.freeze])
@pytest.mark.parametrize("name", BODIES)
def test_the_result_and_effects_are_numpys(randn, name, decorate):
    check(BODIES[name], decorate(BODIES[name]), randn)


@pytest.mark.parametrize("body", WRITE_BY_POSITION.values(), ids=WRITE_BY_POSITION)
def test_an_unnamed_output_is_written_or_refused(randn, body):
    check(body, dn.fuse(body), randn)
    with pytest.raises(dn.Error, match="writes to an operand"):
        dn.freeze(body)(randn(4, 4), randn(4))


@pytest.mark.parametrize("decorate", [dn.fuse, dn.freeze])
@pytest.mark.parametrize(
    ("body", "error"),
    [
        (lambda x: np.einsum("i1,1k->ik", x, x), ValueError),
        (lambda x: x.sum([0]), TypeError),
        (lambda x: x.sum(True), TypeError),
        (lambda x: np.linalg.norm(x, axis=[0, 1]), TypeError),
        (lambda x: setitem(x.sum(), (), 1), TypeError),
    ],
)
def test_what_numpy_refuses_is_refused(body, error, decorate):
    for function in (body, decorate(body)):
        with pytest.raises(error):
            function(W)


def test_a_computed_slice_is_read_or_refused(randn):
    def body(x, v):
        return x[: v.argmax()] * 2

    check(body, dn.fuse(body), randn)
    with pytest.raises(dn.Error, match="a slice with array bounds"):
        dn.freeze(body)(randn(4, 4), randn(4))


def test_a_result_that_an_operand_keeps_is_not_private():
    class Keeper:
        __array_ufunc__ = None

        def __radd__(self, x):
            self.kept = x + 1
            return self.kept

    def body(x):
        doubled = (x + (keeper := Keeper())) * 2
        keeper.kept[:] = 0
        return doubled

    np.testing.assert_array_equal(dn.fuse(body)(W), (W + 1) * 2)


def test_freeze_refuses_a_body_that_stores_a_value():
    model = SimpleNamespace(state=np.zeros(4, np.float32))

    def step(x):
        model.state = model.state + x
        return model.state

    with pytest.raises(dn.Error, match="stores an array"):
        dn.freeze(step)(W)


def test_freeze_takes_a_body_that_leaves_garbage():
    def body(x):
        cycle = [x * 2]
        cycle.append(cycle)
        return cycle[0] + 1

    np.testing.assert_array_equal(dn.freeze(body)(W), W * 2 + 1)


def test_threads_record_numpy_steps_into_one_frozen_call():
    def body(x):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda n: np.roll(x, n), range(200)))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        np.testing.assert_array_equal(dn.freeze(body)(W), body(W))
    finally:
        sys.setswitchinterval(interval)


def test_freeze_tells_units_of_time_apart():
    frozen = dn.freeze(lambda x, t: x * float(t / np.timedelta64(1, "s")))
    for unit, seconds in (("s", 1), ("m", 60)):
        np.testing.assert_array_equal(frozen(W, np.timedelta64(1, unit)), W * seconds)


@pytest.mark.parametrize("tool", [dn.explain, dn.compare])
def test_a_result_in_place_of_a_function_is_named(tool):
    with pytest.raises(dn.Error, match="takes a function"):
        tool(W)


def test_compare_runs_both_from_the_same_arguments():
    found = dn.compare(lambda x: iadd(x, x * 2), x := W.copy())
    for array in (found.result, found.expected, x):
        np.testing.assert_array_equal(array, W * 3)
