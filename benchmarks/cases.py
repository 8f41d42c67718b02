"""The benchmark's cases. Seed 0 gives the sizes written here; any other draws sizes near them."""

import math
import random
from typing import NamedTuple

import ml_dtypes
import numpy as np

DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16, "int8": np.int8}


def aligned(x):
    block = np.empty(x.nbytes + 64, np.uint8)
    copy = np.ndarray(x.shape, x.dtype, block, -block.ctypes.data % 64, x.strides)
    copy[...] = x
    return copy


class Case(NamedTuple):
    group: str
    operation: str
    shapes: tuple
    option: object = None
    precision: str = "f32"

    @property
    def name(self):
        shapes = ", ".join("×".join(map(str, shape)) for shape in self.shapes[:2])
        option = "" if self.option is None else f" {self.option}".replace(", ", ",")
        precision = f" {self.precision}" * (self.precision != "f32")
        return f"{self.operation}{option}{precision}: {shapes}"

    def operands(self):
        """Every engine gets the same arrays, each starting on a cache line."""
        return [aligned(x) for x in self._values()]

    def _values(self):
        rng = np.random.default_rng(0)
        arrays = [rng.standard_normal(shape, np.float32) for shape in self.shapes]
        if self.operation == "layer":
            arrays[1] /= math.sqrt(self.shapes[1][0])
            return arrays
        if self.operation == "matmul" and self.precision == "int8":
            return [rng.integers(-128, 128, shape, np.int8) for shape in self.shapes]
        if self.operation == "matmul" and self.option:  # these are stored transposed
            arrays = [
                x.mT.copy().mT if n + ".T" in self.option else x for n, x in zip("ab", arrays)
            ]
        return [x.astype(DTYPES[self.precision]) for x in arrays]


def sizes_near(seed):
    """A function that draws sizes near the given ones. Seed 0 keeps them."""
    draw = random.Random(seed)

    def near(*sizes):
        return tuple(max(1, round(n * 2 ** draw.uniform(-0.4, 0.4))) if seed else n for n in sizes)

    return near


def cases(seed):
    near = sizes_near(seed)

    def matmul(m, k, n, batch=(), option=None, precision="f32", shared=False):
        (m, k, n), batch = near(m, k, n), near(*batch)
        shapes = ((*batch, m, k), (k, n) if shared else (*batch, k, n))
        return Case("matmul", "matmul", shapes, option, precision)

    def layer(m, k, n, precision):
        m, k, n = near(m, k, n)
        return Case("layer", "layer", ((m, k), (k, n), (n,), (m, n)), None, precision)

    def unary(operation, *shape, option=None, precision="f32", group="elementwise"):
        return Case(group, operation, (near(*shape),), option, precision)

    def binary(operation, shape, *kept):
        shape = near(*shape)
        shapes = [tuple(n if keep == "x" else 1 for n, keep in zip(shape, mask)) for mask in kept]
        return Case("elementwise", operation, tuple(shapes))

    def layer_norm(*shape):
        shape = near(*shape)
        return Case("normalization", "layer_norm", (shape, shape[-1:], shape[-1:]))

    def movement(operation, *shape, option, precision="f32"):
        return unary(operation, *shape, option=option, precision=precision, group="movement")

    return [
        *(matmul(n, n, n) for n in (8, 64, 129, 256, 512, 1024)),
        Case("matmul", "matmul", ((2048, 2048), (2048, 2048))),
        matmul(20000, 64, 48),
        matmul(30000, 300, 3),
        matmul(48, 20000, 48),
        matmul(1, 768, 3072),
        matmul(3072, 768, 1),
        matmul(128, 64, 128, batch=(96,)),
        matmul(4, 4, 4, batch=(10000,)),
        matmul(16, 16, 16, batch=(2000,)),
        matmul(16, 256, 256, batch=(64,), shared=True),
        matmul(512, 512, 512, option="a.T"),
        matmul(512, 512, 512, option="b.T"),
        matmul(8, 1024, 2048, option="b.T"),
        matmul(20000, 640, 2, option="a.T b.T"),
        matmul(1024, 1024, 1024, precision="bf16"),
        matmul(1024, 1024, 1024, precision="int8"),
        *(
            layer(*sizes, precision)
            for precision in ("f32", "bf16", "int8")
            for sizes in ((1, 2048, 2048), (16, 768, 3072), (128, 384, 1536), (512, 1024, 1024))
        ),
        *(unary("relu", n) for n in (16, 1 << 16, 1 << 22, 1 << 24)),
        *(unary("gelu", n) for n in (1 << 12, 1 << 16, 1 << 22)),
        unary("sigmoid", 1 << 20),
        unary("tanh", 1 << 18),
        unary("exp", 1 << 20),
        binary("add", (16,), "x", "x"),
        binary("add", (1 << 20,), "x", "x"),
        binary("add", (2048, 2048), "xx", "1x"),
        binary("subtract", (2048, 2048), "1x", "xx"),
        binary("add", (2048, 2048), "x1", "1x"),
        binary("multiply", (8, 64, 56, 56), "xxxx", "x1x1"),
        binary("add", (1 << 20, 3), "xx", "1x"),
        unary("chain", 1 << 22, option="fuse"),
        unary("chain", 1 << 22, option="freeze"),
        *(
            unary("softmax", *shape, option=axis, group="normalization")
            for *shape, axis in ((1, 16, -1), (1536, 128, -1), (32, 50000, -1), (2048, 2048, 0))
        ),
        layer_norm(16, 384),
        layer_norm(1024, 768),
        layer_norm(4096, 4096),
        movement("transpose", 256, 256, option=(1, 0)),
        movement("transpose", 2048, 2048, option=(1, 0)),
        movement("transpose", 8, 128, 12, 64, option=(0, 2, 1, 3)),
        movement("transpose", 8, 64, 56, 56, option=(0, 2, 3, 1)),
        movement("transpose", 8, 224, 224, 3, option=(0, 3, 1, 2)),
        movement("astype", 1 << 22, option="bf16"),
        movement("astype", 1 << 22, option="f32", precision="bf16"),
        movement("astype", 1 << 22, option="f16"),
    ]
