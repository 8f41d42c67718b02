"""Writes a file of pickles for test_pickles.py with whichever dnnlpy it imports."""

import pickle
import sys
from pathlib import Path

import numpy as np

import dnnlpy as dn
from dnnlpy import MemoryDesc, post

rng = np.random.default_rng(0)
x, w, row = (rng.standard_normal(shape, np.float32) for shape in [(4, 16), (16, 16), (1, 16)])
w[:2, :2] = [5, -5]  # neighbouring rows at both ends of the int8 range
x8, w8 = rng.integers(0, 256, x.shape, np.uint8), rng.integers(-128, 128, w.shape, np.int8)
image = np.arange(2 * 12 * 2 * 3, dtype=np.float32).reshape(2, 12, 2, 3)

X, ROW = MemoryDesc(x.shape), MemoryDesc(row.shape)
blocked = MemoryDesc(image.shape, "f32", "nChw8c")
int8_pack = dn.pack(w, np.int8)
scaled = dn.Attr({"weights": dn.PerAxis(1), "dst": 0}, {"src": dn.PerTensor()})
chained = dn.Attr(post_ops=[post.leaky_relu(0.25), post.subtract(ROW), post.accumulate(0.5)])
matmul = dn.Matmul(X, MemoryDesc(w.shape, "f32", "any"), X, ROW, chained)
int8_matmul = dn.Matmul(
    MemoryDesc((dn.RUNTIME_DIM, 16), "u8"), MemoryDesc(w.shape, "s8", "any"), attr=scaled
)

objects = {
    "pack f32": dn.pack(w),
    "pack bf16": dn.pack(w, dn.bfloat16),
    "pack int8": int8_pack,
    "quantized": dn.Quantized(x8, 0.25, 100),
    "quantized by axis": dn.Quantized(w8, np.abs(row[0]), np.arange(16), axis=1),
    "desc plain": MemoryDesc((4, 6), "bf16", "ba"),
    "desc strided": MemoryDesc((4, 6), "s8", strides=(20, 2)),
    "desc blocked": blocked,
    "desc reshaped": blocked.reshape((2, 12, 6)),
    "desc permuted": MemoryDesc((2, 3, 4)).permute_axes((1, 2, 0)),
    "desc submemory": MemoryDesc((4, 6)).submemory((2, 3), (1, 2)),
    "desc parsed": MemoryDesc.parse("src_f32:p:blocked:aBcd8b::f0", image.shape),
    "desc empty": MemoryDesc.empty(),
    "desc runtime": MemoryDesc((dn.RUNTIME_DIM, 6), "u8"),
    "desc any": MemoryDesc((4, 6), "f32", "any"),
    "desc chosen f32": matmul.weights_desc,
    "desc chosen int8": int8_matmul.weights_desc,
    "memory plain": dn.Memory.from_numpy(x.T),
    "memory blocked": dn.Memory.from_numpy(image).reorder(blocked),
    "memory chosen int8": dn.Memory.from_numpy(w8).reorder(int8_matmul.weights_desc),
    "attr scaled": scaled,
    "attr chained": chained,
    "attr grouped": dn.Attr({"weights": dn.PerGroup(32, 2)}, fpmath="bf16"),
    "post-ops": [post.log_sigmoid(), post.negative(), post.multiply(row), post.clip(None, 0.5)],
    "Matmul": matmul,
    "Matmul int8": int8_matmul,
    "Eltwise": dn.Eltwise("hardsigmoid", X, alpha=0.25, beta=0.375),
    "Binary": dn.Binary("div", X, ROW, attr=dn.Attr({"src0": dn.PerTensor()})),
    "Reorder": dn.Reorder(X, MemoryDesc(x.shape, "s8", "ba"), dn.Attr({"dst": dn.PerTensor()})),
    "Softmax": dn.Softmax(X, axis=0, log=True),
    "LayerNorm": dn.LayerNorm(X, eps=0.5),
    "Reduction": dn.Reduction("norm_lp_sum", X, ROW, p=3, eps=0.5),
}
arrays = {"x": x, "w": w, "row": row, "x8": x8, "w8": w8, "image": image}
arrays |= {"pack_values": int8_pack.weights.values, "pack_scale": int8_pack.weights.scale}
pickles = {name: pickle.dumps(value) for name, value in objects.items()}
with Path(sys.argv[1]).open("xb") as file:
    pickle.dump((arrays, pickles), file)
