"""NumPy expressions give the same values, types and errors, fused and unfused."""

import copy
import math
import pickle
from contextlib import nullcontext

import numpy as np
import pytest

import dnnlpy as dn

NAMES = {"np": np, "dn": dn, "copy": copy, "math": math, "pickle": pickle}
# x is an argument, and y is a value that is yet to be computed. Both are 6 by 6.
EXPRESSIONS = """
y * y + y | y @ y.T - y | 1 / (2 - y) | 2**y | y**2 | y**3 | abs(y) ** 0.5 | y**-1 | y**0 | -y | +y
y // 2 | y % 2 | divmod(y, 2)[0] | y + True | y + 1j | y + [1, 2, 3, 4, 5, 6] | y * 10**30
y * np.float64(2) | np.float32(2) * y | y + np.arange(6) | y + np.ones(6, np.int8) | y * 1e40
y > 0 | (y > 0) & (x < 1) | ~(y > 0) | (y > 0) * y | (y > 0) + (x > 0) | (y > 0) * 2.0
(y > 0) + np.float32(1) | y == None | y == "a" | y == y | (y > 0).astype(np.float32) * x
y[0] | y[0, 0] | y[-1, ::-2] * 2 | y[..., None] + x | y[[0, 2]] | y[y > 0] | y[np.int64(1)]
y[:0] + 1 | y[()] | y[0, 0, ...] | y[True] | y[6] | y[0, 0, 0] | y[::0] | y[1.5] | y[: np.array(2)]
y[: (x > 0).sum()] | y[: np.asarray(2) + 0 * (x > 0).sum(keepdims=True).reshape(())]
y.T.reshape(-1) | y.reshape(4, 9, order="F") | y.reshape([4, 9]) | y.reshape(np.array([4, 9]))
y.reshape(5, 5) | y.reshape(range(36, 37)) | y.reshape(np.array(36))
y.transpose([1, 0]) | y.transpose(0, 0) | y[None].squeeze(0) | y.squeeze(0) | y.mT | y.ravel()
np.reshape(y, (4, 9)) | np.reshape(y, (4, 9), "F") | np.transpose(y) | np.moveaxis(y, 0, 1)
y.T.copy() | y.flatten() | y.T.astype(np.float16).ravel("K") | (y.T + 1).ravel("K") | y.flat[3]
(y.T * 2).flags.f_contiguous | y.strides | y.nbytes | y.itemsize | np.size(y) | len(y) | y.real
y.view(np.int32).shape | y.astype(int) | y.astype("f2") | y.astype(dn.bfloat16)
y.astype(str).shape | y.astype(np.float16).astype(np.float32) | (y * 1e6).astype(np.float16) * 1e-3
y.sum() | y.mean(0) | y / y.max() | y - y.std(1, keepdims=True) | y.argmax(1) | y.clip(0, 1)
y.round(1) | y.dot(x) | np.dot(y, x) | y[0] @ x[0] | y[0] @ x | y @ x[:5] | y + x[:5] | y @ 2
np.where(y > 0, y, 0) | np.concatenate([y, x]) | np.stack([*y]) | np.split(y, 2)[1] | np.sort(y)
np.einsum("ij,jk", y, x) | np.linalg.norm(y) | np.linalg.qr(y).R | np.linalg.slogdet(y).sign
np.add.reduce(y) | np.add.outer(y[0], x[0]) | np.add(y, x, dtype=float) | np.modf(y)[0]
np.array([y[0, 0, ...], 1]) | np.asarray(y, float) | np.zeros_like(y)
np.array([y, x]) | np.pad(y, 1)
np.block([[y, x]]) | np.r_[y, x] | np.broadcast_to(y[0], (3, 6)) * 2
np.ones(3, like=y)
np.apply_along_axis(np.sum, 0, y) | np.vectorize(math.erf)(y) | np.fft.fft(y) | np.isnan(y)
np.maximum(y, 0) | np.exp(y) | np.log(y) | np.sqrt(y) | np.rint(y) | np.arange(6)[y.argmax(1)]
np.ma.masked_less(y, 0).sum() | (y + np.ma.masked_less(np.arange(6, dtype="f"), 2)).sum()
sum(y) | max(y[0]) | list(reversed(y))[0] | y.tolist()[0][0] | 0 in y | bool(y)
float(y[0, 0, ...])
round(y[0] @ x[0], 2) | math.floor(y[0] @ x[0]) | np.isscalar(y[0] @ x[0]) | f"{y[0] @ x[0]:.1f}"
isinstance(np.asarray(y), np.ndarray) | np.iterable(y[0, 0, ...]) | hash(y)
len(memoryview(np.asarray(y)))
copy.copy(y) | copy.deepcopy(y) | pickle.loads(pickle.dumps(y)) | np.from_dlpack(y) | y.missing
np.result_type(y).name | np.shares_memory(y, y.T)
y * np.eye(6, dtype="f").view(np.matrix) | y.__array_namespace__() is np | np.log(np.exp(y - 90))
dn.transpose(y) | dn.softmax(y.T, 0) | dn.layer_norm(y, x[0], y[1]) | dn.clip(y, x, 1)
dn.convert_layout(y, "hw", "wh") | dn.astype(y, np.int8) | dn.reference.relu(y) | y @ dn.pack(y)
dn.matmul(y, x, bias=y[0], post_ops=[dn.post.add(y)]) | dn.Memory.from_numpy(y).numpy()
dn.Eltwise("relu", dn.MemoryDesc((6, 6)))(y) | dn.dequantize(dn.quantize(y)) + x
dn.relu(dn.matmul(dn.quantize(y, np.uint8), dn.quantize(x, axis=1)) + y)
dn.matmul(y, dn.quantize(x)) * 2 | y @ dn.pack(x, np.int8) + 1 | y @ dn.pack(x, "bf16") + 1
dn.dequantize(dn.Quantized(y.astype(np.int8), abs(x[0]), axis=0))
"""
SPECIAL = """
dn.relu(y + 1) | np.maximum(y, 0) * x | np.minimum(0, y) | np.exp(y) - 1 | np.log(y) | 1 / -y
y * 0 | y - y | y / y | y**0.5 | y**x | np.tanh(y) > 0 | y != y | dn.relu(y @ x.T) | np.sqrt(-y)
dn.softmax(y.T) | 1 / (y * 0 + 0) | y * 1e30 * 1e30 * 1e-30 | np.signbit(-y[2])
"""


def each(table):
    return pytest.mark.parametrize("expression", table.strip().replace(" | ", "\n").splitlines())


def outcome(function, x):
    try:
        with np.errstate(all="ignore"):
            return function(x)
    except Exception as error:
        return error


def assert_same(actual, expected):
    if isinstance(expected, Exception):
        builtin = next(kind for kind in type(expected).__mro__ if kind.__module__ == "builtins")
        assert isinstance(actual, builtin), (actual, expected)
        return
    if isinstance(actual, Exception):
        raise actual
    assert type(actual) is type(expected)
    if isinstance(expected, np.ma.MaskedArray):
        actual, expected = actual.filled(7), expected.filled(7)
    if isinstance(expected, np.ndarray | np.generic | float):
        assert np.asarray(actual).dtype == np.asarray(expected).dtype
        dn.testing.assert_close(actual, expected)
    else:
        assert actual == expected


def check(expression, x):
    def body(x):
        return eval(expression, {**NAMES, "x": x, "y": x * 2})

    assert_same(outcome(dn.fuse(body), x), outcome(body, x))


@each(EXPRESSIONS)
def test_expression(randn, expression):
    check(expression, randn(6, 6))


@pytest.mark.parametrize("expression", ["y * x + 1", "y / 3", "y > 2.5", "np.tanh(y)", "y @ x"])
@pytest.mark.parametrize("dtype", ["f8", "f2", dn.bfloat16, ">f4", "c8", "i1", "u1", "i8", "?"])
def test_other_dtypes(randn, dtype, expression):
    warns = "@" in expression and dtype in ("f8", "c8")
    with pytest.warns(dn.FallbackWarning, match=np.dtype(dtype).name) if warns else nullcontext():
        check(expression, np.abs(randn(6, 6) * 4).astype(dtype))


@pytest.mark.parametrize("expression", ["y + 1", "y.T", "dn.relu(y) @ x.T", "y.sum()", "x[...]"])
@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: np.ma.masked_less(x, 0),
        lambda x: x[::-1, ::2],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x[:0],
        lambda x: x[0, 0, ...],
    ],
    ids=["fortran", "masked", "strided", "broadcast", "empty", "0-d"],
)
def test_other_forms_of_argument(randn, form, expression):
    check(expression, form(randn(6, 6)))


@each(SPECIAL)
def test_special_values(expression):
    rows = [[np.nan, 1, -1, 2], [np.inf, -np.inf, 3, 4], [0, -0.0, 0.5, -2]]
    check(expression, np.array(rows, np.float32))
