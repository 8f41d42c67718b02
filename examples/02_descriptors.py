"""A descriptor is a shape, a dtype and a layout. Reshaping or permuting one moves no data."""

import numpy as np

import dnnlpy as dn

nchw = dn.MemoryDesc((2, 3, 4, 5), "f32", tag="nchw")
nhwc = dn.MemoryDesc((2, 3, 4, 5), "f32", tag="nhwc")  # the shape stays in logical order
for desc in (nchw, nhwc):
    print(f"{desc}: strides {desc.strides}, element (0, 1, 0, 0) at {desc.offset((0, 1, 0, 0))}")
assert nhwc == dn.MemoryDesc((2, 3, 4, 5), np.float32, strides=(60, 1, 15, 3))

# Axes can be joined only if they are neighbours in memory.
print("height and width joined:", nhwc.reshape((2, 3, 20)))
try:
    nhwc.reshape((2, 60))
except dn.InvalidArgumentsError as error:
    print("refused:", error)

# permute_axes says where each axis goes. np.transpose says where each comes from.
x = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
permuted = dn.Memory(nchw.permute_axes((0, 3, 1, 2)), x)
print("channels last:", permuted.desc)
assert np.array_equal(permuted.numpy(), x.transpose(0, 2, 3, 1))
assert np.shares_memory(permuted.numpy(), x)

window = dn.Memory(nchw.submemory((2, 3, 2, 2), (0, 0, 1, 3)), x)
print("a window:", window.desc)
assert np.array_equal(window.numpy(), x[:, :, 1:3, 3:5])
