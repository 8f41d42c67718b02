"""Bodies that write to arrays: in-place operators, views, aliases and out=."""

import copy

import numpy as np
import pytest

import dnnlpy as dn

# Each body has the argument x and the plain array w, and leaves its result in y.
WRITES = [
    "x += 1; y = x",
    "y = x * 2; x += 1",
    "y = x * 2; x[0] = 7; y = y + x",
    "y = x * 2; y += x; y *= 3; y -= 1; y /= 2; y **= 2; y @= w",
    "y = x * 2; y //= 1; y %= 3",
    "y = x * 2; z = y; z += 1",
    "y = x * 2; z = y + 1; y += 5; y = y * z",
    "y = x * 2; v = y.T; y += 1; y = v",
    "y = x * 2; v = y[0]; v += 1",
    "y = x * 2; y[1:] += y[:-1]",
    "y = x * 2; y += y.T",
    "y = x * 2; y += np.ones(len(w))",
    "y = x * 2; y[y > 0] = 0",
    "y = x * 2; v = y.reshape(-1); v[0] = 9",
    "y = x * 2; v = y.T.reshape(-1); v[0] = 9",
    "y = x.T * 2; v = y.reshape(-1); v[1] = 9",
    "y = x.T * 2; v = y.T.reshape(-1); v[1] = 9",
    "y = x.T * 2; y += x; y.T.reshape(-1)[0] = 99",
    "y = x.T[None] * x[:2, :1, None]; y.swapaxes(1, 2).reshape(-1)[1] = 9",
    "y = x * 2; y.sum(); v = y.T; y += 1; y = v",
    "y = x * 2; z = y + 1; z.sum(); y += z; y = y * 2",
    "y = x * 2; v = y.copy(); v += 1",
    "y = x * 2; v = copy.copy(y); v += 1",
    "y = x * 2; v = y.astype(np.float32); v += 1",
    "y = x * 2; v = y.astype(np.float32, copy=False); v += 1",
    "y = x * 2; v = np.asarray(y); v += 1",
    "y = x * 2; v = np.array(y); v += 1",
    "y = x * 2; y.sort(); np.fill_diagonal(y, 0); np.add.at(y, [0, 0], 1)",
    "y = x * 2; y.flat[0] = 3",
    "y = x * 2; y.flat = 3",
    "y = x * 2; y.shape = (-1,)",
    "y = x * 2; y.dtype = np.int32",
    "y = x * 2\nfor row in y: row *= 2",
    "y = x[0] @ w[0]; z = y; z += 1",
    "y = x * 2; y += np.zeros((1, 1, 1), 'f')[0]",
    "y = x * 2; np.add(y, 1, out=y); np.exp(x, out=y, where=x > 0)",
    "y = x * 2; dn.relu(y, out=x)",
    "y = dn.matmul(x, w, post_ops=[dn.post.accumulate()], out=x * 2) + 1",
    "y = x + w; dn.relu(x, out=w)",
    "y = x + w; w += x",
    "y = dn.relu(x, out=w); assert y is w",
    "y = x * 2; assert np.add(y, 1, out=y) is y",
    "y = np.empty(w.shape, 'f'); y[:] = x * 2",
    "y = x + w; y.sum(); w[0] = 1",
    "v = x * 2 + 1; y = v * w; w[0] = 1; x[0] = 2; y = y + v",
    "u = x * 2; v = (u + 1).T; y = v * w; u[0] = 1; y = y + v * w + v",
]
CHANGES_AFTER_USE = [
    "y = x + w; w += 1",
    "y = x + w; w[1, 2] = 100",
    "y = x + w; w[1, 2] = 100; y = y + w",
    "y = x + w; w.fill(0)",
    "y = x + w; w.sort()",
    "y = x + w; np.add.at(w, (1, 2), 100)",
    "y = x + w; dn.relu(w, out=w)",
    "y = x + w.T; w[1, 2] = 100",
    "v = w[1]; y = x + w; v[2] = 100",
    "v = np.asarray(x); y = x * 2; v[1, 2] = 100",
    "v = w[:]; v.flags.writeable = False; y = x + v; w[1, 2] = 100",
    "b = bytearray(w); v = np.frombuffer(memoryview(b).toreadonly(), 'f'); y = x.ravel() + v"
    "; b[4:8] = bytes(4)",
    "v = w[:]; w.flags.writeable = False; y = x + w; v[1, 2] = 100; w.flags.writeable = True",
    "y = x\nfor i in range(3): w[1] = i; y = y + w",
    "y = x + w; w[1, 2] += 8; y = y + w; w[1, 2] -= 8",
]
SIZES = pytest.mark.parametrize("size", [6, 190], ids=["small", "large"])


def body(x, get_weights, source):
    names = {"np": np, "dn": dn, "copy": copy, "x": x, "w": get_weights()}
    exec(source, names)
    return names["y"]


def assert_same_effect(fused, source, x, w):
    found = []
    for function in (fused, body):
        argument, weights = x.copy(), w.copy()
        result = function(argument, lambda weights=weights: weights, source)
        assert argument.flags.writeable and weights.flags.writeable
        found.append((result, argument, weights))
    for actual, expected in zip(*found):
        assert actual.dtype == expected.dtype
        dn.testing.assert_close(actual, expected)


@SIZES
@pytest.mark.filterwarnings("ignore:Setting the:DeprecationWarning")
@pytest.mark.parametrize("source", WRITES)
def test_writes_have_numpys_effect(randn, source, size):
    assert_same_effect(dn.fuse(body), source, randn(size, size), randn(size, size))


@pytest.mark.parametrize("source", WRITES[-2:])
def test_an_operand_that_was_not_stored_keeps_its_values(randn, source):
    assert_same_effect(dn.fuse(body), source, randn(800, 800), randn(800, 800))


@pytest.mark.parametrize("size, warm", [(6, False), (190, False), (190, True)])
@pytest.mark.parametrize("source", CHANGES_AFTER_USE)
def test_a_change_after_use_has_numpys_effect(randn, source, size, warm):
    fused, x, w = dn.fuse(body), randn(size, size), randn(size, size)
    if warm:  # the branch that writes is not taken on the first call
        assert_same_effect(fused, "y = x + w", x, w)
    assert_same_effect(fused, source, x, w)


@SIZES
def test_one_array_as_two_arguments(randn, size):
    @dn.fuse
    def bump(a, b):
        before = b * 2
        a += 1
        return before, b * 2

    x = randn(size, size)
    expected = x * 2, (x + 1) * 2
    np.testing.assert_array_equal(bump(x, x), expected)


@SIZES
def test_a_view_taken_in_the_body_stays_writable(randn, size):
    @dn.fuse
    def split(x):
        return x * 2, x[0]

    x = randn(size, size)
    _, row = split(x)
    row[:] = 5
    assert (x[0] == 5).all()


@SIZES
def test_a_slice_of_a_used_argument_can_be_updated(randn, size):
    def step(x):
        y = x * 2
        x[0] += 1
        return y + x

    x = randn(size, size)
    dn.testing.assert_close(dn.fuse(step)(x.copy()), step(x.copy()))


def test_results_alias_as_they_do_unfused(randn):
    @dn.fuse
    def aliases(x):
        y = x * 2
        return x, y, y, y.T, x * 2, y.copy()

    x = randn(6, 6)
    same, y, again, view, twin, copied = aliases(x)
    assert same is x and again is y and np.shares_memory(y, view)
    assert not any(np.shares_memory(y, other) for other in (x, twin, copied, aliases(x)[1]))


def test_an_unrelated_read_only_error_is_not_blamed_on_fusion(randn):
    frozen = np.broadcast_to(np.float32(0), (3,))

    @dn.fuse
    def write(x):
        y = x * 2
        frozen[0] = 1
        return y

    with pytest.raises(ValueError, match=r"^assignment destination is read-only"):
        write(randn(190, 190))
