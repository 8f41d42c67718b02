"""Elementwise work, as functions and as oneDNN's primitives."""

import numpy as np

import dnnlpy as dn

# Functions broadcast as NumPy does, and keep NaN and infinity.
x = np.array([-np.inf, -1, 0, 2, np.inf, np.nan], np.float32)
print("x      ", x)
print("relu   ", dn.relu(x))
print("sigmoid", dn.sigmoid(x))
np.testing.assert_array_equal(dn.relu(x), np.maximum(x, 0))

rng = np.random.default_rng(0)
images = rng.standard_normal((8, 3, 32, 32), np.float32)
means = images.mean(axis=(0, 2, 3), keepdims=True)
dn.testing.assert_close(dn.subtract(images, means), images - means)

# A primitive is made once for given descriptors. Post-ops run in the same pass.
desc = dn.MemoryDesc(images.shape)
centre = dn.Binary("sub", desc, dn.MemoryDesc(means.shape), attr=dn.Attr(post_ops=[dn.post.abs()]))
distances = centre(images, means)
dn.testing.assert_close(distances, np.abs(images - means))

limit = dn.Eltwise("clip", desc, alpha=0.0, beta=1.0)
limit(distances, out=distances)  # in place
dn.testing.assert_close(distances, np.abs(images - means).clip(0, 1))
print("kernels:", centre.impl, "and", limit.impl)
