"""A matmul, a bias and a gelu in one call: its kernels, its error and its speed."""

import timeit

import numpy as np

import dnnlpy as dn

rng = np.random.default_rng(0)
x = rng.standard_normal((128, 768), np.float32)
weights = rng.standard_normal((768, 1024), np.float32) / 28
bias = rng.standard_normal(1024, np.float32)
gelu = [dn.post.gelu("tanh")]


def with_dnnlpy():
    return dn.matmul(x, weights, bias=bias, post_ops=gelu)


def with_numpy():
    y = x @ weights + bias
    return 0.5 * y * (1 + np.tanh(0.7978846 * (y + 0.044715 * y * y * y)))


expected = dn.reference.matmul(x, weights, bias=bias, post_ops=gelu)
dn.testing.assert_close(with_dnnlpy(), expected)
ours, theirs = (min(timeit.repeat(f, number=5, repeat=60)) / 5 for f in (with_dnnlpy, with_numpy))

print("kernel:", *dn.explain(with_dnnlpy).kernels)
print(f"error:  {np.abs(with_dnnlpy() - expected).max():.1e} against the float64 reference")
print(f"speed:  {theirs / ours:.1f} times NumPy's ({ours * 1e6:.0f} µs, and {theirs * 1e6:.0f} µs)")
