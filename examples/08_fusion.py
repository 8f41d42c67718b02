"""Write ordinary array code, and get fused kernels."""

import numpy as np

import dnnlpy as dn

rng = np.random.default_rng(0)
x = rng.standard_normal((64, 128), np.float32)
w1, w2 = (rng.standard_normal(shape, np.float32) / 16 for shape in [(128, 256), (256, 128)])
b1, b2 = (rng.standard_normal(size, np.float32) for size in (256, 128))


def mlp(x):
    return dn.gelu(x @ w1 + b1) @ w2 + b2 + x


fused = dn.fuse(mlp)
print(dn.explain(fused, x))  # two primitives, and one crossing into C
dn.testing.assert_close(fused(x), mlp(x))

# The body runs at every call, so new weights and new shapes just work.
w1 = w1 * 2
dn.testing.assert_close(fused(x[:5]), mlp(x[:5]))


@dn.freeze  # faster: the body runs once for each shape, and later calls replay it
def centred(x):
    y = np.tanh(x * 0.5 + 1)
    return y - np.median(y)  # what only NumPy has runs in NumPy, and explain says so


print(dn.explain(centred, x))
assert abs(np.median(centred(x))) < 1e-5
