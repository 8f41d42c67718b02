"""Attention, reductions, where and rms_norm on each engine, at sizes that the seed varies."""

import random
from typing import NamedTuple

import numpy as np
from cases import DTYPES


class FunctionCase(NamedTuple):
    group: str
    operation: str
    shapes: tuple  # for attention, (batch, heads, length, width) of q and of k
    option: object = None  # the axis, or how attention is masked
    precision: str = "f32"

    @property
    def name(self):
        shapes = ", ".join("×".join(map(str, shape)) for shape in self.shapes)
        option = f"axis {self.option}" if self.group == "reduction" else self.option or ""
        return f"{self.precision} {self.operation} {shapes} {option}".strip()

    def operands(self):
        rng, dtype = np.random.default_rng(0), DTYPES[self.precision]
        arrays = [rng.standard_normal(shape, np.float32).astype(dtype) for shape in self.shapes]
        if self.operation == "where":
            return [arrays[0] > 0, *arrays[1:], 0.0][:3]
        if self.operation != "attention":
            return arrays
        # As in a model: heads are slices of a projection's rows, and a cache has room to spare.
        q, k = arrays
        q, k, v = (x.swapaxes(1, 2).copy().swapaxes(1, 2) for x in (q, k, rng.permuted(k, axis=2)))
        batch, _, keys, _ = k.shape
        if q.shape[2] == 1:
            k, v = (np.concatenate([x, x], 2).copy()[:, :, :keys] for x in (k, v))
        lengths = rng.integers(keys // 2, keys, (batch, 1, 1, 1))
        return [q, k, v, *[np.arange(keys) < lengths] * (self.option == "padded")]


def function_cases(seed):
    draw = random.Random(seed)

    def near(*sizes):
        return tuple(max(1, round(n * 2 ** draw.uniform(-0.4, 0.4))) if seed else n for n in sizes)

    def attention(batch, heads, shared, length, width, option, precision="f32"):
        (keys,) = near(length)
        queries, option = (1, None) if option == "decoding" else (keys, option)
        shapes = ((batch, heads, queries, width), (batch, shared, keys, width))
        return FunctionCase("attention", "attention", shapes, option, precision)

    def reduction(operation, shape, axis):
        return FunctionCase("reduction", operation, (shape,), axis)

    def rms_norm(shape):
        return FunctionCase("rms_norm", "rms_norm", (shape, shape[-1:]))

    return [
        attention(1, 9, 3, 200, 64, "decoding"),
        attention(1, 9, 3, 128, 64, "causal"),
        attention(8, 12, 12, 128, 32, "padded"),
        attention(1, 8, 2, 2048, 64, "causal"),
        attention(1, 12, 12, 512, 64, None, "bf16"),
        reduction("sum", near(64, 100), 1),
        reduction("sum", (*near(500_000), 3), 1),
        reduction("mean", near(2000, 1000), 0),
        reduction("sum", near(2000, 2000), None),
        reduction("max", near(4000, 500), 1),
        reduction("var", near(16, 64, 40, 40), (0, 2, 3)),
        reduction("std", near(10_000, 50), 0),
        FunctionCase("where", "where", (near(100, 100),) * 2),
        FunctionCase("where", "where", (near(1000, 1000),) * 3),
        rms_norm((1, *near(576))),
        rms_norm(near(1024, 2048)),
    ]


def dnnlpy_ways(case, threads):
    import dnnlpy as dn

    dn.set_num_threads(threads)
    function, operands = getattr(dn, case.operation), case.operands()
    if case.option == "causal":
        return [lambda: function(*operands, causal=True)]
    operands += [case.option] * (case.group == "reduction")
    return [lambda: function(*operands)]


def numpy_ways(case, threads):
    if case.precision != "f32":
        return []  # NumPy has no fast arithmetic at this precision
    x, *rest = case.operands()

    def attention(k, v, seen=None):
        batch, heads, queries, width = x.shape
        scores = (x * width**-0.5).reshape(batch, k.shape[1], -1, width) @ k.mT
        rows = scores.reshape(batch, heads, queries, -1)
        seen = np.tri(queries, dtype=bool) if case.option == "causal" else seen
        if seen is not None:
            rows += np.where(seen, np.float32(0), np.float32(-np.inf))
        scores -= scores.max(-1, keepdims=True)
        np.exp(scores, out=scores)
        return (scores @ v / scores.sum(-1, keepdims=True)).reshape(x.shape)

    def rms_norm(scale):
        y = x / np.sqrt(np.vecdot(x, x)[..., None] / x.shape[-1] + 1e-5)
        y *= scale
        return y

    if case.group == "reduction":
        function, rest = getattr(x, case.operation), [case.option]
    elif case.operation == "where":
        function, rest = np.where, [x, *rest]
    else:
        function = attention if case.operation == "attention" else rms_norm
    return [lambda: function(*rest)]


def torch_ways(case, threads):
    import torch
    from torch.nn import functional

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)

    def tensor(x):
        if isinstance(x, float):
            return x
        is_bf16 = x.dtype == DTYPES["bf16"]
        return (
            torch.from_numpy(x.view("i2")).view(torch.bfloat16) if is_bf16 else torch.from_numpy(x)
        )

    x, *rest = map(tensor, case.operands())
    causal, attend = case.option == "causal", functional.scaled_dot_product_attention
    return [
        {
            "attention": lambda: attend(x, *rest, is_causal=causal, enable_gqa=True),
            "rms_norm": lambda: functional.rms_norm(x, x.shape[-1:], *rest, 1e-5),
            "where": lambda: torch.where(x, *rest),
            "sum": lambda: x.sum(case.option),
            "mean": lambda: x.mean(case.option),
            "max": lambda: x.amax(case.option),
            "var": lambda: x.var(case.option, correction=0),
            "std": lambda: x.std(case.option, correction=0),
        }[case.operation]
    ]


FUNCTIONS = {"dnnlpy": dnnlpy_ways, "NumPy": numpy_ways, "PyTorch": torch_ways}
