"""dn.reference has every function in plain NumPy and float64, with the same signatures."""

import numpy as np

import dnnlpy as dn

rng = np.random.default_rng(0)
x = rng.standard_normal((32, 128), np.float32)
weights = rng.standard_normal((128, 64), np.float32) / 11

for dtype in (np.float32, np.float16, dn.bfloat16):
    a, b = x.astype(dtype), weights.astype(dtype)
    actual = dn.matmul(a, b, post_ops=[dn.post.gelu()])
    expected = dn.reference.matmul(a, b, post_ops=[dn.post.gelu()])
    dn.testing.assert_close(actual, expected)  # the tolerance follows actual's dtype
    print(f"{actual.dtype!s:9} largest error {np.abs(actual.astype(float) - expected).max():.1e}")

try:
    dn.testing.assert_close(dn.gelu(x, "tanh"), dn.reference.gelu(x))
except AssertionError as error:
    print("the two forms of gelu are told apart:", error)


def model(x):
    return dn.softmax(dn.layer_norm(dn.relu(x @ weights)))


# compare checks a whole function step by step, and names the first step that differs.
comparison = dn.compare(model, x)
print(comparison)
assert comparison.first_difference is None
