"""The ways in which people write NumPy are recorded, and give NumPy's results."""

import re
import tracemalloc

import numpy as np
import pytest

import dnnlpy as dn

F32 = np.float32
# x is 6 by 8, y is 8 by 6, z is 2 by 6 by 8, image is uint8, and ids are integers.
KERNELS = """
x.sum() | x.sum(0) | np.sum(z, axis=(0, 2), keepdims=True) | x.mean(axis=-1) | np.mean(z, 1)
x.max(1) | np.amax(x) | np.min(z, axis=0) | x.var(0) | np.std(x, 1, ddof=1) | x / x.max()
x - x.mean(1, keepdims=True) | x.dot(y) | np.dot(z, y) | np.dot(x[0], y) | x[0] @ y[:, 0]
np.matmul(x, pack) | np.dot(x, pack) | np.outer(x[0], y[0]) | np.linalg.norm(x)
np.linalg.norm(z, axis=-1, keepdims=True) | np.linalg.norm(x[0], 2) | np.einsum("ij->ji", x) + 1
np.einsum("ij,jk", x, y) | np.einsum("bij,jk->kbi", z, y) | np.einsum("bij,bkj->bik", z, z)
np.einsum("...j,jk->...k", z, y) | np.einsum("ij,ji->i", x, y) | np.einsum("bij,jk->b", z, y)
np.einsum("ij->j", x) | np.einsum("i,j->ij", x[0], y[0]) | np.einsum("ij,ij", x, x)
np.where(x > 0, x, 0) | np.where(x > y.T, 0.5, x[0]) | x * (x > 0) | x.clip(-1, 1) | x.round()
np.round(x * 3) | np.concatenate([x, y.T], 1) | np.concatenate((x, x), axis=0)
np.stack([x, x], -1)
np.hstack([x, x]) | np.vstack([x, x[0]]) | np.split(x, 2, 1)[1] * 2 | np.array_split(x, 4)[3] + 1
np.expand_dims(x, 1) * 2 | np.moveaxis(z, 0, -1) * 2 | np.ravel(x * 2) | x.T.ravel() | x.flatten()
np.broadcast_to(x[0], (3, 8)) * 2 | np.squeeze(x[:1]) + 1 | x[np.int64(1)] * 2
1 / (1 + np.exp(-x)) | 2 / x | x**3 | 0 - x | np.maximum(0, x) | np.maximum(table, x)
x.sum(-1, keepdims=False) | x.max(0, keepdims=True) | x[0].sum(0) | x[...][None] * 1 | table - x
z[:, 1:, 1:].sum(0) | x[1:, 1:] + x[:-1, :-1] * x[:-1, 1:]
image.astype(F32) / 255 | (x > 0).astype(F32) | image.astype(np.int8).astype(F32).mean(0)
"""
NUMPY_STEPS = """
x.argmax(1) | np.argmin(z) | x[ids] | x[:, ids] * 2 | np.take(x, ids, axis=1) | x.take(ids)
x[1, 2] | 2**x
x[np.arange(3), ids] | dn.take(table, ids) | np.sort(x) + 1 | np.cumsum(x, 1) | np.log1p(abs(x))
x / np.sqrt(8) | (x > 0).sum() | (x.argmax(1) == 2).mean() | image / 255 | np.zeros_like(x) + x
np.linalg.inv(x @ x.T + 9 * np.eye(6, dtype=F32)) | np.linalg.eigh(x @ x.T).eigenvalues | ids + 1
np.pad(x, 1) | np.repeat(x, 2, 0) | np.einsum("ii", x @ y) | x.round(1) | np.maximum.reduce(x)
np.linalg.norm(x, 1) | np.median(x, 0) | x.sum(dtype=float) | pack[:, ids] | ~(x > 0) | x // 2
"""
WRITES = [
    "x[:, ids] = y[:6, :3]; r = x * 2",
    "r = x * 2; x[:, ids - 4] = r[:, :3] + 1; z[:, :, ids * 0] = r[:, 4:7]; r = r + x",
    "r = x * 2; x[ids] = r[0]; r[ids] = r[:3]",
    "r = x * 2; x += 1; r = r + x",
    "r = x + 1; x[0] = 0; r = r * 3",
    "r = x * 2; r[r > 0] = 0",
    "r = x * 2; v = r.T; r += 1; r = v + 0",
    "r = np.zeros_like(x); np.add.at(r, ids, x[:3])",
    "r = x * 2; np.fill_diagonal(r, 0); r.sort()",
    "dn.relu(x, out=x); np.exp(y, out=y); r = x + y.T",
    "s = x.sum(); t = s; s += 1; r = x * s - t",
    "x -= 0.1 * (x @ y @ x); r = x",
    "z[1, ids[0]] = x[0]; r = None",
]
REFUSED = {
    "x[x > 0] * 2": "mask",
    "np.nonzero(x)[0]": "nonzero",
    "np.unique(ids)": "unique",
    "np.repeat(x[:3], ids, 0)": "repeat",
    "table[ids] * 2": r"dn\.take",
    "np.asarray(x) * x": "plain array",
    "x[: ids[0]] * 2": "needs an array's values",
    "x * 2 if x.sum() > 0 else x": "needs an array's values",
    "np.add(x, 1, out=table)": "neither an argument",
}


def each(table):
    return pytest.mark.parametrize("source", table.strip().replace(" | ", "\n").splitlines())


def arguments(seed):
    rng = np.random.default_rng(seed)
    floats = [rng.standard_normal(shape, F32) for shape in ((6, 8), (8, 6), (2, 6, 8))]
    return [*floats, rng.integers(0, 256, (4, 5), np.uint8), rng.permutation(6)[:3]]


TABLE, WEIGHTS = arguments(9)[:2]
NAMES = {"np": np, "dn": dn, "F32": F32, "table": TABLE}


def body_of(source, pack):
    def body(x, y, z, image, ids):
        names = {**NAMES, "pack": pack, "x": x, "y": y, "z": z, "image": image, "ids": ids}
        exec(source, names)
        return names["r"]

    return body


def check(source, decorate):
    """The explanation. Later calls have other data, and the arguments end as they would unfused."""
    decorated = decorate(body_of(source, dn.pack(WEIGHTS)))
    for seed in range(3):
        ours, theirs = arguments(seed), arguments(seed)
        pairs = zip([decorated(*ours), *ours], [body_of(source, WEIGHTS)(*theirs), *theirs])
        for actual, expected in pairs:
            assert type(actual) is type(expected)
            if expected is not None:
                assert actual.dtype == expected.dtype
                dn.testing.assert_close(actual, expected, atol=2e-5 * (expected.dtype.kind == "f"))
    return dn.explain(decorated, *arguments(0))


@each(KERNELS)
@pytest.mark.parametrize("decorate", [dn.fuse, dn.freeze])
def test_a_spelling_becomes_kernels(source, decorate):
    text = check(f"r = {source}", decorate)
    assert text.kernels and ("np.int8" in source or "NumPy" not in text), text


@each(NUMPY_STEPS)
@pytest.mark.parametrize("decorate", [dn.fuse, dn.freeze])
def test_a_numpy_step_runs_or_is_replayed(source, decorate):
    check(f"r = {source}", decorate)


@pytest.mark.parametrize("source", WRITES)
@pytest.mark.parametrize("decorate", [dn.fuse, dn.freeze])
def test_a_write_runs_or_is_replayed(source, decorate):
    check(source, decorate)


@pytest.mark.parametrize("source", REFUSED)
def test_freeze_refuses_what_depends_on_data(source):
    with pytest.raises(dn.InvalidArgumentsError, match=f"<string>, line 1: .*{REFUSED[source]}"):
        dn.freeze(body_of(f"r = {source}", None))(*arguments(0))


@pytest.mark.parametrize("bad", [6, -7, 1 << 62])
def test_a_bad_index_raises_before_any_write(bad):
    x, ids = np.zeros((6, 4), F32), np.array([1, bad])
    with pytest.raises(IndexError, match=str(bad)):
        dn.freeze(lambda x, ids: x.__setitem__(ids, x[:2] + 1))(x, ids)
    with pytest.raises(IndexError, match=str(bad)):
        dn.take(x + 1, ids, out=x[:2])
    assert not x.any()


def test_a_replayed_write_needs_a_writable_argument():
    frozen, x = dn.freeze(lambda x: x.__iadd__(1)), np.zeros(3, F32)
    assert frozen(x) is x
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        frozen(x)
    assert (x == 1).all()


@pytest.mark.parametrize("decorate", [dn.fuse, dn.freeze])
def test_pairwise_distances_never_hold_their_large_intermediate(randn, decorate):
    a, b = randn(700, 64), randn(600, 64)
    dn.cache_clear()
    tracemalloc.start()
    actual = decorate(lambda a, b: ((a[:, None] - b) ** 2).sum(-1))(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 700 * 600 * 64 * 4 / 10
    dn.testing.assert_close(actual[::50], ((a[::50, None].astype(float) - b) ** 2).sum(-1))


def test_explain_names_each_break_with_its_line_and_a_remedy(randn):
    def body(x):
        return np.sort(x * 2) / np.sqrt(2)

    summary = dn.explain(dn.fuse(body), randn(4, 4)).split("\n\n")[0].splitlines()
    line = f"- {__file__}, line {body.__code__.co_firstlineno + 1}: NumPy"
    assert summary[0] == "1 kernel, 2 breaks in fusion"
    assert summary[1].startswith(f"{line} sort") and "dn.freeze" in summary[1]
    assert (
        summary[2].startswith(f"{line} divide of float32 and float64")
        and "use float32" in summary[2]
    )


def test_explain_folds_layers_and_times_them(randn):
    packs = [dn.pack(randn(16, 16)) for _ in range(12)]

    @dn.freeze
    def model(x):
        for pack in packs:
            x = dn.softmax(x @ pack)
        return x

    text = dn.explain(model, randn(4, 16), time=True)
    assert "12 times:" in text and text.count("softmax:") <= 2 and len(text.splitlines()) < 16
    assert 98 <= sum(map(int, re.findall(r"(\d+)% (?:matmul|softmax)", text))) <= 102


@pytest.mark.parametrize("decorate", [dn.fuse, dn.freeze])
def test_the_two_zeros_stay_apart(decorate):
    results = decorate(lambda x: (x / 0.0, x / -0.0, x / 0))(np.ones(1, F32))
    assert [result.item() for result in results] == [np.inf, -np.inf, np.inf]


def test_an_empty_index_gives_a_scalar():
    assert type(dn.fuse(lambda x: x[()])(np.array(1, F32))) is F32


@pytest.mark.parametrize("dtype", [F32, np.float64])
def test_steps_left_to_numpy_keep_no_operand(dtype):
    def body(x, other):
        for _ in range(300):
            (x * 0.5 + other).sum(0)

    tracemalloc.start()
    dn.fuse(body)(np.ones(20_000, dtype), np.ones(20_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20


def test_an_integer_beyond_any_float_is_left_to_numpy():
    assert dn.fuse(lambda x: x < 10**400)(np.arange(3)).all()
