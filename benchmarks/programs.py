"""A dozen everyday NumPy programs, as they are and with nothing added but a decorator."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from cases import aligned, sizes_near


def k_means(x, centres):
    labels = ((x[:, None] - centres) ** 2).sum(-1).argmin(1)
    members = (labels[:, None] == np.arange(len(centres))).astype(np.float32)
    return members.T @ x / np.maximum(members.sum(0), 1)[:, None]


def rbf_kernel(x, y):
    squared = (x**2).sum(1)[:, None] + (y**2).sum(1) - 2 * x @ y.T
    return np.exp(-0.01 * squared)


def logistic_step(x, y, w):
    p = 1 / (1 + np.exp(-(x @ w)))
    return w - 0.1 * (x.T @ (p - y)) / len(x)


class Network:
    def __init__(self, *sizes):
        rng = np.random.default_rng(1)
        self.weights = [rng.standard_normal(s, np.float32) / 16 for s in pairwise(sizes)]
        self.biases = [rng.standard_normal(size, np.float32) for size in sizes[1:]]

    def predict(self, x):
        for w, b in zip(self.weights[:-1], self.biases):
            x = np.maximum(x @ w + b, 0)
        logits = x @ self.weights[-1] + self.biases[-1]
        e = np.exp(logits - logits.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True)


mlp = Network(128, 256, 128, 10).predict


def standardize(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def pairwise_distances(a, b):
    return np.sqrt(((a[:, None] - b) ** 2).sum(-1))


MEAN, SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def scale_image(image):
    return (image.astype(np.float32) / 255 - MEAN) / SPREAD


def cosine_similarity(a, b):
    a = a / np.linalg.norm(a, axis=1, keepdims=True)
    b = b / np.linalg.norm(b, axis=1, keepdims=True)
    return a @ b.T


def cross_entropy(logits, targets):
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -(targets * log_p).sum(axis=1)


def self_attention(q, k, v):
    scores = np.einsum("hid,hjd->hij", q, k) / q.shape[-1] ** 0.5
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def adam_step(w, gradient, m, v):
    m = 0.9 * m + 0.1 * gradient
    v = 0.999 * v**2 + 0.001 * gradient**2
    return w - 0.001 * m / (np.sqrt(v) + 1e-8)


def diffuse(u):
    inner = u[1:-1, 1:-1]
    return inner + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner)


# The shapes of each program's arguments, from two sizes; and those sizes, small and large.
PROGRAMS = {
    "k_means": (lambda n, d: [(n, d), (10, d)], (500, 16), (20_000, 50)),
    "rbf_kernel": (lambda n, d: [(n, d), (n // 2, d)], (200, 20), (3000, 64)),
    "logistic_step": (lambda n, d: [(n, d), (n,), (d,)], (1000, 30), (100_000, 50)),
    "mlp": (lambda n, _: [(n, 128)], (32, 1), (4096, 1)),
    "standardize": (lambda n, d: [(n, d)], (500, 20), (50_000, 100)),
    "pairwise_distances": (lambda n, d: [(n, d), (n, d)], (100, 8), (700, 64)),
    "scale_image": (lambda h, w: [(h, w, 3)], (64, 64), (1080, 1920)),
    "cosine_similarity": (lambda n, d: [(n, d), (n // 4, d)], (200, 64), (4000, 384)),
    "cross_entropy": (lambda n, d: [(n, d), (n, d)], (256, 10), (4096, 1000)),
    "self_attention": (lambda n, d: [(8, n, d)] * 3, (32, 32), (512, 64)),
    "adam_step": (lambda n, _: [(n,)] * 4, (10_000, 1), (2_000_000, 1)),
    "diffuse": (lambda h, w: [(h, w)], (100, 100), (1500, 1500)),
}


class ProgramCase(NamedTuple):
    program: str
    shapes: list
    group = "program"
    precision = "f32"

    @property
    def name(self):
        return f"{self.program} {'×'.join(map(str, self.shapes[0]))}"

    def operands(self):
        rng = np.random.default_rng(0)
        if self.program == "scale_image":
            return [rng.integers(0, 256, self.shapes[0], np.uint8)]
        return [aligned(rng.standard_normal(shape, np.float32)) for shape in self.shapes]


def program_cases(seed):
    near = sizes_near(seed)
    return [
        ProgramCase(name, shapes(*near(*sizes)))
        for name, (shapes, *both) in PROGRAMS.items()
        for sizes in both
    ]


def numpy_ways(case, threads, decorate=lambda function: function):
    function, operands = decorate(globals()[case.program]), case.operands()
    return [lambda: function(*operands)]


def fuse_ways(case, threads):
    import dnnlpy as dn

    return numpy_ways(case, threads, dn.fuse)


def freeze_ways(case, threads):
    import dnnlpy as dn

    return numpy_ways(case, threads, dn.freeze)


PROGRAM_ENGINES = {"freeze": freeze_ways, "fuse": fuse_ways, "NumPy": numpy_ways}
