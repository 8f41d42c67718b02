"""One Matmul for any number of rows, with a bias, scales by column and post-ops."""

import numpy as np

import dnnlpy as dn

K, N = 64, 48
rng = np.random.default_rng(0)
weights = rng.integers(-127, 128, (K, N), np.int8)
scales = rng.uniform(0.001, 0.002, N).astype(np.float32)
bias = rng.standard_normal((1, N), np.float32)

dst = dn.MemoryDesc((dn.RUNTIME_DIM, N), "f32")
matmul = dn.Matmul(
    dn.MemoryDesc((dn.RUNTIME_DIM, K), "u8"),
    dn.MemoryDesc((K, N), "s8"),
    dst,
    bias=dn.MemoryDesc((1, N), "f32"),
    # Attributes say what varies and along which axis. The values come with each call.
    attr=dn.Attr(
        scales={"weights": dn.PerAxis(-1)},
        zero_points={"src": dn.PerTensor()},
        post_ops=[dn.post.relu(), dn.post.accumulate(0.5)],
    ),
)

for rows in (1, 7, 100):
    src = rng.integers(0, 256, (rows, K), np.uint8)
    out = np.ones((rows, N), np.float32)
    matmul(src, weights, bias, weights_scale=scales, src_zero_point=128, out=out)
    expected = np.maximum((src - 128.0) @ weights * scales + bias, 0) + 0.5
    dn.testing.assert_close(out, expected)
    print(f"{rows:3} rows: largest error {np.abs(out - expected).max():.1e}")
