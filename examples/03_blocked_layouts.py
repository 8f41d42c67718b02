"""Blocked layouts keep a vector's worth of an axis together. A reorder converts to them."""

import numpy as np

import dnnlpy as dn

x = np.arange(1, 13, dtype=np.float32).reshape(1, 3, 2, 2)
blocked = dn.Memory.from_numpy(x).reorder(dn.MemoryDesc(x.shape, "f32", tag="nChw8c"))
print(f"{blocked.desc} is padded to {blocked.desc.padded_shape}. A row is a pixel's 8 channels:")
print(blocked.raw.view(np.float32).reshape(-1, 8))
assert np.array_equal(blocked.numpy(), x)  # numpy() undoes the blocking

# With tag="any", a primitive chooses the layout. Reorder the weights to it once, and reuse them.
rng = np.random.default_rng(0)
src = rng.standard_normal((32, 200), np.float32)
weights = rng.standard_normal((200, 100), np.float32)
matmul = dn.Matmul(dn.MemoryDesc(src.shape), dn.MemoryDesc(weights.shape, tag="any"))
prepared = dn.Memory.from_numpy(weights).reorder(matmul.weights_desc)
print(f"{matmul.impl} chose {prepared.desc}")
dn.testing.assert_close(matmul(src, prepared), dn.reference.matmul(src, weights))

# dn.pack does the same in one line, for any number of rows.
packed = dn.pack(weights)
print(packed)
dn.testing.assert_close(src[:5] @ packed, dn.reference.matmul(src[:5], weights))
